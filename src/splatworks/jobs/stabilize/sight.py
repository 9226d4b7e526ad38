"""What a steady frame looks at, and where the filmed frames show that. All is worked out on a coarse grid."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.formats.footage import Planes
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.course import Course
from splatworks.jobs.stabilize.projector import carry, relative
from splatworks.jobs.stabilize.scenery import in_one_piece

FEATHER = 0.012  # of the longer side, over which a frame fades out at its edge
_HIDDEN = 0.003, 0.006  # of the longer side; parallax behind something nearer, from unnoticed to hidden


@dataclass(frozen=True, eq=False)
class Filmed:
    """A source frame.

    Attributes:
        colours: (h, w, 3) on the grid: Y'CbCr, scaled to 8 bits.
        luma: likewise, at the lens's size.
        nearness, movers: through the pinhole. The first is drawn only if the frame is used.
    """

    planes: Planes
    colours: np.ndarray
    luma: np.ndarray
    nearness: Callable[[], np.ndarray]
    movers: np.ndarray


@dataclass(frozen=True, eq=False)
class Sight:
    """The `nearness` and `movers` along a steady frame's `rays`. Places, (h, w, 2), count in the lens's pixels."""

    course: Course
    frame: int
    rays: np.ndarray
    nearness: np.ndarray
    movers: np.ndarray

    @classmethod
    def of(cls, course: Course, frame: int, grid: fields.Size, nearness: np.ndarray, movers: np.ndarray) -> "Sight":
        """From the pinhole's `nearness` at the steady pose, and its `movers` at the filmed one."""
        projector, rays = course.projector, course.projector.rays(grid)
        nearness = projector.look_up(nearness, rays)
        broad = fields.spread(nearness, np.ones_like(nearness), levels=3)
        movers = projector.look_up(
            movers, carry(rays, broad, relative(course.filmed[frame], course.steady[frame])).rays
        )
        return cls(course, frame, rays, in_one_piece(nearness, movers), movers)

    @property
    def extent(self) -> fields.Size:
        return self.course.projector.extent

    @property
    def here(self) -> np.ndarray:
        """The places of the grid's own pixels."""
        return fields.centres(fields.size_of(self.rays), self.extent)

    def other_from_steady(self, other: int | np.ndarray) -> np.ndarray:
        return relative(self.course.filmed[other], self.course.steady[self.frame])

    def filmed_xy(self, other: int) -> np.ndarray:
        """The places where that frame shows each pixel."""
        rays = carry(self.rays, self.nearness, self.other_from_steady(other)).rays
        return self.course.projector.filmed_xy(rays, self.course.offsets(other))

    def shifted(self, xy: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """For each pixel, the place of the one that lies `shift` pixels of the grid further on."""
        size, (width, height) = fields.size_of(xy), self.extent
        moves = fields.sample(xy - self.here, fields.centres(size, size) + shift, size)
        return self.here + fields.affine(shift, (width / size[0], height / size[1])) + moves

    def shown(self, xy: np.ndarray) -> np.ndarray:
        """From 0 outside a filmed frame to 1 inside. It fades only where there is a gap to hide the edge of."""
        shown = np.ones(xy.shape[:2], np.float32)
        for axis, own in enumerate((self.here[:1, :, 0], self.here[:, :1, 1])):
            there, side = xy[..., axis], self.extent[axis]
            for depth, own_depth in (there, own), (side - there, side - own):
                np.minimum(shown, depth / np.minimum(own_depth - 0.01, FEATHER * max(self.extent)), out=shown)
        return fields.ramp(shown, 0, 1)

    def obstacles(self, other: int, filmed: Filmed) -> tuple[np.ndarray, np.ndarray]:
        """From 0 to 1, where that frame shows instead something that moves, and something nearer."""
        projector, pose = self.course.projector, self.other_from_steady(other)
        carried = carry(self.rays, self.nearness, pose)
        arm = fields.length(*cv2.split(fields.affine(carried.rays, (-pose[2, 3],) * 2, (pose[0, 3], pose[1, 3]))))
        parallax = (projector.look_up(filmed.nearness(), carried.rays) - carried.nearness) * arm
        hidden = fields.ramp(parallax * (projector.lens.fx / max(self.extent)), *_HIDDEN)
        return projector.look_up(filmed.movers, carried.rays), hidden * (1 - self.movers)
