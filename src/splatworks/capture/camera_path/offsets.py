"""What a rigid camera with a global shutter misses, as a coarse grid of displacements in each frame.

The rolling shutter follows from the poses. The rest is fitted to how the tracks' errors change from frame to frame,
which neither a track's own bias nor its birth or end disturbs.
"""

from functools import cache

import numpy as np
from scipy import linalg, sparse

from splatworks.capture.camera_path.robust import agreement, quantile
from splatworks.capture.camera_path.scene import Scene
from splatworks.capture.camera_path.sightings import Sightings

_CELLS = 32  # along the longer side
_SHARED = 0.2  # the correlation of neighbouring tracks' trembling from which it is followed in full, if it is slight
_MODES = 48
_SLOW = 0.5  # seconds over which a change counts as slow
_LEAST_NOISE = 0.03  # pixels


def grid_shape(size: tuple[int, int]) -> tuple[int, int]:
    """The rows and columns of nodes for a frame's width and height."""
    columns, rows = (max(8, round(_CELLS * side / max(size))) + 1 for side in size)
    return rows, columns


def shutter_offsets(scene: Scene, nearness: np.ndarray) -> np.ndarray:
    """(N, rows, columns, 2) for points at the inverse depth `nearness` (N,)."""
    lens, readout = scene.optics.lens, scene.optics.readout
    grid = grid_shape(scene.optics.size)
    nodes = np.stack(np.meshgrid(np.linspace(0, lens.width, grid[1]), np.linspace(0, lens.height, grid[0])), -1)
    rays = np.dstack([lens.rays(nodes), np.ones(grid)])
    travel = readout * nearness[:, None] * np.einsum("nji,nj->ni", scene.rotations, scene.velocities)
    drift = np.cross((readout * scene.spins + scene.skews)[:, None, None], rays) + travel[:, None, None]
    pixels = nodes
    for _ in range(4):  # a point's row decides when it is read, and that decides its row
        swept = rays - (pixels[..., 1:] / lens.height - 0.5).clip(-0.7, 0.7) * drift
        pixels = lens.project(swept[..., :2] / np.maximum(swept[..., 2:], 0.3))
    return pixels - nodes


def interpolation(xy: np.ndarray, size: tuple[int, int]) -> sparse.csr_array:
    """The (M, nodes) bilinear weights at pixels `xy` (2, M)."""
    grid = grid_shape(size)
    cells = np.array([[grid[1] - 1], [grid[0] - 1]])
    place = (xy / np.array(size)[:, None]).clip(0, 1 - 1e-9) * cells
    (x, y), (u, v) = place.astype(int), place % 1
    weights = np.stack([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v], 1)
    nodes = (y * grid[1] + x)[:, None] + (0, 1, grid[1], grid[1] + 1)
    return sparse.csr_array((weights.ravel(), nodes.ravel(), 4 * np.arange(len(x) + 1)), (len(x), grid[0] * grid[1]))


def fitted_offsets(
    scene: Scene, seen: Sightings, rigid: np.ndarray, nearness: np.ndarray, static: np.ndarray | None
) -> np.ndarray:
    """Offsets (N, rows, columns, 2) that take the `rigid` camera's pixels (2, M) to the sightings.

    `nearness` (N,) is each frame's usual inverse depth. `static` (P,) weighs the tracks of a 3D scene. Without it,
    errors hold parallax and zoom too, and only their quick changes are kept.
    """
    grid = grid_shape(scene.optics.size)
    offsets = shutter_offsets(scene, nearness).reshape(seen.frames, -1, 2)
    before, after = seen.moves
    if not len(after):
        return offsets.reshape(-1, *grid, 2)
    spread = interpolation(rigid, scene.optics.size)
    errors = (seen.xy - rigid).T - _at_sightings(offsets, seen, spread)
    slow = max(2, round(_SLOW / float(np.median(scene.intervals))))
    changes = errors[after] - errors[before]
    changes -= _running_mean(changes, seen.point[after], slow)
    order = np.argsort(after)
    moves = seen[after[order]]
    weights = np.sqrt(moves.trust) * (1 - 1 / moves.lengths[moves.point] ** 0.5)  # a short track is mostly its own mean
    if static is not None:
        weights *= 0.1 + static[moves.point]
    moved, changes = spread[after[order]], changes[order]
    steps = _fields(moves, moved, changes, weights, _modes(grid))
    changes -= _at_sightings(steps, moves, moved)
    steps = (steps + _ripples(moves, moved, changes))[1:]
    levels = (
        np.zeros_like(offsets) if static is None else _fields(seen, spread, errors, static[seen.point], _modes(grid))
    )

    # Quick changes come from the steps, and slow ones from the levels.
    hold, band = (2 / slow) ** 2, np.full((2, seen.frames), -1.0)
    band[0] = 2 + hold
    band[0, [0, -1]] -= 1
    pull = hold * levels - np.diff(steps, axis=0, prepend=0, append=0)
    offsets += linalg.solveh_banded(band, pull.reshape(seen.frames, -1), lower=True).reshape(offsets.shape)
    return offsets.reshape(-1, *grid, 2)


def _by_frame(seen: Sightings, spread: sparse.csr_array) -> sparse.csr_array:
    """The bilinear weights (M, N nodes) among the nodes of all frames."""
    nodes = spread.shape[1]
    columns = spread.indices + nodes * np.repeat(seen.frame, np.diff(spread.indptr))
    return sparse.csr_array((spread.data, columns, spread.indptr), (len(seen), seen.frames * nodes))


def _at_sightings(fields: np.ndarray, seen: Sightings, spread: sparse.csr_array) -> np.ndarray:
    return _by_frame(seen, spread) @ fields.reshape(-1, 2)


def _ripples(seen: Sightings, spread: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """A field (N, nodes, 2) that follows small `values` (M, 2) closely, and is zero away from them.

    A codec moves each block by a rounded vector, so the picture itself trembles by a tenth of a pixel, block by block.
    """
    squares = (values**2).sum(1)
    usual = max(quantile(squares, seen.trust), _LEAST_NOISE**2)
    habit = seen.mean_by_point(np.minimum(squares / usual, 100))[seen.point]
    weights = agreement(squares / usual, 6.0) * agreement(habit, 3.0)
    spread = _by_frame(seen, spread)
    values, lengths = values * weights[:, None], np.sqrt(squares) * weights
    sums = spread.T @ np.column_stack([values, weights, lengths])
    # Sensor noise also makes tracks tremble, but moves nothing, and neighbours do not share it.
    alone = float((spread.power(2).T @ lengths**2).sum())
    shared = ((sums[:, :2] ** 2).sum() - alone) / ((sums[:, 3] ** 2).sum() - alone + 1e-9)
    gain = np.clip(shared / max(_SHARED, 2 * usual**0.5), 0, 1)
    return (gain * sums[:, :2] / (sums[:, 2:3] + 0.1)).reshape(seen.frames, -1, 2)


def _running_mean(values: np.ndarray, track: np.ndarray, reach: int) -> np.ndarray:
    """The mean of values (M, 2) over the `reach` rows on either side that have the same, ascending `track` (M,)."""
    rows = np.arange(len(track))
    low = np.maximum(rows - reach, np.searchsorted(track, track))
    high = np.minimum(rows + reach + 1, np.searchsorted(track, track, "right"))
    sums = np.pad(np.cumsum(values, 0), ((1, 0), (0, 0)))
    return (sums[high] - sums[low]) / (high - low)[:, None]


def _fields(
    seen: Sightings, spread: sparse.csr_array, values: np.ndarray, trust: np.ndarray, modes: np.ndarray
) -> np.ndarray:
    """A smooth field (N, nodes, 2) through each frame's `values` (M, 2).

    How much of each mode to expect is learnt from all frames, so the field vanishes where a rigid camera is enough.
    """
    terms = spread @ modes
    squares = (values**2).sum(1)
    variances = np.full((2, _MODES), quantile(squares, trust) + 1e-4)
    for _ in range(4):
        usual = max(quantile(squares, trust), _LEAST_NOISE**2)
        noise = np.maximum([quantile(squares[rows], trust[rows]) for rows in seen.rows], usual / 2)[seen.frame]
        # A track that is often wrong, as on a person, is not believed where it happens to fit.
        habit = seen.mean_by_point(np.minimum(squares / noise, 100))[seen.point]
        weights = trust * agreement(squares / noise, 3.0) / (noise * (0.5 + 0.5 * habit))
        normals, pulls = np.zeros((seen.frames, 1, _MODES, _MODES)), np.zeros((seen.frames, 2, _MODES, 1))
        for frame, rows in enumerate(seen.rows):
            weighted = terms[rows].T * weights[rows]
            normals[frame, 0], pulls[frame, :, :, 0] = weighted @ terms[rows], (weighted @ values[rows]).T
        covariances = np.linalg.inv(normals + np.eye(_MODES) / variances[:, None])
        amounts = (covariances @ pulls)[..., 0]
        determined = 1 - np.einsum("naii->nai", covariances) / variances
        variances = (amounts**2).sum(0) / (determined.sum(0) + 1) + 1e-8  # MacKay's rule
        fitted = np.concatenate([terms[rows] @ amounts[frame].T for frame, rows in enumerate(seen.rows)])
        squares = ((values - fitted) ** 2).sum(1)
    return modes @ amounts.transpose(0, 2, 1)


@cache
def _modes(grid: tuple[int, int]) -> np.ndarray:
    """(nodes, modes): the likeliest shapes of a field, each times how likely it is. Jello varies most by row."""
    x, y = (axis.reshape(-1, 1) for axis in np.meshgrid(np.linspace(-1, 1, grid[1]), np.linspace(-1, 1, grid[0])))
    across, down = (x - x.T) ** 2, (y - y.T) ** 2
    kernel = (
        1 + x * x.T + y * y.T + 0.3 * (1 + 0.3 * x * x.T) * np.exp(-down / 0.2) + 0.1 * np.exp(-(across + down) / 0.4)
    )
    variances, shapes = np.linalg.eigh(kernel)
    return (shapes * np.sqrt(variances.clip(0)))[:, -_MODES:]
