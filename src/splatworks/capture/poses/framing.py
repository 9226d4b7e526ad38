"""Giving found poses a frame: upright, centred on the subject, at a handy scale."""

import numpy as np

from splatworks.capture.outliers import remoteness
from splatworks.capture.types import Tracks

CAMERA_DISTANCE = 4.0  # from the origin to the median camera


def centers(poses: np.ndarray) -> np.ndarray:
    """Camera positions (P, 3) of `cam_from_world` matrices (P, 4, 4)."""
    return -np.einsum("pji,pj->pi", poses[:, :3, :3], poses[:, :3, 3])


def far_flung(poses: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Which cameras (P,) stand absurdly far from both the other cameras and the points (N, 3)."""
    return remoteness(centers(poses), xyz) > 8


def stand_upright(poses: np.ndarray, xyz: np.ndarray, tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Poses (P, 4, 4) and points (N, 3) in a world with -y up, the subject at the origin and the first view along z."""
    down = gravity(poses[:, :3, :3])
    level = poses[:, 0, :3] - np.outer(poses[:, 0, :3] @ down, down)
    right = level[np.argmax(np.linalg.norm(level, axis=1) > 0.5)]  # of the first camera that is not on its side
    right = right / np.linalg.norm(right)
    rotation = np.stack([right, down, np.cross(right, down)])

    # The subject is what the photos have in their middle.
    local = np.einsum("mij,mj->mi", poses[tracks.photo, :3, :3], xyz[tracks.point]) + poses[tracks.photo, :3, 3]
    off_axis = np.linalg.norm(local[:, :2], axis=1) / np.abs(local[:, 2])
    central = xyz[tracks.point[off_axis <= np.percentile(off_axis, 20)]] @ rotation.T
    origin = np.percentile(central, [25, 75], axis=0).mean(0) @ rotation
    scale = CAMERA_DISTANCE / np.median(np.linalg.norm(centers(poses) - origin, axis=1))

    moved = poses.copy()
    moved[:, :3, :3] = poses[:, :3, :3] @ rotation.T
    moved[:, :3, 3] = scale * (poses[:, :3, 3] + poses[:, :3, :3] @ origin)
    return moved, scale * (xyz - origin) @ rotation.T


def gravity(rotations: np.ndarray) -> np.ndarray:
    """Gravity (3,) from camera rotations (P, 3, 3): people tilt a camera freely, but keep its x axis level."""
    rights, downs, forwards = rotations.transpose(1, 0, 2)
    # Where all x axes are alike they leave the tilt open, and the cameras' own y axes settle it.
    preference = 0.003 * (np.eye(3) - downs.T @ downs / len(downs))
    down = roughly = (downs + 0.1 * forwards).mean(0)  # cameras that look straight down have no say otherwise
    for tolerance in np.geomspace(0.3, 0.05, 8):
        weights = 1 / (1 + (rights @ down / tolerance) ** 2) ** 2  # photos taken on their side count for nothing
        down = np.linalg.eigh((rights.T * weights) @ rights / weights.sum() + preference)[1][:, 0]
    return down if roughly @ down > 0 else -down
