"""A window's scene, from the common trainer, without what moves."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from splatworks.capture.camera_path import BRIDGED, FALLBACK, FULL
from splatworks.capture.pictures import shrink
from splatworks.capture.types import Lens, Photo, Picture, View
from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.keys import Key, Reel
from splatworks.jobs.stabilize.movers import find_movers
from splatworks.jobs.stabilize.presets import Setup
from splatworks.jobs.stabilize.scenery import Backdrop
from splatworks.jobs.stabilize.screen import as_shown
from splatworks.jobs.stabilize.seeding import seeds
from splatworks.kernels.backend import Backend, Target
from splatworks.training.loop import Trainer
from splatworks.training.picture_cache import upload_picture
from splatworks.training.seeding import START_SHARE
from splatworks.training.start import Start

# Share of the steps. Flow alone takes near, thin things for movers, so the scene first gets a try at everything.
_MOVERS_AT = 0.45


class _Pictures:
    """The key frames' pictures, by view. `movers` is empty or as from `find_movers`."""

    def __init__(self, backend: Backend, keys: dict[View, Key]) -> None:
        self._backend, self._keys, self._targets = backend, keys, dict[tuple[View, int], Target]()
        self.movers = np.zeros(0, bool)

    def leave_out(self, movers: np.ndarray) -> None:
        self.movers = movers
        self._targets.clear()

    def target(self, view: View, level: int) -> Target:
        if (view, level) not in self._targets:
            key, camera = self._keys[view], view.camera.downscaled(level)
            counts = key.usable * np.uint8(255)
            if len(self.movers):
                moves = self.movers[list(self._keys).index(view)] * np.uint8(255)
                counts[fields.resized(moves, fields.size_of(counts)) > 127] = 0
            picture = Picture(np.ascontiguousarray(key.rgb.transpose(2, 0, 1)), None, counts)
            self._targets[view, level] = upload_picture(self._backend, shrink(picture, camera.width, camera.height))
        return self._targets[view, level]


class _StaticTrainer(Trainer):
    """Partway, it asks `judge` what moves, and goes on without that."""

    def __init__(self, start: Start, pictures: _Pictures, judge: Callable[[Splats], np.ndarray] | None) -> None:
        self.gaussians, self._pictures, self._judge = start.gaussians(), pictures, judge
        super().__init__(self.gaussians, start.views, pictures, start.recipe, start.points.xyz, start.origin)

    def take_step(self) -> None:
        if self._judge and self.step == int(_MOVERS_AT * self.recipe.steps):
            self._pictures.leave_out(self._judge(self.gaussians.splats(self.origin)))
        super().take_step()

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"movers": self._pictures.movers}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        super().restore(state)
        self._pictures.leave_out(state["movers"])


def trained(reel: Reel, setup: Setup, checkpoint: Path, title: str) -> Splats | None:
    """None without parallax, unless the scene is to be the picture."""
    model = reel.course.shot.model
    keys = [key for key in reel.keys if model[key.frame] not in (FALLBACK, BRIDGED) and key.usable.mean() > 0.05]
    if not keys or (setup.picture != "splats" and sum(model[key.frame] == FULL for key in keys) < 2):
        return None
    recipe = setup.recipe(len(keys))
    points = seeds(reel, keys, int(START_SHARE * recipe.max_splats), recipe.random("seeds", 0))
    if len(points.xyz) < 2:
        return None

    def judge(splats: Splats) -> np.ndarray:
        return find_movers(reel, keys, Backdrop(splats, setup.backend, setup.size))

    views = _views(reel, keys)
    pictures = _Pictures(setup.backend, views)
    start = Start.of(setup.backend, recipe, list(views), pictures, points)
    trainer = _StaticTrainer(start, pictures, judge if setup.design.movers else None)
    trainer.resume(checkpoint)
    trainer.run(checkpoint, title)
    return trainer.gaussians.splats(start.origin)


def _views(reel: Reel, keys: Sequence[Key]) -> dict[View, Key]:
    views = {}
    for key in keys:
        camera = reel.course.projector.camera(reel.course.filmed[key.frame], fields.size_of(key.rgb))
        shown = as_shown(camera, reel.footage)  # for the viewer
        lens = Lens("PINHOLE", shown.width, shown.height, (shown.fx, shown.fy, shown.cx, shown.cy))
        views[View(Photo(f"frame {key.frame}", lens, shown.cam_from_world), camera)] = key
    return views
