"""Splats as viser takes them: eight 32-bit words each, with a centre, a float16 covariance and one 8-bit colour."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from splatworks.formats.gsv import StreamFrame
from splatworks.geometry.splats import LOG_THICKNESS, SH_DC, Splats
from splatworks.kernels import anchor_layout
from splatworks.kernels.devices import CPU
from splatworks.kernels.formulas.harmonics import sh_basis
from splatworks.kernels.formulas.projection import scaled_axes
from splatworks.rendering.sags.points import decode_along
from splatworks.rendering.sags.scene import SagsScene
from splatworks.rendering.scene import Scene, scene_of
from splatworks.runs.streams import FrameScene
from splatworks.viewer.stage import Stage

WORDS = 8
MOVING_RGB = 255, 110, 0
_LUMA = np.array([0.3, 0.59, 0.11], np.float32)
_CHUNK = 16384  # splats whose columns stay in the cache
_SAMPLE = 20_000
_MAX_LOG_SCALE = np.log(250.0)  # its square fits a float16
_UPPER = (0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2)


class Cloud(ABC):
    """A scene on the CPU."""

    is_view_dependent: bool

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def points(self) -> np.ndarray:
        """A sample (M, 3) of centres in the world, to frame it by."""

    @abstractmethod
    def words(self, stage: Stage, eye: np.ndarray) -> np.ndarray:
        """(N, WORDS) uint32, as seen from the world point `eye`. Valid until the next call."""

    @property
    @abstractmethod
    def scene(self) -> Scene:
        """For our own renderer."""


class SplatCloud(Cloud):
    """Keeps its shapes between calls, and only evaluates the colours again."""

    def __init__(self, splats: Splats) -> None:
        self.splats, self.is_view_dependent = splats.mapped(lambda t: t.detach().cpu().float()), splats.sh_degree > 0
        self._packed: tuple[Stage, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.splats)

    def points(self) -> np.ndarray:
        some = np.s_[:: max(1, len(self) // _SAMPLE)]
        means, logits = self.splats.means.numpy()[some], self.splats.opacity_logits.numpy()[some]
        solid = np.isfinite(means).all(1) & (logits >= (min(np.nanmedian(logits), 0) if len(self) else 0))
        return means[solid] + self.splats.origin

    def words(self, stage: Stage, eye: np.ndarray) -> np.ndarray:
        if self._packed is None or self._packed[0] is not stage:
            self._packed = stage, _shapes(self.splats, stage)
        elif not self.is_view_dependent:
            return self._packed[1]
        _shade(self._packed[1], self.splats, eye)
        return self._packed[1]

    @cached_property
    def scene(self) -> Scene:
        return scene_of(self.splats, CPU)


class SagsCloud(Cloud):
    """Its networks give shape and opacity too for each viewpoint."""

    is_view_dependent = True

    def __init__(self, scene: SagsScene) -> None:
        self._scene = scene

    def __len__(self) -> int:
        return len(self._scene)

    def points(self) -> np.ndarray:
        return self._scene.means[:: max(1, len(self) // _SAMPLE)] + self._scene.origin

    def words(self, stage: Stage, eye: np.ndarray) -> np.ndarray:
        scene = self._scene
        table = decode_along(CPU, scene.points, torch.from_numpy(scene.means - (eye - scene.origin)).float())
        rows = CPU.unpack(table, len(self), 0, anchor_layout.USED_OUTPUTS)
        return SplatCloud(Splats.from_rows(rows, scene.origin)).words(stage, eye)

    @property
    def scene(self) -> Scene:
        return self._scene


class FrameCloud(SplatCloud):
    """A stream's frame. `hidden` marks the splats of the first-frame model that it lacks.

    Those keep their places, because the page draws a new frame in the last one's order until it has sorted it.
    """

    def __init__(self, frame: StreamFrame, hidden: np.ndarray) -> None:
        super().__init__(frame.lit())
        self.frame, self._present = frame, np.concatenate([~hidden, np.ones(frame.live, bool)])

    def words(self, stage: Stage, eye: np.ndarray) -> np.ndarray:
        words = np.zeros((len(self._present), WORDS), np.uint32)
        row = f"V{4 * WORDS}"
        words.view(row)[self._present, 0] = super().words(stage, eye).view(row)[:, 0]
        return words

    def highlight(self, words: np.ndarray) -> None:
        """Turn what keeps still grey, and tint the rest by the confidence that it moves."""
        rgb, share = _rgba(words)[:, :3], np.zeros((len(words), 1), np.float32)
        share[len(words) - self.frame.live :, 0] = 0.75 * self.frame.confidence
        rgb[:] = (1 - share) * (rgb @ _LUMA)[:, None] + share * np.array(MOVING_RGB, np.float32)

    def trails(self, count: int, frames: float) -> np.ndarray:
        """(M, 2, 3) in the world: where up to `count` moving splats were that many frames ago, and where they are."""
        moving = np.flatnonzero(self.frame.motion.any(1))
        moving = moving[:: max(1, -(-len(moving) // count))]
        now = self.splats.means.numpy()[len(self) - self.frame.live + moving] + self.splats.origin
        return np.stack([now - frames * self.frame.motion[moving], now], 1)

    @cached_property
    def scene(self) -> FrameScene:
        return FrameScene(self.frame, CPU)


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))


def _rgba(words: np.ndarray) -> np.ndarray:
    return words[:, -1:].view(np.uint8)


def _planar(values: torch.Tensor, part: slice) -> np.ndarray:
    return values.numpy()[part].T.copy()


@np.errstate(all="ignore")
def _shapes(splats: Splats, stage: Stage) -> np.ndarray:
    """Words that lack only the colours."""
    words, center = np.zeros((len(splats), WORDS), np.uint32), stage.center - splats.origin
    for part in _chunks(len(splats)):
        means = (_planar(splats.means, part) - center[:, None]) * stage.scale
        # The page sorts into 65,536 equal steps of depth, which one stray splat would make coarse. So the backdrop
        # is drawn in, keeping its order and its apparent size.
        nearness = np.minimum(stage.reach / np.sqrt(np.square(means).sum(0)), 1)
        shrinking = nearness * (2 - nearness)
        log_scales = _planar(splats.log_scales, part) + np.log(stage.scale * shrinking, dtype=np.float32)
        if splats.surfels:
            log_scales[2] = log_scales[:2].min(0) + LOG_THICKNESS
        axes = scaled_axes(tuple(_planar(splats.wxyz, part)), tuple(np.minimum(log_scales, _MAX_LOG_SCALE)))
        covariances = np.array([sum(axis[i] * axis[j] for axis in axes) for i, j in _UPPER], np.float32)
        alpha = 255 / (1 + np.exp(-splats.opacity_logits.numpy()[part])) + 0.5
        sound = np.isfinite(means.sum(0) + covariances.sum(0) + alpha)  # a model in training may hold others
        words[part, :3].view(np.float32)[:] = np.where(sound, means * shrinking, 0).T
        words[part, 4:7].view(np.float16)[:] = torch.from_numpy(covariances).half().numpy().T
        _rgba(words)[part, 3] = np.where(sound, alpha, 0)
    return words


@np.errstate(all="ignore")
def _shade(words: np.ndarray, splats: Splats, eye: np.ndarray) -> None:
    bases, eye = splats.sh.shape[1], (eye - splats.origin).astype(np.float32)
    for part in _chunks(len(splats)):
        if bases == 1:
            rgb = splats.sh[part, 0].numpy() * SH_DC
        else:
            rays = _planar(splats.means, part) - eye[:, None]
            basis = np.stack(sh_basis(tuple(rays / np.sqrt(np.square(rays).sum(0) + 1e-30)))[:bases], 1)
            rgb = (basis[:, None] @ splats.sh[part].numpy())[:, 0]
        _rgba(words)[part, :3] = (rgb * 255 + 128).clip(0, 255)
