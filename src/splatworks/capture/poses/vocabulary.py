"""Typical descriptors of one capture, called words. They tell which photos look alike, and where to seek a match."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from splatworks.capture.poses.features import CLEAR_RATIO, match, nearest_two, stands_out

_WORDS = 48
_PROBES = 6  # the words nearest to a descriptor, among whose members its match is sought
_WORTH_PROBING = 2_000_000  # pairs of descriptors; fewer are all compared


def learn_words(descriptors_of: Callable[[int], np.ndarray], count: int, seed: int) -> np.ndarray:
    """(K, 128) float32, by k-means on a sample from `count` photos. Zeros if they have too few descriptors."""
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(count)[:100]
    sample = np.concatenate([rng.permutation(descriptors_of(i))[: 20_000 // len(chosen)] for i in chosen])
    if len(sample) < _WORDS:
        return np.zeros((_WORDS, 128), np.float32)
    sample = sample.astype(np.float32)
    words = rng.choice(sample, _WORDS, replace=False)
    for _ in range(10):
        offsets, members = residuals(sample, words)
        words += offsets / np.maximum(members, 1)
    return words


def residuals(descriptors: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the summed offset (K, 128) and the number (K, 1) of the float32 descriptors nearest to it."""
    belongs = (np.arange(len(words))[:, None] == _closeness(descriptors, words).argmax(1)).astype(np.float32)
    members = belongs.sum(1, keepdims=True)
    return belongs @ descriptors - members * words, members


def _closeness(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    return descriptors @ words.T - (words**2).sum(1) / 2


@dataclass(frozen=True, eq=False)
class Filed:
    """A photo's descriptors (N, 128), with the indices (N, P) of the words nearest to each, the nearest first."""

    descriptors: np.ndarray
    probes: np.ndarray

    @classmethod
    def of(cls, descriptors: np.ndarray, words: np.ndarray) -> "Filed":
        ranked = np.argsort(-_closeness(descriptors.astype(np.float32), words), 1)
        return cls(descriptors, ranked[:, :_PROBES].astype(np.uint8))


def match_filed(first: Filed, second: Filed) -> np.ndarray:
    """Nearly what `match` finds, for a fraction of the products."""
    if len(first.descriptors) * len(second.descriptors) < _WORTH_PROBING:
        return match(first.descriptors, second.descriptors)
    forward, clear = _nearest(first, second)
    index = np.flatnonzero(clear)
    backward, clear = _nearest(Filed(second.descriptors[forward[index]], second.probes[forward[index]]), first)
    index = index[clear & (backward == index)]
    return np.stack([index, forward[index]], 1).astype(np.uint32)


def _nearest(queries: Filed, targets: Filed) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest target under the words that it probes, and whether it is clearly so; both (N,)."""
    ours, theirs = queries.descriptors.astype(np.float32), targets.descriptors.astype(np.float32)
    nearest = np.zeros(queries.probes.size, int)
    best, second = np.zeros((2, queries.probes.size), np.float32)
    for slots, members in zip(_by_word(queries.probes.ravel()), _by_word(targets.probes[:, 0]), strict=True):
        if len(slots) and len(members):
            found, best[slots], second[slots] = nearest_two(ours.take(slots // _PROBES, 0), theirs.take(members, 0))
            nearest[slots] = members[found]
    winner = best.reshape(-1, _PROBES).argmax(1) + _PROBES * np.arange(len(ours))
    top, best[winner] = best[winner], second[winner]
    return nearest[winner], stands_out(top, best.reshape(-1, _PROBES).max(1), CLEAR_RATIO)


def _by_word(words: np.ndarray) -> list[np.ndarray]:
    """For each word, where it stands in `words` (M,)."""
    return np.split(np.argsort(words, kind="stable"), np.bincount(words, minlength=_WORDS).cumsum()[:-1])
