"""The units of work: following the camera, and building and drawing each window. Each ends in a file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.formats.footage import Footage, Planes, write_part
from splatworks.formats.splat_ply import read_ply, write_ply
from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize import fields, guard, movers, training
from splatworks.jobs.stabilize.bars import Inset, inset
from splatworks.jobs.stabilize.course import Course, Window
from splatworks.jobs.stabilize.coverage import covered_path
from splatworks.jobs.stabilize.filming import steady_frames
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.jobs.stabilize.keys import Reel
from splatworks.jobs.stabilize.masks import Masks
from splatworks.jobs.stabilize.presets import Setup
from splatworks.jobs.stabilize.scenery import Backdrop, Findings, Scenery
from splatworks.jobs.stabilize.shots import find_shots
from splatworks.jobs.stabilize.sight import Sight
from splatworks.jobs.stabilize.smoothing import nudged
from splatworks.runs.costs import Stopwatch
from splatworks.threads import read_ahead
from splatworks.training import checkpoint

_GLANCE_SIDE = 160  # pixels, for coverage and the guard


@dataclass(frozen=True)
class Units:
    """What all of a run's units share."""

    run: SteadyFolder
    footage: Footage
    masks: Masks
    output: Path
    setup: Setup
    clock: Stopwatch

    def follow(self) -> None:
        with self.clock.stage("poses"):
            find_shots(self.run, self.footage, self.masks, self.setup.seed)

    def build(self, course: Course, window: Window) -> dict[str, np.ndarray]:
        """The `nudges` for coverage over the window's span, and the guard's `levels` and `shakes` over its core."""
        if (path := self._file("window", course, window)).exists():
            found = checkpoint.load(path)
        else:
            checkpoint.save(path, found := self._built(course, window))
            self._file("training", course, window).unlink(missing_ok=True)
        return {name: found[name] for name in ("nudges", "levels", "shakes")}

    def _built(self, course: Course, window: Window) -> dict[str, np.ndarray]:
        (footage, setup), clock, frames, shot = self._within_bars(course), self.clock, window.span, course.shot
        glance, saved = fields.shrunk(setup.grid, _GLANCE_SIDE), self._file("training", course, window)
        with clock.stage("reading"):
            chosen = shot.first + frames.start, shot.first + frames.stop
            each = zip(frames, footage.frames(*chosen), self.masks.frames(footage, *chosen, setup.size), strict=True)
            reel = Reel(footage, course, read_ahead(each, 2), setup.size)
        with clock.stage("training"):
            splats = training.trained(reel, setup, saved, self._title("Training", course, window))
            if splats is not None:
                write_ply(self._file("scene", course, window, ".ply"), splats)
        with clock.stage("movers"):
            backdrop = _backdrop(splats, setup)
            moves = movers.find_movers(reel, reel.keys, backdrop) & setup.design.movers
            found = Findings(backdrop, movers.for_every_frame(reel, moves))
        with clock.stage("coverage"):
            nudges = np.zeros((len(frames), 6))
            if splats is not None and setup.rendering_loss and len(frames) >= 3:
                nudges = covered_path(splats, course, frames, course.projector.pinhole_size(glance), setup.period)
            course = course.with_poses(frames, nudged(course.steady[frames], nudges, shot.depths[frames]))
        with clock.stage("checking"):
            scenery = Scenery(course, [window], lambda _: found, glance)

            def sight(course: Course, frame: int) -> Sight:
                nearness = scenery.nearness(frame, course.steady[frame])
                return Sight.of(course, frame, glance, nearness, scenery.movers(frame))

            levels, shakes = guard.judged(reel, course, window.core, sight)
        return {"movers": found.movers, "nudges": nudges, "levels": levels, "shakes": shakes}

    def draw(self, course: Course, window: Window) -> Path:
        """Encode the window's frames, once it and its neighbours are built."""
        if (part := self._file("part", course, window, self.output.suffix)).exists():
            return part
        footage, setup = self._within_bars(course)

        def load(window: Window) -> Findings:
            scene = self._file("scene", course, window, ".ply")
            found = checkpoint.load(self._file("window", course, window))
            return Findings(_backdrop(read_ply(scene) if scene.exists() else None, setup), found["movers"])

        with (
            self.clock.stage("drawing"),
            progress.task(self._title("Drawing", course, window), len(window.core)) as update,
        ):
            scenery = Scenery(course, course.windows, load, setup.grid)
            frames = steady_frames(footage, course, window, scenery, setup)
            first = course.shot.first + window.core.start
            frames = footage.framed(first, _counted(frames, update))
            write_part(self.footage, self.output, part, first, frames, quality=self.setup.quality)
        return part

    def _within_bars(self, course: Course) -> tuple[Inset, Setup]:
        footage = self.footage
        return inset(footage, course.box), self.setup.for_part(course.box[2:], (footage.width, footage.height))

    def _file(self, kind: str, course: Course, window: Window, suffix: str = ".npz") -> Path:
        return self.run.work_file(kind, course.shot.first + window.core.start, suffix)

    def frames_of(self, course: Course, window: Window) -> str:
        first = self.footage.first + course.shot.first
        return f"frames {first + window.core.start}:{first + window.core.stop}"

    def _title(self, verb: str, course: Course, window: Window) -> str:
        return f"{verb} {self.frames_of(course, window)} of {self.footage.first + len(self.footage)}"


def _backdrop(splats: Splats | None, setup: Setup) -> Backdrop | None:
    return None if splats is None else Backdrop(splats, setup.backend, setup.size)


def _counted(frames: Iterator[Planes], update: Callable[[float], None]) -> Iterator[Planes]:
    for done, planes in enumerate(frames):
        yield planes
        update(done)
