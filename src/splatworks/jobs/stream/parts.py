"""Grouping live splats into parts, and the linear maps between the parts' twists and the splats' motion."""

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree

from splatworks.geometry import moving
from splatworks.geometry.moving import State
from splatworks.training.density import morton_order

PART_SIZE = 40  # splats, on average
_COLOR_WEIGHT = 1.5  # part radii that one unit of colour counts as; things of one colour tend to move together
_NEIGHBOURS = 12
_APART = 4.0  # pixels a frame; neighbours whose motion differs by more hardly pull at each other


def grouped(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For splats (N, FIELDS): an order in which neighbours follow each other, and in that order their parts."""
    if not len(values):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    order = morton_order(torch.from_numpy(values[:, moving.MEANS].copy())).numpy()
    xyz, color = values[order, moving.MEANS], values[order, moving.COLOR]
    starts = np.arange(len(values))[min(PART_SIZE, len(values)) // 2 :: PART_SIZE]
    radius = np.median(KDTree(xyz[starts]).query(xyz)[0])
    features = np.hstack([xyz, _COLOR_WEIGHT * radius * color])
    centers = features[starts]
    for _ in range(4):
        parts = np.unique(KDTree(centers).query(features)[1], return_inverse=True)[1]
        centers = np.column_stack([np.bincount(parts, column) for column in features.T]) / np.bincount(parts)[:, None]
    by_part = parts.argsort(kind="stable")
    return order[by_part], parts[by_part]


def joined(values: np.ndarray, xyz: np.ndarray, parts: np.ndarray, part_count: int) -> tuple[np.ndarray, np.ndarray]:
    """As `grouped`, beside splats at `xyz` that have `parts`. New splats join those if they are close."""
    own = np.full(len(values), -1)
    if len(values) and len(xyz) > PART_SIZE:
        tree = KDTree(xyz)
        reach = np.median(tree.query(xyz[:: len(xyz) // 100 + 1], [PART_SIZE // 2])[0])
        distance, nearest = tree.query(values[:, moving.MEANS])
        own = np.where(distance < reach, parts[nearest], -1)
    near, far = np.flatnonzero(own >= 0), np.flatnonzero(own < 0)
    near, (order, new) = near[own[near].argsort(kind="stable")], grouped(values[far])
    return np.concatenate([near, far[order]]), np.concatenate([own[near], new + part_count])


class Parts:
    """A state's parts. Twists here are (P, 6), in world units and radians; `pixel` is a pixel's width among them.

    Attributes:
        centers: (P, 3).
        spacing: the typical distance between neighbouring parts.
        moves: (3 L, 6 P), from twists to the splats' displacements.
        smooth: (P, P), which averages over each part's neighbours.
        carries: (6 P, 6 P), likewise for twists: each neighbour moves the part as if they were one body.
    """

    def __init__(self, state: State, pixel: float) -> None:
        self._units = np.repeat([state.steps.position / 2**moving.SHIFT_BITS, 2.0**-moving.TURN_BITS], 3)
        self.centers, self.previous = state.centers() * state.unit, state.twists * self._units
        self.of_splats, count = state.parts, len(self.centers)
        self.moves = _displacements(
            state.rows[:, moving.MEANS] * state.unit - self.centers[state.parts], state.parts, count
        )

        distances, nearest = KDTree(self.centers).query(self.centers, list(range(1, min(_NEIGHBOURS, count) + 1)))
        self.spacing = max(float(np.median(distances[:, :5][:, -1])), 2 * pixel)
        slip = np.linalg.norm(self.previous[nearest, :3] - self.previous[:, None, :3], axis=2) / (_APART * pixel)
        weights = np.exp(-0.5 * (distances / self.spacing) ** 2) / (1 + slip**2)
        weights /= weights.sum(1, keepdims=True)
        starts = np.arange(count + 1) * nearest.shape[1]
        self.smooth = sparse.csr_array((weights.ravel(), nearest.ravel(), starts), (count, count))
        blocks = np.tile(np.eye(6), (*nearest.shape, 1, 1))
        blocks[..., :3, 3:] = np.cross((self.centers[:, None] - self.centers[nearest])[..., None, :], np.eye(3))
        blocks = (blocks * weights[..., None, None]).reshape(-1, 6, 6)
        self.carries = sparse.bsr_array((blocks, nearest.ravel(), starts), (6 * count, 6 * count)).tocsr()
        self.carries.eliminate_zeros()

    def __len__(self) -> int:
        return len(self.centers)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(P,) from a value (L,) of each splat."""
        return np.bincount(self.of_splats, values, len(self))

    def displacements(self, twists: np.ndarray) -> np.ndarray:
        """(L, 3) float32."""
        return (self.moves @ twists.ravel().astype(np.float32)).reshape(-1, 3)

    def rounded(self, twists: np.ndarray) -> np.ndarray:
        """As a stream holds them."""
        limits = np.repeat([moving.MAX_SHIFT, moving.MAX_TURN], 3)
        return np.rint(twists / self._units).clip(-limits, limits).astype(np.int64)


def _displacements(arms: np.ndarray, parts: np.ndarray, count: int) -> sparse.csr_array:
    """Each is its part's shift, plus the cross product of its turn and the arm (L, 3)."""
    weights = np.ones((len(arms), 3, 3), np.float32)
    weights[..., 1], weights[..., 2] = arms[:, [2, 0, 1]], -arms[:, [1, 2, 0]]
    columns = 6 * parts[:, None, None] + np.array([[0, 4, 5], [1, 5, 3], [2, 3, 4]])
    starts = 3 * np.arange(3 * len(arms) + 1)
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (3 * len(arms), 6 * count))
