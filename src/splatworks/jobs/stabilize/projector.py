"""From one frame's pixels to another's.

A frame as it was filmed has lens distortion and its own offsets; a steady frame has the distortion alone; the scene is
drawn through a pinhole that covers both. *Nearness* is one over the depth, so that it is 0 for the sky.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from splatworks.capture.camera_path import RadialLens
from splatworks.geometry.camera import Camera
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.fields import Size

_FARTHEST_RAY = 20.0  # times the focal length from the axis; stands for all that is beside or behind the camera


@dataclass(frozen=True, eq=False)
class Carried:
    """Points as another camera sees them: `rays` (h, w, 2) of x/z and y/z, and `nearness` (h, w)."""

    rays: np.ndarray
    nearness: np.ndarray


def carry(rays: np.ndarray, nearness: np.ndarray, other_from_cam: np.ndarray) -> Carried:
    points = cv2.merge([rays, nearness])
    x, y, z = cv2.split(cv2.transform(points, other_from_cam[:3, [0, 1, 3, 2]]))
    scale = 1 / np.maximum(z, 1 / _FARTHEST_RAY)
    return Carried(cv2.merge([x * scale, y * scale]), nearness * scale)


def relative(world_from_other: np.ndarray, world_from_cam: np.ndarray) -> np.ndarray:
    """`other_from_cam`, for one pose or many."""
    return np.linalg.solve(world_from_other, world_from_cam)


class Projector:
    """A shot's lens. `extent` is the size of the frame that it counts pixels in."""

    def __init__(self, lens: RadialLens) -> None:
        self.lens, self.extent = lens, (lens.width, lens.height)
        outline = np.array([(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1)]) * self.extent
        rays = lens.rays(outline) * (lens.fx, lens.fy)
        low, (width, height) = rays.min(0), np.ceil(np.ptp(rays, axis=0) - 1e-3).astype(int)
        self.pinhole = Camera(width, height, lens.fx, lens.fy, -low[0], -low[1])
        self.pinhole_extent = int(width), int(height)
        self._rays: dict[Size, np.ndarray] = {}

    @property
    def view_angle(self) -> float:
        """The radians that the shorter side spans."""
        return 2 * float(np.arctan(min(self.lens.width / self.lens.fx, self.lens.height / self.lens.fy) / 2))

    def camera(self, world_from_cam: np.ndarray, size: Size) -> Camera:
        return replace(self.pinhole.resized(*size), cam_from_world=np.linalg.inv(world_from_cam))

    def pinhole_size(self, size: Size) -> Size:
        """Of the pinhole's picture with pixels as fine as those of a frame of this size."""
        width, height = (
            max(1, round(s * p / e)) for s, p, e in zip(size, self.pinhole_extent, self.extent, strict=True)
        )
        return width, height

    def rays(self, size: Size) -> np.ndarray:
        """(h, w, 2), of a steady frame's pixels."""
        if size not in self._rays:
            self._rays[size] = self.lens.rays(fields.centres(size, self.extent)).astype(np.float32)
        return self._rays[size]

    def pinhole_rays(self, size: Size) -> np.ndarray:
        return self.rays_at(fields.centres(size, self.pinhole_extent))

    def rays_at(self, pinhole_xy: np.ndarray) -> np.ndarray:
        camera = self.pinhole
        return fields.affine(
            pinhole_xy, (1 / camera.fx, 1 / camera.fy), (-camera.cx / camera.fx, -camera.cy / camera.fy)
        )

    def pinhole_xy(self, rays: np.ndarray) -> np.ndarray:
        return fields.affine(rays, (self.pinhole.fx, self.pinhole.fy), (self.pinhole.cx, self.pinhole.cy))

    def look_up(self, field: np.ndarray, rays: np.ndarray, method: int = cv2.INTER_LINEAR) -> np.ndarray:
        """A field over the pinhole's picture, along these rays."""
        return fields.sample(field, self.pinhole_xy(rays), self.pinhole_extent, method)

    def filmed_xy(self, rays: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """(h, w, 2), where a filmed frame with these offsets shows the rays."""
        xy, (rows, columns, _) = self.lens.project(rays), offsets.shape
        nodes = fields.affine(xy, ((columns - 1) / self.extent[0], (rows - 1) / self.extent[1]), (0.5, 0.5))
        return xy + fields.sample(offsets, nodes, (columns, rows))

    def rectified(self, picture: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A filmed picture as the pinhole would have taken it, and (H, W) bool for the part that was filmed."""
        xy = self.filmed_xy(self.pinhole_rays(self.pinhole_size(fields.size_of(picture))), offsets)
        return fields.sample(picture, xy, self.extent, cv2.INTER_CUBIC), fields.inside(xy, self.extent)
