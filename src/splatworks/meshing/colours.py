"""What views show of points on a surface, and colours for the vertices of a mesh."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from scipy.spatial import KDTree

from splatworks.geometry.mesh import Mesh
from splatworks.meshing.cleaning import relaxed
from splatworks.meshing.views import Crop, look_up
from splatworks.meshing.volume import Volume
from splatworks.threads import in_threads

_FADE = 4.0  # pixels from an edge in depth over which colours come to be trusted
SEEN = 0.2  # the evidence, summed over views, from which a point counts as seen
_BATCH = 65536


@dataclass(frozen=True, eq=False)
class Sighting:
    """The M points that a view shows.

    Attributes:
        index: (M,) among those asked about.
        x: (M,) their columns in the crop.
        y: (M,) their rows.
        facing: (M,) cosines of incidence.
        density: (M,) pixels per unit of area, if seen head-on.
        trust: (M,) in the pixels' colours, up to 1.
    """

    index: np.ndarray
    x: np.ndarray
    y: np.ndarray
    facing: np.ndarray
    density: np.ndarray
    trust: np.ndarray

    @cached_property
    def quality(self) -> np.ndarray:
        """(M,), highest head-on, close by and away from edges."""
        return np.square(self.facing * self.density) * self.trust

    @property
    def evidence(self) -> np.ndarray:
        """(M,), 1 for a clear look head-on. Glimpses along a silhouette add up to little, unlike those of a spine."""
        return np.square(self.facing) * np.maximum(self.trust, 0.15)

    def colours(self, rgb: np.ndarray) -> np.ndarray:
        """(M, 3) from a picture of the crop's size."""
        return look_up(rgb, self.x, self.y, linear=True)


class Visibility:
    """Tells which points a crop shows: those that face it and lie within `tolerance` of its depth."""

    def __init__(self, crop: Crop, tolerance: float) -> None:
        self._crop, self._tolerance = crop, tolerance
        self._centre = crop.camera.center.astype(np.float32)[:, None]
        smooth = np.ones(crop.depth.shape, bool)
        for axis in 0, 1:
            joined = crop.steps(axis)[1]
            smooth &= joined & np.roll(joined, 1, axis)
        # Pixels at an edge mix in what lies behind. They keep a little trust, for parts that are all edge.
        inwards = np.minimum(cv2.distanceTransform(smooth.view(np.uint8), cv2.DIST_L2, 3) / _FADE, 1)
        self._trust = inwards * inwards + 1e-3

    def sight(self, points: np.ndarray, normals: np.ndarray | None = None) -> Sighting:
        """For float32 points and unit normals (3, N). Without normals, all points count as seen head-on."""
        index, facing = np.arange(points.shape[1]), np.ones(points.shape[1], np.float32)
        if normals is not None:
            towards = self._centre - points
            facing = np.einsum("in,in->n", towards, normals) / np.sqrt(np.einsum("in,in->n", towards, towards))
            index = np.flatnonzero(facing > 0.02)
            points, facing = points.take(index, 1), facing[index]
        x, y, z, _ = self._crop.project(points)
        error = np.abs(look_up(self._crop.depth, x, y) - z) * np.maximum(facing, 0.3)
        shown = np.flatnonzero((error < self._tolerance) & (z > 0))
        x, y, density = x[shown], y[shown], np.square(self._crop.focal / z[shown])
        return Sighting(index[shown], x, y, facing[shown], density, look_up(self._trust, x, y))


def columns(vectors: np.ndarray) -> np.ndarray:
    """(N, C) as contiguous float32 (C, N)."""
    return np.ascontiguousarray(vectors.T, dtype=np.float32)


def observe(mesh: Mesh, volume: Volume) -> tuple[np.ndarray, np.ndarray | None]:
    """For a mesh in grid positions: which vertices (V,) any view shows, and their colours (V, 3) if views have any."""
    points, normals = columns(mesh.vertices), columns(mesh.normals)
    sightings, sums = np.zeros(len(mesh.vertices), np.float32), np.zeros((4, len(mesh.vertices)), np.float32)

    def add(visibility: Visibility, rgb: np.ndarray | None, start: int) -> None:
        part = slice(start, start + _BATCH)
        seen = visibility.sight(points[:, part], normals[:, part])
        sightings[part][seen.index] += seen.evidence
        if rgb is not None:
            for total, value in zip(sums[:, part], (*seen.colours(rgb).T, 1), strict=True):
                total[seen.index] += seen.quality * value

    def adder(_: int, crop: Crop) -> Callable[[int], None]:
        return partial(add, Visibility(crop, volume.tolerance), crop.rgb)

    for add_view in volume.views.each(adder, volume.origin, volume.voxel):
        in_threads(add_view, range(0, len(sightings), _BATCH))
    # Steps in an unseen region catch the odd grazing ray, so a vertex goes with its neighbourhood.
    shown = relaxed(mesh, np.minimum(sightings, 2 * SEEN)[:, None], sightings < 4 * SEEN, 6)[:, 0] > SEEN
    if not (painted := (sums[3] > 0) & (sightings > SEEN) & shown).any():
        return shown, None
    return shown, filled(mesh, (sums[:3] / np.where(painted, sums[3], 1)).T, painted).round().astype(np.uint8)


def filled(mesh: Mesh, rgb: np.ndarray, painted: np.ndarray) -> np.ndarray:
    """Colours (V, 3) in which the vertices that are not `painted` (V,) go on smoothly from those around them."""
    if painted.all():
        return rgb
    corners = mesh.faces[~painted[mesh.faces].all(1)]
    rim = np.unique(corners[painted[corners]])
    if not len(rim):
        rim = np.flatnonzero(painted)
    rgb = rgb.copy()
    rgb[~painted] = rgb[rim[KDTree(mesh.vertices[rim]).query(mesh.vertices[~painted], eps=0.5)[1]]]
    return relaxed(mesh, rgb, ~painted, 30)
