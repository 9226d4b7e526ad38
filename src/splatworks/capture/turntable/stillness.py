"""Telling the features that stay where they are from those that move, and which photos share a background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from scipy.spatial import KDTree

from splatworks.capture.poses.features import NORM, Features, match
from splatworks.capture.poses.pairs import groups
from splatworks.capture.turntable.matches import Matches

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


def find_stillness(features: Sequence[Features], sizes: np.ndarray, unlike: np.ndarray, akin: np.ndarray) -> Stillness:
    """Compare features in place.

    Args:
        sizes: (N, 2) working pixels.
        unlike: (N, N) how much two pictures differ as a whole.
        akin: (N, K) for each photo, those most likely to share its background.
    """
    count = len(features)

    @cache
    def drift_between(i: int, j: int) -> np.ndarray | None:
        return _drift(features[i], features[j], sizes[i]) if (sizes[i] == sizes[j]).all() else None

    label = groups(count, [(i, i + 1) for i in range(count - 1) if drift_between(i, i + 1) is not None])
    for i, others in enumerate(akin.tolist()):
        for j in others:
            if label[i] != label[j] and drift_between(i, j) is not None:
                label[label == label[j]] = label[i]

    background, drift = np.full(count, -1), np.tile(np.eye(3), (count, 1, 1))
    still = [np.zeros(len(own.xy), bool) for own in features]
    for members in (np.flatnonzero(label == k) for k in np.unique(label)):
        # Photos that differ most have the object at other angles, so what they share is not the object's.
        references = _most_unlike(members, unlike)
        first = max(references, key=lambda i: sum(drift_between(i, j) is not None for j in references if j != i))
        known = {j: found for j in references if (found := drift_between(j, first)) is not None}
        trees = {j: KDTree(features[j].xy) for j in known}
        for i in members.tolist():
            routes = [found @ known[j] for j in known if j != i and (found := drift_between(i, j)) is not None]
            if len(routes) < 2:
                continue
            drift[i] = _middle(np.array(routes), sizes[i])
            votes = sum(
                _in_place(features[i], features[j], trees[j], known[j] @ np.linalg.inv(drift[i]), sizes[i]).astype(int)
                for j in known
                if j != i
            )
            still[i] = np.asarray(votes) >= 2
        # A faint background is recognised in some photos and not in others, so it must not tell stands apart.
        if np.median([still[i].sum() for i in members]) >= _FIRM:
            background[members] = members[0]
        else:
            drift[members] = np.eye(3)
    return Stillness(background, still, drift[:, :2])


def _most_unlike(members: np.ndarray, unlike: np.ndarray) -> list[int]:
    chosen = [int(members[0])]
    while len(chosen) < _REFERENCES and (gaps := unlike[members][:, chosen].min(1)).max() > 0:
        chosen.append(int(members[gaps.argmax()]))
    return chosen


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
