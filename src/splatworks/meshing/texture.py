"""Baking photos into a texture.

Each vertex blends its best views, and each texel is checked against each view's depth. Where no view shows a texel, it
has the vertices' colour.
"""

from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from splatworks.errors import SplatworksError
from splatworks.geometry.mesh import Mesh, TexturedMesh
from splatworks.meshing.atlas import Atlas, runs, unwrap
from splatworks.meshing.colours import SEEN, Sighting, Visibility, columns, filled
from splatworks.meshing.decimation import decimate
from splatworks.meshing.views import Crop, ViewStore
from splatworks.progress import task
from splatworks.threads import in_threads

_CANDIDATES, _BLENDED = 12, 5  # views per vertex: those that vote on its colour, and those that paint it
_TOLERANCE = 5.0  # voxels between the mesh and the depth of a view that sees it
_ODD = 25.0  # levels of 255 from the other views' colour at which a view's say falls to an eighth
_GREY = np.full(3, 1 / 3, np.float32)
_SIZES = 256, 2048  # the least and the largest side of a texture
_FILL = 0.5  # about the share of a texture that charts cover

_Stroke = tuple[np.ndarray, np.ndarray | float, np.ndarray]  # texels (T,), their weights (T,) and colours (3, T)


def bake_texture(mesh: Mesh, views: ViewStore, max_faces: int = 100_000) -> TexturedMesh:
    """The mesh with at most about `max_faces`, unwrapped and painted from the views' `rgb`.

    The texture's side is the power of two up to 2048 that gives a texel for each pixel of the views.
    """
    mesh = decimate(mesh, max_faces)
    origin, unit = mesh.vertices.mean(0), views.voxel_for(mesh.vertices)
    local = Mesh((mesh.vertices - origin) / unit, mesh.faces)
    chosen, shares, rgb = _choose_views(local, views, origin, unit)
    if not (painted := shares.sum(1) > 0).any():
        raise SplatworksError("None of the views shows the mesh. Give views whose cameras are in the mesh's frame.")
    rgb = filled(local, rgb, painted) if mesh.rgb is None else np.where(painted[:, None], rgb, mesh.rgb)
    needed = np.sqrt(mesh.areas.sum() / _FILL) / views.footprint
    atlas = unwrap(local, int(np.clip(2 ** np.ceil(np.log2(needed)), *_SIZES)), _SIZES[1])
    canvas = _Canvas(local, atlas, rgb)
    paints = views.each(lambda index, crop: canvas.strokes(crop, (shares * (chosen == index)).sum(1)), origin, unit)
    with task("Baking the texture", len(views)) as update:
        for done, strokes in enumerate(paints, 1):
            in_threads(canvas.add, strokes)
            update(done)
    return TexturedMesh(replace(mesh, rgb=rgb.round().astype(np.uint8)), atlas.corners / atlas.size, canvas.finished())


def _choose_views(
    mesh: Mesh, views: ViewStore, origin: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For a mesh that counts from `origin` in `unit`s: the vertices' best views, shares (V, K) and colours (V, 3)."""
    points, normals, count = columns(mesh.vertices), columns(mesh.normals), len(mesh.vertices)
    chosen, quality = np.full((count, _CANDIDATES), -1), np.zeros((count, _CANDIDATES), np.float32)
    colours, evidence = np.zeros((count, _CANDIDATES, 3), np.float32), np.zeros(count, np.float32)

    def look(_: int, crop: Crop) -> tuple[Sighting, np.ndarray]:
        assert crop.rgb is not None
        seen = Visibility(crop, _TOLERANCE).sight(points, normals)
        return seen, seen.colours(cv2.blur(crop.rgb, (3, 3)))

    for index, (seen, shown) in enumerate(views.each(look, origin, unit)):
        evidence[seen.index] += seen.evidence
        worst = quality.take(seen.index, 0).argmin(1)
        better = seen.quality > quality[seen.index, worst]
        slot = seen.index[better], worst[better]
        chosen[slot], quality[slot], colours[slot] = index, seen.quality[better], shown[better]
    # Highlights move from view to view, so they lie far from the colour that most views give.
    order = colours.sum(2).argsort(1)
    votes = np.sqrt(np.take_along_axis(quality, order, 1)).cumsum(1)
    usual = colours[np.arange(count), order[np.arange(count), (votes >= votes[:, -1:] / 2).argmax(1)]]
    shares = quality / (1 + np.square((colours - usual[:, None]) / _ODD).mean(2)) ** 3
    # A view's share reaches zero just as it drops out of the best, so that no seam shows where it does.
    shares = (shares - 0.999 * np.sort(shares, 1)[:, -_BLENDED - 1, None]).clip(0)
    shares /= np.maximum(shares.sum(1, keepdims=True), 1e-30)
    shares[(shares < 0.01) | (evidence[:, None] <= SEEN)] = 0
    return chosen, shares, np.einsum("vk,vkc->vc", shares, colours) / shares.sum(1, keepdims=True).clip(0.5)


class _Canvas:
    """The texels of an atlas, with the weighted sums of what views show there. Colours `rgb` (V, 3) lie beneath."""

    def __init__(self, mesh: Mesh, atlas: Atlas, rgb: np.ndarray) -> None:
        self._atlas, self._mesh, self._size, self._rgb = atlas, mesh, atlas.size, rgb
        self._barycentric = atlas.barycentric()
        self._bounds = np.searchsorted(atlas.face, np.arange(len(mesh.faces) + 1))
        self._sums = np.zeros((4, len(atlas.texel)), np.float32)

    def _spread(self, values: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The texels (T,) of some faces, and the vertices' values (C, V) at them, (C, T)."""
        starts, stops = self._bounds[faces], self._bounds[faces + 1]
        texels = runs(starts, stops)[1]
        a, b, c = (values.take(corner, 1) for corner in self._mesh.faces[faces].T)
        found = a.repeat(stops - starts, 1)
        for step, share in zip((b - a, c - a), self._barycentric, strict=True):
            found += step.repeat(stops - starts, 1) * share.take(texels)
        return texels, found

    def _batches(self, faces: np.ndarray) -> list[np.ndarray]:
        return np.array_split(faces, 1 + int(np.diff(self._bounds)[faces].sum()) // 32768)

    def strokes(self, crop: Crop, shares: np.ndarray) -> list[_Stroke]:
        """What a view paints, given the `shares` (V,) that it has at the vertices. No two have a texel in common."""
        if crop.rgb is None or not shares.any():
            return []
        visibility, strokes = Visibility(crop, _TOLERANCE), []
        values = columns(np.column_stack([self._mesh.vertices, shares, self._rgb @ _GREY]))
        for faces in self._batches(np.flatnonzero((shares > 0)[self._mesh.faces].any(1))):
            texels, found = self._spread(values, faces)
            seen = visibility.sight(found[:3])
            share, usual = found[3:].take(seen.index, 1)
            colours = seen.colours(crop.rgb)
            # This catches glints between vertices. Bright paint loses nothing, because every view has it.
            glint = (colours @ _GREY - usual).clip(0) / _ODD
            weight = share.clip(0) * seen.trust / (1 + glint * glint)
            strokes.append((texels.take(seen.index), weight, colours.T))
        return strokes

    def add(self, stroke: _Stroke) -> None:
        texels, weight, colours = stroke
        for total, value in zip(self._sums, (*colours, 1), strict=True):
            total[texels] += weight * value

    def finished(self) -> np.ndarray:
        """(size, size, 3) uint8. Texels between charts have the colour of the nearest chart."""
        beneath = columns(self._rgb)

        def underpaint(faces: np.ndarray) -> None:
            texels, rgb = self._spread(beneath, faces)
            self.add((texels, 1e-3, rgb))

        in_threads(underpaint, self._batches(np.arange(len(self._mesh.faces))))
        picture, blank = np.zeros((self._size**2, 3), np.uint8), np.ones(self._size**2, bool)
        # A chart may be too small to cover any texel's centre.
        at_corners = self._atlas.corners.astype(int) @ (1, self._size)
        picture[at_corners] = self._rgb[self._mesh.faces].round()
        picture[self._atlas.texel] = (self._sums[:3] / self._sums[3]).T.clip(0, 255) + 0.5
        blank[at_corners] = blank[self._atlas.texel] = False
        row, column = ndimage.distance_transform_edt(
            blank.reshape(self._size, -1), return_distances=False, return_indices=True
        )
        return picture.take(row * self._size + column, 0)
