"""The coarse pass of fusion: which blocks need samples, what the others hold, and how well the views agree."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from splatworks.meshing.views import EMPTY, UNKNOWN, Crop, look_up
from splatworks.meshing.volume import BLOCK, MIDDLE

_MARGIN = 1.25  # voxels around a measured point that need samples
_PROBES = 256  # points of each view that later views are compared with
_TOLERANCES = 2.5, 8.0  # the least and the most, in voxels


@dataclass(frozen=True, eq=False)
class Survey:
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


def survey(crops: Iterable[Crop], shape: tuple[int, ...], views: int) -> Survey:
    """Look over the crops of that many `views`, in grid units, for a grid of `shape` blocks."""
    # A few wrong views must not hollow out what the others cannot see. Masks fail more often than depth, and depth
    # is all that shows a deep hollow, so it takes more views with empty rays than views with a surface behind.
    quorum, empty_quorum = 0.5 + 0.015 * views, 0.5 + 0.1 * views
    count = int(np.prod(shape))
    undecided, middles = np.arange(count), np.indices(shape, np.float32).reshape(3, -1) * BLOCK + MIDDLE
    votes = np.zeros((3, count), np.int32)
    hits, spread = np.zeros(count, np.int32), np.zeros((count, 3, 3), np.float32)
    probes: deque[np.ndarray] = deque(maxlen=64)
    errors, rng = [], np.random.default_rng(0)
    for crop in crops:
        x, y, z, framed = crop.project(middles)
        depth = look_up(crop.depth, x, y)
        votes += framed & [(depth > z) & (depth < EMPTY), depth == EMPTY, (depth <= z) & (depth > UNKNOWN)]
        if (left := (votes[0] <= quorum) & (votes[1] <= empty_quorum)).sum() < 0.8 * len(left):
            undecided, middles, votes = undecided[left], middles.compress(left, 1), votes.compress(left, 1)

        points, normals = _oriented_points(crop)
        # Points pushed at random to the corners of a small cube find its blocks at an eighth of the cost.
        pushed = points + _MARGIN * (2 * rng.integers(0, 2, points.shape, np.int8) - 1)
        blocks = np.floor((pushed + 0.5) / BLOCK).astype(np.int64)
        held = np.flatnonzero(((blocks >= 0) & (blocks < np.array(shape)[:, None])).all(0))
        found, first = np.unique(np.ravel_multi_index(tuple(blocks[:, held]), shape), return_index=True)
        normal = normals[:, held[first]].T
        hits[found] += 1
        spread[found] += normal[:, :, None] * normal[:, None]

        if probes:
            errors.append(_disagreement(crop, np.concatenate(probes, 1)))
        probes.append(np.concatenate([points, normals])[:, held[:: 1 + len(held) // _PROBES]])
    free, empty, hidden = votes
    solid, quorums = np.zeros(shape, bool), np.full(shape, quorum, np.float32)
    solid.flat[undecided] = inside = (free <= quorum) & (empty <= empty_quorum) & (free + empty < hidden)
    quorums.flat[undecided] += np.where(inside, empty, 0)
    error = np.concatenate([np.empty(0), *errors])
    # The median of |a - b| is about one standard deviation of a or b.
    tolerance = np.clip(4 * np.median(error) if len(error) else 0, *_TOLERANCES)
    return Survey(solid, quorums, (hits > quorum).reshape(shape), spread, float(tolerance))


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
