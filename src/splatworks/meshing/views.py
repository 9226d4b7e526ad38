"""Depth maps as callers give them, and as they are kept between passes."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from splatworks.errors import SplatworksError, file_errors
from splatworks.geometry.camera import Camera
from splatworks.threads import in_order

EMPTY, UNKNOWN = np.float32(1e20), np.float32(-1e20)  # as depths, they put a whole ray in front of or behind a surface
RESOLUTION = 512  # the most voxels along the longest side
_STEEPEST = 8.0  # a larger step in depth between neighbours, in pixel footprints, is an edge and not a slope
_ROW = 1024  # OpenCV looks up tables of points, with under 32,767 to a side


@dataclass(frozen=True, eq=False)
class DepthView:
    """What one camera sees of the object.

    Attributes:
        camera: a pinhole camera of H x W pixels.
        depth: (H, W) along the camera's z axis. NaN, infinity or 0 where the whole ray is empty, which carves.
        rgb: (H, W, 3) uint8.
        known: (H, W) bool. Where it is false, as behind a hand, the pixel says nothing at all.
    """

    camera: Camera
    depth: np.ndarray
    rgb: np.ndarray | None = None
    known: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Crop:
    """The part of a view around the object. Positions in it are OpenCV's: the first pixel's centre is (0, 0).

    Attributes:
        camera: that of the whole view.
        corner: (2,) the column and row of the view at which the crop starts.
        depth: (h, w) float32, EMPTY or UNKNOWN off the object. The outermost pixels are always off it.
        rgb: (h, w, 3) uint8 or None.
    """

    camera: Camera
    corner: np.ndarray
    depth: np.ndarray
    rgb: np.ndarray | None

    @cached_property
    def on_object(self) -> np.ndarray:
        return np.abs(self.depth) < EMPTY

    @property
    def focal(self) -> float:
        return (self.camera.fx * self.camera.fy) ** 0.5

    @property
    def crop_from_cam(self) -> np.ndarray:
        """(3, 3) intrinsics."""
        x, y = (self.camera.cx, self.camera.cy) - self.corner - 0.5
        return np.array([[self.camera.fx, 0, x], [0, self.camera.fy, y], [0, 0, 1]])

    @property
    def crop_from_world(self) -> np.ndarray:
        """(3, 4) float32, to homogeneous positions whose last entry is the depth."""
        return (self.crop_from_cam @ self.camera.cam_from_world[:3]).astype(np.float32)

    def rescaled(self, origin: np.ndarray, unit: float) -> "Crop":
        """The same view in a world that counts from `origin` (3,) in steps of `unit`, where float32 is precise."""
        pose = self.camera.recentred(origin).cam_from_world
        pose[:3, 3] /= unit
        depth = np.divide(self.depth, np.float32(unit), out=self.depth.copy(), where=self.on_object)
        return replace(self, camera=replace(self.camera, cam_from_world=pose), depth=depth)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For float32 points (3, N): their x, y and depth, and whether the whole view holds them. Each is (N,)."""
        matrix = self.crop_from_world
        x, y, z = matrix[:, :3] @ points + matrix[:, 3:]
        inverse = 1 / np.maximum(z, 1e-9)
        x *= inverse
        y *= inverse
        left, top = (-0.5 - self.corner).tolist()
        return (
            x,
            y,
            z,
            (z > 0) & (x > left) & (x < left + self.camera.width) & (y > top) & (y < top + self.camera.height),
        )

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """The change of depth per pixel along x and y, (h, w) each, averaged nearby but never across an edge."""
        found = []
        for axis, window in (1, (4, 3)), (0, (3, 4)):
            step, smooth = self.steps(axis)
            total, count = (
                cv2.boxFilter(part, cv2.CV_32F, window, normalize=False) for part in (step * smooth, smooth.view("u1"))
            )
            found.append(total / np.maximum(count, 1))
        return found[0], found[1]

    def steps(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The step in depth to the next pixel along `axis`, and whether both lie on one surface. Both (h, w)."""
        step = np.roll(self.depth, -1, axis) - self.depth
        return step, (np.abs(step) < self.depth * np.float32(_STEEPEST / self.focal)) & self.on_object


class ViewStore:
    """Crops of views in a temporary file, so that memory holds one for each thread however often they are read.

    Attributes:
        footprint: the typical width of a pixel on the object, in world units.
    """

    def __init__(self, views: Iterable[DepthView]) -> None:
        self._entries: list[tuple[Camera, int, bool]] = []
        footprints = []
        with file_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for crop in map(_cropped, views):
                if len(depths := crop.depth[crop.on_object]):
                    footprints.append(float(np.median(depths[:: 1 + len(depths) // 1000])) / crop.focal)
                self._entries.append((crop.camera, self._file.tell(), crop.rgb is not None))
                for array in crop.corner, crop.depth, crop.rgb:
                    if array is not None:
                        np.save(self._file, array)
        if not footprints:
            raise SplatworksError(
                f"None of the {len(self)} depth maps shows the object, so there is no surface. "
                "Check that the object is in view and was told apart from its background."
            )
        self.footprint = float(np.median(footprints))

    def __len__(self) -> int:
        return len(self._entries)

    def voxel_for(self, points: np.ndarray, resolution: int = RESOLUTION) -> float:
        """A voxel as wide as a pixel's footprint, but with at most `resolution` across the points (N, 3)."""
        return max(self.footprint, float(np.ptp(points, axis=0).max()) / resolution)

    def each[R](self, work: Callable[[int, Crop], R], origin: np.ndarray, unit: float) -> Iterator[R]:
        """`work(index, crop)` for each view in order, on all cores. Crops count from `origin` (3,) in `unit`s."""
        return in_order(lambda item: work(item[0], item[1].rescaled(origin, unit)), enumerate(self._crops()))

    def _crops(self) -> Iterator[Crop]:
        for camera, offset, coloured in self._entries:
            self._file.seek(offset)
            yield Crop(camera, np.load(self._file), np.load(self._file), np.load(self._file) if coloured else None)


def look_up(image: np.ndarray, x: np.ndarray, y: np.ndarray, *, linear: bool = False) -> np.ndarray:
    """The values (N, ...) of an image (h, w, ...) at float32 positions (N,). Outside it, its border goes on."""
    if not len(x):
        return np.empty((0, *image.shape[2:]), image.dtype)
    count, found = len(x), []
    for start in range(0, count, _ROW * _ROW):
        maps = [part[start : start + _ROW * _ROW] for part in (x, y)]
        if spare := -len(maps[0]) % _ROW:
            maps = [np.concatenate([part, np.zeros(spare, np.float32)]) for part in maps]
        columns, rows = (part.reshape(-1, _ROW) for part in maps)
        kind = cv2.INTER_LINEAR if linear else cv2.INTER_NEAREST
        found.append(cv2.remap(image, columns, rows, kind, borderMode=cv2.BORDER_REPLICATE))
    return (found[0] if len(found) == 1 else np.concatenate(found)).reshape(-1, *image.shape[2:])[:count]


def _cropped(view: DepthView) -> Crop:
    assert view.depth.shape == (view.camera.height, view.camera.width)
    depth = np.asarray(view.depth, dtype=np.float32)
    depth = np.where((depth > 0) & (depth < EMPTY), depth, EMPTY)
    if view.known is not None:
        depth[~view.known] = UNKNOWN
    left, top, width, height = cv2.boundingRect((depth < EMPTY).view(np.uint8))
    window = np.s_[top : top + height + 2, left : left + width + 2]
    # A view without the object has only its border, and that must be empty.
    depth = np.pad(depth, 1, constant_values=UNKNOWN if width else EMPTY)[window]
    rgb = None if view.rgb is None else cv2.copyMakeBorder(view.rgb, 1, 1, 1, 1, cv2.BORDER_REPLICATE)[window]
    return Crop(view.camera, np.array([left - 1, top - 1]), depth, rgb)
