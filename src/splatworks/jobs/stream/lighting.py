"""How the light on the static splats has changed since the first frame, as people block lamps or clouds pass."""

import cv2
import numpy as np

from splatworks.geometry import light

_ROUNDS = 4
_TOLERANCE = 0.015  # of the gain; a cell that misses by much more shows something else
_STIFFNESS = 3e-5  # against all cells together; it keeps the gain tame where no camera looks
_DARK, _BRIGHT = 15, 235  # levels of 255, outside which a cell says little about the gain


def cell_levels(picture: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(rows * columns,): the mean level of each cell of a picture (H, W, 3) uint8."""
    return cv2.resize(picture.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA).mean(2).ravel()


def fit_light(terms: np.ndarray, before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Whole factors (TERMS,) from cells' terms (N, TERMS), and their levels (N,) in the first frame and in this one."""
    usable = (np.minimum(before, now) > _DARK) & (np.maximum(before, now) < _BRIGHT)
    terms, change = np.ascontiguousarray(terms[usable].T, float), now[usable] / before[usable] - 1
    if len(change) < 5 * light.TERMS:
        return np.zeros(light.TERMS, np.int64)
    # einsum is used throughout because BLAS may round differently for each number of threads.
    factors = start = np.median(change) * np.eye(light.TERMS)[0]
    for _ in range(_ROUNDS):
        weights = 1 / (1 + ((change - np.einsum("tn,t->n", terms, factors)) / _TOLERANCE) ** 2) ** 2
        weighted, stiffness = terms * weights, _STIFFNESS * weights.sum()
        normal = np.einsum("sn,tn->st", weighted, terms) + stiffness * np.eye(light.TERMS)
        factors = np.linalg.solve(normal, np.einsum("tn,n->t", weighted, change) + stiffness * start)
    return np.rint(factors / light.UNIT).clip(-light.MAX_FACTOR, light.MAX_FACTOR).astype(np.int64)
