"""How finely each value of each anchor is stored, and what the entropy model expects of it.

A step is right when halving it would gain as much loss as the extra bit costs. Each column has a step that is tuned
towards that balance, and an anchor scales it by how much the loss cares about that anchor.
"""

import math

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.compact import MAX_CODE, OCTAVES, ROOT_LEVEL
from splatworks.kernels import anchor_layout as al
from splatworks.rendering.sags.encoder import Graph

FIRST_STEPS = (
    [0.5] * 3 + [0.3] * 3 + [0.2] + [0.04, 0.06, 0.06] + [0.12] * 3 + [0.15] * (al.OWN - 13)
)  # places in pixels
MAX_CHANGE = 0.25  # of a step's logarithm, in one round
STEP_RANGE = 2.0  # around its first value
MIDDLE_OCTAVE = 3
SENSITIVITY = 0.5
PLACE_STEPS = 0.03, 4.0  # pixels
MIN_WIDTH = 0.6  # steps
_SAMPLE = 4096


class Quantiser:
    """`state` is (3, OWN): each column's log step, its gradient summed since the last round, and its squared width."""

    def __init__(self, device: torch.device, pixel_angle: float) -> None:
        self._first, self._pixel_angle = torch.tensor(FIRST_STEPS, device=device).log(), pixel_angle
        self.state = torch.stack([self._first, torch.zeros_like(self._first), torch.ones_like(self._first)])

    @property
    def finest_steps(self) -> Tensor:
        """(CODES,), those of octave 0."""
        return self.state[0, al.LOG_BOUNDS :].exp() / 2**MIDDLE_OCTAVE

    def tune(self, price: float) -> None:
        """`price` is that of one nat for every anchor, summed over the same steps as the gradient."""
        log_steps, gradient, _ = self.state
        gradient[: al.LOG_BOUNDS] = gradient[: al.LOG_BOUNDS].mean()
        log_steps -= (MAX_CHANGE * gradient / price).clamp(-MAX_CHANGE, MAX_CHANGE)
        log_steps.clamp_(self._first - STEP_RANGE, self._first + STEP_RANGE)

    def assign_steps(self, planes: Tensor, tallies: Tensor, distances: Tensor) -> None:
        """Adam's variance stands in for the loss's curvature. `distances` (N,) are from the cameras."""
        weight = (tallies[:, al.ADAM_TALLY] * tallies[:, al.RARITY_TALLY]).clamp(min=1e-9)
        variance = planes[al.VARIANCE_PLANE] / weight[:, None] + 1e-30
        place, rest = variance[:, : al.LOG_BOUNDS].mean(1).log2(), variance[:, al.LOG_BOUNDS :].log2().mean(1)
        octaves = (MIDDLE_OCTAVE - SENSITIVITY * (rest - rest.median())).round().clamp(0, OCTAVES - 1)
        planes[al.STEP_PLANE, :, al.LOG_BOUNDS :] = self.finest_steps * octaves.exp2()[:, None]
        pixels = self._pixel_angle * distances
        cells = self.state[0, 0].exp() * pixels.median() * (-SENSITIVITY * (place - place.median())).exp2()
        planes[al.STEP_PLANE, :, : al.LOG_BOUNDS] = cells.clamp(PLACE_STEPS[0] * pixels, PLACE_STEPS[1] * pixels)[
            :, None
        ]

    def octaves(self, planes: Tensor) -> Tensor:
        """(N,), as `assign_steps` left them."""
        return (planes[al.STEP_PLANE, :, al.LOG_BOUNDS] / self.finest_steps[0]).log2().round().long()

    def steps(self, octaves: Tensor) -> Tensor:
        """(N, CODES)."""
        return self.finest_steps * (1 << octaves)[:, None]

    def predict(self, planes: Tensor, graph: Graph, steps: Tensor) -> None:
        """Fit the entropy model: each value is expected near a line through the mean of its neighbours'."""
        values, sample = planes[al.VALUE_PLANE], slice(None, None, len(steps) // _SAMPLE + 1)
        around = graph.mean(values)
        x, y = around[sample] - around[sample].mean(0), values[sample] - values[sample].mean(0)
        slope = ((x * y).sum(0) / (x.square().sum(0) + 1e-30)).clamp(0, 1)
        planes[al.PRIOR_PLANE] = (values[sample] - slope * around[sample]).median(0).values.addcmul(slope, around)
        misses = (values[sample] - planes[al.PRIOR_PLANE, sample])[:, al.LOG_BOUNDS :] / steps[sample]
        self.state[2, al.LOG_BOUNDS :] = misses.abs().median(0).values.square() + MIN_WIDTH**2


def codes_of(planes: Tensor, steps: Tensor) -> Tensor:
    """(N, CODES) whole numbers, as floats."""
    return (planes[al.VALUE_PLANE, :, al.LOG_BOUNDS :] / steps).nan_to_num(0).round().clamp(-MAX_CODE, MAX_CODE)


def round_off(planes: Tensor, steps: Tensor, share: float) -> None:
    """Round for good this share of all values, those that it moves least. The free ones can still make up for it."""
    values, rounded = planes[al.VALUE_PLANE, :, al.LOG_BOUNDS :], codes_of(planes, steps) * steps
    stays_free = torch.zeros_like(steps, dtype=torch.bool)
    if share < 1:
        misses = (values - rounded).abs() / steps
        stays_free = misses > misses[:: len(steps) // _SAMPLE + 1].quantile(share, dim=0)
    values.copy_(values.where(stays_free, rounded))
    planes[al.STEP_PLANE, :, al.LOG_BOUNDS :] *= stays_free


def lattice_levels(cells: np.ndarray, spacing: float) -> np.ndarray:
    """(N, 1), the octree levels whose cells are nearest in size to these."""
    return np.rint(np.log2(cells) - math.log2(2 * spacing)).clip(0, ROOT_LEVEL).astype(np.int64)[:, None]
