"""A signed distance field that stores samples only near its surface."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from splatworks.meshing.views import ViewStore

BLOCK = 4  # samples along a block's side
OFFSETS = np.indices((BLOCK,) * 3, np.float32).reshape(3, -1)  # of the samples in a block, (3, 64)
MIDDLE = (BLOCK - 1) / 2
OUTSIDE, INSIDE = 0, 1  # the rows that all blocks without a surface share
FAR = 2.0  # their distance from the surface, in voxels


@dataclass(frozen=True, eq=False)
class Volume:
    """A solid. The sample with the *grid position* (i, j, k) lies at `origin + voxel * (i, j, k)` in the world.

    Attributes:
        origin: (3,) float64.
        voxel: the distance between samples, in world units.
        rows: (X, Y, Z) int32, each block's row of `distances`. The outermost blocks are OUTSIDE.
        distances: (R, 64) float32 in voxels, negative inside. What no view shows to be empty is inside.
        measured: (M, 3) grid positions of the middles of the blocks in which views saw a surface.
        tolerance: how far, in voxels, a view's depth may lie from the surface and still belong to it.
        views: what was fused. Colours are read from it.
    """

    origin: np.ndarray
    voxel: float
    rows: np.ndarray
    distances: np.ndarray
    measured: np.ndarray
    tolerance: float
    views: ViewStore

    @property
    def shape(self) -> np.ndarray:
        """(3,) the samples along each axis."""
        return np.array(self.rows.shape) * BLOCK

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The distances (...) at the samples nearest to grid positions (..., 3)."""
        block, within = np.divmod(np.rint(positions).astype(int).clip(0, self.shape - 1), BLOCK)
        return self.distances[self.rows[*np.moveaxis(block, -1, 0)], within @ np.array([BLOCK**2, BLOCK, 1])]

    def grown(self, pixels: float) -> "Volume":
        """The solid with its surface moved outwards by this many of the views' pixels, and at most a voxel."""
        return replace(self, distances=self.distances - np.float32(min(pixels * self.views.footprint / self.voxel, 1)))

    def within(self, distance: Callable[[np.ndarray], np.ndarray]) -> "Volume":
        """The part inside another solid, whose signed `distance` takes grid positions (N, 3) to voxels (N,)."""
        blocks = np.argwhere(self.rows != OUTSIDE)
        middles, reach = distance(blocks * BLOCK + MIDDLE), MIDDLE * 3**0.5 + FAR
        rows = self.rows.copy()
        rows[*blocks[middles > reach].T] = OUTSIDE
        blocks = blocks[np.abs(middles) <= reach]
        other = distance((blocks[:, None] * BLOCK + OFFSETS.T).reshape(-1, 3)).reshape(-1, BLOCK**3)
        changed = np.maximum(self.distances[rows[*blocks.T]], other, dtype=np.float32)
        rows[*blocks.T] = len(self.distances) + np.arange(len(blocks))
        return replace(self, rows=rows, distances=np.concatenate([self.distances, changed]))
