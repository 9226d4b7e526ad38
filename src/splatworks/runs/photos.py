"""The photos that a run trains on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from splatworks.capture.lenses import views_of
from splatworks.capture.picture_files import UnreadablePicture, bit_depth
from splatworks.capture.types import Photo, View
from splatworks.errors import SplatworksError
from splatworks.progress import log
from splatworks.runs.folder import RunFolder
from splatworks.training.picture_cache import PictureCache


def check_room_for_frames(source: Path, run: RunFolder, overwrite: bool) -> None:
    frames = run.path / "images"
    if source.is_file() and frames.exists() and not (overwrite or (run.work / "poses").exists()):
        raise SplatworksError(
            f"{frames} exists already, and the video's frames go there. Choose another output, or add --overwrite."
        )


def readable(
    pictures: PictureCache, views: Sequence[View], held_out: Sequence[Photo], left_out: dict[str, str], source: Path
) -> tuple[list[View], list[Photo], dict[str, str]]:
    """The three without the photos that cannot be decoded, which join `left_out`. The user is told of them all."""
    # Held-out photos are decoded too, so that a damaged one is found before training instead of after it.
    left_out = left_out | pictures.preload([*views, *(views_of(photo)[0] for photo in held_out)])
    views = [view for view in views if view.photo.name not in left_out]
    _check_enough(photos_of(views), source)
    tell_left_out(left_out)
    tell_if_narrowed([photo.path for photo in photos_of(views) if photo.path])
    return views, [photo for photo in held_out if photo.name not in left_out], left_out


def photos_of(views: Sequence[View]) -> list[Photo]:
    return list(dict.fromkeys(view.photo for view in views))


def training_views(train: Sequence[Photo], source: Path) -> list[View]:
    _check_enough(train, source)
    return [view for photo in train for view in views_of(photo)]


def _check_enough(train: Sequence[Photo], source: Path) -> None:
    if len(train) < 2:
        raise SplatworksError(
            f"{source} leaves {len(train)} readable photos for training, and depth takes at least 2. "
            "Add photos, or hold out fewer."
        )


def tell_if_narrowed(files: Sequence[Path]) -> None:
    for file in files:
        with suppress(UnreadablePicture):
            if (bits := bit_depth(file)) > 8:
                log.info("Pictures such as %s have %d bits a channel. They are scaled to 8 for training.", file, bits)
                return


def tell_left_out(left_out: dict[str, str], shown: int = 10) -> None:
    if left_out:
        lines = [f"{name} {reason}" for name, reason in list(left_out.items())[:shown]]
        lines += [f"and {len(left_out) - shown} more"] * (len(left_out) > shown)
        log.warning("Left out %d of the pictures:\n  %s", len(left_out), "\n  ".join(lines))
