"""Choosing what the bytes of a SOG scene stand for: 256 levels for numbers, and a palette for vectors."""

import numpy as np

from splatworks.formats.splat_values import blocks, in_threads

_LEVELS = 256
_GROUP = 256  # palette entries that are searched together
_ROUNDS = 12
_PROBES = 3  # groups in which a vector looks for its entry
_SAMPLE = 1 << 16


def levels_for(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """256 ascending levels with a small squared error, and the nearest one for each number as uint8."""
    ordered = np.sort(numbers, axis=None).astype(float)
    gaps = np.diff(ordered)
    if np.count_nonzero(gaps) < _LEVELS:
        levels = np.unique(ordered)
    else:
        # The best levels are as dense as the cube root of the numbers' density. A gap is worth one level at most.
        worth = np.cbrt(gaps) ** 2
        while worth.max() > 1.5 * worth.sum() / _LEVELS:
            worth = np.minimum(worth, worth.sum() / _LEVELS)
        reach = np.concatenate([[0], worth.cumsum()])
        levels = np.unique(ordered[reach.searchsorted(np.linspace(0, reach[-1], _LEVELS))])
        for _ in range(_ROUNDS):
            starts = np.unique([0, *ordered.searchsorted((levels[1:] + levels[:-1]) / 2)])
            levels = np.add.reduceat(ordered, starts) / np.diff(starts, append=len(ordered))
    borders = (levels[1:] + levels[:-1]) / 2
    codes = np.concatenate(in_threads(lambda rows: borders.searchsorted(numbers[rows]), blocks(len(numbers))))
    return np.pad(levels, (0, _LEVELS - len(levels)), "edge").astype(np.float32), codes.astype(np.uint8)


def palette_for(vectors: np.ndarray, weights: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` entries for vectors (N, D) by weighted k-means, and each vector's entry (N,).

    Comparing every vector with every entry would take hours. So the vectors are split into groups, each group finds
    its own entries, and at the end a vector chooses among those of its nearest few groups.
    """
    if len(vectors) <= size:
        return vectors, np.arange(len(vectors))
    random = np.random.default_rng(0)
    sample = random.permutation(len(vectors))[:_SAMPLE]
    centres = _k_means(vectors[sample], weights[sample], -(-size // _GROUP), random)
    near = np.concatenate([_nearest_few(vectors[rows], centres) for rows in blocks(len(vectors))])
    groups = _members(near[:, 0], len(centres))
    needs = np.array([_need(vectors[rows], weights[rows], c).sum() for rows, c in zip(groups, centres, strict=True)])
    shares = 1 + ((size - len(groups)) * needs / (needs.sum() or 1)).astype(int)
    entries = [_k_means(vectors[rows], weights[rows], n, random) for rows, n in zip(groups, shares, strict=True)]
    labels, least, first = np.zeros(len(vectors), np.int64), np.full(len(vectors), np.inf, np.float32), 0
    for own, places in zip(entries, _members(near.ravel(), len(centres)), strict=True):
        if len(own):
            rows = places // near.shape[1]
            found, scores = _nearest(vectors[rows], own)
            better = scores < least[rows]
            labels[rows[better]], least[rows[better]] = first + found[better], scores[better]
            first += len(own)
    used, labels = np.unique(labels, return_inverse=True)
    return _means(vectors, weights, labels, len(used)), labels


def _need(vectors: np.ndarray, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Each vector's claim (N,) to an entry of its own: the weighted error that it has without one."""
    offsets = vectors - centre
    return weights * np.einsum("ij,ij->i", offsets, offsets, dtype=float)


def _k_means(vectors: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    if len(vectors) <= count:
        return vectors
    lots = _need(vectors, weights, vectors.mean(0)) / random.exponential(size=len(vectors))
    centres = vectors[np.argpartition(-lots, count)[:count]]
    for _ in range(_ROUNDS):
        used, labels = np.unique(_nearest(vectors, centres)[0], return_inverse=True)
        centres = _means(vectors, weights, labels, len(used))
    return centres


def _scores(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(N, K): squared distances, less each vector's own squared length."""
    scores = vectors @ (-2 * centres.T)
    scores += np.einsum("ij,ij->i", centres, centres)
    return scores


def _nearest(vectors: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, least, step = np.empty(len(vectors), np.int64), np.empty(len(vectors), np.float32), 2**18 // len(centres)
    for start in range(0, len(vectors), step):
        scores = _scores(vectors[rows := slice(start, start + step)], centres)
        found[rows] = scores.argmin(1)
        least[rows] = scores[np.arange(len(scores)), found[rows]]
    return found, least


def _nearest_few(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    scores, found = _scores(vectors, centres), []
    for _ in range(min(_PROBES, len(centres))):
        found.append(scores.argmin(1))
        scores[np.arange(len(scores)), found[-1]] = np.inf
    return np.stack(found, 1).astype(np.uint16)


def _members(labels: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])


def _means(vectors: np.ndarray, weights: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse import csc_array

    shares = (weights / np.bincount(labels, weights, count)[labels]).astype(np.float32)
    return csc_array((shares, labels, np.arange(len(labels) + 1)), (count, len(labels))) @ vectors
