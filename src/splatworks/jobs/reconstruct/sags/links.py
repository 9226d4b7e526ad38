"""What follows from the anchors' places on the lattice, and is found again when they change."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.compact import Frame, nearest_count
from splatworks.geometry.neighbours import nearest_neighbours
from splatworks.jobs.reconstruct.sags.design import SagsDesign
from splatworks.kernels.backend import Backend
from splatworks.rendering.sags.encoder import Graph, HashGrid
from splatworks.rendering.sags.points import pair_up
from splatworks.rendering.sags.sparse import SparseRows


@dataclass(frozen=True, eq=False)
class Links:
    """`positions` and `nearest` are as in `CompactScene`, `pairs` as in `Decodable`, the rest as in `AnchorState`."""

    positions: np.ndarray
    nearest: np.ndarray
    graph: Graph
    grid: HashGrid
    pairs: Tensor
    starts: Tensor
    members: Tensor

    @classmethod
    def at(cls, positions: np.ndarray, backend: Backend, frame: Frame, design: SagsDesign, table_rows: int) -> Self:
        count, on_device = len(positions), backend.upload(positions)
        nearest = nearest_neighbours(positions, nearest_count(design.neighbours, design.midpoints))
        graph, grid = Graph(on_device, nearest[:, : design.neighbours or None]), HashGrid(on_device, frame, table_rows)
        pairs = backend.upload(pair_up(nearest, design.midpoints))
        # An anchor is in its own pair twice, which a dummy column for the second place avoids.
        is_own = torch.arange(len(pairs), device=backend.device) < count
        ends = torch.stack([pairs[:, 0], pairs[:, 1].masked_fill(is_own, count)], 1)
        members, starts = SparseRows(ends, torch.ones_like(ends, dtype=torch.float32), count + 1).rows_of_columns
        return cls(positions, nearest, graph, grid, pairs, starts.int(), members.int())
