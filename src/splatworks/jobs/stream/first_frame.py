"""The first-frame model: an ordinary scene, with a colour response for each camera."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splatworks.capture.start_points import start_points
from splatworks.capture.start_points.gaps import with_gaps_filled
from splatworks.capture.types import Capture, Picture, View
from splatworks.geometry import moving
from splatworks.geometry.camera import Camera
from splatworks.geometry.moving import FirstModel
from splatworks.jobs.stream.presets import Setup
from splatworks.jobs.stream.quantising import is_sound, steps_for, whole_rows
from splatworks.kernels.backend import Viewport
from splatworks.rendering.drawing import NEAR_SHARE, near_plane, spread_for, viewport_of
from splatworks.runs.photos import photos_of
from splatworks.training import checkpoint
from splatworks.training.loop import Trainer
from splatworks.training.picture_cache import PictureCache
from splatworks.training.start import Start

# The cameras of a rig see each other, so the scene has a body and a mount around each viewpoint.
RIG_NEAR_SHARE = 0.1  # of the typical distance, or of the rig's width if that is less
FINENESS = 0.35  # of a live splat's steps: these splats are sent once and seen throughout


class _Pictures(PictureCache):
    def __init__(self, setup: Setup, pictures: dict[View, Picture]) -> None:
        super().__init__(setup.backend, setup.recipe.downscale)
        self._given = pictures

    def _load(self, view: View, width: int, height: int) -> Picture:
        return self._given[view]


class _RigTrainer(Trainer):
    near: float

    def _viewport(self, index: int, camera: Camera, downscale: float) -> Viewport:
        return viewport_of(self.backend, camera, self.near, spread_for(False, downscale))


def first_model(
    setup: Setup, capture: Capture, views: Sequence[View], pictures: Sequence[Picture], saved: Path | None
) -> FirstModel:
    """Train on the views' pictures at the working size, with checkpoints at `saved`. No splat has confidence yet."""
    cache, recipe = _Pictures(setup, dict(zip(views, pictures, strict=True))), setup.recipe
    found = start_points(capture, photos_of(views), seed=recipe.seed, views=views, pictures=cache.get)
    points = with_gaps_filled(found, [view.camera for view in views], pictures.__getitem__)
    start = Start.of(setup.backend, recipe, views, cache, points)
    distance = float(np.median([near_plane(found.xyz, view.camera) for view in views])) / NEAR_SHARE
    width = float(np.linalg.norm(start.centers[:, None] - start.centers, axis=2).max())

    model = start.gaussians()
    # Each camera has a sensor of its own, so none of the differences in colour is left to the scene.
    trainer = _RigTrainer(model, views, cache, recipe, start.points.xyz, start.origin, exposure_trends=0)
    trainer.near = RIG_NEAR_SHARE * (min(distance, width) or distance)
    if saved and saved.exists():
        trainer.restore(checkpoint.load(saved))
    trainer.run(saved, "Training the first frame")
    cache.close()

    values = setup.backend.unpack(model.table, len(model), 0, model.table.shape[1]).cpu().numpy()
    values, steps = values[is_sound(values)], steps_for(start.pixel_angle * distance, FINENESS)
    harmonics = np.rint(values[:, moving.FIELDS :] / steps.color).clip(-moving.MAX_VALUE, moving.MAX_VALUE)
    rows = np.hstack([whole_rows(values, steps), harmonics.astype(np.int64)])
    rows[:, moving.CONFIDENCE] = 0
    tints = np.array([trainer.exposure_of(view.photo.name) for view in views], np.float32)
    return FirstModel(rows, steps, start.origin, trainer.near, tints)
