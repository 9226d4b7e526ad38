"""A first axis and angles for the photos of one stand, from pairs of photos alone.

All pairs of a stand share their epipolar geometry but for one number, the angle between them, which a single match
gives. That is why a ring can be found where there are too few matches for any one pair's own geometry.

A *view* is (4,): the logarithm of the focal length, the camera's tilt and roll, and how far the axis is from the
picture's middle. Pixels count from that middle, and lengths in the picture are in diagonals.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.transform import Rotation

from splatworks.capture.poses.pairs import groups
from splatworks.capture.turntable.matches import Matches
from splatworks.capture.turntable.rig import UP, looks_upright, wrapped

Solver = Callable[[np.ndarray], np.ndarray]

_TOLERANCE = 2.0  # pixels
_LEAST = 7  # matches that link two photos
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
    support: int  # matches that agree


def find_rings(matches: Matches, photos: np.ndarray, size: np.ndarray, focal: Guess, seed: int) -> list[Ring]:
    """The rings among `photos` (N,) bool, all of `size` (2,)."""
    focal = Guess(focal.value / np.hypot(*size), focal.spread)
    rng, rings, left = np.random.default_rng(seed), [], photos.copy()
    while (found := _linked(matches, left, size, focal, rng)) is not None:
        view, links = found
        label = groups(matches.count, links.pairs.tolist())
        parts = [label == k for k in np.flatnonzero(np.bincount(label) >= 3)]
        if not parts:
            break
        largest = max(parts, key=np.count_nonzero)
        if len(parts) > 1 and (own := _linked(matches, largest, size, focal, rng)) is not None:
            view, links = own  # the first view may have been a compromise between stands
            label = groups(matches.count, links.pairs.tolist())
            largest = label == np.bincount(label).argmax()
        rings.append(_close(view, links.only(largest[links.pairs[:, 0]]), focal))
        left &= ~largest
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

    def only(self, kept: np.ndarray, angles: np.ndarray | None = None) -> "_Links":
        angles = self.angles[kept] if angles is None else angles
        return _Links(self.pairs[kept], self.xy[:, kept], self.weight[kept], self.strength[kept], angles, self.pixel)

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

    def costs(self, view: np.ndarray, angles: np.ndarray, scale: float) -> np.ndarray:
        """(..., K). Bounded, so that false pairs have no say."""
        squares = self.errors(view, angles) ** 2
        return (self.weight * squares / (squares + scale**2)).sum(-1)

    def vote(self, view: np.ndarray, voters: int, scale: float) -> tuple[np.ndarray, float]:
        """The best of the angles (K,) that each pair's first matches give, and the cost of those."""
        (ax, ay, az), (bx, by, bz) = self.rays(view)[..., :voters]
        proposed = wrapped(2 * np.arctan2(ay * bz - by * az, ay * bx + by * ax)).T
        costs = self.costs(view, proposed, scale) + 1e3 * (np.abs(proposed) > 1.6)
        return proposed[costs.argmin(0), np.arange(len(self.pairs))], np.minimum(costs.min(0), self.weight.sum(1)).sum()

    def inliers(self, view: np.ndarray) -> np.ndarray:
        """(K,)."""
        return (self.weight * (np.abs(self.errors(view, self.angles)) < _TOLERANCE)).sum(1)


def _rotation(view: np.ndarray) -> np.ndarray:
    log_focal, tilt, roll, offset = view
    return Rotation.from_euler("xyz", [tilt, np.arctan(offset / np.exp(log_focal)), roll]).as_matrix()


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
    for _ in range(2):
        links = links.only(np.arange(len(pairs)), links.vote(view, 12, _TOLERANCE)[0])
        view, angles = _refine(view, links, sparse.eye_array(len(pairs)).tocsr(), links.angles, focal, 4)
    links = links.only(np.arange(len(pairs)), angles)
    explained = links.inliers(view) >= np.maximum(_LEAST, 0.45 * weight.sum(1))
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
    identity, results = sparse.eye_array(len(links.pairs)).tocsr(), []
    for view in starts:
        for scale in 3.0, 1.0:
            view, angles = _refine(view, links, identity, links.vote(view, 8, scale)[0], focal, 5, scale)
        # A long lens hardly tells the view from its mirror image in depth, and cameras seldom look up.
        results.append((links.costs(view, angles, 1.0).sum() * (1.02 if view[1] < 0 else 1) + focal.cost(view), view))
    return min(results, key=lambda result: result[0])[1]


def _refine(
    view: np.ndarray, links: _Links, to_pairs: sparse.csr_array, angles: np.ndarray, focal: Guess, steps: int,
    scale: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Improve the view and `angles` (A,), from which `to_pairs` (K, A) gives the pairs' angles."""

    def cost(view: np.ndarray, angles: np.ndarray) -> float:
        return links.costs(view, to_pairs @ angles, scale).sum() + focal.cost(view)

    def linearised(view: np.ndarray, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Solver]:
        """The errors, their weights, their weighted slopes by angle, and a solver for the angles' normal equations."""
        errors, nudged = links.errors(view, to_pairs @ angles + np.array([[0], [nudge]]))
        root = links.weight * scale / (errors**2 + scale**2)
        by_angle = (nudged - errors) * root / nudge
        firmness = (by_angle**2).sum(1) + 1e-3
        if to_pairs.shape[0] == to_pairs.nnz:
            return errors, root, by_angle, lambda pull: (pull.T / (to_pairs.T**2 @ firmness)).T
        normal = to_pairs.T @ sparse.diags_array(firmness) @ to_pairs + 1e-6 * sparse.eye_array(len(angles))
        return errors, root, by_angle, sparse.linalg.splu(normal.tocsc()).solve

    def angle_step(view: np.ndarray, angles: np.ndarray) -> np.ndarray:
        errors, root, by_angle, solve = linearised(view, angles)
        return solve(to_pairs.T @ (by_angle * errors * root).sum(1)).clip(-0.2, 0.2)

    damping, before, nudge = 1e-6, cost(view, angles), 1e-6
    for _ in range(steps):
        between = to_pairs @ angles
        errors, root, by_angle, solve = linearised(view, angles)
        by_view = np.stack([links.errors(view + d, between) - errors for d in nudge * np.eye(4)], -1) / nudge
        by_view, errors = by_view * root[..., None], errors * root
        mixed = to_pairs.T @ np.einsum("km,kmv->kv", by_angle, by_view)
        among_views = np.einsum("kmu,kmv->uv", by_view, by_view) + np.diag([focal.precision, 1e-3, 1e-3, 1e-3])
        pull = np.einsum("km,kmv->v", errors, by_view) + np.array([focal.precision * focal.offset(view), 0, 0, 0])
        solved = solve(np.column_stack([mixed, to_pairs.T @ (by_angle * errors).sum(1)]))
        reduced = among_views - mixed.T @ solved[:, :4]
        for _ in range(5):
            step = -np.linalg.solve(reduced + damping * np.diag(among_views.diagonal()), pull - mixed.T @ solved[:, 4])
            step /= max(1, 2 * np.abs(step).max())
            trial = view + step, angles - (solved[:, 4] + solved[:, :4] @ step).clip(-0.2, 0.2)
            for _ in range(2):  # tilt trades against angle along a curved valley, which a straight step leaves
                trial = trial[0], trial[1] - angle_step(*trial)
            if (after := cost(*trial)) < before:
                (view, angles), before, damping = trial, after, damping / 10
                break
            damping *= 30
        else:
            break
    return view, angles


def _close(view: np.ndarray, links: _Links, focal: Guess) -> Ring:
    """One angle for each photo. If the pairs go all the way round, they are made to add up to a whole turn."""
    photos, ends = np.unique(links.pairs, return_inverse=True)
    (first, second), count, inliers = ends.reshape(-1, 2).T, len(photos), links.inliers(view)
    # Symmetry and reflections make false pairs, but weaker ones, between photos that are far apart by name.
    doubt = np.where(second - first <= 2, 1, 2) * links.weight.sum(1) / (inliers * (links.strength + 1))
    tree = csgraph.minimum_spanning_tree(sparse.coo_array((doubt, (first, second)), (count, count)))
    order, parents = csgraph.breadth_first_order(tree, 0, directed=False)
    between = sparse.coo_array((links.angles, (first, second)), (count, count)).tocsr()
    between, angles = between - between.T, np.zeros(count)
    for k in order[1:]:
        angles[k] = angles[parents[k]] + between[parents[k], k]

    def refined(view: np.ndarray, angles: np.ndarray, agree: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, signs = np.tile(np.arange(agree.sum()), 2), np.repeat([-1.0, 1.0], agree.sum())
        to_pairs = sparse.csr_array((signs, (rows, np.append(first[agree], second[agree]))), (agree.sum(), count))
        rest = angles[1:]
        for scale in 3.0, 1.0:
            view, rest = _refine(view, links.only(agree), to_pairs[:, 1:], rest, focal, 6, scale)
        return view, np.append(0, rest)

    agree = np.abs(angles[second] - angles[first] - links.angles) < 0.3
    view, angles = refined(view, angles, agree)
    around = np.abs(angles[second] - angles[first] - links.vote(view, 12, _TOLERANCE)[0])
    closing = np.abs(np.log(np.maximum(around, 1e-9) / (2 * np.pi))) < 0.4
    if closing.sum() >= 2 or (closing.any() and inliers[closing].max() >= 20):
        stretch = 2 * np.pi / around[closing][links.strength[closing].argmax()]
        agree |= np.abs(wrapped(around * stretch)) < 0.15
        # What pairs fix best is the angle times the sine of the tilt, and the angle over the focal length.
        view = np.array([view[0] + np.log(stretch), np.arcsin(np.clip(np.sin(view[1]) / stretch, -1, 1)), *view[2:]])
        view, angles = refined(view, angles * stretch, agree)
    rotation = _rotation(view)
    if not looks_upright(rotation @ UP):
        rotation, angles = rotation * (-1, -1, 1), -angles
    return Ring(photos, angles, rotation, float(np.exp(view[0]) / links.pixel), int(inliers[agree].sum()))
