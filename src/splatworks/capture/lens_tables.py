"""Choosing the pinhole views of a lens, and sampling pycolmap's camera models into small tables.

`measure` runs in a child process. A table is (K, n, n): K quantities at n x n evenly spaced nodes that span a picture
from edge to edge. It is NaN where the lens model has no answer.
"""

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from splatworks.capture.lens_models import intrinsics
from splatworks.capture.types import Lens
from splatworks.errors import SplatworksError
from splatworks.geometry.camera import Camera

_NODES = 33  # cubic interpolation between these is good to a few hundredths of a pixel
_NODES_NEAR_RIM = 129  # where a model ends inside the picture, up to two cells along that rim are lost
_MAX_STRETCH = 1.66  # tan(a) / a at 60 degrees: a single view would spend its pixels on the edges beyond this
FACE_REACH = 1.08  # the tangent of half a face's field of view; past 1, so that faces overlap
FACE_FROM_CAM = np.array(  # front, right, left, down, up, back
    [
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
        [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[-1, 0, 0], [0, 1, 0], [0, 0, -1]],
    ],
    dtype=np.float64,
)


@dataclass(frozen=True, eq=False)
class LensTables:
    """What is known of one lens.

    Attributes:
        faces: its pinhole views, posed in the frame of the photo's camera.
        pixel_tables: for each face, the photo's x and y that it sees. Empty for a lens with a closed form.
        ray_table: the unit ray that the photo sees. None for a lens with a closed form.
        min_cosine: rays further from the axis are not seen, even if the model folds them back into the picture.
    """

    faces: list[Camera]
    pixel_tables: list[np.ndarray]
    ray_table: np.ndarray | None = None
    min_cosine: float = -1.0

    def to_json(self) -> dict[str, Any]:
        assert self.ray_table is not None
        tables = [self.ray_table, *self.pixel_tables]
        return {
            "faces": [vars(face) for face in self.faces],
            "tables": [(table.shape, base64.b64encode(table.astype("<f4").tobytes()).decode()) for table in tables],
            "min_cosine": self.min_cosine,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "LensTables":
        tables = [np.frombuffer(base64.b64decode(text), "<f4").reshape(shape) for shape, text in fields["tables"]]
        return cls([Camera(**face) for face in fields["faces"]], tables[1:], tables[0], fields["min_cosine"])


def face_camera(lens: Lens, face_from_cam: np.ndarray, low: np.ndarray, high: np.ndarray) -> Camera:
    """The view with the lens's focal length whose x / z and y / z run from `low` to `high`, each (2,)."""
    fx, fy, cx, cy = intrinsics(lens)
    # Shifting by whole pixels keeps the middle of the picture on its own pixel centres, and so sharp.
    first = np.floor(low * (fx, fy) + (cx, cy))
    width, height = np.maximum(np.ceil(high * (fx, fy) + (cx, cy)) - first, 1)
    pose = np.eye(4)
    pose[:3, :3] = face_from_cam
    return Camera(width, height, fx, fy, cx - first[0], cy - first[1], pose)


def measure(lenses: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    """The LensTables as JSON for each Lens as JSON. `names` holds a photo of each lens, for messages."""
    return [_measure(Lens(**fields), name).to_json() for fields, name in zip(lenses, names, strict=True)]


def _measure(lens: Lens, name: str) -> LensTables:
    import pycolmap

    model = pycolmap.Camera(model=lens.model, width=lens.width, height=lens.height, params=lens.params)
    fold = _fold_cosine(model, lens)
    for count in _NODES, _NODES_NEAR_RIM:
        pixels = _nodes(lens.width, lens.height, count)
        rays = model.cam_ray_from_img(pixels)
        seen = (np.abs(model.img_from_cam(rays) - pixels).max(axis=1) < 0.01) & (rays[:, 2] > fold)
        rays[~seen] = np.nan
        wide = seen.any() and _stretch(lens, pixels[seen], rays[seen]) > _MAX_STRETCH
        if seen.all() and not wide:
            break
    if seen.mean() < 0.1:
        raise SplatworksError(
            f"{name}: its {lens.model} lens {lens.params} describes almost none of a {lens.width} x {lens.height} "
            "picture. Check the order and units of the parameters, or calibrate again."
        )
    faces = _faces(lens, rays[seen], wide)
    min_cosine = max(fold, math.cos(math.acos(min(rays[seen, 2].min(), 1)) + 0.03))
    return LensTables(faces, [_pixel_table(model, face) for face in faces], rays.T.reshape(3, count, count), min_cosine)


def _nodes(width: int, height: int, count: int) -> np.ndarray:
    """(count * count, 2) pixel positions, row by row."""
    return np.stack(np.meshgrid(np.linspace(0, width, count), np.linspace(0, height, count)), axis=-1).reshape(-1, 2)


def _fold_cosine(model: Any, lens: Lens) -> float:
    """The cosine of the angle from the axis at which the picture of a ray stops moving outwards."""
    angles = np.radians(np.arange(0, 90, 0.25))
    turns = np.arange(8)[:, None] * math.tau / 8
    rays = np.broadcast_arrays(np.sin(angles) * np.cos(turns), np.sin(angles) * np.sin(turns), np.cos(angles))
    pixels = model.img_from_cam(np.stack(rays, axis=-1).reshape(-1, 3)).reshape(8, -1, 2)
    outwards = (np.diff(np.linalg.norm(pixels - intrinsics(lens)[2:], axis=-1)) > 0).all(axis=0)
    return 0.0 if outwards.all() else math.cos(angles[np.argmin(outwards)])


def _stretch(lens: Lens, pixels: np.ndarray, rays: np.ndarray) -> float:
    """How many times further from the principal point one pinhole view would reach than the photo does."""
    fx, fy, cx, cy = intrinsics(lens)
    reach = np.hypot(*((pixels - (cx, cy)) / (fx, fy)).T).max()
    return float(np.hypot(*(rays[:, :2] / rays[:, 2:]).T).max() / max(reach, 1e-9))


def _faces(lens: Lens, rays: np.ndarray, wide: bool) -> list[Camera]:
    """One view, or the faces of a cube, cropped to the (M, 3) rays that the photo sees."""
    faces = []
    for index in np.unique(np.argmax(rays @ FACE_FROM_CAM[:, 2].T, axis=1)) if wide else [0]:
        local = rays @ FACE_FROM_CAM[index].T
        if wide:
            local = local[np.abs(local[:, :2]).max(axis=1) <= FACE_REACH * local[:, 2]]
        plane = local[:, :2] / local[:, 2:]
        faces.append(face_camera(lens, FACE_FROM_CAM[index], plane.min(axis=0), plane.max(axis=0)))
    return faces


def _pixel_table(model: Any, face: Camera) -> np.ndarray:
    for count in _NODES, _NODES_NEAR_RIM:
        plane = (_nodes(face.width, face.height, count) - (face.cx, face.cy)) / (face.fx, face.fy)
        rays = np.column_stack([plane, np.ones(len(plane))]) @ face.cam_from_world[:3, :3]
        rays[:, 2] = np.maximum(rays[:, 2], 1e-6)  # a side face may end a fraction of a pixel behind the camera
        pixels = model.img_from_cam(rays)
        if np.isfinite(pixels).all():
            break
    return pixels.T.reshape(2, count, count)
