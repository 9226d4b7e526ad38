"""Reading and writing COLMAP models, without pycolmap: starting it costs more than reading a model."""

import json
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from splatworks.capture import colmap_files
from splatworks.capture.assemble import attach_pictures, clean_name, in_range, settle
from splatworks.capture.colmap_files import CAMERA, COUNT, IMAGE, KEYPOINT, POINT, ImageRecord
from splatworks.capture.lens_models import MODEL_IDS
from splatworks.capture.limits import MAX_JSON_BYTES, MAX_MODEL_BYTES, check_bytes
from splatworks.capture.types import Capture, Photo, Points, Tracks
from splatworks.errors import SplatworksError
from splatworks.files import atomic

_UPRIGHT = "upright.json"  # ours: the photos whose poses are for the picture after EXIF rotation, unlike COLMAP's


def is_model(folder: Path) -> bool:
    """Whether the folder holds the cameras or the images of a COLMAP model."""
    return any((folder / name).is_file() for name in ("cameras.bin", "images.bin", "cameras.txt"))


def count_images(model_dir: Path) -> int:
    """How many images a model poses."""
    return _parse(model_dir, "images", colmap_files.stated_count, lambda path: len(colmap_files.images_from_text(path)))


def read_colmap(model_dir: Path, image_dir: Path | None) -> Capture:
    """Read a binary or text model. With `image_dir`, photos get their files and lenses follow the files' sizes."""
    lenses = _parse(model_dir, "cameras", colmap_files.cameras_from_binary, colmap_files.cameras_from_text)
    images = _parse(model_dir, "images", colmap_files.images_from_binary, colmap_files.images_from_text)
    poses = _matrices(np.array([image.pose for image in images]).reshape(-1, 7))
    photos, upright = [], _upright_names(model_dir / _UPRIGHT)
    for image, pose in zip(images, poses, strict=True):
        if image.camera_id not in lenses:
            raise SplatworksError(
                f"{model_dir}: {image.name} was taken with a camera that the model lacks (camera {image.camera_id} "
                "is not listed). Export the whole model again."
            )
        if not clean_name(image.name):
            raise SplatworksError(f"{model_dir} has an image without a name. Export the model again.")
        photos.append(Photo(clean_name(image.name), lenses[image.camera_id], pose, upright=image.name in upright))
    points = None
    if any((model_dir / name).is_file() for name in ("points3D.bin", "points3D.txt")):
        records = _parse(model_dir, "points3D", colmap_files.points_from_binary, colmap_files.points_from_text)
        points = _points(records, images)
    sound = in_range(poses.reshape(-1, 16))
    outcomes = [photo if is_sound else "has an invalid pose" for photo, is_sound in zip(photos, sound, strict=True)]
    capture = settle(Capture("colmap", photos, points), outcomes, model_dir)
    return capture if image_dir is None else attach_pictures(capture, image_dir)


def write_colmap(model_dir: Path, photos: Sequence[Photo], points: Points | None = None) -> None:
    """Write a binary model, in which photos with equal lenses share a camera. Tracks index into `photos`."""
    points = points or Points(np.empty((0, 3)), np.empty((0, 3), np.uint8))
    tracks = points.tracks or Tracks(np.empty(0, int), np.empty(0, int), np.empty((0, 2)))
    camera_ids = {lens: index + 1 for index, lens in enumerate(dict.fromkeys(photo.lens for photo in photos))}
    cameras = [COUNT.pack(len(camera_ids))]
    for lens, camera_id in camera_ids.items():
        cameras.append(CAMERA.pack(camera_id, MODEL_IDS[lens.model], lens.width, lens.height))
        cameras.append(struct.pack(f"<{len(lens.params)}d", *lens.params))

    order = np.argsort(tracks.photo, kind="stable")
    seen_in, seen = tracks.photo[order], tracks.point[order].astype(np.int64)
    keypoints = np.empty(len(order), KEYPOINT)
    keypoints["xy"], keypoints["point_id"] = tracks.xy[order], seen + 1
    starts = np.searchsorted(seen_in, np.arange(len(photos) + 1))
    images = [COUNT.pack(len(photos))]
    for index, photo in enumerate(photos):
        pose, own = photo.cam_from_world, keypoints[starts[index] : starts[index + 1]]
        images.append(IMAGE.pack(index + 1, *_wxyz(pose[:3, :3]), *pose[:3, 3], camera_ids[photo.lens]))
        images += [_encoded(photo.name), b"\0", COUNT.pack(len(own)), own.tobytes()]
    sightings = np.column_stack([seen_in + 1, np.arange(len(order)) - starts[seen_in]])

    contents = {"cameras": cameras, "points3D": _points_bytes(points, seen, sightings), "images": images}
    files = {f"{name}.bin": parts for name, parts in contents.items()}
    if upright := [_encoded(photo.name).decode() for photo in photos if photo.upright]:
        files[_UPRIGHT] = [json.dumps(upright).encode()]
    try:
        for stale in "rigs.bin", "frames.bin", _UPRIGHT:  # COLMAP would take the poses from the first two
            (model_dir / stale).unlink(missing_ok=True)
        for name, parts in files.items():
            with atomic(model_dir / name) as partial:
                partial.write_bytes(b"".join(parts))
    except OSError as error:
        raise SplatworksError(f"{model_dir} cannot be written: {error.strerror}. Choose another folder.") from None


def _encoded(name: str) -> bytes:
    """Names that are not valid text stay distinct."""
    return name.encode(errors="backslashreplace").replace(b"\\udc", b"%")


def _upright_names(path: Path) -> set[str]:
    if not path.is_file():
        return set()
    check_bytes(path, MAX_JSON_BYTES)
    try:
        return set(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError):
        raise SplatworksError(f"{path} is not a list of names. Copy the model again.") from None


def _parse[T](model_dir: Path, name: str, binary: Callable[[Path], T], text: Callable[[Path], T]) -> T:
    path = model_dir / f"{name}.bin"
    if not path.is_file() and path.with_suffix(".txt").is_file():
        path = path.with_suffix(".txt")
    try:
        check_bytes(path, MAX_MODEL_BYTES)
        return binary(path) if path.suffix == ".bin" else text(path)
    except UnicodeDecodeError:
        raise SplatworksError(f"{path} holds text that is not UTF-8. Save or export it as UTF-8.") from None
    except (ValueError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SplatworksError(f"{path} cannot be read: {cause}. Export the COLMAP model again.") from None


def _points(records: np.ndarray, images: list[ImageRecord]) -> Points | None:
    records = records[in_range(records["xyz"])]
    if not len(records) or not images:
        return None
    order = np.argsort(records["id"], kind="stable")
    ids = records["id"][order]
    wanted = np.concatenate([image.keypoints["point_id"] for image in images])
    xy = np.concatenate([image.keypoints["xy"] for image in images])
    photo = np.repeat(np.arange(len(images)), [len(image.keypoints) for image in images])
    point = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
    known = np.flatnonzero((ids[point] == wanted) & in_range(xy[:, :1]) & in_range(xy[:, 1:]))
    tracks = Tracks(point[known], photo[known], xy.take(known, axis=0)) if len(known) else None
    return Points(records["xyz"][order], records["rgb"][order], tracks)


def _points_bytes(points: Points, seen: np.ndarray, sightings: np.ndarray) -> list[bytes]:
    """points3D.bin, given for M sightings the point's index (M,) and the image id and keypoint index (M, 2)."""
    count = len(points.xyz)
    records = np.empty(count, POINT)
    records["id"], records["xyz"], records["rgb"], records["error"] = np.arange(count) + 1, points.xyz, points.rgb, -1
    records["track_length"] = lengths = np.bincount(seen, minlength=count)
    spans = np.column_stack([np.full(count, POINT.itemsize), 8 * lengths]).ravel()
    in_track = np.repeat(np.tile([False, True], count), spans)
    data = np.empty(len(in_track), np.uint8)
    data[~in_track] = records.view(np.uint8)
    data[in_track] = sightings[np.argsort(seen, kind="stable")].astype("<u4").ravel().view(np.uint8)
    return [COUNT.pack(count), data.tobytes()]


def _matrices(poses: np.ndarray) -> np.ndarray:
    """(N, 4, 4) from (N, 7) wxyz and translation. A zero quaternion gives NaN."""
    matrices = np.tile(np.eye(4), (len(poses), 1, 1))
    with np.errstate(all="ignore"):
        w, x, y, z = poses[:, :4].T / np.linalg.norm(poses[:, :4], axis=1)
        cross = np.array([[0 * w, -z, y], [z, 0 * w, -x], [-y, x, 0 * w]]).transpose(2, 0, 1)
        matrices[:, :3, :3] += 2 * (w[:, None, None] * cross + cross @ cross)
    matrices[:, :3, 3] = poses[:, 4:]
    return matrices


def _wxyz(rotation: np.ndarray) -> np.ndarray:
    """The unit quaternion of a (3, 3) rotation, from the best-conditioned row of 4 q q^T."""
    skew, trace = rotation - rotation.T, np.trace(rotation)
    outer = np.empty((4, 4))
    outer[0] = outer[:, 0] = 1 + trace, skew[2, 1], skew[0, 2], skew[1, 0]
    outer[1:, 1:] = rotation + rotation.T + (1 - trace) * np.eye(3)
    row = outer[np.argmax(outer.diagonal())]
    return row / np.copysign(np.linalg.norm(row), row[0])
