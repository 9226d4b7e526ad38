"""Each live splat's own residuals, weighted by its confidence and kept sparse."""

import math

import numpy as np
import torch

from splatworks.geometry.moving import FIELDS, LOG_SCALES, Steps
from splatworks.jobs.stream.plan import Plan
from splatworks.jobs.stream.studio import Studio
from splatworks.jobs.stream.windows import MAX_SIZE, Window, shuffled
from splatworks.kernels import layout
from splatworks.kernels.formulas.adam import EPSILON
from splatworks.training.recipe import decay

RATES = np.repeat([0.15, 0.015, 0.03, 0.1, 0.02], (3, 4, 3, 1, 3))  # pixels for positions
RATE_DECAY = 1.0, 0.3
SPARSITY = 0.01  # what a residual of one step costs in each view, in the units of one pixel's loss
_SETTLE = 6  # steps between two applications of confidence and sparsity


def fit_residuals(
    studio: Studio,
    values: np.ndarray,
    confidence: np.ndarray,
    is_new: np.ndarray,
    *,
    windows: list[Window],
    plan: Plan,
    steps: Steps,
    pixel: float,
    offset: bool,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The splats (L, FIELDS) after training, and each one's blend weight in a pass through the views.

    The fused kernel steps all splats alike. Every few steps, what it did is scaled by `confidence` (L,), and the loss
    on the residuals' size takes its proximal step. New splats are sent whole, so they are free of that loss.
    """
    backend, count, table = studio.backend, len(values), studio.pack(values)
    passes = plan.residual_passes
    optimizer = table.new_zeros(len(table), layout.STATE_FIELDS, layout.GROUP)
    rates = RATES * np.repeat([offset, 1], (3, FIELDS - 3))
    angular = np.append(rates * np.repeat([studio.pixel_angle, 1], (3, FIELDS - 3)), 0).astype(np.float32)
    prices = SPARSITY * plan.compression * rates * np.repeat([pixel, 1], (3, FIELDS - 3)) / steps.fields
    weights, costs = studio.pack(confidence[:, None]), studio.pack(np.outer(~is_new * confidence, prices))
    start, settled, seen = table.clone(), table.clone(), torch.zeros_like(weights)
    largest = table[:, LOG_SCALES].clamp(min=math.log(MAX_SIZE * pixel))

    def settle(rate: float) -> None:
        sightings = optimizer[:, layout.SEEN, None]
        variance = optimizer[:, layout.VARIANCE : layout.VARIANCE + FIELDS] + EPSILON
        reach = (
            variance.rsqrt_()
            .mul_(costs)
            .mul_(optimizer[:, layout.VARIANCE_WEIGHT, None].sqrt() * (sightings - seen) * rate)
        )
        table[:, LOG_SCALES].clamp_(max=largest)
        residual = settled.lerp_(table, weights).sub_(start)
        table.copy_(residual.sub_(residual.clamp(-reach, reach)).add_(start))
        seen.copy_(sightings)

    for step, (window, done) in enumerate(shuffled(windows, passes, random), 1):
        projection, blended = studio.draw(table, count, window.levels[1].viewport)
        screen = backend.blend_backward(projection, blended, window.gradient(blended.image, 1), studio.buffers)
        rate = decay(*RATE_DECAY, done)
        backend.project_backward(projection, screen, optimizer, backend.upload(rate * angular))
        if step % _SETTLE == 0 or step == passes * len(windows):
            settle(rate)
    weight = backend.unpack(optimizer, count, layout.WEIGHT_SUM).cpu().numpy() / passes
    return backend.unpack(table, count, 0, FIELDS).cpu().numpy(), weight
