"""Which photos to match with which. The number of pairs grows linearly with the number of photos."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from splatworks.capture.poses.vocabulary import learn_words, residuals
from splatworks.geometry.neighbours import groups

Pair = tuple[int, int]  # photo indices, the smaller first

MIN_INLIERS = 15  # fewer matches than this happen by chance
FIRM = 50  # matches that make a link to rely on
_ALL_PAIRS_UP_TO = 20


def likeness(descriptors_of: Callable[[int], np.ndarray], count: int, seed: int) -> np.ndarray:
    """How alike photos look, (count, count): the cosine of VLAD vectors over a vocabulary learnt on these photos."""
    words = learn_words(descriptors_of, count, seed)
    return likeness_of([signature(descriptors_of(i), words) for i in range(count)])


def signature(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    """A photo's VLAD vector."""
    return _unit(residuals(descriptors.astype(np.float32), words)[0]).ravel()


def likeness_of(signatures: Sequence[np.ndarray]) -> np.ndarray:
    """As `likeness`."""
    vlad = np.stack(signatures)
    vlad = _unit(vlad - vlad.mean(0))
    return vlad @ vlad.T


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)


def first_pairs(alike: np.ndarray) -> list[Pair]:
    """Each photo with its neighbours by name and with those that look most like it."""
    count = len(alike)
    steps = range(1, count) if count <= _ALL_PAIRS_UP_TO else (1, 2, 4, 8)
    pairs = {(i, i + step) for step in steps for i in range(count - step)}
    for i in range(count):
        pairs |= _most_alike(alike, i, 8, {i})
    return sorted(pairs)


def further_pairs(alike: np.ndarray, inliers: dict[Pair, int], *, close_loops: bool) -> list[Pair]:
    """New pairs for weakly linked photos and separate groups, given the verified matches of all pairs tried."""
    count = len(alike)
    tried = _neighbours(count, inliers)
    firm = _neighbours(count, (pair for pair, number in inliers.items() if number >= FIRM))
    pairs: set[Pair] = set()
    for i in range(count):
        if len(firm[i]) <= 4:
            pairs |= _most_alike(alike, i, 8, tried[i])
        if close_loops:  # in dense footage the likest are all close in time, and the way back home is missed
            pairs |= _most_alike(alike, i, 1, tried[i].union(*(firm[j] for j in firm[i])))
    group = groups(count, (pair for pair, number in inliers.items() if number >= FIRM))
    for label in set(group) - {np.bincount(group).argmax()}:
        inside = set(np.flatnonzero(group == label).tolist())
        bridges = {pair for i in inside for pair in _most_alike(alike, i, 3, tried[i] | inside)}
        pairs.update(sorted(bridges, key=lambda pair: (-alike[pair], pair))[:30])
    return sorted(pairs)


def _neighbours(count: int, links: Iterable[Pair]) -> list[set[int]]:
    """For each photo, itself and the photos linked to it."""
    neighbours = [{i} for i in range(count)]
    for i, j in links:
        neighbours[i].add(j)
        neighbours[j].add(i)
    return neighbours


def _most_alike(alike: np.ndarray, i: int, number: int, excluded: set[int]) -> set[Pair]:
    ranked = np.argsort(-alike[i], kind="stable")[: number + len(excluded)].tolist()
    return {(min(i, j), max(i, j)) for j in [j for j in ranked if j not in excluded][:number]}
