"""From a window's frames to its scene and its masks of what moves."""

from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

import cv2
import numpy as np

from splatworks.capture.camera_path import BRIDGED, FALLBACK, FULL
from splatworks.capture.pictures import shrink
from splatworks.capture.types import Lens, Photo, Picture, Points, View
from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.course import Course, Window
from splatworks.jobs.stabilize.optics import Optics, carry, relative
from splatworks.jobs.stabilize.presets import Setup
from splatworks.jobs.stabilize.scenery import MOVERS_SIDE
from splatworks.jobs.stabilize.study import Key, Studied, study
from splatworks.kernels.backend import Backend, Target
from splatworks.training.loop import Trainer
from splatworks.training.picture_cache import upload_picture
from splatworks.training.start import Start

KEY_SECONDS = 0.125
_NEIGHBOURS = 2  # key frames on each side that flow is computed to
_FARTHEST = 50  # typical depths
_LINGER = 0.12  # seconds over which a mask comes and goes


def studied(optics: Optics, keys: Sequence[Key], pool: Executor) -> list[Studied]:
    def one(index: int) -> Studied:
        before = keys[max(0, index - _NEIGHBOURS) : index][::-1]
        return study(optics, keys[index], before, keys[index + 1 : index + 1 + _NEIGHBOURS])

    return list(pool.map(one, range(len(keys))))


def movers_of(course: Course, window: Window, keys: Sequence[Key], studies: Sequence[Studied]) -> np.ndarray:
    """As in `Stretch`: wide, soft masks that change slowly, since the picture's depth follows them."""
    optics = course.optics
    size = fields.shrunk(optics.pinhole_extent, MOVERS_SIDE)
    masks = [cv2.dilate(fields.resized(each.moves.astype(np.float32), size), fields.disc(2)) for each in studies]
    movers, key_times = np.zeros((len(window.span), *size[::-1]), np.uint8), course.times[[key.frame for key in keys]]
    for row, frame in zip(movers, window.span, strict=True):
        weights = np.exp(-0.5 * np.square((key_times - course.times[frame]) / _LINGER))
        total, nearness = (
            np.zeros(size[::-1], np.float32),
            np.full(size[::-1], 1 / course.shot.depths[frame], np.float32),
        )
        for index in np.flatnonzero(weights > 0.01):
            rays = carry(
                optics.pinhole_rays(size), nearness, relative(keys[index].world_from_cam, course.filmed[frame])
            ).rays
            total += weights[index] / weights.sum() * optics.look_up(masks[index], rays)
        row[:] = 255 * fields.ramp(fields.blurred(total, 1.2), 0.05, 0.5) + 0.5
    return movers


def trainable(course: Course, keys: Sequence[Key], picture: str) -> list[int]:
    """Which key frames a scene is made from. Without parallax there is none, unless it is to be the picture."""
    models = course.shot.model[[key.frame for key in keys]]
    usable = np.flatnonzero((models != FALLBACK) & (models != BRIDGED)).tolist()
    return usable if picture == "splats" or (models == FULL).sum() >= 2 else []


class _Pictures:
    """The key frames' pictures for the trainer, without what moves."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.full: dict[View, Picture] = {}
        self._targets: dict[tuple[View, int], Target] = {}

    def target(self, view: View, level: int) -> Target:
        if (view, level) not in self._targets:
            camera = view.camera.downscaled(level)
            self._targets[view, level] = upload_picture(
                self._backend, shrink(self.full[view], camera.width, camera.height)
            )
        return self._targets[view, level]


def trained(
    optics: Optics, keys: Sequence[Key], studies: Sequence[Studied], setup: Setup, checkpoint: Path, title: str
) -> Splats | None:
    """None if hardly anything in the key frames keeps still."""
    recipe, pictures, clouds = setup.recipe(len(keys)), _Pictures(setup.backend), []
    for key, found in zip(keys, studies, strict=True):
        size = fields.size_of(key.rgb)
        camera = optics.camera(key.world_from_cam, size)
        static = key.usable & (fields.resized(found.moves.astype(np.float32), size) < 0.5)
        lens = Lens("PINHOLE", *size, (camera.fx, camera.fy, camera.cx, camera.cy))
        view = View(Photo(f"frame {key.frame}", lens, camera.cam_from_world), camera)
        pictures.full[view] = Picture(np.ascontiguousarray(key.rgb.transpose(2, 0, 1)), None, static * np.uint8(255))
        clouds.append(
            _seeds(optics, key, found, static, recipe.max_splats // len(keys) + 1, recipe.random("seeds", key.frame))
        )
    points = Points(np.concatenate([cloud.xyz for cloud in clouds]), np.concatenate([cloud.rgb for cloud in clouds]))
    if len(points.xyz) < 8:
        return None
    start = Start.of(setup.backend, recipe, list(pictures.full), pictures, points)
    model = start.gaussians()
    trainer = Trainer(model, start.views, pictures, recipe, start.points.xyz, start.origin)
    trainer.resume(checkpoint)
    trainer.run(checkpoint, title)
    return model.splats(start.origin)


def _seeds(
    optics: Optics, key: Key, found: Studied, static: np.ndarray, count: int, random: np.random.Generator
) -> Points:
    size = fields.size_of(found.nearness)
    choices = np.flatnonzero(fields.resized(static.astype(np.float32), size) > 0.99)
    chosen = random.choice(choices, min(count, len(choices)), replace=False)
    depths = 1 / np.maximum(found.nearness.ravel()[chosen], 1 / (_FARTHEST * key.depth))
    local = np.column_stack([optics.pinhole_rays(size).reshape(-1, 2)[chosen], np.ones(len(chosen))]) * depths[:, None]
    pose = key.world_from_cam
    return Points(local @ pose[:3, :3].T + pose[:3, 3], fields.resized(key.rgb, size).reshape(-1, 3)[chosen])
