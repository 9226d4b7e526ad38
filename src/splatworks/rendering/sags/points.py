"""The points that decode to splats: every anchor, and in SAGS-Lite the midpoints between neighbours."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.camera import Camera
from splatworks.geometry.neighbours import unique_pairs
from splatworks.kernels import anchor_layout as al
from splatworks.kernels.backend import Backend, Decodable
from splatworks.rendering.drawing import viewport_of

SIGMAS = 3.4  # past this many standard deviations, an opaque splat is fainter than the least that is blended
_EVERYWHERE = 1e15


def pair_up(nearest: np.ndarray, midpoints: int) -> np.ndarray:
    """(points, 2) int32: each anchor with itself, and then with its first `midpoints` neighbours."""
    own = np.arange(len(nearest))[:, None].repeat(2, 1)
    return np.concatenate([own, unique_pairs(nearest[:, :midpoints])], dtype=np.int32)


def at_points(values: Tensor, pairs: Tensor) -> Tensor:
    """From a row for each anchor to one for each point."""
    first, second = pairs[len(values) :].T
    return torch.cat([values, 0.5 * (values.index_select(0, first) + values.index_select(0, second))])


def spheres_of(backend: Backend, values: Tensor, reach: Tensor, pairs: Tensor) -> Tensor:
    """The table of spheres for anchors' own values (N, OWN) and the bounds (N,) on their displacements."""
    xyz = values[:, : al.LOG_BOUNDS]
    points = at_points(torch.cat([values[:, : al.FEATURES], reach[:, None]], 1), pairs).T.contiguous()
    size, reach = points[al.LOG_BOUNDS : al.FEATURES].amax(0).exp(), points[-1]
    first, second = pairs[len(values) :].T
    length = torch.cat([reach.new_zeros(len(values)), (xyz[first] - xyz[second]).norm(dim=1)])
    gap = length / (length + size + 1e-30)
    return backend.pack(points[: al.LOG_BOUNDS].T, SIGMAS * size + 3**0.5 * reach, reach, gap)


def decode_along(backend: Backend, points: Decodable, sight_lines: Tensor) -> Tensor:
    """A table of splats, each as seen by a camera of its own, from which `sight_lines` (points, 3) lead to it."""
    spheres, table = points.spheres.clone(), backend.new_table(points.count, al.USED_OUTPUTS)
    backend.overwrite(spheres, al.CENTER, torch.nn.functional.pad(sight_lines, (0, 1), value=_EVERYWHERE))
    backend.decode(replace(points, spheres=spheres), viewport_of(backend, Camera(1, 1, 1, 1, 0, 0), 0, (0, 0)), table)
    return table
