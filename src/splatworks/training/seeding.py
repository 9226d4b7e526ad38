"""From start points to the first splats."""

import numpy as np
import torch

from splatworks.geometry.splats import SH_DC, Splats
from splatworks.training.density import morton_order
from splatworks.training.recipe import Recipe

START_SHARE = 0.5  # of the budget, at most
START_LOGIT = -1.0
START_SIZE = 0.6  # of the distance to the nearest points
_WINDOW = 8


def spacing(points: np.ndarray) -> np.ndarray:
    """About how far each of N >= 2 points is from its three nearest neighbours.

    Neighbours are sought along a space-filling curve. That is close enough for a first size, and much quicker than
    importing a k-d tree.
    """
    order = morton_order(torch.from_numpy(points)).numpy()
    ordered, squares = points[order], np.full((2 * _WINDOW, len(points)), np.inf)
    for gap in range(1, min(_WINDOW + 1, len(points))):
        squares[2 * gap - 2, gap:] = squares[2 * gap - 1, :-gap] = np.square(ordered[gap:] - ordered[:-gap]).sum(1)
    distances = np.empty(len(points))
    distances[order] = np.sqrt(np.sort(squares, axis=0)[: min(3, len(points) - 1)].mean(0))
    return distances


def seed_splats(xyz: np.ndarray, rgb: np.ndarray, centers: np.ndarray, recipe: Recipe) -> Splats:
    """Round, faint splats at points (N, 3) with uint8 colours (N, 3). `centers` (V, 3) are the cameras'."""
    chosen = recipe.random("start", 0).permutation(len(xyz))[: max(2, int(START_SHARE * recipe.max_splats))]
    chosen = chosen[morton_order(torch.from_numpy(xyz[chosen])).numpy()]
    xyz, rgb = xyz[chosen], rgb[chosen]
    # A stray point has no neighbours, and must not start as a fog over the whole scene.
    distance = np.minimum.reduce(
        [np.linalg.norm(xyz - center, axis=1) for center in centers[:: len(centers) // 16 + 1]]
    )
    size = np.clip(START_SIZE * spacing(xyz), 1e-3 * distance + 1e-12, 0.05 * distance + 1e-12)
    sh = np.zeros((len(xyz), (recipe.sh_degree + 1) ** 2, 3))
    sh[:, 0] = (rgb / 255 - 0.5) / SH_DC
    wxyz = recipe.random("start", 1).normal(size=(len(xyz), 4))
    wxyz /= np.linalg.norm(wxyz, axis=1, keepdims=True)
    arrays = xyz, wxyz, np.log(size)[:, None].repeat(3, 1), np.full(len(xyz), START_LOGIT), sh
    means, rotations, log_scales, logits, harmonics = (torch.tensor(array, dtype=torch.float32) for array in arrays)
    return Splats(means, rotations, log_scales, logits, harmonics)
