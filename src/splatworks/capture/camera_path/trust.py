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
    return 0.15 + 0.85 * np.minimum(1.2 * where[..., 0] ** 2 + 0.5 * where[..., 1] ** 2, 1)


def strays(
    where: np.ndarray, flow: np.ndarray, weights: np.ndarray, size: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """How far each feature's `flow` (M, 2) is from the background's, squared, in units of what is usual."""
    x, y = where.T.astype(float)
    # A turn moves the rim faster than the middle, by an amount that depends on the lens and the shutter.
    shift = np.array([quantile(axis, weights) for axis in flow.T])
    speed, rays = float(np.hypot(*shift)), where * size / (1.6 * size.max())
    flow, least = flow - 0.85 * rays * (rays @ shift)[:, None], max(_LEAST_SCALE, 0.05 * speed)
    # The curved terms are held back, or they would bend round a large subject.
    stiffness = np.diag([1e-9, 1e-6, 1e-6, *[3e-3 / (1 + (speed / 6) ** 2)] * 3])
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], 1)
    picks = random.choice(len(x), (_GUESSES, 3), p=weights / weights.sum())
    chosen = terms[picks, :3]
    across = chosen.transpose(0, 2, 1)
    guesses = np.linalg.solve(across @ chosen + 1e-6 * np.eye(3), across @ flow[picks])
    errors = terms[:, :3] @ guesses - flow
    errors = errors[..., 0] ** 2 + errors[..., 1] ** 2
    squares = errors[np.argmax(1 / (1 + errors / least**2) @ weights)]
    for _ in range(3):
        scale = max(least, 3 * quantile(squares, weights, 0.35) ** 0.5)
        weighted = terms.T * (weights * agreement(squares, scale))
        normal = weighted @ terms + weighted[0].sum() * stiffness
        squares = ((terms @ np.linalg.solve(normal, weighted @ flow) - flow) ** 2).sum(1)
    return squares / scale**2
