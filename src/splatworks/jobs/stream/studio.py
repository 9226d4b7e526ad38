"""The training cameras as the encoder sees them, and one time step's pictures.

Pictures are padded to whole *cells*. Whatever only decides where to work uses *glances*, which are half the size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from torch import Tensor

from splatworks.capture.differences import difference, over_white
from splatworks.capture.types import Picture
from splatworks.geometry.camera import Camera
from splatworks.geometry.moving import MEANS, FirstModel
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Blended, Projection, Viewport
from splatworks.rendering.drawing import spread_for, viewport_of
from splatworks.training.gaussians import MIN_TRANSMITTANCE

CELL, GLANCE = 16, 2  # pixels along a cell's side; and how many times smaller a glance is
CHANGE = 10  # levels of 255 by which a glance's pixel must differ to count as changed


@dataclass(frozen=True, eq=False)
class Shots:
    """For each camera, its padded picture (H, W, 3) and its glance, uint8 over white."""

    pictures: list[np.ndarray]
    glances: list[np.ndarray]


class Studio:
    """`cameras` are at the working size, which is `downscale` times smaller than the capture's.

    Attributes:
        typical_distance: of the first-frame model from the cameras.
        cameras, glances: padded, and counting from the model's origin.
        counted: (H, W) uint8 for each camera, 255 where a pixel counts.
    """

    def __init__(
        self,
        backend: Backend,
        cameras: Sequence[Camera],
        masks: Sequence[np.ndarray | None],
        downscale: float,
        model: FirstModel,
    ) -> None:
        self.backend, self.downscale, self.near, self.tints = backend, downscale, model.near, model.tints
        self.cameras = [
            replace(c.recentred(model.origin), width=c.width + -c.width % CELL, height=c.height + -c.height % CELL)
            for c in cameras
        ]
        self.glances = [camera.downscaled(GLANCE) for camera in self.cameras]
        self.counted = [
            _padded(np.full((c.height, c.width), 255, np.uint8) if mask is None else mask, cv2.BORDER_CONSTANT)
            for c, mask in zip(cameras, masks, strict=True)
        ]
        self.light_field = model.light_field()
        self.pixel_angle = 1 / float(np.median([camera.fx for camera in cameras]))
        self.centers, self.buffers = np.array([camera.center for camera in self.cameras]), backend.buffers()
        lenses = np.array([[[g.fx, 0, g.cx], [0, g.fy, g.cy], [0, 0, 1]] for g in self.glances])
        self._matrices = (lenses @ np.array([g.cam_from_world[:3] for g in self.glances])).astype(np.float32)
        self._inside = [np.append(mask[::GLANCE, ::GLANCE] > 0, False) for mask in self.counted]
        self.typical_distance = self.distance(model.rows[:, MEANS] * model.steps.position) or self.near

    def __len__(self) -> int:
        return len(self.cameras)

    def shots(self, pictures: Sequence[Picture]) -> Shots:
        whole = [_padded(over_white(picture), cv2.BORDER_REPLICATE) for picture in pictures]
        return Shots(whole, [glance(picture) for picture in whole])

    def project(self, view: int, xyz: np.ndarray) -> np.ndarray:
        """(3, N) float32: x and y in the view's glance, and depth, of points (N, 3)."""
        matrix = self._matrices[view]
        image = np.einsum("ij,jn->in", matrix[:, :3], np.ascontiguousarray(xyz.T, np.float32)) + matrix[:, 3:]
        image[:2] /= np.maximum(image[2], self.near)
        return image

    def locate(self, view: int, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which points (N, 3) fall on a pixel that counts, and for those its index in the flat glance and the depth."""
        (x, y, depth), camera = self.project(view, xyz), self.glances[view]
        seen = np.flatnonzero((depth > self.near) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height))
        pixels = y[seen].astype(np.intp) * camera.width + x[seen].astype(np.intp)
        counts = self._inside[view][pixels]
        return seen[counts], pixels[counts], depth[seen[counts]]

    def distance(self, xyz: np.ndarray) -> float:
        """How far such points (N, 3) typically are from the cameras that see them; 0 if none does."""
        sample = xyz[:: len(xyz) // 2000 + 1]
        depths = np.concatenate([self.locate(view, sample)[2] for view in range(len(self))])
        return float(np.median(depths)) if len(depths) else 0.0

    def pixel_among(self, xyz: np.ndarray) -> float:
        """A pixel's typical width among these points, or if none is seen among the model's."""
        return self.pixel_angle * (self.distance(xyz) or self.typical_distance)

    def viewport(self, camera: Camera, level: int) -> Viewport:
        """For a camera that is `level` times smaller than the working size."""
        return viewport_of(self.backend, camera, self.near, spread_for(False, self.downscale * level))

    def draw(self, table: Tensor, count: int, viewport: Viewport, channels: int = 3) -> tuple[Projection, Blended]:
        """Valid until the next drawing."""
        bases = (table.shape[1] - layout.SH) // 3
        projection = self.backend.project(table, count, bases, viewport, self.buffers)
        return projection, self.backend.blend(projection, channels, MIN_TRANSMITTANCE, self.buffers)

    def pack(self, values: np.ndarray) -> Tensor:
        return self.backend.pack(self.backend.upload(values))

    def recorded(self, view: int, color: np.ndarray) -> np.ndarray:
        """uint8 as the camera would record it, from (H, W, 3) float32 in the scene's colour."""
        return cv2.convertScaleAbs(cv2.transform(color, self.tints[view]).clip(min=0), alpha=255)

    def cover(self, view: int, table: Tensor, count: int) -> np.ndarray:
        """The splats' alpha in a glance, (H, W)."""
        camera = self.glances[view]
        if not count:
            return np.zeros((camera.height, camera.width), np.float32)
        image = self.draw(table, count, self.viewport(camera, GLANCE))[1].image
        return 1 - image[3, : camera.height, : camera.width].cpu().numpy()


def glance(picture: np.ndarray) -> np.ndarray:
    return cv2.resize(picture, None, fx=1 / GLANCE, fy=1 / GLANCE, interpolation=cv2.INTER_AREA)


def changed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(H, W) bool, where two glances differ. Specks are dropped, and small holes closed."""
    mask = cv2.medianBlur((difference(first, second) > CHANGE).view(np.uint8), 3)
    reach = 2 * max(1, round(max(mask.shape) / 150)) + 1
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((reach, reach), np.uint8)).view(bool)


def grown(mask: np.ndarray, reach: int) -> np.ndarray:
    """A bool mask, dilated by this many of its pixels."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)).view(bool)


def _padded(picture: np.ndarray, border: int) -> np.ndarray:
    return cv2.copyMakeBorder(picture, 0, -picture.shape[0] % CELL, 0, -picture.shape[1] % CELL, border)
