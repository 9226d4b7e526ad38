"""A window's frames as the pinhole would have taken them, and the sharpest ones, which its scene is made from."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.capture.camera_path import BRIDGED
from splatworks.formats.footage import Footage, Planes
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.course import Course

GREY_SIDE = 320  # pixels
_KEY_SECONDS = 0.125
_LEAST_KEYS = 8  # in a short shot


@dataclass(frozen=True, eq=False)
class Key:
    """Through the pinhole: `rgb` (H, W, 3) uint8, and (H, W) bool for what was filmed and is not masked."""

    frame: int
    rgb: np.ndarray
    usable: np.ndarray


class Reel:
    """`greys` holds every frame of a window, small and as it was filmed, and `usable` its mask, as uint8.

    `keys` are a few in each second, and `every` the frames from one to the next.
    """

    def __init__(
        self, footage: Footage, course: Course, frames: Iterable[tuple[int, Planes, np.ndarray]], size: fields.Size
    ) -> None:
        """`frames` are their numbers, planes and masks, the last of the size that keys are to have."""
        self.footage, self.course, self.greys, self.keys = footage, course, dict[int, np.ndarray](), list[Key]()
        self.usable: dict[int, np.ndarray] = {}
        self.every = min(course.frames_in(_KEY_SECONDS), max(1, len(course.times) // _LEAST_KEYS))
        self.size = course.projector.pinhole_size(fields.shrunk(size, GREY_SIDE))
        best: tuple[float, int, Planes, np.ndarray] | None = None
        for frame, planes, usable in frames:
            if best and frame % self.every == 0:
                self._keep(*best[1:])
                best = None
            self.greys[frame] = footage.small_luma(planes, fields.shrunk(size, GREY_SIDE))
            self.usable[frame] = fields.resized(usable.view(np.uint8), fields.size_of(self.greys[frame]))
            off_centre = (frame % self.every + 0.5) / self.every - 0.5  # among equals, the middle one
            merit = cv2.norm(cv2.Laplacian(self.greys[frame], cv2.CV_16S)) * (1 - 0.5 * off_centre**2)
            if course.shot.model[frame] != BRIDGED and (best is None or merit > best[0]):
                best = merit, frame, planes, usable
        if best:
            self._keep(*best[1:])

    def _keep(self, frame: int, planes: Planes, usable: np.ndarray) -> None:
        projector, offsets = self.course.projector, self.course.offsets(frame)
        rgb, filmed = projector.rectified(self.footage.small(planes, fields.size_of(usable)), offsets)
        if not usable.all():
            filmed &= projector.rectified(usable * np.uint8(255), offsets)[0] > 127
        self.keys.append(Key(frame, rgb, filmed))

    def has(self, frame: int) -> bool:
        return frame in self.greys and self.course.shot.model[frame] != BRIDGED

    def grey(self, frame: int, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a frame shows along its own rays (h, w, 2), as uint8; and (h, w) bool for those that it shows."""
        projector = self.course.projector
        xy = projector.filmed_xy(rays, self.course.offsets(frame))
        return fields.sample(self.greys[frame], xy, projector.extent, cv2.INTER_CUBIC), fields.inside(
            xy, projector.extent, 1
        )


def mismatch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Grey levels between two uint8 pictures around each pixel, apart from a change of exposure."""
    difference = first - second.astype(np.float32)
    return cv2.blur(np.abs(difference - np.median(difference[::8, ::8])), (5, 5))


def contrast(grey: np.ndarray) -> np.ndarray:
    """Grey levels from one pixel to the next, around each pixel."""
    return cv2.blur(fields.length(*(cv2.Sobel(grey, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0))), (5, 5))
