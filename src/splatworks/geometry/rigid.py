"""Rigid transforms as (4, 4) matrices."""

import numpy as np


def turn_about(center: np.ndarray, axis: np.ndarray, angle: float) -> np.ndarray:
    """Right-handed, by radians, about the unit `axis` (3,) through `center` (3,)."""
    cross, turn = np.cross(np.eye(3), axis), np.eye(4)
    turn[:3, :3] += np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
    turn[:3, 3] = center - turn[:3, :3] @ center
    return turn
