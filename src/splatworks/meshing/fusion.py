"""Fusing depth maps into a signed distance field.

Only blocks near the surface hold samples. A coarse pass finds them, and measures how far the views disagree, which
sets the truncation.
"""

from collections.abc import Callable, Iterable
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from splatworks.errors import SplatworksError
from splatworks.meshing.coarse import coarse_grid
from splatworks.meshing.views import RESOLUTION, Crop, DepthView, ViewStore, look_up
from splatworks.meshing.volume import BLOCK, FAR, INSIDE, MIDDLE, OFFSETS, OUTSIDE, Volume
from splatworks.progress import task
from splatworks.threads import in_threads

_BATCH = 1024  # blocks whose arrays stay in the cache
_GRAZING = 0.25  # the least cosine by which a distance along the ray is shortened

_Batch = Callable[[], None]


def fuse(views: Iterable[DepthView], bounds: np.ndarray, resolution: int = RESOLUTION) -> Volume:
    """The solid that the views show within `bounds` (2, 3), the least and greatest world coordinates.

    `views` is read once. The voxel is a pixel's footprint, with at most `resolution` along the bounds.
    """
    if not np.isfinite(bounds).all() or (bounds[1] <= bounds[0]).any():
        raise SplatworksError(f"The bounds {bounds.tolist()} hold no space. Give the least and the greatest corner.")
    store = ViewStore(views)
    voxel = store.voxel_for(bounds, resolution)
    # Around the bounds lie half a block of slack and a block that stays outside.
    origin, sides = bounds[0] - 1.5 * BLOCK * voxel, np.ceil((bounds[1] - bounds[0]) / (BLOCK * voxel)) + 3
    coarse = coarse_grid(store, origin, voxel, tuple(int(n) for n in sides))
    inner = np.pad(np.ones(np.subtract(coarse.solid.shape, 2), bool), 1)
    # Where solid meets empty with no surface seen, silhouettes close the object.
    border = ndimage.maximum_filter(coarse.solid, 3) & ~ndimage.minimum_filter(coarse.solid, 3)
    unseen = border & ~ndimage.maximum_filter(coarse.measured, 3)
    sampled = inner & (coarse.measured | (border & ndimage.maximum_filter(unseen, 3)))
    blocks = np.argwhere(sampled)
    sums = _Sums(blocks, np.linalg.eigh(coarse.spread[sampled.ravel()])[1][:, :, -1], coarse.tolerance)
    with task("Fusing depth", len(store)) as update:
        for done, batches in enumerate(store.each(lambda _, crop: sums.batches(crop), origin, voxel), 1):
            in_threads(lambda add: add(), batches)
            update(done)
    quorums = ndimage.maximum_filter(coarse.quorum, 3)[sampled]
    rows = np.where(coarse.solid & inner, np.int32(INSIDE), np.int32(OUTSIDE))
    rows[sampled] = 2 + np.arange(len(blocks))
    distances = np.empty((2 + len(blocks), BLOCK**3), np.float32)
    distances[OUTSIDE], distances[INSIDE], distances[2:] = FAR, -FAR, sums.distances(quorums)
    crossed = (distances[2:].min(1) < 0) & (distances[2:].max(1) > 0) & coarse.measured[sampled]
    return Volume(origin, voxel, rows, distances, blocks[crossed] * BLOCK + MIDDLE, coarse.tolerance, store)


class _Sums:
    """What the views say about each sample of the blocks (B, 3), in grid units.

    Views from the two ends of a block's axis (B, 3), its usual normal, are summed apart. The far side of a thin part
    takes the air before the near side for solid, and a mean of both sides would make the part swell.
    """

    def __init__(self, blocks: np.ndarray, axes: np.ndarray, tolerance: float) -> None:
        self._corners = np.ascontiguousarray(blocks.T * BLOCK, dtype=np.float32)
        self._axes, self._tolerance = np.ascontiguousarray(axes.T), tolerance
        self._weights, self._totals = np.zeros((2, 2, len(blocks), BLOCK**3), np.float32)
        self._free = np.zeros((len(blocks), BLOCK**3), np.float32)

    def batches(self, crop: Crop) -> list[_Batch]:
        """The calls that add a view. Those of one view touch different blocks, so they may run together."""
        middles = self._corners + MIDDLE
        x, y, z, framed = crop.project(middles)
        framed &= z > 2 * BLOCK
        if not framed.any():
            return []
        # Blocks well behind everything around their pixel learn nothing, and they are about half of all.
        side = 2 * min(int(BLOCK * 0.7 * crop.focal / np.median(z[framed])) + 1, 32) + 1
        farthest = look_up(cv2.dilate(crop.depth, np.ones((side, side), np.uint8)), x, y)
        blocks = np.flatnonzero(framed & (z < farthest + BLOCK + 1.5 * self._tolerance))
        sides = ((crop.camera.center.astype(np.float32)[:, None] - middles) * self._axes).sum(0) > 0
        add = partial(self._add_blocks, crop.crop_from_world, _tangent_planes(crop), sides.astype(np.intp))
        return [partial(add, blocks[start : start + _BATCH]) for start in range(0, len(blocks), _BATCH)]

    def _add_blocks(self, matrix: np.ndarray, planes: np.ndarray, sides: np.ndarray, blocks: np.ndarray) -> None:
        # Distances are to each pixel's tangent plane, and weigh by the squared cosine of incidence.
        corners, offsets = matrix[:, :3] @ self._corners[:, blocks] + matrix[:, 3:], matrix[:, :3] @ OFFSETS
        x, y, z = (corners[:, :, None] + offsets[:, None]).reshape(3, -1)
        x /= z
        y /= z
        plane = look_up(planes, x, y)
        distance = plane[:, 0] * x
        distance += plane[:, 1] * y
        distance += plane[:, 2]
        distance -= z
        distance *= plane[:, 3]
        distance *= 1 / self._tolerance
        distance.clip(-1, 1, out=distance)
        self._free[blocks] += (2 * distance - 1).clip(0, 1).reshape(len(blocks), -1)
        weight = np.square((1 - distance * distance) * plane[:, 3])
        distance *= weight
        self._weights[sides[blocks], blocks] += weight.reshape(len(blocks), -1)
        self._totals[sides[blocks], blocks] += distance.reshape(len(blocks), -1)

    def distances(self, quorums: np.ndarray) -> np.ndarray:
        """(B, 64) in voxels, if each block discounts `quorums` (B,) of the views that see through it."""
        found = np.empty_like(self._free)

        def fill(start: int) -> None:
            part = np.s_[..., start : start + _BATCH, :]
            quorum = quorums[:, None][part]
            weights, free = self._weights[part], self._free[part] - quorum
            means = self._tolerance * self._totals[part] / np.maximum(weights, 1e-9)
            # Of two sides, the one that puts a sample farther out has the nearer surface.
            lead = np.where(weights[::-1] > 0, means[::-1] - means, 0).clip(0, 1.5)
            shares = weights * np.exp(-2 * lead)
            # Without measurements, it counts only whether views see through the sample.
            guess, doubt = FAR * (free / quorum).clip(-1, 1), 0.01
            distance = ((shares * means).sum(0) + doubt * guess) / (shares.sum(0) + doubt)
            # Views that see through a sample can outvote a surface, but are not averaged in: that would shift it.
            support = 2 * weights.sum(0)
            veto = (free - support) / (np.abs(free) + support + 1e-9)
            found[part] = np.where(veto > 0, np.maximum(distance, veto), distance)

        in_threads(fill, range(0, len(found), _BATCH))
        return found


def _tangent_planes(crop: Crop) -> np.ndarray:
    """Per pixel (h, w, 4): a, b and c of the depth a x + b y + c nearby, and the cosine of incidence.

    A pixel's own plane gives depth between pixel centres without mixing in a neighbour from across an edge.
    """
    along_x, along_y = (slope * crop.on_object for slope in crop.slopes())
    x, y = np.arange(along_x.shape[1], dtype=np.float32), np.arange(len(along_x), dtype=np.float32)[:, None]
    (fx, _, cx), (_, fy, cy), _ = crop.crop_from_cam.tolist()
    inverse = 1 / crop.depth
    # The normal is (fx a, fy b, -z - ...) / z, scaled so that its product with the ray (., ., 1) is -1.
    tilt_x, tilt_y = along_x * inverse, along_y * inverse
    # Not cv2.magnitude, whose last bit depends on where its arrays lie in memory.
    cosine = 1 / np.sqrt((fx * tilt_x) ** 2 + (fy * tilt_y) ** 2 + (1 + (x - cx) * tilt_x + (y - cy) * tilt_y) ** 2)
    return cv2.merge([along_x, along_y, crop.depth - along_x * x - along_y * y, np.maximum(cosine, _GRAZING)])
