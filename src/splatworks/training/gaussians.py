"""The plain model: every Gaussian's parameters are free, and one fused kernel differentiates and steps them."""

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.splats import Splats
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Blended, Projection, Viewport
from splatworks.training import density
from splatworks.training.recipe import Recipe, decay

# Learning rates at the first and the last step.
MEAN_RATES = 0.6, 0.02  # pixels at the working size
ROTATION_RATES = 2e-2, 4e-3
SCALE_RATES = 6e-2, 1.5e-2
OPACITY_RATES = 1e-1, 5e-2
COLOR_RATES = 2e-2, 2e-3
HARMONIC_RATES = 4e-3, 1e-3
ALL_HARMONICS_FROM = 0.15  # share of the steps; degrees join one by one until then
MIN_TRANSMITTANCE = 2e-3  # half a level of an 8-bit picture


class Gaussians:
    """Splats in training. `pixel_angle` is the radians that a pixel spans at the working size."""

    def __init__(self, backend: Backend, splats: Splats, recipe: Recipe, views: int, pixel_angle: float) -> None:
        self.backend, self.recipe, self._views, self._pixel_angle = backend, recipe, views, pixel_angle
        self.count, self.table = len(splats), backend.pack(*splats.tensors)
        self.optimizer = self.table.new_zeros(len(self.table), layout.STATE_FIELDS, layout.GROUP)
        self._buffers = backend.buffers(recipe.max_splats)
        self._drawn: tuple[Projection, Blended] | None = None

    def __len__(self) -> int:
        return self.count

    def draw(self, viewport: Viewport, step: int) -> Tensor:
        degree = min(int(3 * step / (ALL_HARMONICS_FROM * self.recipe.steps)), self.recipe.sh_degree)
        projection = self.backend.project(self.table, self.count, (degree + 1) ** 2, viewport, self._buffers)
        self._drawn = projection, self.backend.blend(projection, 3, MIN_TRANSMITTANCE, self._buffers)
        return self._drawn[1].image

    def update(self, d_image: Tensor, step: int, loss: float) -> Tensor:
        assert self._drawn is not None
        (projection, blended), self._drawn = self._drawn, None
        screen = self.backend.blend_backward(projection, blended, d_image, self._buffers)
        rates = self.backend.upload(self._rates(step))
        d_pose = self.backend.project_backward(projection, screen, self.optimizer, rates)
        if density.is_due(step + 1, self.recipe):
            self._refine(step + 1)
        return d_pose

    def _refine(self, step: int) -> None:
        self._grow(step, 3, 1.0)

    def _grow(self, step: int, scales: int, worth: Tensor | float) -> None:
        self.table, self.optimizer, self.count = density.refine(
            self.backend, (self.table, self.optimizer), self.count, step, self.recipe, self._views, scales, worth
        )

    def splats(self, origin: np.ndarray) -> Splats:
        def column(first: int, *shape: int) -> Tensor:
            return self.backend.unpack(self.table, self.count, first, *shape)

        return Splats(
            column(layout.MEANS, 3),
            torch.nn.functional.normalize(column(layout.WXYZ, 4), dim=1),
            column(layout.LOG_SCALES, 3),
            column(layout.OPACITY_LOGIT),
            column(layout.SH, (self.recipe.sh_degree + 1) ** 2, 3),
            origin,
            self.recipe.antialiased,
        )

    def state(self) -> dict[str, np.ndarray]:
        return {
            "count": np.array(self.count),
            "table": self.table.cpu().numpy(),
            "optimizer": self.optimizer.cpu().numpy(),
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.count = int(state["count"])
        self.table, self.optimizer = (
            torch.tensor(state[name], device=self.backend.device) for name in ("table", "optimizer")
        )

    def _rates(self, step: int) -> np.ndarray:
        mean, rotation, scale, opacity, color, harmonic = (
            decay(*rates, step / self.recipe.steps)
            for rates in (MEAN_RATES, ROTATION_RATES, SCALE_RATES, OPACITY_RATES, COLOR_RATES, HARMONIC_RATES)
        )
        rates = [mean * self._pixel_angle] * 3 + [rotation] * 4 + [scale] * 3 + [opacity] + [color] * 3 + [harmonic]
        return np.array(rates, np.float32)
