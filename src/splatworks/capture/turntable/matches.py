"""The moving features of all photos in one table, and their matches."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

import numpy as np

from splatworks import progress
from splatworks.capture.poses import pairs
from splatworks.capture.poses.features import Features, likely_matches, match
from splatworks.capture.poses.pairs import Pair

_LAX_RATIO = 0.92  # once poses are known, geometry weeds out the false ones
_FARTHEST = np.radians(50)
UNMOVED = 1.5  # pixels


def steadied(xy: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """Where pixels (M, 2) would be without their picture's `drift` (2, 3)."""
    return (xy - drift[:, 2]) @ np.linalg.inv(drift[:, :2]).T


class Matches:
    """Features are numbered through all photos.

    Attributes:
        xy, rgb, photo: (F, 2) working pixels, (F, 3) and (F,).
        found: for each pair of photos tried, the features (M, 2) that match and whether (M,) they do so clearly.
    """

    def __init__(self, features: Sequence[Features], drift: np.ndarray, pool: Executor) -> None:
        """`drift` (N, 2, 3) is how the camera's shake has moved each picture."""
        self.features, self.drift, self.pool = features, drift, pool
        self.count = len(features)
        self.starts = np.cumsum([0, *(len(own.xy) for own in features)])
        self.photo = np.repeat(np.arange(self.count), np.diff(self.starts))
        self.xy, self.rgb = np.concatenate([own.xy for own in features]), np.concatenate([own.rgb for own in features])
        self.steady_xy = np.concatenate([steadied(own.xy, shift) for own, shift in zip(features, drift, strict=True)])
        # SIFT describes a spot once for each of its directions. The first stands for them all.
        _, first, spot = np.unique(np.column_stack([self.photo, self.xy]), True, True, axis=0)
        self._spot = first[spot.ravel()]
        self._alike = np.zeros((self.count, self.count))
        self.found: dict[Pair, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, description: str, wanted: Iterable[Pair]) -> None:
        """Match those of the pairs that have not been tried."""
        todo = sorted({(min(pair), max(pair)) for pair in wanted if pair[0] != pair[1]} - set(self.found))
        if todo:
            with progress.task(description, len(todo)) as update:
                for done, (pair, found) in enumerate(zip(todo, self.pool.map(self._match, todo), strict=True), 1):
                    self.found[pair] = found
                    update(done)

    def add_likely(self, background: np.ndarray, seed: int) -> None:
        """Match neighbours by name, photos that look alike, and the likest ones before other backgrounds (N,)."""
        self._alike = alike = pairs.likeness(lambda i: self.features[i].descriptors, self.count, seed)
        np.fill_diagonal(alike, -np.inf)
        wanted = [(i, i + step) for step in (1, 2) for i in range(self.count - step)]
        for i, ranked in enumerate(np.argsort(-alike, 1, kind="stable")):
            others = ranked[(background[ranked] != background[i]) | (np.abs(ranked - i) > 8)]
            wanted += [(i, j) for j in [*ranked[:3].tolist(), *others[:2].tolist()]]
        self.add("Matching photos", wanted)
        for step in 2, 4:  # where the steps are small, it takes longer ones to measure them
            firm = [i for i, j in self.found if j - i == step and i % step == 0 and self.found[i, j][1].sum() > 100]
            self.add("Matching distant photos", [(i, i + 2 * step) for i in firm if i + 2 * step < self.count])

    def add_likest(self, photos: Iterable[int], others: np.ndarray, number: int) -> None:
        """Match each photo with the `number` that look most like it among `others` (N,) bool."""
        index = np.flatnonzero(others)
        ranked = {i: index[np.argsort(-self._alike[i, index], kind="stable")[:number]].tolist() for i in photos}
        self.add("Linking stray photos", [(i, j) for i in ranked for j in ranked[i]])

    def add_nearest(self, poses: np.ndarray, stand: np.ndarray) -> None:
        """Match photos that look the same way, given poses (N, 4, 4) and stands (N,) that are -1 for those without."""
        placed, wanted = np.flatnonzero(stand >= 0), []
        for i in placed.tolist():
            closeness = poses[placed, 2, :3] @ poses[i, 2, :3]
            order = np.argsort(-closeness, kind="stable")
            near = placed[order[closeness[order] > np.cos(_FARTHEST)]]
            wanted += [(i, j) for j in [*near[stand[near] == stand[i]][:5], *near[stand[near] != stand[i]][:3]]]
        self.add("Matching neighbours", [(i, int(j)) for i, j in wanted])

    def with_outsider(self, features: Features, photo: int) -> tuple[np.ndarray, np.ndarray]:
        """Match the features of a photo that is not in the table: its own (M,), and theirs (M,) in the table."""
        own, theirs = match(features.descriptors, self.features[photo].descriptors).T
        return own, self._spot[theirs + self.starts[photo]]

    def indices(self, pair: Pair) -> np.ndarray:
        """The pair's clear matches (M, 2), counted within each photo."""
        both, clear = self.found[pair] if pair in self.found else self.found.setdefault(pair, self._match(pair))
        return (both[clear] - self.starts[list(pair)]).astype(np.uint32)

    def among(self, photos: np.ndarray) -> list[Pair]:
        """The pairs tried whose photos are both marked in `photos` (N,)."""
        return [(i, j) for i, j in sorted(self.found) if photos[i] and photos[j]]

    def between(self, i: int, j: int) -> np.ndarray:
        """The matches (M, 2) from photo i to photo j. None are known unless the pair has been tried."""
        both = self.found.get((min(i, j), max(i, j)), (np.zeros((0, 2), int),))[0]
        return both if i < j else both[:, ::-1]

    def stacked(self, chosen: Sequence[Pair]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matches (M, 2) of these pairs, whether each is clear (M,), and its pair's place (M,) in `chosen`."""
        found = [(np.zeros((0, 2), int), np.zeros(0, bool)), *(self.found[pair] for pair in chosen)]
        both, clear = (np.concatenate(part) for part in zip(*found, strict=True))
        return both, clear, np.repeat(np.arange(len(found)) - 1, [len(own) for own, _ in found])

    def _match(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        first, second = (self.features[i].descriptors for i in pair)
        both, clear = likely_matches(first, second, _LAX_RATIO)
        order = np.argsort(~clear, kind="stable")
        both, clear = self._spot[both[order] + self.starts[list(pair)]], clear[order]
        kept = np.unique(both[:, 0], return_index=True)[1]
        # Parts of the background that seldom show were not recognised as still.
        kept = kept[np.linalg.norm(np.subtract(*self.steady_xy[both[kept].T]), axis=1) > UNMOVED]
        return both[kept], clear[kept]
