"""Rigid transforms as (4, 4) matrices."""

import numpy as np


def turn_about(center: np.ndarray, axis: np.ndarray, angle: float) -> np.ndarray:
    """Right-handed, by radians, about the unit `axis` (3,) through `center` (3,)."""
    cross, turn = np.cross(np.eye(3), axis), np.eye(4)
    turn[:3, :3] += np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    turn[:3, 3] = center - turn[:3, :3] @ center
    return turn


def rigid(rotations: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """(..., 4, 4) from (..., 3, 3) and (..., 3)."""
    matrices = np.zeros((*rotations.shape[:-2], 4, 4))
    matrices[..., :3, :3], matrices[..., :3, 3], matrices[..., 3, 3] = rotations, translations, 1
    return matrices


def rotated(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each of the vectors (..., 3) under its own matrix (..., 3, 3)."""
    return np.einsum("...ij,...j->...i", rotations, vectors)


def moved(poses: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """Each of the points (..., 3) under its own rigid transform (..., 4, 4)."""
    return rotated(poses[..., :3, :3], xyz) + poses[..., :3, 3]


def centers(cam_from_world: np.ndarray) -> np.ndarray:
    """The positions (..., 3) of cameras with these poses (..., 4, 4)."""
    return -np.einsum("...ji,...j->...i", cam_from_world[..., :3, :3], cam_from_world[..., :3, 3])
