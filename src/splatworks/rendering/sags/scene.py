"""Drawing a finished SAGS scene. The encoder runs once, and each view only runs what depends on it."""

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.compact import CompactScene, half_cells
from splatworks.kernels import anchor_layout as al
from splatworks.kernels.backend import Backend, Decodable, Projection, Viewport
from splatworks.rendering.sags.encoder import Graph, HashGrid
from splatworks.rendering.sags.points import at_points, pair_up, spheres_of
from splatworks.rendering.scene import Scene


class SagsScene(Scene):
    def __init__(self, compact: CompactScene, backend: Backend) -> None:
        backend.prepare_anchors(training=False)
        self.points = _decodable(compact, backend)
        self._table = backend.new_table(self.points.count, al.USED_OUTPUTS).zero_()
        means = backend.unpack(self.points.spheres, self.points.count, al.CENTER, 3)
        super().__init__(backend, means, compact.origin, compact.antialiased)

    def project(self, viewport: Viewport) -> Projection:
        self.backend.decode(self.points, viewport, self._table)
        return self.backend.project(self._table, len(self), 1, viewport, self._buffers)


def _decodable(compact: CompactScene, backend: Backend) -> Decodable:
    frame, positions = compact.frame, backend.upload(compact.positions)
    values = backend.upload(np.hstack([frame.to_world(compact.positions), compact.values], dtype=np.float32))
    features: Tensor = values[:, al.FEATURES :]
    if compact.neighbours:
        features = features + Graph(positions, compact.nearest[:, : compact.neighbours]).local_features(features)
    encoding = HashGrid(positions, frame, compact.grid.shape[1]).encode(backend.upload(compact.grid).float())
    pairs, weights = (
        backend.upload(pair_up(compact.nearest, compact.midpoints)),
        backend.upload(compact.weights).float(),
    )

    first, straight = (part.view(al.FAN_IN, -1) for part in weights[: al.SECOND_0].tensor_split([al.STRAIGHT]))
    products = torch.cat([features, encoding], 1) @ torch.cat([first, straight], 1)[: -al.VIEW]
    cached = at_points(torch.cat([values[:, : al.CACHED_HIDDEN], products], 1), pairs)
    reach = backend.upload(half_cells(compact.positions) * frame.spacing).float()
    return Decodable(cached, None, spheres_of(backend, values, reach, pairs), len(pairs), weights, frame.distance)
