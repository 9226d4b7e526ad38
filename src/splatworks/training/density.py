"""Where the splats are: growth where the loss pulls hardest, and pruning of what does not show, within a budget."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from splatworks.kernels import layout
from splatworks.kernels.backend import Backend
from splatworks.kernels.torch_formulas import torch_formulas
from splatworks.training.recipe import Recipe

ROUNDS = 60
MIN_INTERVAL = 25  # steps
FULL_AT, LAST_AT = 0.5, 0.8  # shares of the steps at which the budget is reached, and the last round falls
MAX_GROWTH = 0.5  # share of the splats that may split in one round
MIN_OPACITY = 0.04
TURNOVER = 0.02  # share of the splats, those with least weight in the pictures, that make room in each round
MIN_SEEN = 0.05  # a splat's fading count of sightings falls below this after three passes without one
SPLIT_OFFSET, SPLIT_SCALE, SPLIT_OPACITY = 0.6, 0.7, 0.9  # standard deviations, and two factors

_MEANS, _WXYZ = slice(layout.MEANS, layout.WXYZ), slice(layout.WXYZ, layout.LOG_SCALES)
_LOG_SCALES = slice(layout.LOG_SCALES, layout.OPACITY_LOGIT)


def interval(recipe: Recipe) -> int:
    return max(MIN_INTERVAL, recipe.steps // ROUNDS)


def is_due(steps_done: int, recipe: Recipe) -> bool:
    return steps_done % interval(recipe) == 0 and steps_done <= LAST_AT * recipe.steps


def morton_order(points: Tensor) -> Tensor:
    """Indices that put points (N, 3) along a space-filling curve, so that neighbours in memory are seen together.

    Unlike `z_order`, it stays on the device, takes outliers and NaN, and is coarse enough to sort quickly.
    """
    sample = points[:: max(1, len(points) // 1024)]
    middle = sample.nanmedian(0).values
    size = (sample - middle).abs().nanmedian() + 1e-30
    bits = (((points - middle) / (2 * size)).atan() * (1023 / math.pi) + 512).int()  # so outliers waste no cells
    for shift, mask in (16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249):
        bits = (bits | bits << shift) & mask
    return (bits[:, 0] | bits[:, 1] << 1 | bits[:, 2] << 2).argsort(stable=True)


def fading(recipe: Recipe, views: int) -> float:
    """What a round leaves of the sums. They fade over a pass through the views, so that every view has a say."""
    return math.exp(-interval(recipe) / views)


def choose(sound: Tensor, sums: Sequence[Tensor], step: int, recipe: Recipe, views: int) -> tuple[Tensor, Tensor]:
    """Indices of the splats that stay, and of those among them that split.

    Only `sound` ones may stay. `sums` are each splat's sightings, blend weight and pull.
    """
    (seen, weight, pull), count = sums, len(sound)
    if step >= 2 * views:  # until then, a splat's views may not have come up yet
        sound = sound & (seen > MIN_SEEN)
        sound.index_fill_(0, weight.topk(int(TURNOVER * count), largest=False, sorted=False).indices, False)
    kept = (sound | (sound.sum() < 2)).nonzero()[:, 0]

    rounds_left = max(1.0, (FULL_AT * recipe.steps - step) / interval(recipe) + 1)
    wanted = count + (recipe.max_splats - count) / rounds_left
    splits = int(min(max(wanted - len(kept), 0), MAX_GROWTH * len(kept) + 1, len(kept)))
    return kept, kept[pull[kept].topk(splits, sorted=False).indices]


def refine(
    backend: Backend,
    tables: tuple[Tensor, Tensor],
    count: int,
    step: int,
    recipe: Recipe,
    views: int,
    scales: int = 3,
    worth: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor, int]:
    """One round of pruning and splitting on the tables of parameters and optimiser state: new tables, and a count.

    The splats have this many `scales`. `worth` (N,) multiplies their pull.
    """
    shape, sums = backend.unpack(tables[0], count, 0, layout.SH), backend.unpack(tables[1], count, layout.SEEN, 3)
    sound = (shape[:, layout.OPACITY_LOGIT] > math.log(MIN_OPACITY / (1 - MIN_OPACITY))) & shape.sum(1).isfinite()
    seen, weight, pull = sums.unbind(1)
    kept, parents = choose(sound, (seen, weight, pull * worth), step, recipe, views)
    shape[parents], others = split(shape[parents], scales)
    sums *= fading(recipe, views)
    sums[parents] *= backend.upload(torch.tensor([1, 0.5, 0], dtype=sums.dtype))

    shape = torch.cat([shape.index_select(0, kept), others])
    order = morton_order(shape[:, _MEANS])
    sources = torch.cat([kept, parents])[order]
    table, optimizer = (backend.take(old, sources) for old in tables)
    backend.overwrite(table, 0, shape.index_select(0, order))
    backend.overwrite(optimizer, layout.SEEN, sums.index_select(0, sources))
    return table, optimizer, len(sources)


def split(shape: Tensor, scales: int = 3) -> tuple[Tensor, Tensor]:
    """Two smaller splats, apart along its longest axis, for each row of the fields before the harmonics."""
    axes = torch_formulas().scaled_axes(shape[:, _WXYZ].unbind(1), shape[:, _LOG_SCALES].unbind(1))
    axes = torch.stack([torch.stack(axis, 1) for axis in axes], 1)
    sizes = slice(layout.LOG_SCALES, layout.LOG_SCALES + scales)
    offset = SPLIT_OFFSET * axes.take_along_dim(shape[:, sizes].argmax(1)[:, None, None], 1)[:, 0]
    first = shape.clone()
    first[:, sizes] += math.log(SPLIT_SCALE)
    first[:, layout.OPACITY_LOGIT] = (SPLIT_OPACITY * shape[:, layout.OPACITY_LOGIT].sigmoid()).logit()
    second = first.clone()
    first[:, _MEANS] += offset
    second[:, _MEANS] -= offset
    return first, second
