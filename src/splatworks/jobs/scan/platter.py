"""Finding what the object stands on, among points of the surface that turns."""

from dataclasses import dataclass

import numpy as np

_LEVEL, _FLAT = 0.9, 0.97  # cosines of the most that a normal may lean, on a whole platter and on a patch
_BAND = 2.0  # pixels above and below a height
_LEAST_AREA, _LEAST_ABOVE = 0.02, 0.1  # shares of the points
_PATCH, _LOW = 0.003, 0.03  # its share of the points, and of their range in height
_SECTORS, _LEAST_AROUND = 12, 8


@dataclass(frozen=True)
class Platter:
    """Its `height` along the up direction, and the `roughness` of its surface as a standard deviation."""

    height: float
    roughness: float


def find_platter(points: np.ndarray, normals: np.ndarray, up: np.ndarray, pixel: float) -> Platter | None:
    """The largest level surface that surrounds what rises from it; or else a level patch with nothing beneath it.

    A plain platter looks still, so all that turns of it may be such a patch of shadow.

    `points` and their unit `normals` are (N, 3), one for each of many pixels, which are `pixel` wide on the object.
    """
    heights, is_level = points @ up, normals @ up > _LEVEL
    level, band = np.sort(heights[is_level]), _BAND * pixel
    plan = points @ np.linalg.svd(up[None])[2][1:].T
    while len(level) > _LEAST_AREA * len(points):
        areas = np.searchsorted(level, level + band) - np.searchsorted(level, level - band)
        if areas.max() < _LEAST_AREA * len(points):
            break
        platter = _settle(level, Platter(float(level[areas.argmax()]), band))
        clear = 3 * platter.roughness + band
        on, rise = is_level & (abs(heights - platter.height) < clear), heights - platter.height - clear
        foot = (rise > 0) & (rise < 4 * band)
        if np.mean(rise > 0) > _LEAST_ABOVE and foot.any() and _surrounds(plan[on], np.median(plan[foot], axis=0)):
            return platter
        level = level[abs(level - level[areas.argmax()]) > clear]
    bottom, top = np.quantile(heights, [0.002, 0.998])
    lowest = heights[(normals @ up > _FLAT) & (heights < bottom + _LOW * (top - bottom))]
    return _settle(lowest, Platter(float(np.median(lowest)), band)) if len(lowest) > _PATCH * len(points) else None


def refine_platter(guess: Platter, points: np.ndarray, normals: np.ndarray, up: np.ndarray) -> Platter:
    return _settle(points[normals @ up > _LEVEL] @ up, guess)


def _settle(heights: np.ndarray, guess: Platter) -> Platter:
    """The nearest peak among the `heights` (N,) of level points."""
    for _ in range(5):
        near = heights[abs(heights - guess.height) <= 3 * guess.roughness]
        if len(near) < 10:
            break
        height = float(np.median(near))
        guess = Platter(height, 1.4826 * float(np.median(abs(near - height))))
    return guess


def _surrounds(plan: np.ndarray, middle: np.ndarray) -> bool:
    x, y = (plan - middle).T
    counts = np.histogram(np.arctan2(y, x), _SECTORS, (-np.pi, np.pi))[0]
    return int(np.sum(counts > 0.1 * counts.mean())) >= _LEAST_AROUND
