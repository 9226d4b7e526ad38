"""Never shakier than the source: corners that the poses know nothing of judge each stretch before it is drawn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import cv2
import numpy as np
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.course import Course
from splatworks.jobs.stabilize.keys import Reel
from splatworks.jobs.stabilize.sight import Sight
from splatworks.jobs.stabilize.smoothing import nudged, nudges_between
from splatworks.threads import in_threads

WHOLE, TURNED, UNTOUCHED = 0, 1, 2  # how much of the correction a frame gets
_BLOCK = 16  # frames
_CORNERS, _LEAST = 150, 12
_KEPT = 0.8  # of the corners; the shakiest may move on their own
_STATIC = 0.35  # of the corners; if fewer keep still, it is the poses that are wrong
_NOISE = 1e-4  # of the longer side, a frame squared
_EASE_SECONDS = 0.5


def tracks_through(greys: Sequence[np.ndarray], usable: np.ndarray | None = None) -> np.ndarray:
    """(frames, corners, 2) pixels, of the corners that last through all the pictures and start where is `usable`."""
    corners = cv2.goodFeaturesToTrack(greys[0], _CORNERS, 0.01, max(greys[0].shape) / 22, mask=usable)
    path = [np.array(() if corners is None else corners, np.float32).reshape(-1, 2)]
    for before, after in pairwise(greys):
        if not len(path[-1]):
            return np.zeros((len(greys), 0, 2), np.float32)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, path[-1], path[-1].copy(), winSize=(15, 15))
        back, _, _ = cv2.calcOpticalFlowPyrLK(after, before, moved, moved.copy(), winSize=(15, 15))
        path = [each[(found.ravel() == 1) & (np.abs(back - path[-1]).max(1) < 0.5)] for each in (*path, moved)]
    return np.stack(path) + 0.5


def shake_of(tracks: np.ndarray, times: np.ndarray) -> float:
    """The RMS acceleration of the steadier tracks (frames, corners, 2), in pixels a typical frame squared."""
    steps = np.diff(times) / np.median(np.diff(times))
    energy = np.square(np.diff(np.diff(tracks, axis=0) / steps[:, None, None], axis=0)).sum(2).mean(0)
    return float(np.sqrt(np.sort(energy)[: max(1, int(_KEPT * len(energy)))].mean()))


def judged(
    reel: Reel, course: Course, core: range, sight: Callable[[Course, int], Sight]
) -> tuple[np.ndarray, np.ndarray]:
    """For each frame of `core`, the fullest correction that adds no shake; and (N, 2) the shake before and after.

    That is NaN where no corners last. `sight` gives what a course's steady frame looks at.
    """
    first, stop = min(reel.greys), max(reel.greys) + 1
    levels, shakes = np.full(stop - first, WHOLE, np.uint8), np.full((stop - first, 2), np.nan)
    turned = replace(course, steady=course.steady.copy())
    turned.steady[:, :3, 3] = course.filmed[:, :3, 3]
    blocks = (range(start, min(start + _BLOCK, stop)) for start in range(first, stop - 3, _BLOCK - 2))
    needed = (block for block in blocks if block.stop > core.start and block.start < core.stop)
    verdicts = in_threads(lambda block: list(_verdicts(reel, (course, turned), block, sight)), needed)
    for block, level, shake in reversed(list(chain.from_iterable(verdicts))):
        rows = slice(block.start - first, block.stop - first)
        levels[rows], shakes[rows] = np.maximum(levels[rows], level), shake
    return levels[core.start - first : core.stop - first], shakes[core.start - first : core.stop - first]


def _verdicts(
    reel: Reel, courses: tuple[Course, Course], block: range, sight: Callable[[Course, int], Sight]
) -> Iterator[tuple[range, int, np.ndarray]]:
    """The block or its parts, each with its level and shakes. `courses` have the whole correction, and turns alone."""
    greys, extent, times = [reel.greys[frame] for frame in block], courses[0].projector.extent, courses[0].times[block]
    tracks = tracks_through(greys, reel.usable[block.start])
    if tracks.shape[1] < _LEAST:
        half = len(block) // 2
        for part in (block[: half + 1], block[half - 1 :]) if half > 3 else ():  # in a swing, corners soon leave
            yield from _verdicts(reel, courses, part, sight)
        return
    tracks = fields.affine(tracks, (extent[0] / greys[0].shape[1], extent[1] / greys[0].shape[0]))
    # A subject that the camera follows is steady already, and must not veto steadying its surroundings.
    static = fields.sample(sight(courses[0], block.start).movers, tracks[:1], extent)[0] < 0.5
    if static.sum() >= max(_LEAST, _STATIC * len(static)):
        tracks = tracks[:, static]
    before = shake_of(tracks, times)
    for level, course in zip((WHOLE, TURNED), courses, strict=True):
        moved = [_inverse(sight(course, frame), xy) for frame, xy in zip(block, tracks, strict=True)]
        if (after := shake_of(np.stack(moved), times)) <= before + _NOISE * max(extent):
            yield block, level, np.array([before, after]) / max(extent)
            return
    yield block, UNTOUCHED, np.full(2, before / max(extent))


def _inverse(sight: Sight, xy: np.ndarray) -> np.ndarray:
    """Where points (N, 2) of the filmed frame land in the steady one."""
    extent, steady = sight.extent, xy[None]
    moves = sight.filmed_xy(sight.frame) - sight.here
    for _ in range(6):
        steady = xy - fields.sample(moves, steady, extent)
    return steady[0]


def held_back(course: Course, levels: np.ndarray) -> Course:
    """The course with its corrections eased down to what each frame may get."""
    if (levels == WHOLE).all():
        return course
    width = 2 * (course.frames_in(_EASE_SECONDS) // 2) + 1
    shift, turn = (
        fields.ramp(uniform_filter1d(minimum_filter1d((levels < level).astype(float), width), width), 0, 1)
        for level in (TURNED, UNTOUCHED)
    )
    nudges = nudges_between(course.filmed, course.steady, course.shot.depths)
    nudges *= np.column_stack([turn, shift]).repeat(3, 1)
    return replace(course, steady=nudged(course.filmed, nudges, course.shot.depths), trust=turn)
