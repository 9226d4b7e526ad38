"""Between a photo's real lens and the pinhole views that the renderer draws.

Distorted lenses are measured once, by pycolmap in a child process, and interpolated from small tables after that.
Pinhole lenses and panoramas need no child.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from splatworks.capture.lens_models import intrinsics, is_pinhole
from splatworks.capture.lens_tables import FACE_FROM_CAM, FACE_REACH, LensTables, face_camera
from splatworks.capture.resample import Warp
from splatworks.capture.types import Lens, Photo, View
from splatworks.geometry.camera import Camera

_measured: dict[Lens, LensTables] = {}
_measuring = threading.Lock()


def prepare_lenses(photos: Iterable[Photo]) -> None:
    """Measure all the photos' lenses in one child process. Without this, each starts its own when first used."""
    _prepare({photo.lens: photo.name for photo in photos})


def views_of(photo: Photo) -> list[View]:
    """The pinhole views that together cover the photo, at the focal length of its centre."""
    prepare_lenses([photo])
    faces = _measured[photo.lens].faces
    return [View(photo, replace(face, cam_from_world=face.cam_from_world @ photo.cam_from_world)) for face in faces]


def through_lens(photo: Photo, rendered: Sequence[np.ndarray]) -> np.ndarray:
    """The picture (lens.height, lens.width, C) that the photo's lens would take.

    `rendered` holds one float32 picture (H, W, C) for each of `views_of(photo)`. Pixels outside `coverage` are 0.
    """
    sizes = [(view.camera.height, view.camera.width) for view in views_of(photo)]
    if [picture.shape[:-1] for picture in rendered] != sizes:
        raise ValueError(f"expected (H, W, C) pictures of sizes {sizes}; got {[p.shape for p in rendered]}")
    if is_pinhole(photo.lens):
        return rendered[0]
    result = np.zeros((photo.lens.height, photo.lens.width, rendered[0].shape[2]), np.float32)
    for picture, (window, warp) in zip(rendered, _photo_warps(photo.lens), strict=True):
        for channel in range(picture.shape[2]):
            plane = np.ascontiguousarray(picture[..., channel], np.float32)
            warped = warp.apply(plane).clip(plane.min(), plane.max())  # the filter overshoots at edges
            np.copyto(result[window][..., channel], warped, where=warp.valid)
    return result


def warps_of(photos: Iterable[Photo]) -> list[object]:
    """While this is held, `through_lens` and `coverage` do not work out these photos' warps again."""
    prepare_lenses(photos := list(photos))
    return [_photo_warps(photo.lens) for photo in photos if not is_pinhole(photo.lens)]


def coverage(photo: Photo) -> np.ndarray | None:
    """Which of the photo's pixels some view sees, (H, W) bool. None if all are seen."""
    if is_pinhole(photo.lens):
        return None
    prepare_lenses([photo])
    covered = np.zeros((photo.lens.height, photo.lens.width), bool)
    for window, warp in _photo_warps(photo.lens):
        covered[window] |= warp.valid
    return None if covered.all() else covered


def rays(lens: Lens, xy: np.ndarray) -> np.ndarray:
    """Unit directions (M, 3) in the camera's frame for pixel positions (M, 2). NaN where the lens sees nothing."""
    x, y = np.asarray(xy, np.float64).T
    table = _tables_of(lens).ray_table
    if table is None:
        directions = _closed_form_rays(lens, x, y)
    else:
        count = table.shape[1]
        columns, across = _cubic(x / lens.width, count)
        rows, down = _cubic(y / lens.height, count)
        directions = np.zeros((3, len(x)))
        for i, j in np.ndindex(4, 4):
            directions += table[:, rows + i, columns + j] * (down[i] * across[j])
    return (directions / np.linalg.norm(directions, axis=0)).T


def view_warp(view: View, width: int, height: int) -> tuple[tuple[int, int], Warp]:
    """How to cut a view for use at this size: the (width, height) to decode its photo at, and the warp from that.

    Where the photo has the pixels, the warp gives up to twice the size, so that shrinking removes its blur.
    """
    lens = view.photo.lens
    faces = _tables_of(lens).faces
    axis = view.photo.cam_from_world[:3, :3] @ view.camera.cam_from_world[2, :3]
    index = int(np.argmax([face.cam_from_world[2, :3] @ axis for face in faces]))
    face = faces[index]
    full_size = max(width, face.width), max(height, face.height)
    size = full_size if width > 0.6 * face.width else (2 * width, 2 * height)
    factor = face.width / size[0]
    if abs(factor - round(factor)) < 0.05 or factor < 1:  # whole factors decode faster
        factor = max(1, round(factor))
    photo_size = max(1, round(lens.width / factor)), max(1, round(lens.height / factor))
    return photo_size, _view_warp(lens, index, size, photo_size)


def _tables_of(lens: Lens) -> LensTables:
    _prepare({lens: "a photo"})
    return _measured[lens]


def _prepare(names: dict[Lens, str]) -> None:
    with _measuring:
        distorted = []
        for lens in (lens for lens in names if lens not in _measured):
            if is_pinhole(lens):
                _measured[lens] = LensTables([Camera(lens.width, lens.height, *intrinsics(lens))], [])
            elif lens.model == "EQUIRECTANGULAR":
                reach = np.full(2, FACE_REACH)
                _measured[lens] = LensTables([face_camera(lens, turn, -reach, reach) for turn in FACE_FROM_CAM], [])
            else:
                distorted.append(lens)
        if distorted:
            from splatworks.capture.child import run_child

            request = {"lenses": [vars(lens) for lens in distorted], "names": [names[lens] for lens in distorted]}
            answers = run_child("splatworks.capture.lens_tables", "measure", **request)
            _measured.update(zip(distorted, map(LensTables.from_json, answers), strict=True))


def _closed_form_rays(lens: Lens, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Directions (3, ...) of a pinhole lens or a panorama. Tables cannot follow a panorama's seam and poles."""
    fx, fy, cx, cy = intrinsics(lens)
    u, v = (x - cx) / fx, (y - cy) / fy
    parts = (u, v, np.ones_like(u)) if is_pinhole(lens) else (np.cos(v) * np.sin(u), np.sin(v), np.cos(v) * np.cos(u))
    return np.stack(np.broadcast_arrays(*parts))


def _cubic(fractions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For (M,) positions from 0 to 1 along `count` nodes: the first of four nodes (M,), and their weights (4, M)."""
    position = fractions * (count - 1)
    first = np.clip(np.nan_to_num(position) - 1, 0, count - 4).astype(np.intp)
    a, b, c, d = position - first - np.arange(4)[:, None]
    return first, np.stack([-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6])


def _expand(table: np.ndarray, width: int, height: int) -> np.ndarray:
    """A table (K, n, n) at every pixel centre of a picture, (K, height, width) float32."""
    for axis, size in (2, width), (1, height):
        first, weights = _cubic((np.arange(size) + 0.5) / size, table.shape[axis])
        weights = weights.astype(np.float32).reshape(4, size, *[1] * (2 - axis))
        table = np.asarray(sum(table.take(first + i, axis) * weights[i] for i in range(4)))
    return table


def _centres(width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Pixel centres: x (1, width) and y (height, 1)."""
    return np.arange(width, dtype=np.float32)[None] + 0.5, np.arange(height, dtype=np.float32)[:, None] + 0.5


def _shared_while_held[T](make: Callable[..., T]) -> Callable[..., T]:
    """A rig comes back to all its lenses in every frame, so it holds their warps. Photos need only the last few."""
    held = WeakValueDictionary[Any, T]()
    return lambda *key: held.get(key) or held.setdefault(key, make(*key))


class _Warps(list[tuple[tuple[slice, slice], Warp]]):
    """A plain list cannot be referred to weakly."""


@lru_cache(maxsize=6)  # the faces of one panorama
@_shared_while_held
def _view_warp(lens: Lens, index: int, size: tuple[int, int], photo_size: tuple[int, int]) -> Warp:
    tables = _measured[lens]
    face = tables.faces[index].resized(*size)
    u, v = _centres(*size)
    u, v = (u - face.cx) / face.fx, (v - face.cy) / face.fy
    rx, ry, rz = (a * u + b * v + c for a, b, c in face.cam_from_world[:3, :3].T.tolist())
    panorama = not tables.pixel_tables
    if panorama:
        fx, fy, cx, cy = intrinsics(lens)
        x, y = np.arctan2(rx, rz) * fx + cx, np.arctan2(ry, np.hypot(rx, rz)) * fy + cy
        valid = np.ones(x.shape, bool)
    else:
        x, y = _expand(tables.pixel_tables[index], *size)
        valid = (x >= 0) & (x <= lens.width) & (y >= 0) & (y <= lens.height)
        valid &= rz >= tables.min_cosine * np.sqrt(u * u + v * v + 1)
    return Warp.of(x * (photo_size[0] / lens.width), y * (photo_size[1] / lens.height), valid, wraps=panorama)


@lru_cache(maxsize=2)
@_shared_while_held
def _photo_warps(lens: Lens) -> _Warps:
    """For each face, the window of the photo that it fills, and how."""
    tables = _measured[lens]
    if tables.ray_table is None:
        directions = _closed_form_rays(lens, *_centres(lens.width, lens.height))
    else:
        directions = _expand(tables.ray_table, lens.width, lens.height)

    def along(axis: np.ndarray) -> np.ndarray:
        index = np.argmax(np.abs(axis))  # faces are those of a cube
        return directions[index] * float(axis[index])

    nearest = np.maximum.reduce([along(face.cam_from_world[2, :3]) for face in tables.faces])
    warps = _Warps()
    for face in tables.faces:
        rx, ry, rz = map(along, face.cam_from_world[:3, :3])
        with np.errstate(divide="ignore", invalid="ignore"):
            x, y = rx / rz * face.fx + face.cx, ry / rz * face.fy + face.cy
        valid = (rz == nearest) & (x >= 0) & (x <= face.width) & (y >= 0) & (y <= face.height)
        rows, columns = (slice(hit.argmax(), len(hit) - hit[::-1].argmax()) for hit in (valid.any(1), valid.any(0)))
        warps.append(((rows, columns), Warp.of(x[rows, columns], y[rows, columns], valid[rows, columns])))
    return warps
