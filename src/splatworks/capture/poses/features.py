"""SIFT features and their matching."""

from dataclasses import dataclass

import numpy as np

_GRID = 8  # cells along each side, among which the features are shared
_RATIO = 0.8  # the best match's distance over the second best's, at most
_NORM = 512  # a descriptor's length


@dataclass(frozen=True, eq=False)
class Features:
    """N features: `xy` (N, 2) pixels, `descriptors` (N, 128) uint8 RootSIFT and `rgb` (N, 3) uint8."""

    xy: np.ndarray
    descriptors: np.ndarray
    rgb: np.ndarray


def detect(rgb: np.ndarray, usable: np.ndarray | None, limit: int) -> Features:
    """At most `limit` well-spread features of `rgb` (3, H, W) uint8, where `usable` (H, W) bool allows."""
    import cv2

    height, width = rgb.shape[1:]
    gray = cv2.cvtColor(cv2.merge(list(rgb)), cv2.COLOR_RGB2GRAY)
    sift = cv2.SIFT.create(contrastThreshold=0.012, enable_precise_upscale=True)
    # Features on the rim of a mask describe its outline, not the scene.
    mask = None if usable is None else cv2.erode(usable.astype(np.uint8), np.ones((5, 5), np.uint8))
    found = sift.detect(gray, mask)
    if not found:
        return Features(np.zeros((0, 2)), np.zeros((0, 128), np.uint8), np.zeros((0, 3), np.uint8))

    # Each cell gives up its strongest in turn, or foliage would take the whole budget from the walls.
    x, y, strength = np.array([(*point.pt, point.response * point.size**0.5) for point in found]).T
    cell = (y * _GRID // height) * _GRID + x * _GRID // width
    order = np.lexsort((-strength, cell))
    rank = np.arange(len(order)) - np.searchsorted(cell[order], cell[order])
    kept, descriptors = sift.compute(gray, [found[i] for i in order[np.argsort(rank, kind="stable")[:limit]]])

    xy = np.array([point.pt for point in kept]) + 0.5
    root = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1))
    column, row = np.clip(xy.astype(int), 0, (width - 1, height - 1)).T
    return Features(xy, np.minimum(root * _NORM + 0.5, 255).astype(np.uint8), rgb[:, row, column].T)


def match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Index pairs (M, 2) of descriptors (N, 128) that are each other's nearest, and clearly so."""
    if min(len(first), len(second)) < 2:
        return np.zeros((0, 2), np.uint32)
    # Products of whole numbers this small are exact in float32, so the BLAS and its threads change nothing.
    a, b = first.astype(np.float32), second.astype(np.float32)
    forward, clear = _nearest(a, b)
    index = np.flatnonzero(clear)
    backward, clear = _nearest(b[forward[index]], a)
    index = index[clear & (backward == index)]
    return np.stack([index, forward[index]], 1).astype(np.uint32)


def _nearest(queries: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest target (N,), and whether that passes the ratio test (N,)."""
    nearest, clear = np.zeros(len(queries), int), np.zeros(len(queries), bool)
    for start in range(0, len(queries), 256):  # blocks that stay in the cache
        block = slice(start, start + 256)
        similarity = queries[block] @ targets.T
        rows = np.arange(len(similarity))
        nearest[block] = best = similarity.argmax(1)
        gap = np.maximum(1 - similarity[rows, best] / _NORM**2, 0)  # half the squared distance
        similarity[rows, best] = 0
        clear[block] = (gap < _RATIO**2 * (1 - similarity.max(1) / _NORM**2)) & (gap < 0.25)
    return nearest, clear
