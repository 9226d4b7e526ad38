"""The training loop's view of a turntable: a second pose for the room, and an angle to refine for each photo."""

from collections.abc import Sequence

import numpy as np

from splatworks.capture.types import View
from splatworks.geometry.camera import Camera
from splatworks.jobs.scan.design import ScanDesign
from splatworks.jobs.scan.model import Labelled, Surfels
from splatworks.jobs.scan.site import Site
from splatworks.kernels.backend import Backend, Viewport
from splatworks.rendering.drawing import SurfelView, spread_for, viewport_of
from splatworks.training.corrections import MAX_TRENDS, Angles
from splatworks.training.loop import Targets, Trainer
from splatworks.training.recipe import Recipe
from splatworks.training.start import pixel_angle_of


class TurntableTrainer(Trainer):
    """Trains surfels from `start`. `exposures` (photos, 12), if given, are those to start from."""

    def __init__(
        self,
        backend: Backend,
        start: Labelled,
        views: Sequence[View],
        pictures: Targets,
        recipe: Recipe,
        design: ScanDesign,
        site: Site,
        exposures: np.ndarray | None,
    ) -> None:
        pixel_angle = pixel_angle_of(views, recipe.downscale)
        self.surfels = Surfels(backend, start, recipe, design, len(views), pixel_angle, site.distance)
        # The room looks the same at every angle, so it cannot take up a trend in exposure as the object can.
        trends = 0 if design.background else MAX_TRENDS
        super().__init__(self.surfels, views, pictures, recipe, site.center[None], site.origin, trends)
        if exposures is not None:
            self.exposures.state[0] = exposures
        if site.on_axis:
            self.poses = Angles(len(self._photos), site.up, site.distance / site.radius)
        depths = [float(camera.project(site.center)[1]) for camera in self._cameras]
        self._rooms = [SurfelView(depth, site.cam_from_room(view)) for depth, view in zip(depths, views, strict=True)]

    def _viewport(self, index: int, camera: Camera, downscale: float) -> Viewport:
        spread = spread_for(antialiased=True, surfels=True)
        return viewport_of(self.backend, camera, self._near[index], spread, self._rooms[index])
