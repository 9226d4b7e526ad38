"""What anchors learn from their surroundings: the hash grid's encoding, and the neighbour graph's features."""

import math

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.compact import GRID_FEATURES, GRID_LEVELS, MIDDLE, Frame
from splatworks.rendering.sags.sparse import SparseRows

GRAPH_GAIN = 0.5
FINEST = 0.7  # cells to a radius in the finest level, over the root of its rows; a surface then about fills the table
_PRIMES = 1, 2654435761, 805459861


class HashGrid:
    """Trilinear interpolation at lattice positions (N, 3) in tables of `rows` rows, each level half as fine."""

    def __init__(self, positions: Tensor, frame: Frame, rows: int) -> None:
        xyz = (positions - MIDDLE).float() * (frame.spacing / frame.radius)
        reach = xyz.abs().amax(1, keepdim=True).clamp(min=1)
        levels = torch.arange(GRID_LEVELS, device=positions.device)
        places = (xyz * ((2 - 1 / reach) / reach) + 2)[:, None] * (FINEST * math.sqrt(rows) * 0.5**levels)[:, None]
        # Anchors go last, because torch is slow along short axes.
        cells, fractions = (part.permute(2, 1, 0).contiguous() for part in (places.floor().long(), places.frac()))
        x, y, z = (
            torch.stack([cell * prime, (cell + 1) * prime]).bitwise_and(2**31 - 1).int()
            for cell, prime in zip(cells, _PRIMES, strict=True)
        )
        u, v, w = (torch.stack([1 - fraction, fraction]) for fraction in fractions)
        indices = (x[:, None, None] ^ y[:, None] ^ z) % rows + (rows * levels[:, None]).int()
        weights = u[:, None, None] * v[:, None] * w
        indices, weights = (part.flatten(0, 2).permute(2, 1, 0).reshape(-1, 8) for part in (indices, weights))
        self._corners = SparseRows(indices, weights, GRID_LEVELS * rows)

    def encode(self, grid: Tensor) -> Tensor:
        """From (GRID_LEVELS, rows, GRID_FEATURES) to (N, GRID_LEVELS * GRID_FEATURES)."""
        return (self._corners @ grid.flatten(0, 1)).view(-1, GRID_LEVELS * GRID_FEATURES)

    def encode_backward(self, d_encoding: Tensor) -> Tensor:
        return self._corners.transposed_times(d_encoding.reshape(-1, GRID_FEATURES)).view(
            GRID_LEVELS, -1, GRID_FEATURES
        )


class Graph:
    """Each of the lattice positions (N, 3) linked to itself and to `nearest` (N, K), with K >= 1."""

    def __init__(self, positions: Tensor, nearest: np.ndarray) -> None:
        links = torch.from_numpy(np.column_stack([np.arange(len(nearest), dtype=np.int32), nearest]))
        links = links.to(positions.device)
        offsets = (
            axis.index_select(0, links.flatten()).view(links.shape) - axis[:, None] for axis in positions.T.int()
        )
        x, y, z = (offset.float().square() for offset in offsets)
        closeness = (x + y + z).clamp(min=1).rsqrt()
        closeness[:, 0] = 0
        self._links = SparseRows(links, closeness / closeness.sum(1, keepdim=True), len(links))
        self._gain = GRAPH_GAIN / nearest.shape[1]

    def mean(self, values: Tensor) -> Tensor:
        """Of the neighbours' values (N, C), weighted by inverse distance."""
        return self._links @ values

    def local_features(self, features: Tensor) -> Tensor:
        """What each anchor's features (N, C) gain: how far its neighbours' stand out from those that list them."""
        return self._gain * self.mean(features + self._links.column_maxima(-features))
