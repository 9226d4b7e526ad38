"""What every data set reader ends with: putting photos in order and pairing them with their files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from splatworks.capture.lens_models import resize_lens
from splatworks.capture.limits import MAX_COORDINATE
from splatworks.capture.masks import find_masks
from splatworks.capture.names import child, entries, folded, wrapped_folder
from splatworks.capture.picture_files import UnreadablePicture, fitting_grid, list_photos, without_suffix
from splatworks.capture.types import MISSING, NO_POSE, Capture, Photo, Tracks
from splatworks.errors import SplatworksError


def clean_name(name: str) -> str:
    """A path from a file as a photo's name: forward slashes, and nothing that would lead out of a folder."""
    parts = name.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", "..") and not part.endswith(":"))


def image_folder(root: Path, name: str = "images") -> Path | None:
    """`root / name`, or else its largest reduced copy, such as `images_2`, if it holds anything."""
    factors = {}
    for folder in entries(root):
        base, _, factor = folder.name.rpartition("_")
        if folded(folder.name) == folded(name):
            factors[folder] = 0
        elif folded(base) == folded(name) and factor.isdecimal():
            factors[folder] = int(factor)
    ordered = sorted(factors, key=factors.__getitem__)
    return next((folder for folder in ordered if entries(folder)), None)


def photo_folder(source: Path) -> Path:
    """Where the photos are in a folder that has no poses."""
    while not (images := image_folder(source)) and (inner := wrapped_folder(source)):
        source = inner
    return images or source


def pictures_around(root: Path, names: Sequence[str]) -> list[Path]:
    """The pictures in just those folders under `root` that the photos' names lead to."""
    folders = {reduce(child, folder.split("/"), root) for folder in {name.rpartition("/")[0] for name in names}}
    return [file for folder in sorted(folders) for file in list_photos(folder, nested=False)]


def in_range(xyz: np.ndarray) -> np.ndarray:
    """Which points (..., 3) are finite, and small enough to compute with."""
    return (np.abs(xyz) <= MAX_COORDINATE).all(axis=-1)


def invert_pose(world_from_cam: np.ndarray) -> np.ndarray | str:
    """The rigid `cam_from_world` (4, 4) of a (3, 4) matrix whose axes may be scaled, or the reason it has none."""
    axes, centre = world_from_cam[:, :3], world_from_cam[:, 3]
    with np.errstate(all="ignore"):
        axes = axes / np.linalg.norm(axes, axis=0)
    if not (np.isfinite(axes).all() and in_range(centre)):
        return "has a pose that is not finite, or has no orientation"
    left, stretches, right = np.linalg.svd(axes)
    if np.abs(stretches - 1).max() > 0.02:
        return "has a sheared pose"
    if np.linalg.det(axes) < 0:
        return "has a mirrored pose"
    pose = np.eye(4)
    pose[:3, :3] = (left @ right).T
    pose[:3, 3] = -pose[:3, :3] @ centre
    return pose


def settle(capture: Capture, outcomes: Sequence[Photo | str], source: Path) -> Capture:
    """Replace each photo by its outcome: its new form, or the reason to leave it out. Sorts photos and tracks."""
    pairs = list(zip(capture.photos, outcomes, strict=True))
    left_out = {old.name: new for old, new in pairs if isinstance(new, str)}
    kept = sorted(((new, i) for i, new in enumerate(outcomes) if isinstance(new, Photo)), key=lambda p: p[0].name)
    if not kept:
        example = next((f" ({name} {reason})" for name, reason in (left_out or capture.left_out).items()), "")
        raise SplatworksError(
            f"{source} has no usable posed picture{example}. Check that the data set is complete, or export it again."
        )
    name, count = Counter(photo.name for photo, _ in kept).most_common(1)[0]
    if count > 1:
        raise SplatworksError(f"{source} gives {count} poses for {name}. Keep one of them.")
    points = capture.points
    if points and points.tracks:
        position, scale = np.full(len(pairs), -1), np.ones((len(pairs), 2))
        for rank, (photo, index) in enumerate(kept):
            old = capture.photos[index].lens
            position[index], scale[index] = rank, (photo.lens.width / old.width, photo.lens.height / old.height)
        tracks = points.tracks
        live = np.flatnonzero(position[tracks.photo] >= 0)
        seen_in = tracks.photo[live]
        xy = tracks.xy.take(live, axis=0) * scale.take(seen_in, axis=0)
        points = replace(points, tracks=Tracks(tracks.point[live], position[seen_in], xy))
    photos = [photo for photo, _ in kept]
    return replace(capture, photos=photos, points=points, left_out={**capture.left_out, **left_out})


def with_object_poses(capture: Capture, source: Path) -> Capture:
    """The capture less the photos in which its moving object has no usable pose."""
    stated = [capture.room_from_object.get(photo.name, "has no object_matrix") for photo in capture.photos]
    return settle(
        capture, [s if isinstance(s, str) else p for p, s in zip(capture.photos, stated, strict=True)], source
    )


def in_object_frame(capture: Capture, source: Path) -> Capture:
    """The capture as its moving object sees it, if it has one. That is the frame of a scene made from it."""
    if not (motion := capture.room_from_object):
        return capture
    capture = with_object_poses(capture, source)
    photos = [replace(p, cam_from_world=p.cam_from_world @ np.asarray(motion[p.name])) for p in capture.photos]
    return replace(capture, photos=photos, points=None, room_from_object={})


class PictureIndex:
    """Finds the file for a photo's name, also where a converter changed its suffix or a system its spelling."""

    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        self.folder = folder
        self.files = {file.relative_to(folder).as_posix(): file for file in files}
        self._by_stem: dict[str, list[Path]] = {}
        for name, file in self.files.items():
            self._by_stem.setdefault(without_suffix(folded(name)), []).append(file)

    def find(self, name: str) -> Path:
        """The file, which does not exist if nothing fits."""
        if name in self.files:
            return self.files[name]
        alike = self._by_stem.get(without_suffix(folded(name)), [])
        if len(alike) > 1:
            alike = [file for file in alike if folded(file.name) == folded(name).rpartition("/")[2]]
        return alike[0] if len(alike) == 1 else self.folder / name


def attach_pictures(capture: Capture, image_dir: Path, files: Sequence[Path] | None = None) -> Capture:
    """Give each photo its file and mask, and scale its lens to the size that really decodes.

    `files` are the pictures expected to have a pose: by default, all under `image_dir`.
    """
    index = PictureIndex(image_dir, list_photos(image_dir) if files is None else files)
    paths = [index.find(photo.name) for photo in capture.photos]
    exact = {index.files.get(photo.name) for photo in capture.photos}
    masks = find_masks(image_dir, [photo.name for photo in capture.photos])
    outcomes = [
        MISSING if path in exact and photo.name not in index.files else _attach(photo, path, photo.mask_path or mask)
        for photo, path, mask in zip(capture.photos, paths, masks, strict=True)
    ]
    capture = settle(capture, outcomes, image_dir)
    posed = {*paths, *map(index.find, capture.left_out)}
    unposed = {name: NO_POSE for name, file in index.files.items() if file not in posed}
    return replace(capture, left_out=dict(sorted({**unposed, **capture.left_out}.items())))


def _attach(photo: Photo, path: Path, mask_path: Path | None) -> Photo | str:
    try:
        size, upright = fitting_grid(path, (photo.lens.width, photo.lens.height), upright=photo.upright)
    except UnreadablePicture as error:
        return error.reason
    if mask_path and not mask_path.is_file():
        raise SplatworksError(f"{mask_path}, the mask of {photo.name}, is missing. Restore it or remove its entry.")
    return replace(photo, lens=resize_lens(photo.lens, *size), path=path, mask_path=mask_path, upright=upright)
