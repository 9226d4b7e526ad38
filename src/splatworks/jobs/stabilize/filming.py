"""A window's steady frames, in order, made on all cores."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from operator import call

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
from splatworks.threads import in_order, read_ahead

_REACH_SECONDS, _REACH_FRAMES = 1.5, 90  # how far away a frame that fills a gap may be
_HELD_BYTES = 1536 * 2**20  # of decoded frames; it shortens that reach for the largest pictures


def steady_frames(footage: Footage, course: Course, window: Window, scenery: Scenery, setup: Setup) -> Iterator[Planes]:
    frame_bytes = footage.width * footage.height * (1 + 2 / np.prod(footage.chroma_step)) * (1 + (footage.bits > 8))
    reach = max(2, min(course.frames_in(_REACH_SECONDS), _REACH_FRAMES, int(_HELD_BYTES / frame_bytes / 2)))
    near = range(max(0, window.core.start - reach), min(len(course.times), window.core.stop + reach))
    projector, unit = course.projector, np.float32(2 ** (footage.bits - 8))

    def filmed(frame: int, planes: Planes) -> Filmed:
        luma = fields.resized(planes[0], projector.extent)
        colours = cv2.merge([fields.resized(plane, setup.grid) for plane in (luma, *planes[1:])])
        nearness = cache(partial(scenery.nearness, frame, course.filmed[frame]))
        return Filmed(planes, colours / unit, luma / unit, nearness, scenery.movers(frame))

    def drawn(sight: Sight) -> np.ndarray | None:
        if (colours := scenery.colours(sight.frame, setup.grid)) is None:
            return None
        colours = projector.look_up(colours, sight.rays)
        return np.dstack([footage.ycc_of(painting.straight(colours)) / unit, colours[..., 3]])

    def paint(frame: int, frames: dict[int, Filmed]) -> Planes:
        is_drawn = setup.picture == "splats" and course.shot.model[frame] not in (FALLBACK, BRIDGED)
        if is_drawn and (colours := scenery.colours(frame, setup.size)) is not None:
            return painting.rendered(colours, projector, footage)
        sight = Sight.of(course, frame, setup.grid, scenery.nearness(frame, course.steady[frame]), frames[frame].movers)
        layers = layers_of(sight, frames, partial(drawn, sight), setup.design)
        return painting.painted(layers, projector.extent, footage.bits)

    def tasks() -> Iterator[Callable[[], Planes]]:
        decoded = footage.frames(course.shot.first + near.start, course.shot.first + near.stop)
        source, held, ahead = read_ahead(map(filmed, near, decoded), 2), dict[int, Filmed](), near.start
        for frame in window.core:
            while ahead <= min(frame + reach, near[-1]):
                held[ahead], ahead = next(source), ahead + 1
            held.pop(frame - reach - 1, None)
            yield partial(paint, frame, dict(held))

    return in_order(call, tasks())
