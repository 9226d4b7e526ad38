"""A scene with known geometry: textured boxes on a floor, ray-cast in NumPy. World -y is up; the floor is y = 0."""

import numpy as np
from scipy.ndimage import map_coordinates

from splatworks.geometry.camera import Camera

BOXES = np.array([[(-0.7, -1.0, -0.6), (0.4, 0.0, 0.5)], [(0.7, -0.5, -0.2), (1.3, 0.0, 0.6)]])  # lower, upper corner
FLOOR = np.array([[(-9.0, 0.0, -9.0), (9.0, 0.1, 9.0)]])
_NOISE = np.random.default_rng(0).random((3, 32, 32, 32), np.float32)


def look_at(position, target=(0, -0.4, 0), size=(240, 180), focal=230.0):
    """A level camera."""
    forward = np.subtract(target, position) / np.linalg.norm(np.subtract(target, position))
    right = np.cross((0, 1, 0), forward)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    pose[:3, 3] = -pose[:3, :3] @ position
    return Camera(*size, focal, focal, size[0] / 2, size[1] / 2, pose)


def arc(count, degrees, **options):
    """Cameras on an arc around the boxes, at uneven heights."""
    angles = np.radians(np.linspace(0, degrees, count))
    return [look_at((3.5 * np.sin(a), -2.2 + 0.4 * np.sin(5 * a), -3.5 * np.cos(a)), **options) for a in angles]


def colour(xyz):
    """The colour (..., 3), from 0 to 255, of a solid texture at points (..., 3)."""
    where = np.moveaxis(xyz, -1, 0)
    coarse = np.stack([map_coordinates(layer, where * 1.7, order=1, mode="grid-wrap") for layer in _NOISE], -1)
    fine = sum(map_coordinates(_NOISE[i], where * k, order=1, mode="grid-wrap") for i, k in enumerate((6.1, 13.3)))
    return np.clip(110 * coarse + 130 * fine[..., None] - 55, 0, 255)


def render(camera, *, floor=True):
    """An RGBA picture (H, W, 4) uint8 and the point (H, W, 3) seen at each pixel, NaN where there is none."""
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    local = np.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)])
    rays = np.tensordot(camera.cam_from_world[:3, :3].T, local, 1)
    depth = np.full(x.shape, np.nan)
    for box in np.concatenate([BOXES, FLOOR]) if floor else BOXES:
        a, b = (box - camera.center)[:, :, None, None] / (rays + 1e-30)
        enter, leave = np.minimum(a, b).max(0), np.maximum(a, b).min(0)
        depth = np.fmin(depth, np.where((enter > 0) & (enter < leave), enter, np.nan))
    xyz = camera.center + np.moveaxis(rays * depth, 0, -1)
    rgba = np.dstack([colour(np.nan_to_num(xyz)), np.full(x.shape, 255)]) * np.isfinite(depth)[..., None]
    return rgba.round().astype(np.uint8), xyz


def distance_to_surface(xyz, *, floor=True):
    """How far points (N, 3) are from the nearest face."""
    boxes = np.concatenate([BOXES, FLOOR]) if floor else BOXES
    beyond = np.maximum(boxes[:, 0] - xyz[:, None], xyz[:, None] - boxes[:, 1])
    return (np.linalg.norm(np.maximum(beyond, 0), axis=2) - np.minimum(beyond.max(2), 0)).min(1)
