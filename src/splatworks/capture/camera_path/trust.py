"""Telling the background from what moves in front of it, by the picture's motion alone.

Features that have long moved with the background decide what the background does next, so a bus may fill the view
without taking over. Where there is no history, the rim of the frame counts for more than its middle.
"""

import numpy as np

from splatworks.capture.camera_path.robust import agreement, quantile

_GUESSES = 32
_LEAST_SCALE = 0.3  # pixels a frame


def rim_weight(where: np.ndarray) -> np.ndarray:
    """How likely features at `where` (..., 2), from -1 to 1 across the frame, are to be background."""
    return 0.15 + 0.85 * np.minimum(where[..., 0] ** 2 + 0.5 * np.minimum(where[..., 1], 0) ** 2, 0.7) / 0.7


def strays(where: np.ndarray, flow: np.ndarray, weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """How far each feature's `flow` (M, 2) is from the background's, squared, in units of what is usual."""
    x, y = where.T.astype(float)
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], 1)
    picks = random.choice(len(x), (_GUESSES, 3), p=weights / weights.sum())
    chosen = terms[picks, :3]
    across = chosen.transpose(0, 2, 1)
    guesses = np.linalg.solve(across @ chosen + 1e-6 * np.eye(3), across @ flow[picks])
    errors = terms[:, :3] @ guesses - flow
    errors = errors[..., 0] ** 2 + errors[..., 1] ** 2
    squares = errors[np.argmax(1 / (1 + errors / _LEAST_SCALE**2) @ weights)]
    for _ in range(3):
        scale = max(_LEAST_SCALE, 3 * quantile(squares, weights, 0.35) ** 0.5)
        weighted = terms.T * (weights * agreement(squares, scale))
        # The curved terms are held back, or they would bend round a large subject.
        normal = weighted @ terms + weighted[0].sum() * np.diag([1e-9, 1e-6, 1e-6, 3e-3, 3e-3, 3e-3])
        squares = ((terms @ np.linalg.solve(normal, weighted @ flow) - flow) ** 2).sum(1)
    return squares / scale**2
