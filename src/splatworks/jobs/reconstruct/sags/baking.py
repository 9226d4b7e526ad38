"""Plain splats that look like a SAGS scene: each one's mean shape, and harmonics fitted to its colours."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import SH_DC, Splats
from splatworks.kernels import layout
from splatworks.kernels.torch_formulas import torch_formulas
from splatworks.rendering.sags.points import decode_along
from splatworks.rendering.sags.scene import SagsScene
from splatworks.training.density import morton_order
from splatworks.training.recipe import Recipe

CAMERAS = 64  # at most
RIDGE = 2e-3  # on the higher harmonics, against weights that add up to one
_FIELDS = layout.SH + 3
_CHUNK = 8192


def usual_splats(scene: SagsScene, cameras: Sequence[Camera], recipe: Recipe) -> Splats:
    """Each camera counts as much as it sees of a splat. One that none sees is taken as from the nearest."""
    backend, count, buffers = scene.backend, len(scene), scene.backend.buffers()
    centers = np.array([camera.center for camera in cameras]) - scene.origin
    sight_lines = backend.upload(scene.means - centers[KDTree(centers).query(scene.means)[1]]).float()
    chosen = recipe.random("baking", 0).permutation(len(cameras))[:CAMERAS]
    cameras, eyes = [cameras[i] for i in chosen], backend.upload(centers[chosen]).float()
    usual = backend.unpack(decode_along(backend, scene.points, sight_lines), count, 0, _FIELDS)
    changes, weights = torch.zeros_like(usual), usual.new_empty(len(cameras), count)
    colors = usual.new_empty(len(cameras), count, 3, dtype=torch.float16)
    for i, camera in enumerate(cameras):
        projection, blended = scene.blend(camera.downscaled(recipe.downscale), 3, recipe.downscale)
        screen = backend.blend_backward(projection, blended, torch.zeros_like(blended.image), buffers)
        weights[i] = backend.unpack(screen, count, layout.WEIGHT)
        change = (backend.unpack(projection.table, count, 0, _FIELDS) - usual).where(weights[i, :, None] > 0, 0)
        changes.addcmul_(change, weights[i, :, None])
        colors[i] = change[:, layout.SH :]
    total = weights.sum(0) + 1e-6

    parts = zip(
        usual[:, : layout.WXYZ].split(_CHUNK), colors.split(_CHUNK, 1), (weights / total).split(_CHUNK, 1), strict=True
    )
    sh = torch.cat(
        [_harmonics(xyz[:, None] - eyes, rgb, share, (recipe.sh_degree + 1) ** 2) for xyz, rgb, share in parts]
    )
    sh[:, 0] += usual[:, layout.SH :]
    order = morton_order(usual[:, : layout.WXYZ])
    means, wxyz, log_scales, logits, _ = (usual + changes / total[:, None])[order].split([3, 4, 3, 1, 3], 1)
    return Splats(means, torch.nn.functional.normalize(wxyz), log_scales, logits[:, 0], sh[order])


def _harmonics(lines: Tensor, colors: Tensor, weights: Tensor, bases: int) -> Tensor:
    """(N, bases, 3) by least squares, from sight lines (N, V, 3), base colours (V, N, 3) and weights (V, N)."""
    functions = torch_formulas().sh_basis(
        torch.nn.functional.normalize(lines, dim=2).permute(2, 0, 1).contiguous().unbind()
    )
    basis = torch.stack(functions[:bases], 1)
    weighted, ridge = basis * weights.T[:, None], lines.new_full([bases], RIDGE)
    ridge[0] = 1e-6
    return torch.linalg.solve(weighted @ basis.mT + ridge.diag(), weighted @ (SH_DC * colors.transpose(0, 1).float()))
