"""The tracks of a stretch of frames, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from splatworks.capture.camera_path.tracking import Features


@dataclass(frozen=True, eq=False)
class Sightings:
    """In order of `frame` (M,): which `point` (M,) shows at pixel `xy` (2, M), and the `trust` (M,) that it is static.

    `frames` and `points` are how many there are in the stretch, whether or not they are among these sightings.
    """

    frame: np.ndarray
    point: np.ndarray
    xy: np.ndarray
    trust: np.ndarray
    firmness: np.ndarray  # (M,) as in `Jury`
    frames: int
    points: int

    @classmethod
    def of(cls, features: Sequence[Features]) -> "Sightings":
        """Points are numbered in order of birth."""
        ids, point = np.unique(np.concatenate([one.ids for one in features]), return_inverse=True)
        frame = np.repeat(np.arange(len(features)), [len(one.ids) for one in features])
        xy = np.concatenate([one.xy for one in features]).T.astype(float, order="C")
        trust = np.concatenate([one.trust for one in features]).astype(float)
        firmness = np.concatenate([one.firmness for one in features])
        return cls(frame, point, xy, trust, firmness, len(features), len(ids))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: np.ndarray) -> "Sightings":
        columns = self.frame[rows], self.point[rows], self.xy[:, rows], self.trust[rows], self.firmness[rows]
        return Sightings(*columns, self.frames, self.points)

    def within(self, frames: np.ndarray, least: int = 1) -> "Sightings":
        """The sightings in `frames`, of the points that show in at `least` that many of them."""
        chosen = self[np.flatnonzero(np.isin(self.frame, frames))]
        return chosen[np.flatnonzero(chosen.lengths[chosen.point] >= least)] if least > 1 else chosen

    def by_point(self, values: np.ndarray) -> np.ndarray:
        """Sums (..., points) of values (..., M)."""
        sums = np.empty((*values.shape[:-1], self.points))
        for index in np.ndindex(values.shape[:-1]):
            sums[index] = np.bincount(self.point, values[index], self.points)
        return sums

    def mean_by_point(self, values: np.ndarray) -> np.ndarray:
        """Likewise means, which are zero for points that do not show."""
        return self.by_point(values) / np.maximum(self.lengths, 1)

    @cached_property
    def lengths(self) -> np.ndarray:
        """(points,) how often each shows."""
        return np.bincount(self.point, minlength=self.points)

    @cached_property
    def rows(self) -> list[slice]:
        """Each frame's sightings."""
        return [slice(*ends) for ends in pairwise(np.searchsorted(self.frame, np.arange(self.frames + 1)).tolist())]

    @cached_property
    def spans(self) -> np.ndarray:
        """(points, 2) the first and last frame of each."""
        first, last = np.full(self.points, self.frames), np.full(self.points, -1)
        np.minimum.at(first, self.point, self.frame)
        np.maximum.at(last, self.point, self.frame)
        return np.stack([first, last], 1)

    @cached_property
    def moves(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows before and after each step of a point from one frame to the next, track after track."""
        order = np.argsort(self.point, kind="stable")
        before, after = order[:-1], order[1:]
        steps = (self.point[before] == self.point[after]) & (self.frame[before] + 1 == self.frame[after])
        return before[steps], after[steps]
