"""Start points for the parts of pictures that have none: bare walls, sky, and edges that few photos see.

Splats grow only from splats, so a region that starts empty is slow to fill and ends up blurred.
"""

from collections.abc import Callable, Sequence

import numpy as np

from splatworks.capture.pictures import shrink
from splatworks.capture.types import Picture, Points
from splatworks.geometry.camera import Camera

CELLS = 56  # along a picture's longer side
_MAX_VIEWS = 128
_MAX_POINTS = 20_000  # enough to tell which cells are empty
FARTHER = (1.0, 1.5, 3.0, 10.0)  # multiples of the neighbouring depth, tried in turn
_IN_FRONT = 0.8  # of a known depth; a point nearer than this would hide that surface
_SQUARED_GAPS = np.subtract.outer(np.arange(CELLS), np.arange(CELLS)).astype(np.int16) ** 2


def with_gaps_filled(points: Points, cameras: Sequence[Camera], picture: Callable[[int], Picture]) -> Points:
    """The points, and one for each opaque cell of a view in which none lands, at a depth that hides nothing."""
    chosen = np.unique(np.linspace(0, len(cameras) - 1, _MAX_VIEWS).astype(int))
    grids = [cameras[i].downscaled(max(cameras[i].width, cameras[i].height) / CELLS) for i in chosen]
    stack, known = _Grids(grids), points.xyz[:: len(points.xyz) // _MAX_POINTS + 1]
    depths = np.full((len(grids), CELLS * CELLS + 1), np.inf)  # the last cell takes what is out of view
    for v in range(len(grids)):
        cells, depth = stack.locate(known, slice(v, v + 1))
        np.minimum.at(depths[v], cells[0], depth[0])
    depths[:, -1] = np.inf
    filled, made_xyz, made_rgb = np.isfinite(depths), [points.xyz], [points.rgb]

    for v, grid in enumerate(grids):
        wanted = ~filled[v, :-1].reshape(CELLS, CELLS)[: grid.height, : grid.width]
        measured = np.flatnonzero(np.isfinite(depths[v]))
        if not wanted.any() or not len(measured):
            continue
        small = shrink(picture(int(chosen[v])), grid.width, grid.height)
        for plane in small.alpha, small.mask:
            wanted &= True if plane is None else plane == 255
        row, column = np.nonzero(wanted)
        down, across = (_SQUARED_GAPS[:, part] for part in np.divmod(measured, CELLS))
        nearest = (down[row] + across[column]).argmin(1)
        local = np.stack([(column + 0.5 - grid.cx) / grid.fx, (row + 0.5 - grid.cy) / grid.fy, np.ones(len(row))], 1)
        rays = local @ grid.cam_from_world[:3, :3] * depths[v, measured[nearest], None]
        candidates = grid.center + np.multiply.outer(FARTHER, rays)
        cells, depth = stack.locate(candidates.reshape(-1, 3))
        behind = np.take_along_axis(depths, cells, 1)
        hides = ((depth < _IN_FRONT * behind) & np.isfinite(behind)).sum(0).reshape(candidates.shape[:2])
        best = hides.argmin(0) * len(row) + np.arange(len(row))
        np.put_along_axis(filled, cells[:, best], True, 1)
        made_xyz.append(candidates.reshape(-1, 3)[best])
        made_rgb.append(small.rgb[:, row, column].T)
    return Points(np.concatenate(made_xyz), np.concatenate(made_rgb))


class _Grids:
    """Several coarse cameras, projected into together."""

    def __init__(self, grids: Sequence[Camera]) -> None:
        lenses = [[[g.fx, 0, g.cx], [0, g.fy, g.cy], [0, 0, 1]] for g in grids]
        self.matrices = np.array(lenses) @ np.array([g.cam_from_world[:3] for g in grids])
        self.sizes = np.array([[[g.width], [g.height]] for g in grids])

    def locate(self, xyz: np.ndarray, views: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The cell (V, N) and depth (V, N) of points (N, 3)."""
        image = self.matrices[views, :, :3] @ xyz.T + self.matrices[views, :, 3:]
        depth = image[:, 2]
        xy = np.floor(image[:, :2] / np.maximum(depth, 1e-30)[:, None])
        inside = (depth > 0) & ((xy >= 0) & (xy < self.sizes[views])).all(1)
        return np.where(inside, xy[:, 1] * CELLS + xy[:, 0], CELLS * CELLS).astype(np.intp), depth
