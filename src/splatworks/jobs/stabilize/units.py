"""The two units of work on a window: building its scene, and drawing its frames. Each ends in a file."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.formats.footage import Planes, write_part
from splatworks.formats.splat_ply import read_ply, write_ply
from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize import fields, guard, movers, training
from splatworks.jobs.stabilize.bars import Inset
from splatworks.jobs.stabilize.course import Course, Window
from splatworks.jobs.stabilize.coverage import covered_path
from splatworks.jobs.stabilize.filming import steady_frames
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.jobs.stabilize.keys import Reel
from splatworks.jobs.stabilize.masks import Masks
from splatworks.jobs.stabilize.presets import Setup
from splatworks.jobs.stabilize.scenery import Backdrop, Scenery, Stretch
from splatworks.jobs.stabilize.sight import Sight
from splatworks.jobs.stabilize.smoothing import nudged
from splatworks.runs.folder import Stopwatch
from splatworks.training import checkpoint

_GLANCE_SIDE = 160  # pixels, for coverage and the guard


@dataclass(frozen=True)
class Units:
    """`pool` has as many threads as `workers`."""

    run: SteadyFolder
    footage: Inset
    masks: Masks
    output: Path
    setup: Setup
    clock: Stopwatch
    pool: Executor
    workers: int

    def build(self, course: Course, window: Window) -> dict[str, np.ndarray]:
        """By frame of the window's span: `movers`, the `nudges` for coverage, and the guard's `levels` and `shakes`."""
        if (path := self._file("window", course, window)).exists():
            return checkpoint.load(path)
        setup, clock, frames, shot = self.setup, self.clock, window.span, course.shot
        glance, saved = fields.shrunk(setup.grid, _GLANCE_SIDE), self._file("training", course, window)
        with clock.stage("reading"):
            chosen = shot.first + frames.start, shot.first + frames.stop
            each = zip(frames, self.footage.frames(*chosen), self.masks.frames(*chosen, setup.size), strict=True)
            reel = Reel(self.footage, course, each, setup.size)
        with clock.stage("training"):
            splats = training.trained(reel, setup, self.pool, saved, self._title("Training", course, window))
            if splats is not None:
                write_ply(self._file("scene", course, window, ".ply"), splats)
        with clock.stage("movers"):
            backdrop = self._backdrop(splats)
            moves = movers.find_movers(reel, reel.keys, backdrop, self.pool) & setup.design.movers
            stretch = Stretch(backdrop, movers.for_every_frame(reel, moves))
        with clock.stage("coverage"):
            nudges = np.zeros((len(frames), 6))
            if splats is not None and setup.rendering_loss and len(frames) >= 3:
                nudges = covered_path(splats, course, frames, course.optics.pinhole_size(glance), setup.period)
            course = course.with_poses(frames, nudged(course.steady[frames], nudges, shot.depths[frames]))
        with clock.stage("checking"):
            scenery = Scenery(course, [window], lambda _: stretch, glance)

            def sight(course: Course, frame: int) -> Sight:
                nearness = scenery.nearness(frame, course.steady[frame])
                return Sight.of(course, frame, glance, nearness, scenery.movers(frame))

            levels, shakes = guard.judged(reel, course, sight)
        checkpoint.save(path, found := {"movers": stretch.movers, "nudges": nudges, "levels": levels, "shakes": shakes})
        saved.unlink(missing_ok=True)
        return found

    def draw(self, course: Course, window: Window) -> Path:
        """Encode the window's frames, once it and its neighbours are built."""
        if (part := self._file("part", course, window, self.output.suffix)).exists():
            return part

        def load(window: Window) -> Stretch:
            scene, found = self._file("scene", course, window, ".ply"), self.build(course, window)
            return Stretch(self._backdrop(read_ply(scene) if scene.exists() else None), found["movers"])

        with (
            self.clock.stage("drawing"),
            progress.task(self._title("Drawing", course, window), len(window.core)) as update,
        ):
            scenery = Scenery(course, course.windows, load, self.setup.grid)
            frames = steady_frames(self.footage, course, window, scenery, self.setup, self.pool, self.workers)
            first = course.shot.first + window.core.start
            frames = self.footage.framed(first, _counted(frames, update))
            write_part(self.footage.whole, self.output, part, first, frames, quality=self.setup.quality)
        return part

    def _backdrop(self, splats: Splats | None) -> Backdrop | None:
        return None if splats is None else Backdrop(splats, self.setup.backend, self.setup.size)

    def _file(self, kind: str, course: Course, window: Window, suffix: str = ".npz") -> Path:
        return self.run.work_file(kind, course.shot.first + window.core.start, suffix)

    def _title(self, verb: str, course: Course, window: Window) -> str:
        first = self.footage.first + course.shot.first
        core, stop = window.core, self.footage.first + len(self.footage)
        return f"{verb} frames {first + core.start}:{first + core.stop} of {stop}"


def _counted(frames: Iterator[Planes], update: Callable[[float], None]) -> Iterator[Planes]:
    for done, planes in enumerate(frames):
        yield planes
        update(done)
