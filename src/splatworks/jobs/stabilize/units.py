"""The two units of work on a window: building its scene, and drawing its frames. Each ends in a file."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from splatworks import progress
from splatworks.capture.camera_path import BRIDGED
from splatworks.formats.footage import Footage, Planes, write_part
from splatworks.formats.splat_ply import read_ply, write_ply
from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize import building, fields, guard
from splatworks.jobs.stabilize.course import Course, Window
from splatworks.jobs.stabilize.coverage import covered_path
from splatworks.jobs.stabilize.filming import steady_frames
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.jobs.stabilize.layers import Sight
from splatworks.jobs.stabilize.masks import Masks
from splatworks.jobs.stabilize.presets import Setup
from splatworks.jobs.stabilize.scenery import Backdrop, Scenery, Stretch
from splatworks.jobs.stabilize.smoothing import nudged
from splatworks.jobs.stabilize.study import Key, key_of
from splatworks.runs.folder import Stopwatch
from splatworks.training import checkpoint

_GLANCE_SIDE = 160  # pixels, for coverage and the guard


@dataclass(frozen=True)
class Units:
    """`pool` has as many threads as `workers`."""

    run: SteadyFolder
    footage: Footage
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
        setup, span, clock = self.setup, np.s_[window.span.start : window.span.stop], self.clock
        glance = course.optics.pinhole_size(fields.shrunk(setup.grid, _GLANCE_SIDE))
        with clock.stage("flow"):
            keys, greys = self._read(course, window)
            studies = building.studied(course.optics, keys, self.pool)
            if not setup.design.movers:
                studies = [replace(each, moves=np.zeros_like(each.moves)) for each in studies]
            found = {"movers": building.movers_of(course, window, keys, studies), "nudges": np.zeros((len(greys), 6))}
        with clock.stage("training"):
            chosen, saved = building.trainable(course, keys, setup.picture), self._file("training", course, window)
            splats = None
            if chosen:
                inputs = [keys[i] for i in chosen], [studies[i] for i in chosen]
                splats = building.trained(course.optics, *inputs, setup, saved, self._title("Training", course, window))
            if splats is not None:
                write_ply(self._file("scene", course, window, ".ply"), splats)
        with clock.stage("coverage"):
            if splats is not None and setup.rendering_loss and len(greys) >= 3:
                poses, depths = (course.filmed[span], course.steady[span]), course.shot.depths[span]
                found["nudges"] = covered_path(
                    splats, course.optics, glance, poses, course.times[span], depths, setup.period
                )
                course = course.with_poses(window.span, nudged(poses[1], found["nudges"], depths))
        with clock.stage("checking"):
            stretch, grid = self._stretch(splats, found["movers"]), fields.shrunk(setup.grid, _GLANCE_SIDE)
            scenery = Scenery(course, [window], lambda _: stretch, grid)

            def filmed_xy(course: Course, frame: int) -> np.ndarray:
                nearness = scenery.nearness(frame, course.steady[frame])
                return Sight.of(course, frame, grid, nearness, scenery.movers(frame)).filmed_xy(frame)

            found["levels"], found["shakes"] = guard.judged(course, window.span, greys, filmed_xy)
        checkpoint.save(path, found)
        saved.unlink(missing_ok=True)
        return found

    def draw(self, course: Course, window: Window) -> Path:
        """Encode the window's frames, once it and its neighbours are built."""
        if (part := self._file("part", course, window, self.output.suffix)).exists():
            return part

        def load(window: Window) -> Stretch:
            scene, movers = self._file("scene", course, window, ".ply"), self.build(course, window)["movers"]
            return self._stretch(read_ply(scene) if scene.exists() else None, movers)

        with (
            self.clock.stage("drawing"),
            progress.task(self._title("Drawing", course, window), len(window.core)) as update,
        ):
            scenery = Scenery(course, course.windows, load, self.setup.grid)
            frames = steady_frames(self.footage, course, window, scenery, self.setup, self.pool, self.workers)
            first = course.shot.first + window.core.start
            write_part(self.footage, self.output, part, first, _counted(frames, update), quality=self.setup.quality)
        return part

    def _read(self, course: Course, window: Window) -> tuple[list[Key], list[np.ndarray]]:
        """The sharpest frame of each short while, and every frame in grey for the guard."""
        footage, shot, size, every = self.footage, course.shot, self.setup.size, course.frames_in(building.KEY_SECONDS)
        every = min(every, max(1, len(course.times) // 8))
        start, stop = shot.first + window.span.start, shot.first + window.span.stop
        frames = zip(window.span, footage.frames(start, stop), self.masks.frames(start, stop, size), strict=True)
        keys, greys, best = [], [], None
        for frame, planes, usable in frames:
            greys.append(footage.small_luma(planes, fields.shrunk(size, guard.GUARD_SIDE)))
            sharpness = cv2.norm(cv2.Laplacian(greys[-1], cv2.CV_16S))
            merit = sharpness * (1 - 0.5 * ((frame % every + 0.5) / every - 0.5) ** 2)  # among equals, the middle one
            if shot.model[frame] != BRIDGED and (best is None or merit > best[0]):
                best = merit, frame, planes, usable
            if best and ((frame + 1) % every == 0 or frame == window.span[-1]):
                (_, chosen, planes, usable), best = best, None
                rgb, filmed = course.optics.rectified(footage.small(planes, size), course.offsets(chosen))
                if not usable.all():
                    filmed &= course.optics.rectified(usable * np.uint8(255), course.offsets(chosen))[0] > 127
                keys.append(key_of(chosen, course.filmed[chosen], float(shot.depths[chosen]), rgb, filmed))
        return keys, greys

    def _stretch(self, splats: Splats | None, movers: np.ndarray) -> Stretch:
        return Stretch(None if splats is None else Backdrop(splats, self.setup.backend, self.setup.size), movers)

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
