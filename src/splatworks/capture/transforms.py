"""Reading `transforms.json` as nerfstudio, instant-ngp and NeRF-synthetic write it, and 3DGS's `cameras.json`."""

import json
import math
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from splatworks.capture.assemble import (
    PictureIndex,
    attach_pictures,
    clean_name,
    image_folder,
    in_range,
    invert_pose,
    pictures_around,
    settle,
)
from splatworks.capture.lens_models import checked_lens
from splatworks.capture.limits import MAX_JSON_BYTES, MAX_PHOTOS, MAX_POINTS, check_bytes, check_count
from splatworks.capture.names import child, entries
from splatworks.capture.picture_files import UNREAD_FILES, UnreadablePicture, picture_size, without_suffix
from splatworks.capture.types import IN_NO_SPLIT, Capture, Lens, Photo, Points
from splatworks.errors import SplatworksError
from splatworks.progress import log

_FLIP_Y_AND_Z = np.array([1.0, -1.0, -1.0, 1.0])  # these files' cameras have y up and look along -z
_PERSPECTIVE = ("OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "PERSPECTIVE")
_FISHEYE = ("OPENCV_FISHEYE", "FISHEYE", "SIMPLE_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE")
_MAX_PATH = 1024  # characters
_RENDER_PASS = re.compile(r"_(depth|normal|alpha|disp)(_\d+)?$")


class _Frame(NamedTuple):
    """An entry of `frames`, whose `fields` fall back on the top of its file. `split` is train, test or unused."""

    where: str
    fields: Mapping[str, Any]
    path: Path
    split: str


def read_transforms(path: Path, test_path: Path | None = None, *, need_images: bool) -> Capture:
    """Read a camera file, and the one with its test split if there is one."""
    document = _load(path)
    frames = _frames(path, document)
    if test_path:
        tests = [frame._replace(split="test") for frame in _frames(test_path, _load(test_path))]
        tested = {frame.path for frame in tests}
        frames = [frame for frame in frames if frame.path not in tested] + tests
    if not frames:
        raise SplatworksError(f"{path} lists no frames. Export the cameras again.")
    if not any(frame.split == "train" for frame in frames):
        log.warning("%s keeps no picture for training, so its split is ignored.", path)
        frames = [frame._replace(split="train") for frame in frames]

    stated_dir = Path(os.path.commonpath([frame.path.parent for frame in frames]))
    image_dir = _locate(stated_dir, path.parent)
    names = [frame.path.relative_to(stated_dir).as_posix() for frame in frames]
    files = pictures_around(image_dir, names)
    index = PictureIndex(image_dir, files)

    photos, outcomes = [], list[Photo | str]()
    for frame, name in zip(frames, names, strict=True):
        with _explained(frame.where):
            lens = _lens(frame.fields, _size(frame, index.find(name), index))
            mask = frame.fields.get("mask_path")
            mask_path = _moved(_resolve(mask, path.parent), path.parent) if mask else None
            photo = Photo(clean_name(name), lens, np.eye(4), mask_path=mask_path, is_test=frame.split == "test")
            pose = _pose(frame.fields["transform_matrix"])
        photos.append(photo)
        if frame.split == "unused" and need_images:
            outcomes.append(IN_NO_SPLIT)
        else:
            outcomes.append(pose if isinstance(pose, str) else replace(photo, cam_from_world=pose))
    motion = {
        photo.name: _object_pose(frame.fields["object_matrix"])
        for photo, frame in zip(photos, frames, strict=True)
        if "object_matrix" in frame.fields
    }
    points = _points(path, document.get("ply_file_path"))
    capture = settle(Capture("transforms", photos, points, room_from_object=motion), outcomes, path)
    if not need_images:
        return capture
    posed = set(map(index.find, names))
    return attach_pictures(capture, image_dir, [f for f in files if f in posed or not _RENDER_PASS.search(f.stem)])


@contextmanager
def _explained(where: object) -> Iterator[None]:
    """Turn the errors of missing and mistyped entries into a message."""
    try:
        yield
    except KeyError as error:
        raise SplatworksError(f"{where} has no {error}. Add it, or export the cameras again.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise SplatworksError(f"{where} cannot be read: {error}. Correct it, or export the cameras again.") from None


def _load(path: Path) -> dict[str, Any]:
    check_bytes(path, MAX_JSON_BYTES)
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise SplatworksError(f"{path} holds text that is not UTF-8. Save or export it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SplatworksError(f"{path} is not valid JSON: {error}. Correct it, or export the cameras again.") from None
    if isinstance(document, list) and all(isinstance(entry, dict) and "img_name" in entry for entry in document):
        check_count(path, len(document), MAX_PHOTOS, "frames")
        with _explained(path):
            document = {"frames": [_frame_from_3dgs(entry) for entry in document]}
    frames = document.get("frames") if isinstance(document, dict) else None
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise SplatworksError(f"{path} has no list of 'frames'. Give a transforms.json, or a data set's folder.")
    check_count(path, len(frames), MAX_PHOTOS, "frames")
    return document


def _frame_from_3dgs(entry: dict[str, Any]) -> dict[str, Any]:
    matrix = np.column_stack([entry["rotation"], entry["position"]]).astype(np.float64) * _FLIP_Y_AND_Z
    lens = {"w": entry["width"], "h": entry["height"], "fl_x": entry["fx"], "fl_y": entry["fy"]}
    return {**lens, "file_path": f"images/{entry['img_name']}", "transform_matrix": matrix}


def _frames(path: Path, document: dict[str, Any]) -> list[_Frame]:
    def stated(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value is not None}

    def picture(name: object) -> Path:
        file = _resolve(name, path.parent)
        has_suffix = without_suffix(file.name) != file.name or UNREAD_FILES.fullmatch(file.name)
        return file if has_suffix else file.with_name(f"{file.name}.png")

    with _explained(path):
        train, val, test = (set(map(picture, document.get(f"{s}_filenames") or [])) for s in ("train", "val", "test"))
    frames, shared = [], stated(document)
    for number, entry in enumerate(document["frames"]):
        where = f"{path}, frame {number} ({entry.get('file_path', 'no file_path')})"
        with _explained(where):
            file = picture(entry.get("file_path") or f"{number:06d}")
        trains = file in train if train else file not in val
        split = "test" if file in test else "train" if trains else "unused"
        frames.append(_Frame(where, ChainMap(stated(entry), shared), file, split))
    return frames


def _resolve(name: object, root: Path) -> Path:
    if not isinstance(name, str) or "\0" in name or len(name) > _MAX_PATH:
        raise ValueError(f"{name!r:.200} is not a file name")
    os.fsencode(name)  # JSON can spell characters that no file name has
    return Path(os.path.normpath(root.resolve() / name.strip().replace("\\", "/")))


def _locate(folder: Path, root: Path) -> Path:
    """The folder; or its namesake beside the camera file, if it is another machine's or only a reduced copy is left."""
    if entries(folder):
        return folder
    for start in range(1, len(folder.parts)):  # the longest ending that is found
        *above, name = folder.parts[start:]
        if found := image_folder(reduce(child, above, root), name):
            return found
    return folder


def _moved(file: Path, root: Path) -> Path:
    """As `_locate`, for a file."""
    if file.is_file():
        return file
    folder = _locate(file.parent, root)
    return child(folder if folder.is_dir() else root, file.name)


def _size(frame: _Frame, file: Path, index: PictureIndex) -> tuple[float, float]:
    """The size that the intrinsics refer to. If unstated, the picture's or, failing that, a neighbour's."""
    if "w" in frame.fields and "h" in frame.fields:
        return _number(frame.fields, "w"), _number(frame.fields, "h")
    for candidate in chain([file], index.files.values()):
        with suppress(UnreadablePicture):
            return picture_size(candidate, upright=False)
    raise SplatworksError(
        f"{frame.where} has no 'w' and 'h', and there is no picture at {file} to take them from. "
        "Add the pictures, or their size."
    )


def _number(fields: Mapping[str, Any], key: str, default: float | None = None) -> float:
    value = fields[key] if default is None else fields.get(key, default)
    try:
        return float(value)
    except (ValueError, TypeError):
        raise ValueError(f"'{key}' is {value!r}, not a number") from None


def _focal(fields: Mapping[str, Any], axis: str, side: float) -> float | None:
    if f"fl_{axis}" in fields:
        return _number(fields, f"fl_{axis}")
    if f"camera_angle_{axis}" not in fields:
        return None
    angle = _number(fields, f"camera_angle_{axis}")
    if not 0 < angle < math.pi:
        raise ValueError(f"'camera_angle_{axis}' is {angle}, but must be in radians, between 0 and pi")
    return side / 2 / math.tan(angle / 2)


def _lens(fields: Mapping[str, Any], size: tuple[float, float]) -> Lens:
    width, height = size
    model = str(fields.get("camera_model", "OPENCV")).upper()
    if model == "EQUIRECTANGULAR" or fields.get("latlong") is True:
        return checked_lens("EQUIRECTANGULAR", width, height, size)
    if model not in _PERSPECTIVE + _FISHEYE:
        raise ValueError(f"the camera_model {model} is not OPENCV, OPENCV_FISHEYE or EQUIRECTANGULAR")
    focals = [f for f in (_focal(fields, "x", width), _focal(fields, "y", height)) if f is not None]
    if not focals:
        raise ValueError("it has no focal length, as 'fl_x' or 'camera_angle_x'")
    pinhole = focals[0], focals[-1], _number(fields, "cx", width / 2), _number(fields, "cy", height / 2)
    keys = "k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6"
    terms = {key: fields[key] for key in keys if key in fields}
    terms |= zip(keys, fields.get("distortion_params", ()), strict=False)
    k1, k2, k3, k4, p1, p2, k5, k6 = (_number(terms, key, 0.0) for key in keys)
    if model in _FISHEYE or str(fields.get("is_fisheye")).lower() in ("true", "1"):
        return checked_lens("OPENCV_FISHEYE", width, height, (*pinhole, k1, k2, k3, k4))
    if k4 and model != "FULL_OPENCV":
        raise ValueError("tools disagree on what 'k4' means unless camera_model is OPENCV_FISHEYE or FULL_OPENCV")
    if k3 or k4 or k5 or k6:
        return checked_lens("FULL_OPENCV", width, height, (*pinhole, k1, k2, p1, p2, k3, k4, k5, k6))
    if k1 or k2 or p1 or p2:
        return checked_lens("OPENCV", width, height, (*pinhole, k1, k2, p1, p2))
    return checked_lens("PINHOLE", width, height, pinhole)


def _object_pose(entry: Any) -> np.ndarray | str:
    """`room_from_object`, or the reason that there is none."""
    try:
        inverse = _pose(entry, np.ones(4))
    except ValueError:
        return "has an object_matrix that is not 3 or 4 rows of 4 numbers"
    return f"{inverse} (its object_matrix)" if isinstance(inverse, str) else np.linalg.inv(inverse)


def _pose(entry: Any, flip: np.ndarray = _FLIP_Y_AND_Z) -> np.ndarray | str:
    """`cam_from_world`, or the reason that there is none."""
    try:
        matrix = np.array(entry, np.float64).reshape(-1, 4)
    except (ValueError, TypeError, OverflowError):
        matrix = np.empty((0, 4))
    if len(matrix) not in (3, 4):
        raise ValueError("its transform_matrix is not 3 or 4 rows of 4 numbers")
    if (np.abs(matrix[3:, :3]) > 1e-4).any():
        return "has a pose whose last row is not 0 0 0 1, as if it were transposed"
    return invert_pose(matrix[:3] * flip)


def _points(source: Path, name: object) -> Points | None:
    if not name:
        return None
    with _explained(source):
        path = _moved(_resolve(name, source.parent), source.parent)
    if not path.is_file():
        log.warning("%s names the points %s, which are missing.", source, path)
        return None
    from splatworks.formats.ply import read_vertices

    vertices, _ = read_vertices(path)
    check_count(path, len(vertices), MAX_POINTS, "points", "Thin the point cloud")
    columns = set(vertices.dtype.names or ())
    if not columns >= {"x", "y", "z"}:
        raise SplatworksError(f"{path} has no x, y and z. Give a point cloud, or remove ply_file_path from {source}.")
    xyz = np.column_stack([vertices[axis] for axis in "xyz"]).astype(np.float64)
    rgb = np.full(xyz.shape, 128.0)
    if columns >= {"red", "green", "blue"}:
        rgb = np.nan_to_num(np.column_stack([vertices[channel] for channel in ("red", "green", "blue")]))
        top = rgb.max(initial=0)
        rgb = rgb * (255.0 if rgb.dtype.kind == "f" and top <= 1 else 1 / 257 if top > 255 else 1.0)
    finite = in_range(xyz)
    return Points(xyz[finite], rgb[finite].round().clip(0, 255).astype(np.uint8)) if finite.any() else None
