"""What all anchors share, in training: the decoders' weights and the hash grid's table."""

import math

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.compact import GRID_FEATURES, GRID_LEVELS
from splatworks.kernels import anchor_layout as al
from splatworks.kernels.torch_formulas import torch_formulas
from splatworks.training.adam import adam_step
from splatworks.training.recipe import decay

WEIGHT_RATES = 1.5e-2, 3e-4
STRAIGHT_RATE = 0.25  # of that
GRID_RATES = 0.3, 0.03
GRID_UNTIL = 0.8  # share of the steps; the anchors then settle on a table that no longer flips
ENCODING_GAIN = 0.5
ANCHORS_PER_ROW = 8

OWN_FEATURES = al.OWN - al.FEATURES
OPACITY_GAIN = 4.0
# The first features start out as opacity, brightness, two colour differences and a turn. The rest are free.
RGB_FROM_FEATURES = np.array([[2.0, 2.0, 2.0], [1.0, 0.0, -1.0], [-0.5, 1.0, -0.5]])
OPACITY_FEATURE, COLOR_FEATURES, TURN_FEATURES, FREE_FEATURES = 0, 1, 4, 7

_ENCODED = al.FAN_IN - al.VIEW
_BIAS = _ENCODED + 4
_WIDTH = al.HIDDEN + al.OUTPUTS  # the first layers and the straight path, side by side
_HEAD_OUTPUTS = (al.OPACITY, al.COLOR), (al.COLOR, al.USED_OUTPUTS), (al.SCALES, al.OPACITY)


def _adam_state(values: Tensor) -> Tensor:
    return torch.cat([values[None], values.new_zeros(3, *values.shape)])


class Decoders:
    """The decoders, with what is the same for all anchors folded into their first layers at every step.

    That is the encoder's scale and shift of each channel, and the global feature.
    """

    def __init__(self, random: np.random.Generator, device: torch.device) -> None:
        first, first_rates = np.zeros((2, al.FAN_IN + OWN_FEATURES, _WIDTH))  # the last rows read the global feature
        first[: al.FAN_IN, : al.HIDDEN] = random.normal(0, math.sqrt(2 / al.FAN_IN), (al.FAN_IN, al.HIDDEN))
        straight = first[:, al.HIDDEN :]
        straight[OPACITY_FEATURE, al.OPACITY] = OPACITY_GAIN
        straight[COLOR_FEATURES:TURN_FEATURES, al.COLOR : al.USED_OUTPUTS] = RGB_FROM_FEATURES
        straight[TURN_FEATURES:FREE_FEATURES, al.ROTATION + 1 : al.OPACITY] = np.eye(3)
        straight[_BIAS, al.ROTATION] = 1
        first_rates[:, : al.HIDDEN], first_rates[:, al.HIDDEN : al.HIDDEN + al.USED_OUTPUTS] = 1, STRAIGHT_RATE
        # Place and opacity ignore the view. A floater could otherwise hide from the photos and show between them.
        for blind in np.r_[: al.HEADS[0]], al.HIDDEN + np.r_[: al.SCALES, al.OPACITY]:
            first[_ENCODED:_BIAS, blind] = first_rates[_ENCODED:_BIAS, blind] = 0
        first_rates[al.FAN_IN :] /= OWN_FEATURES  # these rows all move the bias at once

        scale, shift = np.ones(_ENCODED + OWN_FEATURES), np.zeros(_ENCODED + OWN_FEATURES)
        scale[OWN_FEATURES:_ENCODED] = ENCODING_GAIN
        seconds = np.concatenate([random.normal(0, math.sqrt(2 / width), width**2) for width in al.HEADS])
        last_rates = np.zeros((al.HIDDEN, al.OUTPUTS))
        for start, width, outputs in zip(al.HEAD_STARTS, al.HEADS, _HEAD_OUTPUTS, strict=True):
            last_rates[start : start + width, slice(*outputs)] = 1
        last = last_rates * random.normal(0, 0.01, last_rates.shape)

        parts = first, scale, shift, np.append(seconds, last)
        rates = first_rates, np.full(2 * len(scale), STRAIGHT_RATE), np.append(np.ones(len(seconds)), last_rates)
        values, self._rates = (
            torch.tensor(np.concatenate(arrays, axis=None), dtype=torch.float32, device=device)
            for arrays in (parts, rates)
        )
        self.state, self._sizes = _adam_state(values), [part.size for part in parts]

    def fold(self, global_feature: Tensor) -> tuple[Tensor, Tensor]:
        """The weights as the kernels take them, and the parameters, by which autograd can differentiate them."""
        with torch.enable_grad():
            parameters = self.state[0].detach().requires_grad_()
            first, scale, shift, rest = parameters.split(self._sizes)
            own, view, bias, gap, shared = first.view(-1, _WIDTH).split([_ENCODED, 4, 1, 1, OWN_FEATURES])
            (own_scale, shared_scale), (own_shift, shared_shift) = scale.split(_ENCODED), shift.split(_ENCODED)
            bias = bias + own_shift @ own + shared_shift.addcmul(shared_scale, global_feature) @ shared
            hidden, straight = torch.cat([own_scale[:, None] * own, view, bias, gap]).split(al.HIDDEN, 1)
            return torch.cat([hidden.flatten(), straight.flatten(), rest]), parameters

    def step(self, folded: tuple[Tensor, Tensor], d_weights: Tensor, done: float) -> None:
        (gradient,) = torch.autograd.grad(*folded, d_weights)
        adam_step(self.state, gradient, decay(*WEIGHT_RATES, done) * self._rates, torch_formulas())


class Table:
    """The hash grid's entries: real numbers in training, of which the encoder sees the nearest of -1, 0 and 1."""

    def __init__(self, anchors: int, device: torch.device) -> None:
        self.rows = max(1, anchors // ANCHORS_PER_ROW)
        self.state = _adam_state(torch.zeros(GRID_LEVELS, self.rows, GRID_FEATURES, device=device))

    @property
    def entries(self) -> Tensor:
        return self.state[0].round()

    def step(self, d_entries: Tensor, done: float) -> None:
        adam_step(self.state, d_entries, decay(*GRID_RATES, done / GRID_UNTIL), torch_formulas())
        self.state[0].clamp_(-1.2, 1.2)
