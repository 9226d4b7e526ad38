"""SIFT features and their matching."""

from dataclasses import dataclass

import numpy as np

_GRID = 8  # cells along each side, among which the features are shared
CLEAR_RATIO = 0.8  # the best match's distance over the second best's, at most
NORM = 512  # a descriptor's length


@dataclass(frozen=True, eq=False)
class Features:
    """N features: `xy` (N, 2) pixels, `descriptors` (N, 128) uint8 RootSIFT and `rgb` (N, 3) uint8."""

    xy: np.ndarray
    descriptors: np.ndarray
    rgb: np.ndarray


def detect(rgb: np.ndarray, usable: np.ndarray | None, limit: int, *, generous: bool = False) -> Features:
    """At most `limit` well-spread features of `rgb` (3, H, W) uint8, where `usable` (H, W) bool allows.

    `generous` is for a limit that most features pass. Describing all of them then saves building the scales twice.
    """
    import cv2

    height, width = rgb.shape[1:]
    gray = cv2.cvtColor(cv2.merge(list(rgb)), cv2.COLOR_RGB2GRAY)
    sift = cv2.SIFT.create(contrastThreshold=0.012, enable_precise_upscale=True)
    # Features on the rim of a mask describe its outline, not the scene.
    mask = None if usable is None else cv2.erode(usable.astype(np.uint8), np.ones((5, 5), np.uint8))
    found, described = sift.detectAndCompute(gray, mask) if generous else (sift.detect(gray, mask), None)
    if not found:
        return Features(np.zeros((0, 2)), np.zeros((0, 128), np.uint8), np.zeros((0, 3), np.uint8))

    # Each cell gives up its strongest in turn, or foliage would take the whole budget from the walls.
    x, y, strength = np.array([(*point.pt, point.response * point.size**0.5) for point in found]).T
    cell = (y * _GRID // height) * _GRID + x * _GRID // width
    order = np.lexsort((-strength, cell))
    rank = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
    best = order[np.argsort(rank, kind="stable")[:limit]]
    chosen = [found[i] for i in best]
    kept, descriptors = sift.compute(gray, chosen) if described is None else (chosen, described[best])

    xy = np.array([point.pt for point in kept]) + 0.5
    root = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1))
    column, row = np.clip(xy.astype(int), 0, (width - 1, height - 1)).T
    return Features(xy, np.minimum(root * NORM + 0.5, 255).astype(np.uint8), rgb[:, row, column].T)


def match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Index pairs (M, 2) of descriptors (N, 128) that are each other's nearest, and clearly so."""
    return likely_matches(first, second, CLEAR_RATIO)[0]


def likely_matches(first: np.ndarray, second: np.ndarray, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Index pairs (M, 2) as from `match`, but under a laxer `ratio`, and which of them (M,) are clear as well."""
    if min(len(first), len(second)) < 2:
        return np.zeros((0, 2), np.uint32), np.zeros(0, bool)
    # Products of whole numbers this small are exact in float32, so the BLAS and its threads change nothing.
    a, b = first.astype(np.float32), second.astype(np.float32)
    forward, likely, clear = _nearest(a, b, ratio)
    index = np.flatnonzero(likely)
    backward, likely, clear_back = _nearest(b[forward[index]], a, ratio)
    mutual = likely & (backward == index)
    index = index[mutual]
    return np.stack([index, forward[index]], 1).astype(np.uint32), clear[index] & clear_back[mutual]


def _nearest(queries: np.ndarray, targets: np.ndarray, ratio: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's nearest target, whether that passes the test with `ratio`, and with the usual one; all (N,)."""
    nearest, (best, second) = np.zeros(len(queries), int), np.zeros((2, len(queries)), np.float32)
    for start in range(0, len(queries), 256):  # blocks that stay in the cache
        block = slice(start, start + 256)
        nearest[block], best[block], second[block] = nearest_two(queries[block], targets)
    return nearest, stands_out(best, second, ratio), stands_out(best, second, CLEAR_RATIO)


def nearest_two(queries: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For float32 descriptors: each query's nearest target, and its products with that and the next; all (N,)."""
    products, rows = queries @ targets.T, np.arange(len(queries))
    nearest = products.argmax(1)
    best, products[rows, nearest] = products[rows, nearest], 0
    return nearest, best, products[rows, products.argmax(1)]  # NumPy's `max` is far slower on short rows


def stands_out(best: np.ndarray, second: np.ndarray, ratio: float) -> np.ndarray:
    """Given those products, whether the nearest is near, and within `ratio` of the next one's distance."""
    gap, next_gap = np.maximum(1 - best / NORM**2, 0), 1 - second / NORM**2  # half the squared distances
    return (gap < ratio**2 * next_gap) & (gap < 0.25)
