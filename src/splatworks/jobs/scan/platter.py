"""Finding what the object stands on, among points of the surface that turns."""

from dataclasses import dataclass

import numpy as np

_LEVEL, _UPWARD = 0.9, 0.5  # cosines of the most that a normal may lean, on a platter and on a patch of shadow
_BAND = 2.0  # pixels above and below a height
_LEAST_AREA, _LEAST_ABOVE, _LEAST_PATCH = 0.02, 0.1, 0.003  # shares of the points
_STRAYS, _MOST_BENEATH = 0.005, 0.1  # shares of the features
_LOW = 0.03  # of the object's height
_ROUND = 0.08  # the most that the middle half of a rim's radii may spread, against their median
_SECTORS, _LEAST_AROUND = 12, 8


@dataclass(frozen=True)
class Platter:
    """Its `height` along the up direction, and the `roughness` of its surface as a standard deviation."""

    height: float
    roughness: float


@dataclass(frozen=True, eq=False)
class Samples:
    """Points and unit normals (N, 3) in the world, from evenly spread pixels."""

    points: np.ndarray
    normals: np.ndarray


def find_platter(samples: Samples, features: np.ndarray, up: np.ndarray, pixel: float) -> Platter | None:
    """The largest level surface that surrounds what rises from it; or else a patch of shadow at the very bottom.

    `features` (M, 3) are sure to be on something real, unlike samples of a plain surface, whose depth is a guess.
    `pixel` is one's width on the object.
    """
    across = np.linalg.svd(up[None])[2][1:].T
    heights, rising, plan = samples.points @ up, samples.normals @ up, samples.points @ across
    level, band = np.sort(heights[rising > _LEVEL]), _BAND * pixel

    def beyond_foot(surface: np.ndarray, top: float) -> np.ndarray:
        foot = (rising < _UPWARD) & (heights > top) & (heights < top + 4 * band)
        return _beyond(plan[surface], plan[foot]) * (np.mean(heights > top) > _LEAST_ABOVE)

    while len(level):
        areas = np.searchsorted(level, level + band) - np.searchsorted(level, level - band)
        if areas.max() < _LEAST_AREA * len(heights):
            break
        platter = _settle(level, Platter(float(level[areas.argmax()]), band))
        clear = 3 * platter.roughness + band
        counts = beyond_foot((rising > _LEVEL) & (abs(heights - platter.height) < clear), platter.height + clear)
        # Much beneath it makes it a ledge of the object, unless that is the side of a round platter.
        beneath = features[features @ up < platter.height - clear] @ across
        is_base = len(beneath) <= _MOST_BENEATH * len(features) or _is_round(beneath)
        if is_base and np.sum(counts > 0.1 * counts.mean()) >= _LEAST_AROUND:
            return platter
        level = level[abs(level - level[areas.argmax()]) > clear]

    # A plain platter looks still, so all that turns of it may be the object's shadow, at whatever slant.
    bottom, top = np.quantile(heights, [_STRAYS, 1 - _STRAYS])
    for floor in float(np.quantile(features @ up, _STRAYS)), float(bottom):
        low = heights < floor + _LOW * (top - bottom)
        patch = low & (rising > _UPWARD)
        if patch.sum() > 0.4 * low.sum():
            platter = Platter(max(floor, float(np.median(heights[patch]))), pixel)
            if beyond_foot(patch, platter.height + band).sum() > _LEAST_PATCH * len(heights):
                return platter
    return None


def refine_platter(guess: Platter, samples: Samples, up: np.ndarray) -> Platter:
    return _settle(samples.points[samples.normals @ up > _LEVEL] @ up, guess)


def _settle(heights: np.ndarray, guess: Platter) -> Platter:
    """The nearest peak among the `heights` (N,) of level points."""
    for _ in range(5):
        near = heights[abs(heights - guess.height) <= 3 * guess.roughness]
        if len(near) < 10:
            break
        height = float(np.median(near))
        guess = Platter(height, 1.4826 * float(np.median(abs(near - height))))
    return guess


def _beyond(surface: np.ndarray, foot: np.ndarray) -> np.ndarray:
    """For each sector around the `foot`, how many points of the `surface` lie farther out. Both are (N, 2)."""
    if not len(foot):
        return np.zeros(_SECTORS)
    middle = foot.mean(0)

    def radii_by_sector(plan: np.ndarray) -> list[np.ndarray]:
        x, y = (plan - middle).T
        sectors = np.floor(np.arctan2(y, x) * _SECTORS / (2 * np.pi)) % _SECTORS
        return [np.hypot(x, y)[sectors == sector] for sector in range(_SECTORS)]

    pairs = zip(radii_by_sector(surface), radii_by_sector(foot), strict=True)
    return np.array([np.sum(radii > (np.quantile(inner, 0.75) if len(inner) else 0)) for radii, inner in pairs])


def _is_round(plan: np.ndarray) -> bool:
    """Whether points (N, 2) lie on one circle."""
    plan = plan - plan.mean(0)
    middle = np.linalg.lstsq(np.column_stack([2 * plan, np.ones(len(plan))]), np.square(plan).sum(1))[0][:2]
    low, median, high = np.quantile(np.linalg.norm(plan - middle, axis=1), [0.25, 0.5, 0.75])
    return bool(high - low < _ROUND * median)
