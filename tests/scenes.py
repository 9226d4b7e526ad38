"""Seeded random cameras and splats."""

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import Splats


def random_pose(rng):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.normal(size=3)
    return pose


def random_camera(rng, width, height):
    """Posed anywhere, with unequal focal lengths and an off-centre principal point."""
    fx, fy = max(width, height, 8) * rng.uniform(0.7, 1.3, 2)
    return Camera(
        width, height, fx, fy, width * rng.uniform(0.2, 0.8), height * rng.uniform(0.2, 0.8), random_pose(rng)
    )


def random_splats(rng, camera, count, *, degree=3, depths=(1, 4), radii=(0.3, 8), logits=(-4, 6)):
    """In and around the camera's view, with standard deviations of `radii` pixels."""
    depth = rng.uniform(*depths, (count, 1))
    pixel = rng.uniform(-0.3, 1.3, (count, 2)) * (camera.width, camera.height)
    local = np.hstack([(pixel - (camera.cx, camera.cy)) / (camera.fx, camera.fy) * depth, depth])
    arrays = (
        local @ camera.cam_from_world[:3, :3] + camera.center,
        rng.normal(size=(count, 4)),
        rng.uniform(*np.log(radii), (count, 3)) + np.log(np.abs(depth) / camera.fx),
        rng.uniform(*logits, count),
        rng.normal(scale=0.5, size=(count, (degree + 1) ** 2, 3)),
    )
    return Splats(*(torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays))
