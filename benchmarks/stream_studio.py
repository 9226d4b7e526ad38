"""A room with balls whose motion is known, ray-cast in NumPy. World -y is up, and lengths are in metres."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from splatworks.capture.colmap import write_colmap
from splatworks.capture.types import Lens, Photo
from splatworks.formats.video import write_video
from splatworks.geometry.camera import Camera

ROOM = np.array([(-4.0, -3.0, -4.0), (4.0, 0.0, 4.0)])
POST = np.array([(-0.1, -1.4, -1.1), (0.1, 0.0, -0.9)])  # it stands between some cameras and the balls
_NOISE = np.random.default_rng(0).random((3, 32, 32, 32), np.float32)


@dataclass(frozen=True)
class Ball:
    """`place` gives its centre in a frame, or None while it is absent. `spin` is its turn in each frame, in radians."""

    radius: float
    tint: tuple[float, float, float]
    place: Callable[[int], Sequence[float] | None]
    spin: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def turn(self, frames: int) -> np.ndarray:
        return Rotation.from_rotvec(frames * np.array(self.spin)).as_matrix()

    def motion(self, xyz: np.ndarray, frame: int) -> np.ndarray:
        """How far its points (N, 3) in this frame have come since the one before."""
        return xyz - (xyz - self.place(frame)) @ self.turn(1) - self.place(frame - 1)


def circling(frame: int) -> tuple[float, float, float]:
    angle = 0.09 * frame
    return 0.6 * np.cos(angle), -1.0 + 0.2 * np.sin(2 * angle), 0.4 * np.sin(angle)


CIRCLING = Ball(0.35, (1.0, 0.35, 0.25), circling, (0.0, 0.05, 0.02))


def cameras(count: int, degrees: float, size: tuple[int, int]) -> list[Camera]:
    """On an arc around the middle of the room, at uneven heights."""
    found = []
    for index, angle in enumerate(np.radians(degrees) * ((np.arange(count) + 0.5) / count - 0.5)):
        center = np.array([3.2 * np.sin(angle), -1.5 + 0.5 * np.sin(2.4 * index), -3.2 * np.cos(angle)])
        forward = (0, -0.9, 0) - center
        right = np.cross((0, 1, 0), forward)
        rotation = np.array([axis / np.linalg.norm(axis) for axis in (right, np.cross(forward, right), forward)])
        pose = np.block([[rotation, -rotation @ center[:, None]], [np.eye(4)[3]]])
        found.append(Camera(*size, 0.9 * size[0], 0.9 * size[0], size[0] / 2, size[1] / 2, pose))
    return found


def _texture(xyz: np.ndarray, grain: float) -> np.ndarray:
    """(N, 3) from 0 to 1."""
    coarse = np.column_stack([map_coordinates(layer, grain * xyz.T, order=1, mode="grid-wrap") for layer in _NOISE])
    fine = sum(map_coordinates(_NOISE[i], k * grain * xyz.T, order=1, mode="grid-wrap") for i, k in enumerate((2.3, 5)))
    return (0.35 * coarse + 0.45 * fine[:, None] - 0.1).clip(0, 1)


@functools.cache
def _still(camera: Camera) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unit rays (N, 3), four to a pixel, with the distance (N,) and the colour (N, 3) of what never moves."""
    y, x = (np.mgrid[: 2 * camera.height, : 2 * camera.width].reshape(2, -1) + 0.5) / 2
    rays = np.column_stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)])
    rays = rays / np.linalg.norm(rays, axis=1, keepdims=True) @ camera.cam_from_world[:3, :3]
    walls, post = ((box - camera.center)[:, None] / (rays + 1e-30) for box in (ROOM, POST))
    enter, leave = post.min(0).max(1), post.max(0).min(1)
    distance = np.where((enter > 0) & (enter < leave), enter, walls.max(0).min(1))
    return rays, distance, _texture(camera.center + distance[:, None] * rays, 1.2)


def picture(camera: Camera, balls: Sequence[Ball], frame: int) -> np.ndarray:
    """(H, W, 3) uint8."""
    rays, distance, color = _still(camera)
    distance, color = distance.copy(), color.copy()
    for ball in balls:
        if (place := ball.place(frame)) is not None:
            along = rays @ (offset := place - camera.center)
            squared = ball.radius**2 - offset @ offset + along**2
            front = along - np.sqrt(squared.clip(min=0))
            hit = (squared > 0) & (front < distance)
            distance[hit] = front[hit]
            own = (front[hit, None] * rays[hit] - offset) @ ball.turn(frame)
            color[hit] = ball.tint * (0.2 + _texture(own, 4.0)).clip(0, 1)
    return np.rint(255 * color.reshape(camera.height, 2, camera.width, 2, 3).mean((1, 3))).astype(np.uint8)


def write_calibration(folder: Path, rig: Sequence[Camera]) -> None:
    lenses = [Lens("PINHOLE", c.width, c.height, (c.fx, c.fy, c.cx, c.cy)) for c in rig]
    photos = [
        Photo(f"cam{i:02}.png", lens, c.cam_from_world) for i, (lens, c) in enumerate(zip(lenses, rig, strict=True))
    ]
    write_colmap(folder / "sparse" / "0", photos)


def write_capture(folder: Path, rig: Sequence[Camera], balls: Sequence[Ball], frames: int) -> Path:
    """cam00.mp4, cam01.mp4, ... with a COLMAP model."""
    write_calibration(folder, rig)
    for index, camera in enumerate(rig):
        write_video(folder / f"cam{index:02}.mp4", (picture(camera, balls, frame) for frame in range(frames)), fps=30)
    return folder


def motion_errors(ball: Ball, number: int, xyz: np.ndarray, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the splats at `xyz` (N, 3) that lie on the ball: how far their `motion` is off, and how far they truly go."""
    on_ball = np.abs(np.linalg.norm(xyz - ball.place(number), axis=1) - ball.radius) < 0.25 * ball.radius
    truth = ball.motion(xyz[on_ball], number)
    return np.linalg.norm(motion[on_ball] - truth, axis=1), np.linalg.norm(truth, axis=1)
