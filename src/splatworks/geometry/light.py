"""A frame's light: a smooth gain on the colour of the static splats, as a cubic polynomial of their place."""

from itertools import product

import numpy as np

POWERS = [powers for powers in product(range(4), repeat=3) if sum(powers) <= 3]
TERMS, UNIT, MAX_FACTOR = len(POWERS), 2**-12, 2**16  # a factor is a whole number of units


class LightField:
    """For a model whose centres are `positions` (N, 3) whole steps of `step` world units."""

    def __init__(self, positions: np.ndarray, step: float) -> None:
        middle = np.sort(positions, axis=0)[len(positions) // 2]
        radius = max(1, np.sort(np.abs(positions - middle).max(1))[len(positions) // 2])
        self._middle, self._radius = middle * step, radius * step

    def terms(self, xyz: np.ndarray) -> np.ndarray:
        """(N, TERMS) float32 at points (N, 3). Space is squeezed into a ball, so that far points stay bounded."""
        offsets = (xyz - self._middle) / self._radius
        in_ball = (offsets.T / np.sqrt(1 + np.square(offsets).sum(1))).astype(np.float32)
        x, y, z = in_ball[:, None] ** np.arange(4, dtype=np.float32)[:, None]
        return np.column_stack([x[i] * y[j] * z[k] for i, j, k in POWERS])


def gains(terms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(N,) float32, from terms (N, TERMS) and a frame's whole factors (TERMS,)."""
    return np.maximum(1 + np.einsum("nt,t->n", terms, (factors * UNIT).astype(np.float32)), 0)
