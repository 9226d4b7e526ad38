"""Recognising a posed data set, and dividing it into training and held-out photos."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from splatworks.capture.assemble import PictureIndex, attach_pictures, image_folder, pictures_around
from splatworks.capture.colmap import count_images, is_model, read_colmap
from splatworks.capture.names import child, entries, wrapped_folder
from splatworks.capture.outliers import without_outliers
from splatworks.capture.picture_files import without_suffix
from splatworks.capture.types import UNCOUNTED, Capture, Photo
from splatworks.errors import SplatworksError
from splatworks.progress import log

_MAX_DEPTH = 32  # folders
_MODEL_FILE = re.compile(r"(cameras|images|points3D|rigs|frames)\.(bin|txt)")


def open_dataset(path: Path, *, need_images: bool = True) -> Capture | None:
    """The posed data set at a folder or camera file, or None if there are no poses, as with photos or a video.

    Without `need_images`, every camera is returned at its stated size, and no photo has a path.
    """
    path = Path(path)
    try:
        if not path.exists():
            raise SplatworksError(f"{path} does not exist. Give a folder of photos, a video or a posed data set.")
        capture = _open_folder(path, need_images) if path.is_dir() else _open_file(path, need_images)
        return without_outliers(capture, path) if capture and need_images else capture
    except OSError as error:
        raise SplatworksError(
            f"{error.filename or path} cannot be read: {error.strerror}. Check the path and its permissions."
        ) from None


def split(capture: Capture, holdout: int | str | Sequence[str] | None = None) -> tuple[list[Photo], list[Photo]]:
    """The photos to train on, and those held out. The data set's own test split never trains.

    `holdout` is None for that split; a number N for every Nth photo from the first, or 0 for none; or names, in a
    sequence or with commas between. Digits alone are a number, unless they have a leading zero as in "0030".
    A photo that is damaged or could not be placed keeps its number, so it does not change which others are held out.
    """
    photos = sorted(capture.photos, key=lambda photo: photo.name)
    if isinstance(holdout, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,8}", holdout.strip()):
        holdout = int(holdout)
    if holdout is None:
        held = [photo for photo in photos if photo.is_test]
    elif isinstance(holdout, int):
        held = _every(holdout, photos, capture.left_out)
    else:
        held = _named(holdout, photos, capture.left_out)
    excluded = set(held)
    return [photo for photo in photos if photo not in excluded and not photo.is_test], held


def _open_file(path: Path, need_images: bool) -> Capture | None:
    if path.suffix.lower() == ".json":
        return _open_transforms(path, None, need_images)
    if path.suffix.lower() == ".npy":
        from splatworks.capture.llff import read_llff

        return read_llff(path, need_images=need_images)
    return _open_folder(path.parent, need_images) if _MODEL_FILE.fullmatch(path.name) else None


def _open_folder(folder: Path, need_images: bool) -> Capture | None:
    real = folder.resolve()
    if (is_model(folder) or real.name.lower() == "sparse") and (model := _largest_model(folder)):
        levels = 1 + sum(parent.name.lower() in ("sparse", "colmap") for parent in real.parents[:2])
        return _open_colmap(model, [folder, *real.parents[:levels]], need_images)
    if model := _largest_model(child(folder, "sparse")):
        return _open_colmap(model, [folder], need_images)
    files = [child(folder, f"transforms{part}.json") for part in ("_train", "", "_test")]
    if found := [file for file in files if file.is_file()]:
        return _open_transforms(found[0], files[2] if files[2] in found[1:] else None, need_images)
    if model := _largest_model(child(child(folder, "colmap"), "sparse")) or _largest_model(folder / "cameras"):
        return _open_colmap(model, [folder], need_images)
    if (poses := child(folder, "poses_bounds.npy")).is_file():
        return _open_file(poses, need_images)
    inner = wrapped_folder(folder)
    return _open_folder(inner, need_images) if inner else None


def _open_transforms(path: Path, test_path: Path | None, need_images: bool) -> Capture:
    from splatworks.capture.transforms import read_transforms

    return read_transforms(path, test_path, need_images=need_images)


def _largest_model(folder: Path) -> Path | None:
    """Of the COLMAP models in a folder and directly below it, the one that poses most images."""
    models = [model for model in (folder, *filter(Path.is_dir, entries(folder))) if is_model(model)]
    if len(models) < 2:
        return models[0] if models else None
    largest = max(models, key=count_images)
    log.info("Using %s, the largest of %d COLMAP models.", largest, len(models))
    return largest


def _open_colmap(model: Path, roots: list[Path], need_images: bool) -> Capture:
    """Read a model whose pictures are in the `images` folder of one of `roots`, or loose in one of them."""
    capture = read_colmap(model, None)
    if not need_images:
        return capture
    names = [photo.name for photo in capture.photos]
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    folders = [folder for root in roots for folder in (image_folder(root), root) if folder]
    # Names may be paths on the machine that made the model, so leading folders are dropped until pictures are found.
    places = [(folder, drop) for drop in range(min(len(shared), _MAX_DEPTH) + 1) for folder in folders]
    places += [(Path(model.absolute().anchor, *shared), len(shared))] * bool(shared)
    for folder, drop in places:
        shortened = [name.split("/", drop)[-1] for name in names]
        files = pictures_around(folder, shortened)
        if any(map(Path.is_file, map(PictureIndex(folder, files).find, shortened))):
            photos = [replace(photo, name=name) for photo, name in zip(capture.photos, shortened, strict=True)]
            left_out = {name.split("/", drop)[-1]: reason for name, reason in capture.left_out.items()}
            is_own = folder in map(image_folder, roots)  # then all that it holds should have a pose
            return attach_pictures(
                replace(capture, photos=photos, left_out=left_out), folder, None if is_own else files
            )
    raise SplatworksError(
        f"{model} has cameras but no pictures. Put them ({names[0]}, ...) in a folder named 'images' beside "
        "'sparse' or 'cameras'."
    )


def _every(step: int, photos: list[Photo], left_out: dict[str, str]) -> list[Photo]:
    if step < 0:
        raise SplatworksError(f"The holdout {step} is negative. Give 8 for every 8th photo, 0 for none, or names.")
    namesake = next((photo.name for photo in photos if without_suffix(photo.name) == str(step)), None)
    if namesake and step:
        log.warning("Holding out one photo in every %d. To hold out %s alone, give its full name.", step, namesake)
    names = sorted({photo.name for photo in photos} | {name for name, why in left_out.items() if why not in UNCOUNTED})
    held = set(names[::step] if step else [])
    return [photo for photo in photos if photo.name in held]


def _aliases(name: str) -> set[str]:
    """What a photo may be called: its name or file name, with or without suffix, or a folder that holds it."""
    name = unicodedata.normalize("NFC", name)
    *folders, file = name.split("/")
    return {name, file, without_suffix(name), without_suffix(file), *folders, "/".join(folders)} - {""}


def _named(holdout: str | Sequence[str], photos: list[Photo], left_out: dict[str, str]) -> list[Photo]:
    by_alias: dict[str, list[Photo]] = {}
    for photo in photos:
        for alias in _aliases(photo.name) | (_aliases(photo.path.name) if photo.path else set()):
            by_alias.setdefault(alias, []).append(photo)
    by_alias |= {photo.name: [photo] for photo in photos}  # a full name means that photo alone
    given = [holdout] if isinstance(holdout, str) else holdout
    held = set()
    for name in (part for entry in given for part in ([entry] if entry in by_alias else entry.split(","))):
        name = name.strip().replace("\\", "/")
        name = name if name in by_alias else unicodedata.normalize("NFC", name)
        if name and name not in by_alias:
            cause = next((f"{full} {why}" for full, why in left_out.items() if name in _aliases(full)), None)
            raise SplatworksError(
                f"Cannot hold out {name!r}: {cause or 'no photo has that name'}. "
                f"Name photos from {photos[0].name} to {photos[-1].name}, or give 8 for every 8th."
            )
        held.update(by_alias.get(name, []))
    return [photo for photo in photos if photo in held]
