"""Which way is down, from how cameras were held."""

import numpy as np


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


def gravity_if_level(rotations: np.ndarray) -> np.ndarray | None:
    """As `gravity`, or None if the cameras were held any which way."""
    down = gravity(rotations)
    level = (np.abs(rotations[:, 0] @ down) < 0.35) & (rotations[:, 1] @ down > -0.1)
    return down if level.mean() > 0.8 else None
