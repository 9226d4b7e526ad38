"""The training loop's view of a turntable: a second pose for the room, and an angle to refine for each photo."""

from collections.abc import Sequence

import numpy as np

from splatworks.capture.types import View
from splatworks.geometry.camera import Camera
from splatworks.jobs.scan.design import ScanDesign
from splatworks.jobs.scan.model import Labelled, Surfels
from splatworks.jobs.scan.rig import Rig
from splatworks.kernels.backend import Backend, Viewport
from splatworks.rendering.drawing import SurfelView, spread_for, viewport_of
from splatworks.training.corrections import MAX_TRENDS, Angles
from splatworks.training.loop import Targets, Trainer
from splatworks.training.recipe import Recipe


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
        rig: Rig,
        exposures: np.ndarray | None,
    ) -> None:
        pixel_angle = recipe.downscale / float(np.median([view.camera.fx for view in views]))
        self.surfels = Surfels(backend, start, recipe, design, len(views), pixel_angle, rig.distance)
        # The room looks the same at every angle, so it cannot take up a trend in exposure as the object can.
        trends = 0 if design.background else MAX_TRENDS
        super().__init__(self.surfels, views, pictures, recipe, rig.center[None], rig.origin, trends)
        if exposures is not None:
            self.exposures.state[0] = exposures
        if rig.on_axis:
            self.poses = Angles(len(self._photos), rig.up, rig.distance / rig.radius)
        depths = [float(camera.project(rig.center)[1]) for camera in self._cameras]
        self._rooms = [SurfelView(depth, rig.cam_from_room(view)) for depth, view in zip(depths, views, strict=True)]

    def _viewport(self, index: int, camera: Camera, downscale: float) -> Viewport:
        spread = spread_for(antialiased=True, surfels=True)
        return viewport_of(self.backend, camera, self._near[index], spread, self._rooms[index])
