"""Surfels in training, each with a probability of being the object's."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splatworks.geometry.splats import Splats
from splatworks.jobs.scan.design import ScanDesign
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Viewport
from splatworks.training import density
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import LOSS_SCALE
from splatworks.training.recipe import Recipe

START_LOGIT = math.log(0.9 / 0.1)
MAX_LOGIT = 5.0
NEIGHBOURS = 5
SHAPE_FROM, SHAPE_FULL = 0.15, 0.4  # shares of the steps over which the losses on shape fade in
DEPTH_TOLERANCE = 1.5  # pixels
HARMONIC_CALM = 0.4  # of a scene's learning rate; colour that changes freely with the view hides a wrong shape
BACKGROUND_WORTH = 0.5  # against the object, in the contest for new surfels


@dataclass(frozen=True, eq=False)
class Labelled:
    """Surfels and their object logits (N,)."""

    splats: Splats
    logits: Tensor

    def where(self, chosen: Tensor) -> "Labelled":
        return Labelled(self.splats.mapped(lambda tensor: tensor[chosen]), self.logits[chosen])

    def at_most(self, count: int) -> "Labelled":
        return self.where(self.splats.opacity_logits.argsort(descending=True, stable=True)[:count].sort().values)

    def with_harmonics(self, degree: int) -> "Labelled":
        sh = torch.nn.functional.pad(self.splats.sh, (0, 0, 0, (degree + 1) ** 2 - self.splats.sh.shape[1]))
        return Labelled(replace(self.splats, sh=sh), self.logits)

    def object(self, threshold: float = 0.5) -> Splats:
        return self.where(self.logits.sigmoid() > threshold).splats


class Surfels(Gaussians):
    """`distance` is the cameras' typical one from the object."""

    def __init__(
        self,
        backend: Backend,
        start: Labelled,
        recipe: Recipe,
        design: ScanDesign,
        views: int,
        pixel_angle: float,
        distance: float,
    ) -> None:
        log_scales = torch.cat([start.splats.log_scales[:, :2], start.logits[:, None]], dim=1)
        super().__init__(backend, replace(start.splats, log_scales=log_scales), recipe, views, pixel_angle)
        self.design, self._pixel = design, pixel_angle * distance

    def draw(self, viewport: Viewport, step: int) -> Tensor:
        return super().draw(viewport, step)[layout.COLOR :]

    def update(self, d_image: Tensor, step: int, loss: float) -> Tensor:
        assert self._drawn is not None
        design, viewport, image = self.design, self._drawn[0].viewport, self._drawn[1].image
        fade = min(max((step / self.recipe.steps - SHAPE_FROM) / (SHAPE_FULL - SHAPE_FROM), 0), 1)
        scale = fade * LOSS_SCALE / (viewport.width * viewport.height)
        weights = [scale * weight for weight in (design.normal, design.distortion, design.zero_one_2d)]
        settings = self.backend.upload(np.array([*weights, DEPTH_TOLERANCE * self._pixel], np.float32))
        return super().update(self.backend.shape_loss(image, d_image, viewport, settings, self._buffers), step, loss)

    def labelled(self, origin: np.ndarray) -> Labelled:
        splats = self.splats(origin)
        log_scales = splats.log_scales[:, [0, 1, 1]]
        return Labelled(replace(splats, log_scales=log_scales, antialiased=True, surfels=True), splats.log_scales[:, 2])

    def _rates(self, step: int) -> np.ndarray:
        rates = super()._rates(step)
        # Without the priors, which end with the rounds, a sure surfel's logit would only wander.
        learns = self.design.background and step < density.LAST_AT * self.recipe.steps - density.interval(self.recipe)
        rates[layout.OBJECT_LOGIT] = self.design.probability_rate * learns
        rates[layout.ADAM_FIELDS] *= HARMONIC_CALM
        return rates

    def _refine(self, step: int) -> None:
        logits = self.backend.unpack(self.table, self.count, layout.OBJECT_LOGIT)
        if self.design.background:
            logits = self._regularised(logits)
            self.backend.overwrite(self.table, layout.OBJECT_LOGIT, logits)
        self._grow(step, 2, torch.where(logits > 0, 1.0, BACKGROUND_WORTH))

    def _regularised(self, logits: Tensor) -> Tensor:
        """The logits after the steps of the two priors that have fallen due since the last round.

        They are taken outside Adam, which would weigh them by how strongly each surfel happens to be seen.
        """
        means = self.backend.unpack(self.table, self.count, layout.MEANS, 3).nan_to_num(0, 0, 0).cpu().numpy()
        tree = KDTree(means, leafsize=24, balanced_tree=False, compact_nodes=False)
        nearest = tree.query(means, range(2, min(NEIGHBOURS + 1, len(means)) + 1), workers=torch.get_num_threads())[1]
        probabilities, design = logits.sigmoid(), self.design
        # Minus the gradient of the mean divergence from the neighbours' Bernoulli distributions, and of ln p(1 - p).
        agreeing, deciding = probabilities[self.backend.upload(nearest)].mean(1) - probabilities, 2 * probabilities - 1
        rate = design.probability_rate * density.interval(self.recipe)
        logits = logits + rate * (4 * design.consistency * agreeing + design.zero_one_3d * deciding)
        return logits.clamp(-MAX_LOGIT, MAX_LOGIT)
