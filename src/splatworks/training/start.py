"""What a model starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatworks.capture.types import Points, View
from splatworks.kernels.backend import Backend
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import Targets
from splatworks.training.recipe import Recipe
from splatworks.training.seeding import seed_splats

_FAR = 100  # scene sizes from zero, past which float32 would blur fine detail


def origin_for(middle: np.ndarray, size: float) -> np.ndarray:
    """The world point (3,) to count from in float32, for a scene of that `size` around `middle` (3,)."""
    return middle if np.linalg.norm(middle) > _FAR * size else np.zeros(3)


def pixel_angle_of(views: Sequence[View], downscale: float) -> float:
    """The radians that a pixel spans at the working size."""
    return downscale / float(np.median([view.camera.fx for view in views]))


@dataclass(frozen=True)
class Start:
    """What any model starts from. `points` and the cameras' `centers` (V, 3) count from the world point `origin`."""

    backend: Backend
    recipe: Recipe
    views: Sequence[View]
    pictures: Targets
    points: Points
    centers: np.ndarray
    origin: np.ndarray

    @classmethod
    def of(cls, backend: Backend, recipe: Recipe, views: Sequence[View], pictures: Targets, points: Points) -> "Start":
        centers, middle = np.array([view.camera.center for view in views]), np.median(points.xyz, axis=0)
        size = float(np.median(np.linalg.norm(centers - middle, axis=1)))
        origin = origin_for(middle, size)
        return cls(backend, recipe, views, pictures, Points(points.xyz - origin, points.rgb), centers - origin, origin)

    @property
    def pixel_angle(self) -> float:
        return pixel_angle_of(self.views, self.recipe.downscale)

    def gaussians(self) -> Gaussians:
        """The plain model, seeded at the points."""
        splats = seed_splats(self.points.xyz, self.points.rgb, self.centers, self.recipe)
        return Gaussians(self.backend, splats, self.recipe, len(self.views), self.pixel_angle)
