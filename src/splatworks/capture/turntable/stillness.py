"""Telling the features that stay where they are from those that move, and which photos share a background."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache, partial
from itertools import permutations

import cv2
import numpy as np
from scipy.spatial import KDTree

from splatworks.capture.poses.features import NORM, Features, match
from splatworks.capture.poses.pairs import Pair
from splatworks.capture.turntable import glance
from splatworks.capture.turntable.matches import Matches
from splatworks.geometry.neighbours import groups

_REACH = 0.04  # of the diagonal: how far a shaking camera may move the background
_IN_PLACE = 0.002  # likewise, how well a still feature then lines up
_SAMPLE = 800  # features from which the drift is measured
_LEAST = 10  # spots that make a background
_FIRM = 30  # still features to a photo, from which it tells stands apart
_REFERENCES = 5


@dataclass(frozen=True, eq=False)
class Stillness:
    """What does not move in N photos.

    Attributes:
        background: (N,) a label shared by photos with the same background, or -1 where it shows too little to tell.
        still: for each photo, which of its features (F,) belong to the background.
        drift: (N, 2, 3) the similarity that takes pixels of the background's first reference to the photo's.
    """

    background: np.ndarray
    still: list[np.ndarray]
    drift: np.ndarray

    def of(self, photos: np.ndarray) -> "Stillness":
        """Of only those (K,)."""
        return Stillness(self.background[photos], [self.still[i] for i in photos], self.drift[photos])


def find_stillness(
    features_of: Callable[[int], Features], sizes: np.ndarray, thumbnails: np.ndarray, pool: Executor
) -> Stillness:
    """Compare the features of N photos in place, given their working `sizes` (N, 2) and `thumbnails`."""
    count, drifts = len(sizes), _Drifts(features_of, sizes, pool)
    label = groups(count, drifts.among([(i, i + 1) for i in range(count - 1)]))
    akin = [(i, j) for i, others in enumerate(glance.akin(thumbnails).tolist()) for j in others if label[i] != label[j]]
    label = groups(count, [(label[i], label[j]) for i, j in drifts.among(akin)])[label]

    background, drift = np.full(count, -1), np.tile(np.eye(3), (count, 1, 1))
    still = [np.zeros(0, bool)] * count
    for members in (np.flatnonzero(label == k) for k in np.unique(label)):
        # Photos that differ most have the object at other angles, so what they share is not the object's.
        references = drifts.references(members[glance.most_unlike(thumbnails[members], _REFERENCES)].tolist())
        for i, found in zip(members, pool.map(partial(drifts.still, references), members.tolist()), strict=True):
            drift[i], still[i] = found
        # A faint background is recognised in some photos and not in others, so it must not tell stands apart.
        if np.median([still[i].sum() for i in members]) >= _FIRM:
            background[members] = members[0]
        else:
            drift[members] = np.eye(3)
    return Stillness(background, still, drift[:, :2])


@dataclass(frozen=True, eq=False)
class _Reference:
    """A photo that others are compared with, and its `drift` (3, 3) from the first of them."""

    photo: int
    drift: np.ndarray
    features: Features
    tree: KDTree


class _Drifts:
    """How the background has moved between photos."""

    def __init__(self, features_of: Callable[[int], Features], sizes: np.ndarray, pool: Executor) -> None:
        self._features_of, self._sizes, self._pool = features_of, sizes, pool
        self._between = cache(self._measure)

    def among(self, pairs: Sequence[Pair]) -> list[Pair]:
        """The pairs that share a background."""
        drifts = self._pool.map(lambda pair: self._between(*pair), pairs)
        return [pair for pair, drift in zip(pairs, drifts, strict=True) if drift is not None]

    def references(self, photos: list[int]) -> list[_Reference]:
        """Those that share a background with the one that shares it with most."""
        linked = [i for i, _ in self.among(list(permutations(photos, 2)))]
        first = max(photos, key=linked.count)
        known = [(j, drift, self._features_of(j)) for j in photos if (drift := self._between(j, first)) is not None]
        return [_Reference(j, drift, features, KDTree(features.xy)) for j, drift, features in known]

    def still(self, references: Sequence[_Reference], photo: int) -> tuple[np.ndarray, np.ndarray]:
        """The photo's drift (3, 3), and which of its features (F,) stay in place against two references or more."""
        own, size = self._features_of(photo), self._sizes[photo]
        others = [other for other in references if other.photo != photo]
        routes = [found @ other.drift for other in others if (found := self._between(photo, other.photo)) is not None]
        if len(routes) < 2:
            return np.eye(3), np.zeros(len(own.xy), bool)
        drift = _middle(np.array(routes), size)
        votes = [
            _in_place(own, other.features, other.tree, other.drift @ np.linalg.inv(drift), size) for other in others
        ]
        return drift, np.sum(votes, 0) >= 2

    def _measure(self, i: int, j: int) -> np.ndarray | None:
        if (self._sizes[i] != self._sizes[j]).any():
            return None
        return _drift(self._features_of(i), self._features_of(j), self._sizes[i])


def _drift(own: Features, other: Features, size: np.ndarray) -> np.ndarray | None:
    """The slight similarity (3, 3) that takes many of `other` features to `own`, if there is one."""
    mine, theirs = match(own.descriptors[:_SAMPLE], other.descriptors[:_SAMPLE]).T
    here, there, diagonal = own.xy[mine], other.xy[theirs], np.hypot(*size)
    near = np.linalg.norm(here - there, axis=1) < _REACH * diagonal
    if near.sum() < _LEAST:
        return None
    found, fits = cv2.estimateAffinePartial2D(there[near], here[near], ransacReprojThreshold=_IN_PLACE * diagonal / 2)
    if found is None or np.abs(found[:, :2] - np.eye(2)).max() > _REACH:
        return None
    # A highlight stays in place too, but only in one spot.
    cells = np.unique((here[near][fits.ravel() > 0] * 16 // size) @ (1, 17))
    return np.vstack([found, (0, 0, 1)]) if len(cells) >= _LEAST else None


def _middle(drifts: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The mean of those drifts (K, 3, 3) that agree with the most central one."""
    corners = (drifts @ np.array([(0, 0, 1), (*size, 1)]).T).reshape(len(drifts), -1)
    apart = np.linalg.norm(corners[:, None] - corners, axis=2)
    return drifts[apart[apart.sum(1).argmin()] < 2 * _IN_PLACE * np.hypot(*size)].mean(0)


def _in_place(own: Features, other: Features, tree: KDTree, other_from_own: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Which of `own` features (F,) `other` has in the same place."""
    there = own.xy @ other_from_own[:2, :2].T + other_from_own[:2, 2]
    near = tree.query(there, 3, distance_upper_bound=_IN_PLACE * np.hypot(*size))[1]
    mine, rank = np.nonzero(near < len(other.xy))
    likeness = np.einsum("ij,ij->i", own.descriptors[mine], other.descriptors[near[mine, rank]], dtype=np.int32)
    return np.bincount(mine[likeness > 0.88 * NORM**2], minlength=len(own.xy)) > 0


def moves_all_over(matches: Matches, sizes: np.ndarray) -> bool:
    """Whether features move along nearly the whole rim of the pictures (N, 2), in a few pairs of neighbours."""
    pairs = [(i, i + 1) for i in range(0, matches.count - 1, matches.count // 8 + 1)]
    matches.add("Looking for motion", pairs)
    both, clear, pair = matches.stacked(pairs)
    moving = both[clear, 0]
    column, row = (matches.xy[moving] * 6 // sizes[matches.photo[moving]]).astype(int).clip(0, 5).T
    counts = np.zeros((len(pairs), 6, 6))
    np.add.at(counts, (pair[clear], row, column), 1)
    rim = np.pad(np.zeros((4, 4), bool), 1, constant_values=True)
    return bool(np.mean(counts[:, rim] >= 5) > 0.8)
