"""Laying charts out on a square texture, at one scale and apart, and finding the texels of each face."""

from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.errors import SplatworksError
from splatworks.geometry.mesh import Mesh
from splatworks.meshing.charts import face_directions, flattened, joined, neighbours

GUTTER = 8  # texels between charts, which keeps three levels of a mip-map apart
_CELL = 4  # texels; charts are placed on a grid of these
_HALVINGS = 6  # in the search for the scale, which they find to about 2%


@dataclass(frozen=True, eq=False)
class Atlas:
    """Where a mesh lies on a texture.

    Attributes:
        size: the texture's side in texels.
        corners: (F, 3, 2) x and y in texels, where the first texel's centre is (0.5, 0.5).
        chart: (F,) labels from 0 up.
        texel: (T,) the flat index of each texel whose centre a face covers, ordered by face.
        face: (T,) that face.
    """

    size: int
    corners: np.ndarray
    chart: np.ndarray
    texel: np.ndarray
    face: np.ndarray

    def barycentric(self) -> np.ndarray:
        """(2, T) float32, the shares of its face's second and third corner in each texel."""
        first, counts = self.corners[:, 0], np.bincount(self.face, minlength=len(self.corners))
        (ax, ay), (bx, by) = (self.corners[:, 1] - first).T, (self.corners[:, 2] - first).T
        area = np.where(counts > 0, ax * by - ay * bx, 1)
        by_face = np.array([*first.T - 0.5, ax / area, ay / area, bx / area, by / area], np.float32)
        x0, y0, ax, ay, bx, by = by_face.repeat(counts, 1)
        y, x = np.array(np.divmod(self.texel, self.size), np.float32)
        x, y = x - x0, y - y0
        # Rounding can put a texel of a sliver far outside it.
        return np.array([x * by - y * bx, y * ax - x * ay]).clip(0, 1)


def unwrap(mesh: Mesh, size: int, max_size: int) -> Atlas:
    """Charts at one scale, with no texel shared. `size` doubles, up to `max_size`, while gutters would crowd them."""
    pairs = neighbours(mesh)
    labels = face_directions(mesh, pairs)
    flat, chart = flattened(mesh, labels), joined(labels, pairs)
    while True:
        while 2 * size <= max_size and 4 * (chart.max() + 1) * (GUTTER + _CELL) ** 2 > size**2:
            size *= 2
        corners, shelves = _packed(flat, chart, size)
        texel, face = _covered(corners, size)
        # A chart can wind over itself like a ramp. All but one layer become charts of their own, in the room left.
        while (lifted := _upper_layers(texel, face, len(chart))).any():
            chart = joined(2 * chart + lifted, pairs)
            own = np.unique(chart[lifted], return_inverse=True)[1]
            turned, boxes = _turned(flat[lifted], own)
            if (places := shelves.place(boxes)) is None:
                break
            corners[lifted] = turned * shelves.scale + places[own, None]
            new_texel, new_face = _covered(corners[lifted], size)
            stays = ~lifted[face]
            texel, face = np.append(texel[stays], new_texel), np.append(face[stays], np.flatnonzero(lifted)[new_face])
        else:
            order = face.argsort(kind="stable")
            return Atlas(size, corners, chart, texel[order], face[order])


def _upper_layers(texel: np.ndarray, face: np.ndarray, count: int) -> np.ndarray:
    """Which faces (count,) cover a texel that an earlier face covers too."""
    shared, lifted = np.bincount(texel)[texel] > 1, np.zeros(count, bool)
    texel, face = texel[shared], face[shared]
    order = np.lexsort((face, texel))
    lifted[face[order][1:][np.diff(texel[order]) == 0]] = True
    return lifted


class _Shelves:
    """The free room of a texture of that `size`, for charts with `scale` texels to a unit."""

    def __init__(self, size: int, scale: float) -> None:
        self.scale, self._free = scale, [[0, 0, size // _CELL, size // _CELL]]  # x, y, width and height, in cells

    def place(self, boxes: np.ndarray) -> np.ndarray | None:
        """Texels (N, 2) at which boxes (N, 2) start, or None. Tallest first, each on the first shelf with room."""
        cells = np.ceil((boxes * self.scale + GUTTER) / _CELL).astype(int)
        order, places = np.lexsort(-cells.T), []
        for width, height in cells[order].tolist():
            at = next((at for at, free in enumerate(self._free) if free[2] >= width and free[3] >= height), None)
            if at is None:
                return None
            x, y, room, headroom = self._free[at]
            places.append((x, y))
            parts = [x + width, y, room - width, height], [x, y + height, room, headroom - height]
            self._free[at : at + 1] = [part for part in parts if min(part[2:]) * _CELL > GUTTER]
        return np.array(places)[order.argsort()] * _CELL + GUTTER / 2


def _packed(flat: np.ndarray, chart: np.ndarray, size: int) -> tuple[np.ndarray, _Shelves]:
    """Corners (F, 3, 2) in texels, at about the largest scale at which all charts fit, and the room that is left."""
    turned, boxes = _turned(flat, chart)
    fits, fails, best = 0.0, size / max(np.sqrt(boxes.prod(1).sum()), boxes.max()), None
    for _ in range(_HALVINGS):
        shelves = _Shelves(size, (fits + fails) / 2)
        if (places := shelves.place(boxes)) is None:
            fails = shelves.scale
        else:
            fits, best = shelves.scale, (places, shelves)
    if best is None:
        raise SplatworksError(f"The mesh's {len(boxes):,} charts do not fit a texture of {size} x {size}.")
    return turned * fits + best[0][chart, None], best[1]


def _turned(flat: np.ndarray, chart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners (F, 3, 2) within each chart's smallest box, laid on its long side, and the boxes' sizes (C, 2)."""
    order, counts = chart.argsort(kind="stable"), 3 * np.bincount(chart)
    points, starts = flat[order].reshape(-1, 2), counts.cumsum() - counts
    points = points - points[starts].repeat(counts, 0)
    rectangles = map(cv2.minAreaRect, np.split(points.astype(np.float32), starts[1:]))
    angles = np.radians([degrees + 90 * (height > width) for _, (width, height), degrees in rectangles])
    laid = points @ (1, 1j) * np.exp(-1j * angles).repeat(counts)
    points = np.column_stack([laid.real, laid.imag])
    points -= np.minimum.reduceat(points, starts).repeat(counts, 0)
    return points.reshape(-1, 3, 2)[order.argsort()], np.maximum.reduceat(points, starts)


def _covered(corners: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices (T,) of the texels whose centres lie in triangles (F, 3, 2), and the triangle (T,) of each."""
    ordered = np.take_along_axis(corners, corners[:, :, 1:].argsort(1), 1) - 0.5
    face, row = runs(*np.ceil(ordered[:, ::2, 1]).astype(int).T)
    top, middle, bottom = ordered[face].transpose(1, 2, 0)

    def crossing(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        # Both faces at an edge take it from the top, so they round alike and exactly one gets each texel.
        return start[0] + (row - start[1]) * (end[0] - start[0]) / (end[1] - start[1])

    upper = row < middle[1]
    ends = crossing(top, bottom), crossing(np.where(upper, top, middle), np.where(upper, middle, bottom))
    span, column = runs(*np.ceil(np.sort(ends, 0)).astype(int))
    return row[span] * size + column, face[span]


def runs(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All numbers of the ranges from `starts` to `stops` (N,), as which range each is from and its value."""
    counts = stops - starts
    return np.arange(len(counts)).repeat(counts), np.arange(counts.sum()) + (stops - counts.cumsum()).repeat(counts)
