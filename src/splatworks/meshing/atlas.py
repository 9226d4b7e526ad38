"""Laying charts out on a square texture, and finding the texels of each face."""

from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.errors import SplatworksError
from splatworks.geometry.mesh import Mesh
from splatworks.meshing.charts import face_directions, flattened, joined, neighbours

GUTTER = 8  # texels between charts, which keeps three levels of a mip-map apart
_CELL = 4  # texels; charts are placed on a grid of these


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
        corners = _packed(flat, chart, size)
        texel, face = _covered(corners, size)
        shared = np.bincount(texel)[texel] > 1
        if not shared.any():
            return Atlas(size, corners, chart, texel, face)
        # A chart can wind over itself like a ramp. All but one layer become charts of their own.
        order = np.lexsort((face[shared], texel[shared]))
        layer = np.zeros(len(chart), np.int64)
        lifted = face[shared][order][1:][np.diff(texel[shared][order]) == 0]
        layer[lifted] = 1
        chart = joined(2 * chart + layer, pairs)


def _packed(flat: np.ndarray, chart: np.ndarray, size: int) -> np.ndarray:
    """Corners (F, 3, 2) in texels, with each chart turned and moved, at about the largest scale that fits."""
    turned, extents = np.empty_like(flat), []
    for faces in np.split(chart.argsort(), np.bincount(chart).cumsum()[:-1]):
        points = flat[faces].reshape(-1, 2) - flat[faces[0], 0]
        _, (width, height), degrees = cv2.minAreaRect(points.astype(np.float32))
        angle = np.radians(degrees + 90 * (height > width))
        points = points @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        turned[faces] = (points - points.min(0)).reshape(-1, 3, 2)
        extents.append(np.ptp(points, axis=0))
    boxes = np.array(extents)
    fits, fails, places = 0.0, size / max(np.sqrt(boxes.prod(1).sum()), boxes.max()), None
    for _ in range(8):
        scale = (fits + fails) / 2
        found = _shelved(np.ceil((boxes * scale + GUTTER) / _CELL).astype(int), size // _CELL)
        fits, fails, places = (fits, scale, places) if found is None else (scale, fails, found)
    if places is None:
        raise SplatworksError(
            f"The mesh's {len(boxes):,} charts do not fit a texture of {size} x {size}. "
            "Use a larger texture or fewer faces."
        )
    return turned * fits + (places * _CELL + GUTTER / 2)[chart, None]


def _shelved(boxes: np.ndarray, side: int) -> np.ndarray | None:
    """Places (N, 2) for whole boxes (N, 2) in a square, or None. Tallest first, each on the first shelf with room."""
    places, shelves = np.empty_like(boxes), [[0, 0, side, side]]  # free rectangles: x, y, width, height
    for index in np.lexsort(-boxes.T).tolist():
        width, height = boxes[index].tolist()
        at = next((at for at, free in enumerate(shelves) if free[2] >= width and free[3] >= height), None)
        if at is None:
            return None
        x, y, room, headroom = shelves[at]
        places[index] = x, y
        parts = [x + width, y, room - width, height], [x, y + height, room, headroom - height]
        shelves[at : at + 1] = [part for part in parts if min(part[2:]) * _CELL > GUTTER]
    return places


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
