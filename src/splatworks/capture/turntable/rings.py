"""A first axis and angles for the photos of one stand, from pairs of photos alone.

All pairs of a stand share their epipolar geometry but for one number, the angle between them, which a single match
gives. That is why a ring can be found where there are too few matches for any one pair's own geometry.

A *view* is (4,): the logarithm of the focal length, the camera's tilt and roll, and how far the axis is from the
picture's middle. Pixels count from that middle, and lengths in the picture are in diagonals.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.transform import Rotation

from splatworks.capture.turntable.matches import Matches
from splatworks.capture.turntable.spin import UP, looks_upright, wrapped
from splatworks.geometry.neighbours import groups

_NUDGE = 1e-6
_TOLERANCE = 2.0  # pixels
_LEAST = 7  # matches that link two photos
_ODD_STEP = 6.0  # what it costs, in matches, for a step to differ from the usual one by its whole size
_SAMPLE = 48  # matches to a pair


@dataclass(frozen=True)
class Guess:
    """A focal length, and its standard deviation as a share of it."""

    value: float
    spread: float

    @property
    def precision(self) -> float:
        return 0.3 / self.spread**2  # a match's cost is its squared error, and that is about 0.3 square pixels

    def offset(self, view: np.ndarray) -> float:
        return float(view[0] - np.log(self.value))

    def cost(self, view: np.ndarray) -> float:
        return self.precision * self.offset(view) ** 2


@dataclass(frozen=True, eq=False)
class Ring:
    """K `photos` with their `angles` (K,), seen by a camera at (0, 0, -1) with this `cam_from_room` rotation."""

    photos: np.ndarray
    angles: np.ndarray
    rotation: np.ndarray
    focal: float


def find_rings(
    matches: Matches, photos: np.ndarray, size: np.ndarray, focal: Guess, seed: int, *, one_stand: bool
) -> list[list[Ring]]:
    """The readings of each ring among `photos` (N,) bool, which are all of `size` (2,) and may be of `one_stand`."""
    focal = Guess(focal.value / np.hypot(*size), focal.spread)
    rng, rings, left = np.random.default_rng(seed), [], photos.copy()

    def largest(view: np.ndarray, links: _Links) -> np.ndarray:
        """The photos (N,) of the largest linked group. Between stands, a pair may fit in part by chance."""
        share = links.inliers(view) / links.weight.sum(1)
        label = groups(matches.count, links.pairs[one_stand | (share > 0.75 * np.percentile(share, 75))])
        return label == np.bincount(label).argmax()

    while found := _linked(matches, left, size, focal, rng):
        members = largest(*found)
        # The first view may have been a compromise between stands.
        if not members[found[1].pairs].all() and (own := _linked(matches, members, size, focal, rng)):
            found, members = own, largest(*own)
        if members.sum() < 3:
            break
        view, links = found
        rings.append(_close(view, links.only(members[links.pairs].all(1))))
        left &= ~members
    return rings


@dataclass(frozen=True, eq=False)
class _Links:
    """K `pairs` (K, 2) of photos, with a sample of their matches `xy` (2, K, _SAMPLE, 2).

    Attributes:
        weight: (K, _SAMPLE) is zero where a pair has run out of matches.
        strength: (K,) how many clear matches each has in all.
        angles: (K,) from the first photo to the second.
        pixel: in diagonals.
    """

    pairs: np.ndarray
    xy: np.ndarray
    weight: np.ndarray
    strength: np.ndarray
    angles: np.ndarray
    pixel: float

    def only(self, kept: np.ndarray) -> "_Links":
        parts = self.pairs[kept], self.xy[:, kept], self.weight[kept], self.strength[kept], self.angles[kept]
        return _Links(*parts, self.pixel)

    def errors(self, view: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Sampson's distances (..., K, _SAMPLE) in pixels, for angles (..., K)."""
        (ax, ay, az), (bx, by, bz) = self.rays(view)
        cos, sin = np.cos(angles / 2)[..., None], np.sin(angles / 2)[..., None]
        line_a, line_b = (-sin * by, cos * bz - sin * bx, -cos * by), (-sin * ay, -sin * ax - cos * az, cos * ay)
        slopes = (x * u + y * v + z * w for x, y, z in (line_a, line_b) for u, v, w in _rotation(view)[:2])
        length = np.sqrt(sum(slope**2 for slope in slopes) + 1e-18)
        return (ax * line_a[0] + ay * line_a[1] + az * line_a[2]) / (length * self.pixel)

    def rays(self, view: np.ndarray) -> np.ndarray:
        """(2, 3, K, _SAMPLE) in the room."""
        rotation = _rotation(view)
        return np.moveaxis(self.xy @ rotation[:2] + np.exp(view[0]) * rotation[2], -1, 1)

    def costs(
        self, view: np.ndarray, angles: np.ndarray, scale: float, possible: np.ndarray | bool = True
    ) -> np.ndarray:
        """(..., K). A match costs at most 1, as it does if it is not `possible`, so false pairs have no say."""
        squares = self.errors(view, angles) ** 2
        return (self.weight * np.where(possible, squares / (squares + scale**2), 1)).sum(-1)

    def vote(self, view: np.ndarray, voters: int, scale: float) -> tuple[np.ndarray, float]:
        """The best of the angles (K,) that each pair's first matches give, and the cost of those."""
        (ax, ay, az), (bx, by, bz) = self.rays(view)[..., :voters]
        proposed = wrapped(2 * np.arctan2(ay * bz - by * az, ay * bx + by * ax)).T
        costs = self.costs(view, proposed, scale) + 1e3 * (np.abs(proposed) > 1.6)
        return proposed[costs.argmin(0), np.arange(len(self.pairs))], np.minimum(costs.min(0), self.weight.sum(1)).sum()

    def best_angles(self, view: np.ndarray) -> np.ndarray:
        """(K,). From the side the epipolar lines say little, so it also counts what is plausible."""
        (ax, _, az), (bx, _, bz) = self.rays(view)
        reach = 2 * np.percentile(np.abs(ax / np.hypot(ax, az))[self.weight > 0], 90)

        def costs(angles: np.ndarray) -> np.ndarray:
            # Too small an angle puts the points far from the axis.
            cos, sin = np.cos(angles)[..., None], np.sin(angles)[..., None]
            x, z = cos * bx + sin * bz, cos * bz - sin * bx
            length = (-sin * z - (1 - cos) * x) / (ax * z - az * x + 1e-12)
            is_near = np.hypot(length * ax, length * az - 1) < reach
            return self.costs(view, angles, 1.0, is_near)

        voted = self.vote(view, 12, _TOLERANCE)[0]
        grid = np.radians(np.geomspace(0.3, 75, 50))
        tried = np.vstack([voted, np.outer(np.append(grid, -grid), np.ones(len(voted)))])
        table, pairs = np.array([costs(angles) for angles in tried]), np.arange(len(voted))
        angles = tried[table.argmin(0), pairs]
        # Steps are uneven, but alike.
        apart = np.diff(self.pairs)[:, 0]
        if (usual := replace(self, angles=angles).usual_step()) is not None:
            oddness = np.minimum((tried / (usual * apart) - 1) ** 2, 0.5)
            angles = tried[(table + _ODD_STEP * oddness * (apart <= 2)).argmin(0), pairs]
        near = angles * np.linspace(0.93, 1.07, 15)[:, None]
        return near[costs(near).argmin(0), pairs]

    def usual_step(self) -> float | None:
        """The median angle between neighbours by name, if those mostly turn one way."""
        steps = self.angles[np.diff(self.pairs)[:, 0] == 1]
        return float(np.median(steps)) if len(steps) >= 4 and abs(np.sign(steps).mean()) > 0.6 else None

    def inliers(self, view: np.ndarray) -> np.ndarray:
        """(K,)."""
        return (self.weight * (np.abs(self.errors(view, self.angles)) < _TOLERANCE)).sum(1)


def _rotation(view: np.ndarray) -> np.ndarray:
    log_focal, tilt, roll, offset = view
    return Rotation.from_euler("xyz", [tilt, np.arctan(offset / np.exp(log_focal)), roll]).as_matrix()


def _canonical(view: np.ndarray) -> np.ndarray:
    """Of the four views with the same epipolar lines, the one that faces the axis and has the right way up."""
    log_focal, tilt, roll, offset = view
    if np.cos(tilt) < 0:
        tilt, roll, offset = np.pi - tilt, roll + np.pi, -offset
    if not looks_upright(_rotation(np.array([log_focal, tilt, roll, offset])) @ UP):
        tilt, roll, offset = -tilt, roll + np.pi, -offset
    return np.array([log_focal, wrapped(tilt), roll, offset])


def _linked(
    matches: Matches, photos: np.ndarray, size: np.ndarray, focal: Guess, rng: np.random.Generator
) -> tuple[np.ndarray, _Links] | None:
    """The view that explains most pairs among `photos`, and those pairs."""
    pairs = [pair for pair in matches.among(photos) if len(matches.found[pair][0]) >= _LEAST]
    if len(pairs) < 2:
        return None
    xy, weight, diagonal = np.zeros((2, len(pairs), _SAMPLE, 2)), np.zeros((len(pairs), _SAMPLE)), np.hypot(*size)
    strength = np.zeros(len(pairs))
    for k, pair in enumerate(pairs):
        both, clear = matches.found[pair]
        strength[k] = clear.sum()
        chosen = np.argsort(rng.random(len(both)) - clear)[: np.clip(2 * clear.sum(), 16, _SAMPLE)]
        xy[:, k, : len(chosen)] = (matches.steady_xy[both[chosen].T] - size / 2) / diagonal
        weight[k, : len(chosen)] = 1
    links = _Links(np.array(pairs), xy, weight, strength, np.zeros(len(pairs)), 1 / diagonal)
    firm = np.flatnonzero(strength >= min(30, np.percentile(strength, 70)))
    view = _search(links.only(firm[:: len(firm) // 32 + 1]), focal)
    view = _canonical(_refine(view, links, links.vote(view, 12, _TOLERANCE)[0], focal, 5)[0])
    links = replace(links, angles=links.best_angles(view))
    explained = links.inliers(view) >= np.maximum(_LEAST, 0.33 * weight.sum(1))
    return (view, links.only(explained)) if explained.sum() >= 2 else None


def _search(links: _Links, focal: Guess) -> np.ndarray:
    """The best view, from a grid of starts."""
    first, second = links.xy[:, links.weight > 0]
    steps = (second - first) @ (1, 1j)
    sideways = (
        np.angle((steps**2 / np.maximum(np.abs(steps) ** 2, 1e-18)).sum()) / 2
    )  # most points move across the axis
    starts = []
    for tilt in np.radians([-60, -35, -18, -6, 6, 18, 30, 45, 60, 78]):
        grid = [
            np.array(
                [
                    np.log(focal.value) + zoom * focal.spread,
                    tilt,
                    roll,
                    np.median(first @ (np.cos(roll), np.sin(roll))) + shift,
                ]
            )
            for zoom in (-0.5, 0.8)
            for roll in (0.0, sideways)
            for shift in (-0.04, 0, 0.04)
        ]
        starts.append(min((links.vote(view, 4, 3.0)[1], k, view) for k, view in enumerate(grid))[2])
    results = []
    for view in starts:
        for scale in 3.0, 1.0:
            view, angles = _refine(view, links, links.vote(view, 8, scale)[0], focal, 5, scale)
        # A long lens hardly tells the view from its mirror image in depth, and cameras seldom look up.
        results.append(
            (links.costs(view, angles, 1.0).sum() * (1.02 if _canonical(view)[1] < 0 else 1) + focal.cost(view), view)
        )
    return min(results, key=lambda result: result[0])[1]


def _refine(
    view: np.ndarray, links: _Links, angles: np.ndarray, focal: Guess, steps: int, scale: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Improve the view and the pairs' angles (K,) by Levenberg-Marquardt, with errors bounded at `scale` pixels."""

    def cost(view: np.ndarray, angles: np.ndarray) -> float:
        return links.costs(view, angles, scale).sum() + focal.cost(view)

    def linearised(view: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The errors, their weights, their weighted slopes by angle, and each pair's pseudo-inverse of those."""
        errors, nudged = links.errors(view, angles + np.array([[0], [_NUDGE]]))
        root = links.weight * scale / (errors**2 + scale**2)
        slope = (nudged - errors) * root / _NUDGE
        return errors, root, slope, slope / ((slope**2).sum(1, keepdims=True) + 1e-3)

    damping, before = 1e-6, cost(view, angles)
    for _ in range(steps):
        errors, root, slope, inverse = linearised(view, angles)
        by_view = np.stack([links.errors(view + d, angles) - errors for d in _NUDGE * np.eye(4)]) * root / _NUDGE
        follow = (by_view * inverse).sum(2)  # how the angles make up for a change of view
        left = (by_view - follow[..., None] * slope).reshape(4, -1)
        normal = left @ left.T + np.diag([focal.precision, 1e-3, 1e-3, 1e-3])
        pull = left @ (errors * root).ravel() + (focal.precision * focal.offset(view), 0, 0, 0)
        for _ in range(5):
            step = -np.linalg.solve(normal + damping * np.diag(normal.diagonal()), pull)
            step /= max(1, 2 * np.abs(step).max())
            trial = angles - (step @ follow).clip(-0.2, 0.2)
            for _ in range(2):  # tilt trades against angle along a curved valley, which a straight step leaves
                errors, root, _, inverse = linearised(view + step, trial)
                trial = trial - (errors * root * inverse).sum(1).clip(-0.2, 0.2)
            if (after := cost(view + step, trial)) < before:
                view, angles, before, damping = view + step, trial, after, damping / 10
                break
            damping = max(30 * damping, 1e-3)
        else:
            break
    return view, angles


def _close(view: np.ndarray, links: _Links) -> list[Ring]:
    """One angle for each photo. If the pairs seem to go round, a second reading makes them add up to a whole turn.

    A symmetric object also comes back to itself, and only tracks can tell the two apart.
    """
    photos, numbers = np.unique(links.pairs, return_inverse=True)
    (first, second), count, inliers = numbers.reshape(-1, 2).T, len(photos), links.inliers(view)
    doubt = links.weight.sum(1) / (inliers * (links.strength + 1))
    ends, steps = (first, second), links.angles
    if (usual := links.usual_step()) is not None:
        # Symmetry and reflections make false pairs. With photos in order, even a guessed step is to be preferred.
        expected = usual * np.diff(links.pairs)[:, 0]
        is_odd = np.abs(wrapped(expected - steps)) > np.minimum(0.3 * np.abs(expected), 1) + abs(usual)
        doubt *= np.where(second - first <= 2, np.where(is_odd, 10, 1), np.where(is_odd, 1e6, 10))
        gaps = np.setdiff1d(np.flatnonzero(np.diff(photos) <= 4), first[second - first == 1])
        ends, guesses = (np.append(first, gaps), np.append(second, gaps + 1)), np.diff(photos)[gaps]
        doubt, steps = np.append(doubt, 100.0 * guesses), np.append(steps, usual * guesses)
    tree = csgraph.minimum_spanning_tree(sparse.coo_array((doubt, ends), (count, count)))
    order, parents = csgraph.breadth_first_order(tree, 0, directed=False)
    between = sparse.coo_array((steps, ends), (count, count)).tocsr()
    between, angles = between - between.T, np.zeros(count)
    for k in order[1:]:
        angles[k] = angles[parents[k]] + between[parents[k], k]

    def ring(view: np.ndarray, angles: np.ndarray) -> Ring:
        return Ring(photos, angles, _rotation(view), float(np.exp(view[0]) / links.pixel))

    around = np.abs(angles[second] - angles[first] - links.angles)
    gap = np.abs(np.log(np.maximum(around, 1e-9) / (2 * np.pi)))
    readings = [ring(view, angles)] if gap.min() > 0.12 else []
    if gap.min() < 0.9:
        stretch = 2 * np.pi / around[np.argmax(links.strength * (gap < gap.min() + 0.1))]
        # What pairs fix best is the angle times the sine of the tilt, and the angle over the focal length.
        view = np.array([view[0] + np.log(stretch), np.arcsin(np.clip(np.sin(view[1]) / stretch, -1, 1)), *view[2:]])
        readings.append(ring(view, angles * stretch))
    return readings
