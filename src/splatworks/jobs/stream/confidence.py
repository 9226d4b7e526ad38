"""Which splats move: motion masks that agree between key cameras, and the confidence that is fitted to them."""

from collections.abc import Callable, Sequence

import numpy as np

from splatworks.jobs.stream.channels import Channels
from splatworks.jobs.stream.parts import Parts
from splatworks.jobs.stream.studio import GLANCE, Shots, Studio, changed, grown

Segmenter = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], list[np.ndarray]]
"""From the key cameras' pictures (H, W, 3) and masks (h, w) bool, to masks of that size around the whole things."""

MASK_RATES = 0.3, 0.2  # of the steps on the mask loss
_PRIOR_WEIGHT = 2.0  # pixels; a splat that the key cameras see less of mostly follows its part


def flow_masks(flows: dict[int, np.ndarray], pair: tuple[Shots, Shots], threshold: float) -> dict[int, np.ndarray]:
    """Where flow is above the threshold. Estimators spread it over plain walls, so a change must be near too."""
    masks = {}
    for view, flow in flows.items():
        near_change = grown(changed(*(shots.glances[view] for shots in pair)), max(2, max(flow.shape) // 40))
        masks[view] = (GLANCE * np.hypot(flow[..., 0], flow[..., 1]) > threshold) & near_change
    return masks


def segmented(masks: dict[int, np.ndarray], shots: Shots, segmenter: Segmenter) -> dict[int, np.ndarray]:
    wholes = segmenter([shots.pictures[view] for view in masks], list(masks.values()))
    return {view: mask | whole for (view, mask), whole in zip(masks.items(), wholes, strict=True)}


def fused(masks: dict[int, np.ndarray], studio: Studio, values: np.ndarray) -> dict[int, np.ndarray]:
    """The masks, united with the drawing of those splats that lie mostly inside them in two key cameras."""
    table, votes = studio.pack(values), np.zeros(len(values), int)
    for view, mask in masks.items():
        (channels := Channels(studio, view, table, len(values))).blend()
        (inside,), weight = channels.lift(mask)
        votes += inside > 0.5 * weight
    marks = votes >= min(2, len(masks))
    return {v: mask | (Channels(studio, v, table, len(values)).blend(marks)[0][0] > 0.5) for v, mask in masks.items()}


def fitted(
    confidence: np.ndarray, masks: dict[int, np.ndarray], studio: Studio, values: np.ndarray, parts: Parts
) -> np.ndarray:
    """The live splats' confidence (L,), from 0 to 1, after a few steps on the distance of its map from the masks."""
    table = studio.pack(values)
    for rate in MASK_RATES:
        push, weight = np.zeros((2, len(values)))
        for view, mask in masks.items():
            channels = Channels(studio, view, table, len(values))
            (drawn,), _ = channels.blend(confidence)
            # Inside a mask the map can only fall short, and outside only exceed it.
            (own_push,), own_weight = channels.lift(np.where(mask, 1.0, -np.sign(drawn)))
            push, weight = push + own_push, weight + own_weight
        around = (parts.smooth @ parts.sums(push)) / (parts.smooth @ parts.sums(weight) + _PRIOR_WEIGHT)
        step = (push + _PRIOR_WEIGHT * around[parts.of_splats]) / (weight + _PRIOR_WEIGHT)
        confidence = (confidence + rate * step).clip(0, 1)
    return confidence
