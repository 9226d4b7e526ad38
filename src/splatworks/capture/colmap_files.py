"""Parsers for the three files of a COLMAP model, in binary and text. They raise ValueError with the cause.

Rigs and frames are not read, because each image also states its full pose. Nor are the tracks in points3D, which
repeat what the images say.
"""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from splatworks.capture.lens_models import MODELS, checked_lens
from splatworks.capture.limits import MAX_LINE, MAX_PHOTOS, MAX_POINTS, check_count
from splatworks.capture.types import Lens

COUNT = struct.Struct("<Q")
CAMERA = struct.Struct("<IiQQ")  # id, model, width, height
IMAGE = struct.Struct("<I7dI")  # id, wxyz, translation, camera
KEYPOINT = np.dtype([("xy", "<f8", 2), ("point_id", "<i8")])
POINT = np.dtype([("id", "<i8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track_length", "<u8")])


class ImageRecord(NamedTuple):
    """An image: `pose` is wxyz and the translation, and `keypoints` is an array of KEYPOINT."""

    name: str
    pose: tuple[float, ...]
    camera_id: int
    keypoints: np.ndarray


def stated_count(path: Path) -> int:
    """How many records a binary file claims to have."""
    with path.open("rb") as file:
        return int.from_bytes(file.read(COUNT.size), "little")


def _read_bytes(path: Path, limit: int, things: str) -> bytes:
    """A binary file, unless its count rules it out."""
    count = stated_count(path)
    if count * CAMERA.size > path.stat().st_size:  # no record is shorter
        raise ValueError("it is cut short or damaged")
    check_count(path, count, limit, things)
    return path.read_bytes()


class _Cursor:
    """Reads through a binary file, and never trusts a count beyond the bytes that are left."""

    def __init__(self, data: bytes) -> None:
        self.data, self.offset = data, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.data) - self.offset:
            raise ValueError("it is cut short or damaged")
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def unpack(self, layout: struct.Struct) -> tuple:
        return layout.unpack(self.take(layout.size))

    def records(self) -> Iterator[int]:
        yield from range(self.unpack(COUNT)[0])
        if self.offset != len(self.data):
            raise ValueError("it has more data than its count states")


def cameras_from_binary(path: Path) -> dict[int, Lens]:
    cursor, lenses = _Cursor(_read_bytes(path, MAX_PHOTOS, "cameras")), {}
    for _ in cursor.records():
        camera_id, model_id, width, height = cursor.unpack(CAMERA)
        if not 0 <= model_id < len(MODELS):
            raise ValueError(f"camera {camera_id} has the unknown model number {model_id}")
        model = MODELS[model_id]
        params = cursor.unpack(struct.Struct(f"<{model.param_count}d"))
        lenses[camera_id] = checked_lens(model.name, width, height, params)
    return lenses


def images_from_binary(path: Path) -> list[ImageRecord]:
    cursor, images = _Cursor(_read_bytes(path, MAX_PHOTOS, "images")), []
    for _ in cursor.records():
        fields = cursor.unpack(IMAGE)
        name = cursor.take(cursor.data.find(b"\0", cursor.offset) - cursor.offset).decode("utf-8-sig")
        cursor.take(1)
        keypoints = np.frombuffer(cursor.take(cursor.unpack(COUNT)[0] * KEYPOINT.itemsize), KEYPOINT)
        images.append(ImageRecord(name, fields[1:8], fields[8], keypoints[keypoints["point_id"] >= 0]))
    return images


def points_from_binary(path: Path) -> np.ndarray:
    """An array with the fields `id`, `xyz` and `rgb`."""
    data, size, read_count = _read_bytes(path, MAX_POINTS, "points"), POINT.itemsize, COUNT.unpack_from
    starts, offset = [], COUNT.size
    try:
        for _ in range(read_count(data)[0]):
            starts.append(offset)
            offset += size + 8 * read_count(data, offset + size - 8)[0]
    except (struct.error, OverflowError):
        offset = -1
    if offset != len(data):
        raise ValueError("it is cut short or damaged")
    if not starts:
        return np.empty(0, POINT)
    return np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), size)[starts].view(POINT)[:, 0]


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that hold data, with their numbers."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), start=1):
            check_count(path, len(line), MAX_LINE, "characters in a line", "Export the model again")
            if (line := line.strip()) and line[0] != "#":
                yield number, line


def cameras_from_text(path: Path) -> dict[int, Lens]:
    lenses = {}
    for number, line in _lines(path):
        try:
            camera_id, model, width, height, *params = line.split()
            if int(camera_id) in lenses:
                raise ValueError(f"camera {camera_id} is listed twice")
            lenses[int(camera_id)] = checked_lens(model.upper(), float(width), float(height), tuple(map(float, params)))
        except ValueError as error:
            raise ValueError(f"line {number} is not a valid 'CAMERA_ID MODEL WIDTH HEIGHT PARAMS': {error}") from None
        check_count(path, len(lenses), MAX_PHOTOS, "cameras")
    return lenses


def images_from_text(path: Path) -> list[ImageRecord]:
    images: list[ImageRecord] = []
    after_pose = False
    # Editors add and drop blank lines, so keypoints are told from poses by their content, not by their position.
    for number, line in _lines(path):
        try:
            numbers = np.array(line.split(), np.float64)
        except ValueError:
            numbers = None
        try:
            if numbers is None or len(numbers) == 10:
                _, qw, qx, qy, qz, x, y, z, camera_id, name = line.split(maxsplit=9)
                pose = tuple(map(float, (qw, qx, qy, qz, x, y, z)))
                images.append(ImageRecord(name, pose, int(camera_id), np.empty(0, KEYPOINT)))
                after_pose = True
            elif after_pose and len(numbers) % 3 == 0:
                rows = numbers.reshape(-1, 3)
                rows = rows[(rows[:, 2] >= 0) & (rows[:, 2] < 2.0**63)]
                keypoints = np.empty(len(rows), KEYPOINT)
                keypoints["xy"], keypoints["point_id"] = rows[:, :2], rows[:, 2]
                images[-1], after_pose = images[-1]._replace(keypoints=keypoints), False
            else:
                raise ValueError
        except ValueError:
            raise ValueError(
                f"line {number} is neither 'IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME' "
                "nor the 'X Y POINT3D_ID' triples that follow it"
            ) from None
        check_count(path, len(images), MAX_PHOTOS, "images")
    return images


def points_from_text(path: Path) -> np.ndarray:
    """An array with the fields `id`, `xyz` and `rgb`."""
    lines = (line for _, line in _lines(path))
    layout = np.dtype([("id", "i8"), ("xyz", "f8", 3), ("rgb", "u1", 3)])
    if (first := next(lines, None)) is None:
        return np.empty(0, layout)
    try:
        points = np.loadtxt(chain([first], islice(lines, MAX_POINTS)), layout, usecols=range(7), ndmin=1)
    except UnicodeDecodeError:
        raise
    except ValueError as error:
        raise ValueError(f"a row is not 'POINT3D_ID X Y Z R G B ...': {str(error).rstrip('.')}") from None
    check_count(path, len(points), MAX_POINTS, "points")
    return points
