"""Where the splats are: growth where the pictures are wrong, and pruning of what does not show, within a budget."""

import math

import numpy as np
import torch
from torch import Tensor

from splatworks.kernels import layout
from splatworks.kernels.cpu import backend
from splatworks.kernels.formulas.projection import scaled_axes, sigmoid
from splatworks.training.recipe import Recipe

ROUNDS = 60
MIN_INTERVAL = 25  # steps
FULL_AT, LAST_AT = 0.5, 0.8  # shares of the steps at which the budget is reached, and the last round falls
MAX_GROWTH = 0.5  # share of the splats that may split in one round
MIN_OPACITY = 0.04
TURNOVER = 0.02  # share of the splats that make room in each round
FADE = 0.0
OFFSET, LONG, SHORT, THIN = 0.6, 0.7, 0.7, 0.9
SCORE = (0, 1, 0, 0)


def _interval(recipe: Recipe) -> int:
    return max(MIN_INTERVAL, recipe.steps // ROUNDS)


def is_due(steps_done: int, recipe: Recipe) -> bool:
    return steps_done % _interval(recipe) == 0 and steps_done <= LAST_AT * recipe.steps


def morton_order(points: np.ndarray) -> np.ndarray:
    """Indices that put points (N, 3) along a space-filling curve, so that neighbours in memory are seen together."""
    codes = np.zeros(len(points), np.int64)
    sample = points[:: max(1, len(points) // 4096)]
    middle = np.median(sample, axis=0)
    size = np.median(np.abs(sample - middle)) + 1e-30
    cells = (np.arctan((points - middle) / (2 * size)) * (1023 / np.pi) + 512).astype(np.int64)  # outliers cost no cells
    for axis, bits in enumerate(cells.T):
        for shift, mask in (16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249):
            bits = (bits | bits << shift) & mask
        codes |= bits << axis
    return np.sort(codes << 32 | np.arange(len(points))) & 0xFFFFFFFF


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))


def refine(table: Tensor, optimizer: Tensor, count: int, step: int, recipe: Recipe, views: int) -> tuple[Tensor, Tensor, int]:
    """One round of pruning and splitting. Returns new tables of parameters and optimiser state, and their count."""
    shape = backend.unpack(table, count, 0, layout.SH).numpy()
    seen, weight, pull = backend.unpack(optimizer, count, layout.SEEN, 3).numpy().T
    opacity = sigmoid(shape[:, layout.OPACITY_LOGIT])
    interval = _interval(recipe)

    useful = (opacity > MIN_OPACITY) & np.isfinite(shape.sum(1))
    if step >= 2 * views:
        useful &= seen > 0.05
        useful[_largest(-weight, int(TURNOVER * count))] = False
    kept = np.flatnonzero(useful) if useful.any() else np.arange(count)

    rounds_left = max(1.0, (FULL_AT * recipe.steps - step) / interval + 1)
    wanted = min(count + (recipe.max_splats - count) / rounds_left, recipe.max_splats)
    e = 1e-20
    score = (pull + e) ** SCORE[1] * (weight + e) ** SCORE[2] * (seen + e) ** SCORE[3] * (seen > 0)
    parents = kept[_largest(score[kept], int(min(max(wanted - len(kept), 0), MAX_GROWTH * len(kept) + 1)))]

    first, second = _split(shape[parents])
    shape[parents] = first
    sources, shape = np.concatenate([kept, parents]), np.concatenate([shape[kept], second])
    if FADE:
        o = sigmoid(shape[:, layout.OPACITY_LOGIT]).clip(1e-6, 1 - 1e-6) * (1 - FADE)
        shape[:, layout.OPACITY_LOGIT] = np.log(o / (1 - o))
    order = morton_order(shape[:, layout.MEANS : layout.MEANS + 3])
    indices = torch.from_numpy(sources[order])
    table, optimizer = backend.take(table, indices), backend.take(optimizer, indices)
    backend.overwrite(table, 0, torch.from_numpy(shape[order]))
    # Sums fade over a couple of passes through the views, so that every view has a say in the next round.
    sums = np.stack([seen, weight, pull], 1) * math.exp(-interval / views)
    sums[parents, 1] *= 0.5
    sums[parents, 2:] = 0
    backend.overwrite(optimizer, layout.SEEN, torch.from_numpy(sums[sources[order]]))
    return table, optimizer, len(indices)


def _split(shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two halves, along its longest axis, of each splat in rows of the fields before SH."""
    rows, log_scales = np.arange(len(shape)), shape[:, layout.LOG_SCALES : layout.LOG_SCALES + 3]
    longest = log_scales.argmax(1)
    w, x, y, z = shape[:, layout.WXYZ : layout.WXYZ + 4].T
    offset = OFFSET * np.array(scaled_axes((w, x, y, z), tuple(log_scales.T)))[longest, :, rows]
    half = shape.copy()
    half[:, layout.LOG_SCALES : layout.LOG_SCALES + 3] += math.log(SHORT)
    half[rows, layout.LOG_SCALES + longest] += math.log(LONG / SHORT)
    opacity = THIN * sigmoid(shape[:, layout.OPACITY_LOGIT])
    half[:, layout.OPACITY_LOGIT] = np.log(opacity / (1 - opacity))
    other = half.copy()
    half[:, layout.MEANS : layout.MEANS + 3] += offset
    other[:, layout.MEANS : layout.MEANS + 3] -= offset
    return half, other
