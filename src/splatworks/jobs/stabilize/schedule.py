"""The order of a video's units of work, and what happens between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from splatworks.formats.footage import join_parts
from splatworks.jobs.stabilize import guard
from splatworks.jobs.stabilize.course import Course, Window
from splatworks.jobs.stabilize.reporting import Record
from splatworks.jobs.stabilize.shots import saved_shots
from splatworks.jobs.stabilize.smoothing import nudged
from splatworks.jobs.stabilize.units import Units
from splatworks.runs.cluster import Unit, Workers

_WINDOWS_EACH = 8  # for each further worker in a round, so that waiting for the last window costs little


def steady_video(units: Units, workers: Workers) -> Record:
    workers.result(Unit("the camera's path", Units.follow, (units,)))
    record, parts = Record(units.footage), list[Path]()
    for courses in _rounds(units, _WINDOWS_EACH * (workers.count - 1)):
        steadied = []
        for course, built in zip(courses, _each_window(workers, Units.build, units, courses), strict=True):
            course, levels, shakes = _steadied(course, built)
            record.add(course, levels, shakes)
            steadied.append(course)
        parts += [part for drawn in _each_window(workers, Units.draw, units, steadied) for part in drawn]
    with units.clock.stage("joining"):
        record.notes += join_parts(units.footage, parts, units.output)
    return record


def _rounds(units: Units, windows: int) -> Iterator[list[Course]]:
    """As few shots at a time as have this many windows."""
    courses: list[Course] = []
    for shot, box in saved_shots(units.run):
        with units.clock.stage("smoothing"):
            courses.append(Course.of(shot, box, units.setup.period))
        if sum(len(course.windows) for course in courses) >= windows:
            yield courses
            courses = []
    if courses:
        yield courses


def _each_window[T](
    workers: Workers, work: Callable[[Units, Course, Window], T], units: Units, courses: Sequence[Course]
) -> list[list[T]]:
    """The results by shot and window. A course grows with its shot, so a worker is sent it once."""
    by_shot = [
        [Unit(units.frames_of(course, window), work, (units, course), (window,)) for window in course.windows]
        for course in courses
    ]
    results = dict(workers.results(unit for shot in by_shot for unit in shot))
    return [[results[unit] for unit in shot] for shot in by_shot]


def _steadied(course: Course, built: Sequence[dict[str, np.ndarray]]) -> tuple[Course, np.ndarray, np.ndarray]:
    """The course as it is to be drawn, given what its windows have found; and the guard's levels and shakes."""
    count = len(course.times)
    nudges, levels, shakes = np.zeros((count, 6)), np.zeros(count, np.uint8), np.zeros((count, 2))
    for window, found in zip(course.windows, built, strict=True):
        span = np.array(window.span)
        nudges[span] += window.share(span)[:, None] * found["nudges"]
        levels[window.core], shakes[window.core] = found["levels"], found["shakes"]
    course = replace(course, steady=nudged(course.steady, nudges, course.shot.depths))
    return guard.held_back(course, levels), levels, shakes
