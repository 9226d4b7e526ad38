"""The CompactScene value: a SAGS scene as the whole numbers that its file holds."""

from dataclasses import dataclass

import numpy as np

ROOT_LEVEL = 30
MIDDLE = 2**ROOT_LEVEL  # lattice coordinates lie between 0 and twice this, so squared distances fit 64 bits
OCTAVES = 6
CODES = 13  # for each anchor: three bounds on its scales, and ten features
MAX_CODE = 2**14 - 1
GRID_LEVELS, GRID_FEATURES = 4, 4
MIN_NEAREST, MAX_NEAREST = 10, 32


@dataclass(frozen=True, eq=False)
class Frame:
    """Where the lattice lies in the scene, and the scene's scale. Lengths are in world units.

    Attributes:
        center: (3,) float64, the place of the lattice point (MIDDLE, MIDDLE, MIDDLE).
        spacing: between lattice points.
        radius: the hash grid is even within this distance of the centre, and contracts beyond it.
        distance: the typical one from a camera to a point.
    """

    center: np.ndarray
    spacing: float
    radius: float
    distance: float

    def to_world(self, positions: np.ndarray) -> np.ndarray:
        return self.center + (positions - MIDDLE) * self.spacing

    def to_lattice(self, xyz: np.ndarray, levels: np.ndarray | int = 0) -> np.ndarray:
        """The centres (N, 3) of the octree cells that hold these points. A cell's side is 2 ** (level + 1)."""
        fine = np.floor((xyz - self.center) / self.spacing + MIDDLE).clip(0, 2 * MIDDLE - 1).astype(np.int64)
        return (fine >> levels | 1) << levels


@dataclass(frozen=True, eq=False)
class CompactScene:
    """N anchors and what decodes them.

    Attributes:
        positions: (N, 3) int64 centres of distinct octree cells, in the octree's breadth-first order.
        nearest: (N, K) from `nearest_neighbours`, with K = `nearest_count(neighbours, midpoints)`.
        octaves: (N,) below OCTAVES. A value is `code * step * 2 ** octave`.
        codes: (N, CODES) int32.
        steps: (CODES,) float32.
        grid: (GRID_LEVELS, rows, GRID_FEATURES) int8 of -1, 0 and 1.
        weights: float16, the decoders' matrices as one vector.
        neighbours: how many each anchor has in the graph encoder.
        midpoints: with how many of its nearest neighbours each anchor shares a midpoint; 0 except in SAGS-Lite.
        origin, antialiased: as for `Splats`.
    """

    frame: Frame
    positions: np.ndarray
    nearest: np.ndarray
    octaves: np.ndarray
    codes: np.ndarray
    steps: np.ndarray
    grid: np.ndarray
    weights: np.ndarray
    neighbours: int
    midpoints: int
    origin: np.ndarray
    antialiased: bool

    @property
    def values(self) -> np.ndarray:
        """(N, CODES) float32."""
        return (self.codes.astype(np.int64) << self.octaves[:, None]).astype(np.float32) * self.steps


def half_cells(positions: np.ndarray) -> np.ndarray:
    """Half the side (N,) of each position's cell, in lattice units."""
    return positions[:, 0] & -positions[:, 0]


def nearest_count(neighbours: int, midpoints: int) -> int:
    return max(MIN_NEAREST, neighbours, midpoints)
