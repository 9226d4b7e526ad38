"""The coarse pass of fusion: which blocks need samples, what the others hold, and how well the views agree."""

from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np

from splatworks.meshing.views import EMPTY, UNKNOWN, Crop, ViewStore, look_up
from splatworks.meshing.volume import BLOCK, MIDDLE
from splatworks.threads import in_threads

_MARGIN = 1.25  # voxels around a measured point that need samples
_PROBES = 256  # points of each view that later views are compared with
_BATCH = 65536  # blocks whose arrays stay in the cache
_TOLERANCES = 2.5, 8.0  # the least and the most, in voxels


@dataclass(frozen=True, eq=False)
class CoarseGrid:
    """What the views say about a grid of blocks.

    Attributes:
        solid: (X, Y, Z), whether a block's middle is inside.
        quorum: (X, Y, Z), how many views may see through a sample of the block without making it empty.
        measured: (X, Y, Z), whether views saw a surface in or beside the block.
        spread: (X * Y * Z, 3, 3), the sum of n n^T over the normals seen in each block.
        tolerance: in voxels, the distance that holds nearly all disagreement between views.
    """

    solid: np.ndarray
    quorum: np.ndarray
    measured: np.ndarray
    spread: np.ndarray
    tolerance: float


def coarse_grid(views: ViewStore, origin: np.ndarray, voxel: float, shape: tuple[int, ...]) -> CoarseGrid:
    """For `shape` blocks whose first sample lies at `origin` (3,)."""
    ballot, count = _Ballot(shape, len(views)), int(np.prod(shape))
    hits, spread = np.zeros(count, np.int32), np.zeros((count, 3, 3), np.float32)
    probes: deque[np.ndarray] = deque(maxlen=64)
    errors = [np.empty(0)]
    for crop, blocks, normals, own_probes in views.each(partial(_surface_blocks, shape), origin, voxel):
        ballot.add(crop)
        hits[blocks] += 1
        spread[blocks] += normals[:, :, None] * normals[:, None]
        if probes:
            errors.append(_disagreement(crop, np.concatenate(probes, 1)))
        probes.append(own_probes)
    error = np.concatenate(errors)
    # The median of |a - b| is about one standard deviation of a or b.
    tolerance = np.clip(4 * np.median(error) if len(error) else 0, *_TOLERANCES)
    return CoarseGrid(*ballot.result(), (hits > ballot.quorum).reshape(shape), spread, float(tolerance))


class _Ballot:
    """Counts the views that see a surface behind each block's middle, nothing at all there, or a surface before it."""

    def __init__(self, shape: tuple[int, ...], views: int) -> None:
        # A few wrong views must not hollow out what the others cannot see. Masks fail more often than depth, and depth
        # is all that shows a deep hollow, so it takes more views with empty rays than views with a surface behind.
        self._shape, self.quorum, self._empty_quorum = shape, 0.5 + 0.015 * views, 0.5 + 0.1 * views
        self._middles = np.indices(shape, np.float32).reshape(3, -1) * BLOCK + MIDDLE
        self._undecided, self._votes = np.arange(np.prod(shape)), np.zeros(self._middles.shape, np.int16)

    def add(self, crop: Crop) -> None:
        def count(start: int) -> None:
            part = np.s_[:, start : start + _BATCH]
            x, y, z, framed = crop.project(self._middles[part])
            depth = look_up(crop.depth, x, y)
            self._votes[part] += framed & [
                (depth > z) & (depth < EMPTY),
                depth == EMPTY,
                (depth <= z) & (depth > UNKNOWN),
            ]

        in_threads(count, range(0, len(self._undecided), _BATCH))
        if (left := self._not_empty()).sum() < 0.8 * len(left):
            self._undecided = self._undecided[left]
            self._middles, self._votes = self._middles.compress(left, 1), self._votes.compress(left, 1)

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """`solid` and `quorum` of the grid."""
        free, empty, hidden = self._votes
        solid, quorums = np.zeros(self._shape, bool), np.full(self._shape, self.quorum, np.float32)
        solid.flat[self._undecided] = inside = self._not_empty() & (free + empty < hidden)
        quorums.flat[self._undecided] += np.where(inside, empty, 0)
        return solid, quorums

    def _not_empty(self) -> np.ndarray:
        return (self._votes[0] <= int(self.quorum)) & (self._votes[1] <= int(self._empty_quorum))


def _surface_blocks(shape: tuple[int, ...], index: int, crop: Crop) -> tuple[Crop, np.ndarray, np.ndarray, np.ndarray]:
    """The crop, the flat indices (B,) of the blocks by its surface, a normal (B, 3) in each, and its probes (6, N)."""
    points, normals = _oriented_points(crop)
    # Points pushed at random to the corners of a small cube find its blocks at an eighth of the cost.
    pushed = points + _MARGIN * (2 * np.random.default_rng(index).integers(0, 2, points.shape, np.int8) - 1)
    blocks = np.floor((pushed + 0.5) / BLOCK).astype(np.int64)
    held = np.flatnonzero(((blocks >= 0) & (blocks < np.array(shape)[:, None])).all(0))
    found, first = np.unique(np.ravel_multi_index(tuple(blocks[:, held]), shape), return_index=True)
    probes = held[:: 1 + len(held) // _PROBES]
    return crop, found, normals[:, held[first]].T, np.concatenate([points[:, probes], normals[:, probes]])


def _oriented_points(crop: Crop) -> tuple[np.ndarray, np.ndarray]:
    """Points (3, N) on the object, a voxel or two apart, and their unit normals (3, N) towards the camera."""
    on_object = crop.on_object
    footprint = crop.depth[on_object].mean() / crop.focal if on_object.any() else 1
    stride = max(1, int(2 / footprint))
    row, column = (index * stride for index in np.nonzero(on_object[::stride, ::stride]))
    depth = crop.depth[row, column]
    along_x, along_y = (slope[row, column] for slope in crop.slopes())
    matrix = crop.crop_from_world
    points = np.linalg.inv(matrix[:, :3]) @ (np.stack([column * depth, row * depth, depth]) - matrix[:, 3:])
    normals = matrix[:, :3].T @ np.stack([along_x, along_y, -depth - column * along_x - row * along_y])
    return points.astype(np.float32), (normals / np.linalg.norm(normals, axis=0)).astype(np.float32)


def _disagreement(crop: Crop, probes: np.ndarray) -> np.ndarray:
    """How far a view puts the surface from some of the points and normals (6, N) of other views, in voxels."""
    points, normals = probes[:3], probes[3:]
    x, y, z, _ = crop.project(points)
    towards = crop.camera.center[:, None] - points
    facing = (normals * towards).sum(0) / np.linalg.norm(towards, axis=0)
    error = np.abs(look_up(crop.depth, x, y) - z) * facing
    error = error[(facing > 0.5) & (error < _TOLERANCES[1])]
    return error[:: 1 + len(error) // _PROBES]
