"""Octrees whose nodes may each hold a point, at the centre of their cell (see `compact`).

A node is a 9-bit symbol. Bit x + 2 y + 4 z says that it has the child on those sides, and HOLDS that it has a point.
"""

import numpy as np

from splatworks.geometry.compact import ROOT_LEVEL, half_cells

HOLDS = 256
_SIDES = 2 * (np.arange(8)[:, None] >> np.arange(3) & 1) - 1


def build(positions: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The symbols of each level from the root down, and the indices of the points in that breadth-first order.

    Of points that coincide, only the first is listed.
    """
    points, nodes, count = np.arange(len(positions)), np.zeros(len(positions), np.int64), 1
    sizes, layers, order = half_cells(positions), [], []
    for level in range(ROOT_LEVEL, -1, -1):
        here = sizes[points] == 1 << level
        holders, first = np.unique(nodes[here], return_index=True)
        order.append(points[here][first])
        points, nodes = points[~here], nodes[~here]
        x, y, z = (positions[points] >> level & 1).T
        slots, taken = 8 * nodes + x + 2 * y + 4 * z, np.zeros(8 * count, bool)
        taken[slots] = True
        layers.append(np.packbits(taken, bitorder="little").astype(np.int32))
        layers[-1][holders] |= HOLDS
        if not len(points):
            break
        nodes, count = taken.cumsum()[slots] - 1, int(taken.sum())
    return layers, np.concatenate(order)


def children(centers: np.ndarray, symbols: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The next level's nodes: their centres (M, 3), and for each its parent's index and which child it is."""
    parents, sides = np.divmod(np.unpackbits(symbols.astype(np.uint8), bitorder="little").nonzero()[0], 8)
    return centers[parents] + (_SIDES << level >> 1)[sides], parents, sides
