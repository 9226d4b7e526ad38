"""Where the subject is, which way is up, and where to look from at first.

The page works in single and half precision, so it gets *stage* coordinates: the subject at the origin, and the first
view `DISTANCE` away from it. They keep the world's axes; one turn of the whole stage then makes `up` the page's +z.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera
from splatworks.geometry.gravity import gravity_if_level
from splatworks.geometry.paths import focus_of, orbit

DISTANCE = 10.0  # float16 variances then reach from a fraction of a pixel to the sky
USUAL_UP = np.array([0.0, -1.0, 0.0])
_REACH = 20.0  # first distances
_FIELDS = np.radians([10, 75])
_STRAY = 3.0  # median radii, past which points are surroundings


@dataclass(frozen=True, eq=False)
class Stage:
    """All in world coordinates.

    Attributes:
        center, eye: (3,), where the first view looks, and from where.
        field: its vertical angle, in radians.
        spread: how far from `center` the cameras reach.
    """

    center: np.ndarray
    eye: np.ndarray
    up: np.ndarray
    field: float
    spread: float = 0.0

    @cached_property
    def distance(self) -> float:
        return float(np.linalg.norm(self.eye - self.center))

    @property
    def scale(self) -> float:
        return DISTANCE / self.distance

    @property
    def reach(self) -> float:
        """In stage units, the radius beyond which there is only backdrop."""
        return max(_REACH * DISTANCE, 3 * self.spread * self.scale)

    @cached_property
    def page_from_stage(self) -> Rotation:
        return Rotation.align_vectors([0, 0, 1], self.up)[0]

    def placed(self, points: np.ndarray) -> np.ndarray:
        """World points (..., 3) in stage coordinates."""
        return (points - self.center) * self.scale

    def suits(self, other: "Stage") -> bool:
        """Whether the other's subject is well seen on this stage, so that the user's view can stay."""
        is_near = np.linalg.norm(other.center - self.center) < self.distance
        return bool(is_near and 1 / 3 < other.distance / self.distance < 3 and other.up @ self.up > 0.9)

    def standing(self, up: np.ndarray) -> "Stage":
        """With another up, and a first view from the side."""
        forward = orbit(np.zeros((1, 3)), 1, up=up, width=1, height=1)[0].cam_from_world[2, :3]
        return replace(self, up=up, eye=self.center - self.distance * forward)


def field_of(camera: Camera) -> float:
    """The vertical angle of view, in radians."""
    return float(2 * np.arctan(camera.height / 2 / camera.fy))


def up_of(cameras: Sequence[Camera]) -> np.ndarray:
    """(3,), that of level cameras; or, if they were held any which way, the typical one's own."""
    axes = np.array([camera.cam_from_world[:3, :3] for camera in cameras])
    down = gravity_if_level(axes)
    return -(axes[(axes[:, 1] @ axes[:, 1].mean(0)).argmax(), 1] if down is None else down)


def around(points: np.ndarray, up: np.ndarray = USUAL_UP, towards: Camera | None = None) -> Stage:
    """A stage that frames the bulk of `points` (N, 3), from the side of the camera if one is given."""
    points = points if len(points) else np.zeros((1, 3))
    radii = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    bulk = points[radii <= _STRAY * np.median(radii)]
    first = orbit(bulk, 1, up=up, width=1, height=1)[0]
    center = np.percentile(bulk, [2, 98], axis=0).mean(0)
    radius = float(np.percentile(np.linalg.norm(bulk - center, axis=1), 98)) or 1.0
    nearest, farthest = 1.1 * radius / np.sin(np.array([field_of(first), _FIELDS[0]]) / 2)
    # From the camera's own place, if a zoom can frame it from there: only there does a scan's background line up.
    back = towards.center - center if towards else -nearest * first.cam_from_world[2, :3]
    length = float(np.linalg.norm(back))
    if not length:
        return around(points, up)
    distance = np.clip(length, nearest, farthest)
    return Stage(center, center + back * distance / length, up, float(2 * np.arcsin(1.1 * radius / distance)))


def among(cameras: Sequence[Camera], points: np.ndarray) -> Stage:
    """A stage whose first view is that of a typical camera. `points` (N, 3) lie on the scene."""
    centers, forward = np.array([(c.center, c.cam_from_world[2, :3]) for c in cameras]).swapaxes(0, 1)
    up = up_of(cameras)
    dip = forward @ up
    level = forward - dip[:, None] * up
    chosen = int((np.abs(dip - np.median(dip)) - level @ level.mean(0)).round(2).argmin())
    camera, eye = cameras[chosen], centers[chosen]
    center = focus_of(centers, forward)
    if center is None or (center - eye) @ forward[chosen] <= 0:
        xy, depth = camera.project(points)
        seen = (depth > 0) & (np.abs(xy / (camera.width, camera.height) - 0.5) < 0.35).all(1)
        if len(points) and not seen.any():
            return around(points, up, camera)
        center = eye + forward[chosen] * (np.median(depth[seen]) if seen.any() else 1.0)
    spread = float(np.percentile(np.linalg.norm(centers - center, axis=1), 95))
    return Stage(center, eye, up, float(np.clip(field_of(camera), *_FIELDS)), spread)
