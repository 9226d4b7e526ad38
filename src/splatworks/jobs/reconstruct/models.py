"""The models that `reconstruct` can train: how each one starts, and what it writes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatworks.capture.types import Points, View
from splatworks.formats.splat_ply import write_ply
from splatworks.jobs.reconstruct.sags.design import SagsDesign
from splatworks.kernels.backend import Backend
from splatworks.runs.folder import RunFolder, Stopwatch
from splatworks.training import checkpoint
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import Targets, Trainer
from splatworks.training.recipe import Recipe
from splatworks.training.seeding import START_SHARE, seed_splats

_FAR = 100  # scene sizes from zero, past which float32 would blur fine detail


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
        size = np.median(np.linalg.norm(centers - middle, axis=1))
        origin = middle if np.linalg.norm(middle) > _FAR * size else np.zeros(3)
        return cls(backend, recipe, views, pictures, Points(points.xyz - origin, points.rgb), centers - origin, origin)

    @property
    def pixel_angle(self) -> float:
        """The radians that a pixel spans at the working size."""
        return self.recipe.downscale / float(np.median([view.camera.fx for view in self.views]))


class PlainTraining:
    def __init__(self, start: Start) -> None:
        points, recipe = start.points, start.recipe
        splats = seed_splats(points.xyz, points.rgb, start.centers, recipe)
        self._model = Gaussians(start.backend, splats, recipe, len(start.views), start.pixel_angle)
        self.trainer = Trainer(self._model, start.views, start.pictures, recipe, points.xyz, start.origin)

    def save(self, run: RunFolder, clock: Stopwatch) -> None:
        with clock.stage("saving"):
            write_ply(run.scene, self._model.splats(self.trainer.origin))
            run.compact_scene.unlink(missing_ok=True)  # an overwritten run's, which would pass for this one's


class SagsTraining:
    """Imports its parts when it is used, so that a plain run does not wait for them."""

    def __init__(self, start: Start, design: SagsDesign, compression: float, ply_splats: int) -> None:
        from splatworks.jobs.reconstruct.sags.model import Anchors
        from splatworks.jobs.reconstruct.sags.start import densified, frame_for

        self._pixel_angle, self._ply_splats = start.pixel_angle, ply_splats
        recipe, frame = start.recipe, frame_for(start.points.xyz, start.centers)
        limit = max(2, int(START_SHARE * design.anchors(recipe.max_splats)))
        cloud = densified(start.points, frame, design.flat_midpoints, limit, recipe.random("midpoints", 0))
        splats = seed_splats(cloud.xyz, cloud.rgb, start.centers, recipe)
        self._model = Anchors(
            start.backend, splats, frame, recipe, design, compression, len(start.views), start.pixel_angle
        )
        self.trainer = Trainer(self._model, start.views, start.pictures, recipe, start.points.xyz, start.origin)

    def save(self, run: RunFolder, clock: Stopwatch) -> None:
        from splatworks.formats.sags import write_sags
        from splatworks.jobs.reconstruct.sags.export import plain_splats
        from splatworks.rendering.sags.scene import SagsScene

        with clock.stage("saving"):
            checkpoint.save(run.checkpoint, self.trainer.state())  # a resumed export must meet the same scene
            write_sags(run.compact_scene, compact := self._model.finish(self.trainer.origin))
        with clock.stage("exporting"):
            scene = SagsScene(compact, self.trainer.backend)
            splats = plain_splats(scene, self.trainer, self._pixel_angle, self._ply_splats, run.export_checkpoint)
        with clock.stage("saving"):
            write_ply(run.scene, splats)
