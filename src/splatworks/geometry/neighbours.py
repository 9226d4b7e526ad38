"""Nearest neighbours of lattice points, the same on every machine, and the groups that links form."""

from collections.abc import Iterable

import numpy as np

from splatworks.cores import usable_cores

_CLOSE = 1e-9  # relative; the tree's float64 distances are far more exact than this


def nearest_neighbours(positions: np.ndarray, count: int) -> np.ndarray:
    """Indices (N, min(count, N - 1)) of the others nearest to each of N >= 2 points with coordinates in [0, 2 ** 31).

    They are ordered by exact squared distance, and then by index. The k-d tree only proposes candidates.
    """
    from scipy.spatial import KDTree

    tree = KDTree(positions, leafsize=24, balanced_tree=False, compact_nodes=False)
    kept = min(count + 1, len(positions))  # the first is the point itself
    nearest, rows, asked = np.empty((len(positions), kept), np.int32), np.arange(len(positions)), kept + 2
    while len(rows):
        asked = min(asked, len(positions))
        distances, found = tree.query(positions[rows], asked, workers=usable_cores())
        unclear = (np.diff(distances) <= _CLOSE * distances[:, 1:]).any(1)
        candidates = found[unclear]
        squares = np.square(positions[candidates] - positions[rows[unclear], None]).sum(2, dtype=np.uint64)
        found[unclear] = np.take_along_axis(candidates, np.lexsort((candidates, squares)), 1)
        nearest[rows] = found[:, :kept]
        tie_may_go_on = distances[:, -1] - distances[:, kept - 1] <= _CLOSE * distances[:, -1]
        rows, asked = rows[tie_may_go_on & (asked < len(positions))], 2 * asked
    return nearest[:, 1:]


def unique_pairs(nearest: np.ndarray, wanted: np.ndarray | bool = True) -> np.ndarray:
    """(M, 2), ascending: each point with the `wanted` ones of its neighbours (N, K), every unordered pair once."""
    own = np.arange(len(nearest))[:, None]
    keys = np.sort((np.minimum(own, nearest) << 32 | np.maximum(own, nearest))[(own != nearest) & wanted])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.column_stack([keys >> 32, keys & 2**32 - 1])


def groups(count: int, pairs: np.ndarray | Iterable[tuple[int, int]]) -> np.ndarray:
    """Labels (count,) from 0 up, equal for the items that a chain of `pairs` (M, 2) joins."""
    from scipy.sparse import coo_array, csgraph

    ends = (pairs if isinstance(pairs, np.ndarray) else np.array(list(pairs), int).reshape(-1, 2)).T
    links = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
    return csgraph.connected_components(links, directed=False)[1]
