"""Giving found poses a frame: upright, centred on the subject, at a handy scale."""

import numpy as np

from splatworks.capture.outliers import remoteness
from splatworks.capture.types import Tracks
from splatworks.geometry.gravity import gravity
from splatworks.geometry.rigid import centers, moved, rigid

CAMERA_DISTANCE = 4.0  # from the origin to the median camera


def far_flung(poses: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Which cameras (P,) stand absurdly far from both the other cameras and the points (N, 3)."""
    return remoteness(poses, xyz) > 8


def stand_upright(poses: np.ndarray, xyz: np.ndarray, tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Poses (P, 4, 4) and points (N, 3) in a world with -y up, the subject at the origin and the first view along z."""
    down = gravity(poses[:, :3, :3])
    level = poses[:, 0, :3] - np.outer(poses[:, 0, :3] @ down, down)
    right = level[np.argmax(np.linalg.norm(level, axis=1) > 0.5)]  # of the first camera that is not on its side
    right = right / np.linalg.norm(right)
    rotation = np.stack([right, down, np.cross(right, down)])

    # The subject is what the photos have in their middle.
    local = moved(poses[tracks.photo], xyz[tracks.point])
    off_axis = np.linalg.norm(local[:, :2], axis=1) / np.abs(local[:, 2])
    central = xyz[tracks.point[off_axis <= np.percentile(off_axis, 20)]] @ rotation.T
    origin = np.percentile(central, [25, 75], axis=0).mean(0) @ rotation
    scale = CAMERA_DISTANCE / np.median(np.linalg.norm(centers(poses) - origin, axis=1))

    translations = scale * (poses[:, :3, 3] + poses[:, :3, :3] @ origin)
    return rigid(poses[:, :3, :3] @ rotation.T, translations), scale * (xyz - origin) @ rotation.T
