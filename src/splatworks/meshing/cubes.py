"""Marching cubes over the blocks that hold a surface. The result is always closed, manifold and oriented."""

from functools import cache
from itertools import product

import numpy as np

from splatworks.geometry.mesh import Mesh
from splatworks.meshing.volume import BLOCK, INSIDE, OUTSIDE, Volume
from splatworks.threads import in_threads

_CORNERS = list(product((0, 1), repeat=3))
_BATCH = 8192  # blocks
_APART = 1e-3  # of a voxel: vertices keep off the samples, so that programs that weld by position change nothing

_Edge = tuple[int, ...]  # of a cube, as twice its midpoint


def march(volume: Volume) -> Mesh:
    """The surface of the solid, in grid positions."""
    size = np.array(volume.rows.shape) - 1
    ahead = [volume.rows[x : x + size[0], y : y + size[1], z : z + size[2]] for x, y, z in _CORNERS]
    # A block's cubes reach into its next neighbours. Kinds: 1 has samples inside, 2 outside, 3 both.
    kinds = np.array((volume.distances < 0).any(1) + 2 * (volume.distances >= 0).any(1), np.uint8)
    assert (kinds[INSIDE], kinds[OUTSIDE]) == (1, 2)
    blocks = np.argwhere(np.bitwise_or.reduce([kinds[rows] for rows in ahead]) == 3)
    strides = np.array([volume.shape[1] * volume.shape[2], volume.shape[2], 1])
    starts, axes, counts = _cases()
    edge_keys = starts @ strides * 3 + axes

    def triangles(first: int) -> np.ndarray:
        """(N, 3), with each corner as the key of the edge that it lies on."""
        batch = blocks[first : first + _BATCH]
        cases = _cube_cases(volume, np.stack([rows[*batch.T] for rows in ahead], 1))
        block, *cube = np.nonzero((cases > 0) & (cases < 255))
        case = cases[block, *cube]
        keys = (batch[block] * BLOCK + np.stack(cube, 1)) @ strides * 3
        owner, triangle = np.nonzero(np.arange(axes.shape[1]) < counts[case, None])
        return keys[owner, None] + edge_keys[case[owner], triangle]

    parts = [np.empty((0, 3), np.int64), *in_threads(triangles, range(0, len(blocks), _BATCH))]
    keys = np.sort(np.concatenate(parts), None)  # with a search, several times as fast as np.unique's inverse
    keys = keys[np.diff(keys, prepend=-1) > 0]
    faces = np.concatenate(in_threads(keys.searchsorted, parts))
    start = np.stack(np.unravel_index(keys // 3, tuple(volume.shape)), 1)
    step = np.eye(3)[keys % 3]
    here, there = volume.at(start), volume.at(start + step)
    return Mesh(start + step * (here / (here - there)).clip(_APART, 1 - _APART)[:, None], faces)


def _cube_cases(volume: Volume, rows: np.ndarray) -> np.ndarray:
    """(N, 4, 4, 4) with a bit for each corner of a cube that is inside, from the rows (N, 8) of 2 x 2 x 2 blocks."""
    inside = (volume.distances[rows] < 0).view(np.uint8).reshape(-1, 2, 2, 2, BLOCK, BLOCK, BLOCK)
    inside = inside.transpose(1, 4, 2, 5, 3, 6, 0).reshape(2 * BLOCK, 2 * BLOCK, 2 * BLOCK, -1)
    bits = [inside[x : x + BLOCK, y : y + BLOCK, z : z + BLOCK] << bit for bit, (x, y, z) in enumerate(_CORNERS)]
    return np.moveaxis(np.bitwise_or.reduce(bits), -1, 0)


@cache
def _cases() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each case, its triangles' edges as first corner (256, T, 3, 3) and axis (256, T, 3), and their number."""
    triangles = [[triangle for loop in _loops(case) for triangle in _spanned(loop)[1]] for case in range(256)]
    counts = np.array([len(found) for found in triangles])
    edges = np.zeros((256, counts.max(), 3, 3), np.int64)
    for case, found in enumerate(triangles):
        edges[case, : len(found)] = np.reshape(found, (-1, 3, 3))
    return edges // 2, (edges % 2).argmax(-1), counts


def _loops(case: int) -> list[tuple[_Edge, ...]]:
    """The closed paths in which the surface meets a cube's sides.

    Inside corners that lie diagonally on a side are joined. Both cubes at that side agree, and thin parts stay whole.
    """
    inside = {corner: case >> bit & 1 for bit, corner in enumerate(_CORNERS)}
    following: dict[_Edge, _Edge] = {}
    for axis, side in product(range(3), (0, 1)):
        ring = [(side, u, v) for u, v in ((0, 0), (1, 0), (1, 1), (0, 1))[:: 1 if side else -1]]
        turned = [(corner[-axis], corner[1 - axis], corner[2 - axis]) for corner in ring]
        crossings = [
            (tuple(p + q for p, q in zip(a, b, strict=True)), inside[b])
            for a, b in zip(turned, turned[1:] + turned[:1], strict=True)
            if inside[a] != inside[b]
        ]
        following |= {edge: crossings[i - 1][0] for i, (edge, enters) in enumerate(crossings) if enters}
    loops = []
    while following:
        loop = [next(iter(following))]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        loops.append(tuple(loop))
    return loops


@cache
def _spanned(loop: tuple[_Edge, ...]) -> tuple[float, list[tuple[_Edge, ...]]]:
    """The cost and the triangles of the best way to span a loop: short cuts, and none within a side of the cube."""
    if len(loop) < 3:
        return 0.0, []

    def part(path: tuple[_Edge, ...]) -> tuple[float, list[tuple[_Edge, ...]]]:
        if len(path) < 3:
            return 0.0, []
        ends = list(zip(path[0], path[-1], strict=True))
        cost, triangles = _spanned(path)
        return cost + (np.inf if any(a == b != 1 for a, b in ends) else sum((a - b) ** 2 for a, b in ends)), triangles

    options = []
    for apex in range(1, len(loop) - 1):
        left, right = part(loop[: apex + 1]), part(loop[apex:])
        options.append((left[0] + right[0], [*left[1], *right[1], (loop[0], loop[apex], loop[-1])]))
    return min(options)
