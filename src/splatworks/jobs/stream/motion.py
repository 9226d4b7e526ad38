"""How the live splats move: first as optical flow says, and then with the offset that all the pictures ask for."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from splatworks.capture.differences import difference
from splatworks.jobs.stream.channels import Channels
from splatworks.jobs.stream.parts import Parts
from splatworks.jobs.stream.studio import GLANCE, Shots, Studio
from splatworks.jobs.stream.windows import Window, shuffled
from splatworks.kernels import layout
from splatworks.training.recipe import decay

MEMORY = np.repeat([1.0, 0.5], 3)  # how much of the previous frame's shift and turn a frame starts with
FLOW_ROUNDS = 3
OFFSET_RATES = 0.6, 0.1  # pixels, at the first and the last step
OWN_SHARE = 0.4  # of that rate, for what a part does without its neighbours
OFFSET_WEIGHT = 0.02  # of the loss on the offset's size, against the typical pull of the pictures
_BETA1, _BETA2 = 0.7, 0.98


def guided(
    studio: Studio, parts: Parts, values: np.ndarray, flows: dict[int, np.ndarray], pair: tuple[Shots, Shots]
) -> np.ndarray:
    """Twists that lessen the flow loss: the distance between the drawn motion map and the flow, over key cameras.

    They start from the previous frame's. The loss is convex in them, so reweighted least squares needs few rounds.
    """
    twists, table, means = MEMORY * parts.previous, studio.pack(values), values[:, :3]
    targets: dict[int, np.ndarray] = {}
    for _ in range(FLOW_ROUNDS if flows else 0):
        moved, normal, pull = (
            means + parts.displacements(twists),
            np.zeros((len(parts), 3, 3)),
            np.zeros((len(parts), 3)),
        )
        for view, flow in flows.items():
            channels = Channels(studio, view, table, len(values))
            sums, alpha = channels.blend(*(studio.project(view, moved) - studio.project(view, means))[:2])
            drawn = sums / (alpha + 1e-6)
            if view not in targets:
                targets[view] = _likelier(flow.transpose(2, 0, 1), drawn, *(shots.glances[view] for shots in pair))
            miss = targets[view] - drawn
            weight = (alpha > 0.5) / np.sqrt(miss[0] ** 2 + miss[1] ** 2 + 1.0)
            x, y, total = map(parts.sums, channels.lift(*(weight * miss), weight)[0])
            jacobians = _jacobians(studio, view, parts.centers)
            normal += total[:, None, None] * np.einsum("pai,paj->pij", jacobians, jacobians)
            pull += np.einsum("pai,ap->pi", jacobians, [x, y])
        normal += (parts.smooth @ normal.reshape(-1, 9)).reshape(-1, 3, 3)
        strength = np.trace(normal, axis1=1, axis2=2)
        damping = (0.02 * strength + 0.002 * strength.mean() + 1e-30)[:, None, None] * np.eye(3)
        twists[:, :3] += np.linalg.solve(normal + damping, (pull + parts.smooth @ pull)[..., None])[..., 0]
    return twists


def _likelier(flow: np.ndarray, guess: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """At each pixel, the one of two flows (2, H, W) that explains the pictures better. Estimators lose fast things."""
    grid = np.mgrid[: flow.shape[1], : flow.shape[2]][::-1].astype(np.float32)

    def error(motion: np.ndarray) -> np.ndarray:
        x, y = grid + motion
        warped = cv2.remap(after, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cv2.blur(difference(before, warped).astype(np.float32), (7, 7))

    return np.where(error(flow) <= error(guess), flow, guess)


def _jacobians(studio: Studio, view: int, xyz: np.ndarray) -> np.ndarray:
    """(N, 2, 3), from a point's displacement to that of its pixel in the glance."""
    camera, (x, y, depth) = studio.glances[view], studio.project(view, xyz)
    right, down, forward = camera.cam_from_world[:3, :3]
    rows = camera.fx * right - np.outer(x - camera.cx, forward), camera.fy * down - np.outer(y - camera.cy, forward)
    return np.stack(rows, 1) / np.maximum(depth, studio.near)[:, None, None]


@dataclass(frozen=True, eq=False)
class Corrected:
    """Twists, and what the last pass found: how hard each splat was pulled (L,), and each view's errors."""

    twists: np.ndarray
    pull: np.ndarray
    errors: dict[int, np.ndarray]


def corrected(
    studio: Studio,
    parts: Parts,
    values: np.ndarray,
    twists: np.ndarray,
    *,
    windows: list[Window],
    passes: int,
    speed: np.ndarray,
    random: np.random.Generator,
) -> Corrected:
    """Add the offset, by Adam on glances. `speed` (P,) is a pixel's width, times the part's confidence."""
    backend, table, count = studio.backend, studio.pack(values), len(values)
    d_table, pull, errors = torch.empty_like(table), np.zeros(count), {}
    back, carries_back = parts.moves.T, parts.carries.T
    # The offset is the sum of two: one that neighbouring parts share, and each part's own.
    rates = np.array([1, OWN_SHARE])[:, None, None] * speed[:, None] * np.repeat([1, 1 / parts.spacing], 3)
    offsets, momentum, variance = np.zeros((3, 2, len(parts), 6))

    def total() -> np.ndarray:
        return twists + (speed > 0)[:, None] * (parts.carries @ offsets[0].ravel()).reshape(-1, 6) + offsets[1]

    for step, (window, done) in enumerate(shuffled(windows, passes, random)):
        backend.overwrite(table, layout.MEANS, backend.upload(values[:, :3] + parts.displacements(total())))
        image, d_means = _differentiate(studio, window, table, count, d_table)
        if step >= (passes - 1) * len(windows):
            errors[window.view] = window.errors(image)
            pull += np.sqrt(np.einsum("ij,ij->i", d_means, d_means))
        own = back @ d_means.ravel()
        gradient = np.stack([carries_back @ own, own]).reshape(offsets.shape)
        variance += (1 - _BETA2) * (gradient**2 - variance)
        size = np.sqrt(variance / (1 - _BETA2 ** (step + 1)))
        typical = size.mean(1, keepdims=True) + 1e-30
        momentum += (1 - _BETA1) * (gradient + OFFSET_WEIGHT * typical * np.sign(offsets) - momentum)
        offsets -= decay(*OFFSET_RATES, done) * rates * momentum / (size + 0.2 * typical)
    return Corrected(total(), pull, errors)


def _differentiate(
    studio: Studio, window: Window, table: Tensor, count: int, d_table: Tensor
) -> tuple[Tensor, np.ndarray]:
    """The drawing of a glance, and the gradient (L, 3) of its loss by the splats' positions."""
    backend, (projection, blended) = studio.backend, studio.draw(table, count, window.levels[GLANCE].viewport)
    screen = backend.blend_backward(projection, blended, window.gradient(blended.image, GLANCE), studio.buffers)
    backend.project_backward(projection, screen, d_table.zero_(), None)
    return blended.image, backend.unpack(d_table, count, layout.MEANS, 3).cpu().numpy()
