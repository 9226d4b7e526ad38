"""A window's steady frames, in order, made on all cores."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future

import cv2
import numpy as np

from splatworks.capture.camera_path import BRIDGED, FALLBACK
from splatworks.formats.footage import Footage, Planes
from splatworks.jobs.stabilize import fields, painting
from splatworks.jobs.stabilize.course import Course, Window
from splatworks.jobs.stabilize.layers import layers_of
from splatworks.jobs.stabilize.presets import Setup
from splatworks.jobs.stabilize.scenery import Scenery
from splatworks.jobs.stabilize.sight import Filmed, Sight

_REACH_SECONDS, _REACH_FRAMES = 1.5, 90  # how far away a frame that fills a gap may be
_HELD_BYTES = 1536 * 2**20  # of decoded frames; it shortens that reach for the largest pictures


def steady_frames(
    footage: Footage, course: Course, window: Window, scenery: Scenery, setup: Setup, pool: Executor, workers: int
) -> Iterator[Planes]:
    frame_bytes = footage.width * footage.height * (1 + 2 / np.prod(footage.chroma_step)) * (1 + (footage.bits > 8))
    reach = max(2, min(course.frames_in(_REACH_SECONDS), _REACH_FRAMES, int(_HELD_BYTES / frame_bytes / 2)))
    near = range(max(0, window.core.start - reach), min(len(course.times), window.core.stop + reach))
    source = zip(near, footage.frames(course.shot.first + near.start, course.shot.first + near.stop), strict=True)
    held, ahead, projector = dict[int, Filmed](), near.start - 1, course.projector
    unit = np.float32(2 ** (footage.bits - 8))
    pending: deque[Future[Planes]] = deque()

    def paint(frame: int, nearness: np.ndarray, drawn: np.ndarray | None, frames: dict[int, Filmed]) -> Planes:
        sight = Sight.of(course, frame, setup.grid, nearness, frames[frame].movers)
        if drawn is not None:
            drawn = projector.look_up(drawn, sight.rays)
            drawn = np.dstack([footage.ycc_of(painting.straight(drawn)) / unit, drawn[..., 3]])
        return painting.painted(layers_of(sight, frames, drawn, setup.design), projector.extent, footage.bits)

    for frame in window.core:
        while ahead < min(frame + reach, near[-1]):
            ahead, planes = next(source)
            luma = fields.resized(planes[0], projector.extent)
            colours = cv2.merge([fields.resized(plane, setup.grid) for plane in (luma, *planes[1:])])
            found = scenery.nearness(ahead, course.filmed[ahead]), scenery.movers(ahead)
            held[ahead] = Filmed(planes, colours / unit, luma / unit, *found)
        held.pop(frame - reach - 1, None)
        is_drawn = setup.picture == "splats" and course.shot.model[frame] not in (FALLBACK, BRIDGED)
        drawn = scenery.colours(frame, setup.size if is_drawn else setup.grid)
        if is_drawn and drawn is not None:
            pending.append(pool.submit(painting.rendered, drawn, projector, footage))
        else:
            pending.append(pool.submit(paint, frame, scenery.nearness(frame, course.steady[frame]), drawn, dict(held)))
        if len(pending) > workers:
            yield pending.popleft().result()
    for future in pending:
        yield future.result()
