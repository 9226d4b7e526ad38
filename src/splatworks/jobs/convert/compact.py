"""Plain splats from a .sags file alone, which says nothing of the cameras that it was trained for."""

from pathlib import Path

import numpy as np
import torch

from splatworks.formats.sags import read_sags
from splatworks.geometry.splats import SH_COUNTS, SH_DC, SplatArrays, Splats
from splatworks.kernels import layout
from splatworks.kernels.devices import CPU
from splatworks.kernels.formulas.harmonics import sh_basis
from splatworks.rendering.sags.points import decode_along
from splatworks.rendering.sags.scene import SagsScene

_DIRECTIONS = 48


def plain_splats(path: Path) -> SplatArrays:
    """Each splat's mean shape over all directions at the usual distance, and harmonics fitted to its colours there."""
    compact = read_sags(path)
    scene, directions = SagsScene(compact, CPU), _even_directions(_DIRECTIONS)
    fit = torch.from_numpy(SH_DC * np.linalg.pinv(np.stack(sh_basis(tuple(directions.T)), 1))).float()
    shapes, sh = torch.zeros(len(scene), layout.SH), torch.zeros(len(scene), SH_COUNTS[-1], 3)
    for line, factors in zip(torch.from_numpy(compact.frame.distance * directions).float(), fit.T, strict=True):
        table = decode_along(CPU, scene.points, line.expand(len(scene), 3))
        shape, colour = CPU.unpack(table, len(scene), 0, layout.SH + 3).tensor_split([layout.SH], 1)
        shapes.add_(shape, alpha=1 / len(directions))
        sh.addcmul_(factors[:, None], colour[:, None])
    means, wxyz, log_scales, logits = shapes.split([3, 4, 3, 1], 1)
    return Splats(means, wxyz, log_scales, logits[:, 0], sh, compact.origin, compact.antialiased).as_arrays()


def _even_directions(count: int) -> np.ndarray:
    """(count, 3), along a Fibonacci spiral."""
    z, angles = (2 * np.arange(count) + 1) / count - 1, np.arange(count) * np.pi * (3 - 5**0.5)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(angles), np.sqrt(1 - z * z) * np.sin(angles), z])
