"""Choosing what the bytes of a SOG scene stand for: 256 levels for numbers, and a palette for vectors."""

import numpy as np

from splatworks.formats.splat_values import blocks
from splatworks.threads import in_threads

_LEVELS = 256
_GROUP = 256  # palette entries that are searched together
_ROUNDS = 12
_SETTLED = 0.005  # k-means stops once a round takes less than this share off the error
_PROBES = 3  # groups in which a vector looks for its entry
_SAMPLE = 1 << 16
_STEP = 512  # vectors whose scores stay in the cache
_TILE = 16  # vectors in one product. BLAS starts no threads of its own for so few, which would fight with ours.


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
    codes = in_threads(lambda rows: borders.searchsorted(numbers[rows]).astype(np.uint8), blocks(len(numbers)))
    return np.pad(levels, (0, _LEVELS - len(levels)), "edge").astype(np.float32), np.concatenate(codes)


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
    near = np.concatenate(in_threads(lambda rows: _nearest(vectors[rows], centres, _PROBES)[0], blocks(len(vectors))))
    entries = _entries(vectors, weights, _members(near[:, 0], len(centres)), centres, size)
    firsts, askers = np.cumsum([0, *map(len, entries)]), _members(near.ravel(), len(centres))
    found, scores = np.zeros(near.size, np.int32), np.full(near.size, np.inf, np.float32)

    def search(group: int) -> None:
        places = askers[group]
        for some in (places[rows] for rows in blocks(len(places))) if len(entries[group]) else ():
            own, least = _nearest(vectors[some // near.shape[1]], entries[group])
            found[some], scores[some] = firsts[group] + own[:, 0], least

    in_threads(search, range(len(centres)))
    labels = found[np.arange(0, near.size, near.shape[1]) + scores.reshape(near.shape).argmin(1)]
    return _means(vectors, weights, labels)


def _entries(
    vectors: np.ndarray, weights: np.ndarray, groups: list[np.ndarray], centres: np.ndarray, size: int
) -> list[np.ndarray]:
    """Each group's own entries. They share `size` by their need."""
    needs = np.array(
        in_threads(lambda g: _need(vectors[groups[g]], weights[groups[g]], centres[g]).sum(), range(len(groups)))
    )
    shares = 1 + ((size - len(groups)) * needs / (needs.sum() or 1)).astype(int)
    return in_threads(
        lambda g: _k_means(vectors[groups[g]], weights[groups[g]], shares[g], np.random.default_rng(g)),
        range(len(groups)),
    )


def _need(vectors: np.ndarray, weights: np.ndarray, centre: np.ndarray | np.float32) -> np.ndarray:
    """Each vector's claim (N,) to an entry of its own: the weighted error that it has without one."""
    offsets = vectors - centre
    return weights * np.einsum("ij,ij->i", offsets, offsets, dtype=float)


def _k_means(vectors: np.ndarray, weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    if len(vectors) <= count:
        return vectors
    needs = _need(vectors, weights, vectors.mean(0))
    centres = vectors[np.argpartition(-needs / random.exponential(size=len(vectors)), count)[:count]]
    lengths, before = _need(vectors, weights, np.float32(0)).sum(), np.inf
    for _ in range(_ROUNDS):
        found, least = _nearest(vectors, centres)
        centres, error = _means(vectors, weights, found[:, 0])[0], lengths + (weights * least).sum()
        if error > (1 - _SETTLED) * before:
            break
        before = error
    return centres


def _nearest(vectors: np.ndarray, centres: np.ndarray, few: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's nearest centres (N, few), and its score (N,) for the last: the squared distance less its length."""
    factors = _factors(centres)
    panels, size, width = factors.shape
    found, least = np.empty((len(vectors), min(few, len(centres))), np.int32), np.empty(len(vectors), np.float32)
    terms = np.ones((_STEP // _TILE, 1, _TILE, size), np.float32)
    products = np.empty((_STEP // _TILE, _TILE, panels, width), np.float32)
    for start in range(0, len(vectors), _STEP):
        part = vectors[rows := slice(start, start + _STEP)]
        tiles, each = -(-len(part) // _TILE), np.arange(len(part))
        terms.reshape(_STEP, -1)[: len(part), :-1] = part
        np.matmul(terms[:tiles], factors, out=products[:tiles].swapaxes(1, 2))
        scores = products.reshape(_STEP, -1)[: len(part)]
        for column in found[rows].T:
            column[:] = scores.argmin(1)
            least[rows], scores[each, column] = scores[each, column], np.inf
    return found, least


def _factors(centres: np.ndarray) -> np.ndarray:
    """(panels, D + 1, width): times a vector with a 1 appended, they give its scores. Spare columns never win."""
    panels = -(-len(centres) // _GROUP)
    factors = np.zeros((len(centres) + -len(centres) % (panels * _TILE), centres.shape[1] + 1), np.float32)
    factors[:, -1] = np.finfo(np.float32).max
    factors[: len(centres)] = np.column_stack([-2 * centres, np.einsum("ij,ij->i", centres, centres)])
    return np.ascontiguousarray(factors.reshape(panels, -1, factors.shape[1]).swapaxes(1, 2))


def _members(labels: np.ndarray, count: int) -> list[np.ndarray]:
    order = labels.astype(np.uint16).argsort(kind="stable")  # 16 bits get a radix sort
    return np.split(order, np.bincount(labels, minlength=count).cumsum()[:-1])


def _means(vectors: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of each label that is used, and the labels renumbered to count only those."""
    from scipy.sparse import csc_array

    totals = np.bincount(labels, weights)
    shares, labels = (weights / totals[labels]).astype(np.float32), ((totals > 0).cumsum() - 1)[labels]
    matrix = csc_array((shares, labels, np.arange(len(labels) + 1)), (np.count_nonzero(totals), len(labels)))
    return matrix @ vectors, labels
