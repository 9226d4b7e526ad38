"""The motion of a turntable capture as parameters.

The axis runs through the origin along `UP`. For a photo taken from stand s,

    cam_from_object = shake @ cam_from_room[s] @ translation(slide) @ turn(angle)

A *stand* is a place where the camera rests. Its room is turned so that the camera is at (0, y, -|z|).
"""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.geometry.rigid import moved, rigid, rotated

UP = np.array([0.0, -1.0, 0.0])


def turn(angles: np.ndarray | float) -> np.ndarray:
    """Rotations (..., 3, 3) by radians (...), right-handed about `UP`."""
    cos, sin = np.cos(angles), np.sin(angles)
    zero = np.zeros_like(cos)
    return np.stack([cos, zero, -sin, zero, zero + 1, zero, sin, zero, cos], -1).reshape(*np.shape(cos), 3, 3)


def wrapped(angles: np.ndarray) -> np.ndarray:
    """The same angles within half a turn of zero."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def project(lenses: np.ndarray, local: np.ndarray) -> np.ndarray:
    """Pixels (..., 2) of points (..., 3) in the camera's frame, through SIMPLE_RADIAL lenses (..., 4)."""
    plane = local[..., :2] / np.maximum(local[..., 2:], 1e-9)
    bend = 1 + lenses[..., 3:] * (plane**2).sum(-1, keepdims=True)
    return lenses[..., :1] * bend * plane + lenses[..., 1:3]


def unproject(lenses: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Unit rays (..., 3) in the camera's frame: the inverse of `project`."""
    plane = bent = (xy - lenses[..., 1:3]) / lenses[..., :1]
    for _ in range(8 if lenses[..., 3].any() else 0):
        plane = bent / np.maximum(1 + lenses[..., 3:] * (plane**2).sum(-1, keepdims=True), 0.5)
    rays = np.concatenate([plane, np.ones_like(plane[..., :1])], -1)
    return rays / np.linalg.norm(rays, axis=-1, keepdims=True)


@dataclass(eq=False)
class Spin:
    """How the object spins before the camera, in N photos from S stands through L lenses.

    Attributes:
        stand: (N,) index, or -1 for a photo that is not placed.
        angle: (N,) radians.
        shake: (N, 3) rotation vectors in the camera's frame.
        slide: (N, 3) how far the object is off its place, in the room.
        rotation, center: (S, 3, 3) `cam_from_room`, and (S, 3) the camera's place in the room.
        lens: (N,) index.
        lenses: (L, 4) focal length, principal point and radial term, in working pixels.
    """

    stand: np.ndarray
    angle: np.ndarray
    shake: np.ndarray
    slide: np.ndarray
    rotation: np.ndarray
    center: np.ndarray
    lens: np.ndarray
    lenses: np.ndarray

    @classmethod
    def empty(cls, lens: np.ndarray, lenses: np.ndarray) -> "Spin":
        """A spin that places none of its photos."""
        count = len(lens)
        per_photo = np.full(count, -1), np.zeros(count), np.zeros((count, 3)), np.zeros((count, 3))
        return cls(*per_photo, np.zeros((0, 3, 3)), np.zeros((0, 3)), lens.copy(), lenses.copy())

    @property
    def placed(self) -> np.ndarray:
        """(N,) bool."""
        return self.stand >= 0

    @property
    def distance(self) -> float:
        """From the origin to the median camera."""
        return float(np.median(np.linalg.norm(self.center[self.stand[self.placed]], axis=1)))

    @property
    def focal(self) -> float:
        """The median photo's."""
        return float(np.median(self.lenses[self.lens[self.placed], 0]))

    @property
    def pixel(self) -> np.ndarray:
        """The shake, the level slide and the vertical slide (3,) that move the picture by a pixel."""
        return np.array([1, self.distance, self.distance]) / self.focal

    def copy(self) -> "Spin":
        return deepcopy(self)

    def of(self, photos: np.ndarray) -> "Spin":
        """A copy for only those photos (K,), which may repeat."""
        own = {name: getattr(self, name)[photos] for name in ("stand", "angle", "shake", "slide", "lens")}
        return replace(self.copy(), **own)

    def add_stand(self, rotation: np.ndarray, center: np.ndarray) -> int:
        """Append a stand and return its index."""
        self.rotation, self.center = np.concatenate([self.rotation, [rotation]]), np.vstack([self.center, center])
        return len(self.center) - 1

    def cam_from_room(self) -> np.ndarray:
        """(N, 4, 4), with the shake."""
        rotations = Rotation.from_rotvec(self.shake).as_matrix() @ self.rotation[self.stand]
        return rigid(rotations, -rotated(rotations, self.center[self.stand]))

    def poses(self) -> np.ndarray:
        """`cam_from_object`, (N, 4, 4). It means nothing for photos that are not placed."""
        return self.cam_from_room() @ rigid(turn(self.angle), self.slide)

    def pixels(self, photo: np.ndarray, xyz: np.ndarray) -> np.ndarray:
        """Where (M, 2) each of the points (M, 3) is in its `photo` (M,)."""
        return project(self.lenses[self.lens[photo]], moved(self.poses()[photo], xyz))

    def rays(self, photo: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """The unit ray (M, 3) of each of the pixels (M, 2), in the frame of its `photo`'s camera."""
        return unproject(self.lenses[self.lens[photo]], xy)

    def reframe(self, scale: float, shift: float = 0.0, angle: float = 0.0) -> None:
        """Follow the object's points as they become `scale * turn(angle) @ xyz + (0, shift, 0)`."""
        self.center = scale * self.center + (0, shift, 0)
        self.slide = scale * self.slide
        self.angle = self.angle - angle


def shake_of(drift: np.ndarray, lenses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The rotation vectors (N, 3) that make pictures drift (N, 2, 3), for their lenses (N, 4) and sizes (N, 2)."""
    shift = rotated(drift[:, :, :2] - np.eye(2), sizes / 2) + drift[:, :, 2]
    return np.column_stack([-shift[:, 1] / lenses[:, 0], shift[:, 0] / lenses[:, 0], drift[:, 1, 0]])


def looks_upright(up: np.ndarray) -> bool:
    """Whether directions (..., 3) in cameras' frames are up: towards the pictures' tops, and towards the cameras."""
    return bool(np.mean(up @ (0, -1, -0.5)) > 0)
