"""The pixels of photos and of their views. Every function here may be called from several threads."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from splatworks.capture.lens_models import is_pinhole
from splatworks.capture.lenses import view_warp
from splatworks.capture.picture_files import decode, decode_mask, list_photos, picture_size
from splatworks.capture.resample import area_resize
from splatworks.capture.types import Photo, Picture, View
from splatworks.errors import SplatworksError

__all__ = [
    "cut_view", "decode", "list_photos", "load_mask", "load_photo", "load_picture", "picture_size",
    "planes_over_white", "shrink",
]  # fmt: skip


def load_photo(photo: Photo) -> Picture:
    """The photo at full size, as its lens took it, with its mask."""
    return _load(photo, photo.lens.width, photo.lens.height)


def load_picture(view: View, width: int, height: int) -> Picture:
    """What `view.camera.resized(width, height)` sees. The mask also excludes pixels that lie outside the photo."""
    return cut_view(view, width, height, partial(_load, view.photo))


def cut_view(view: View, width: int, height: int, photo_at: Callable[[int, int], Picture]) -> Picture:
    """As `load_picture`, given the view's photo at any width and height."""
    if is_pinhole(view.photo.lens):
        return photo_at(width, height)
    photo_size, warp = view_warp(view, width, height)
    source = photo_at(*photo_size)
    rgb, alpha = np.stack([warp.apply(plane) for plane in source.rgb]), None
    if source.alpha is not None:
        alpha = warp.apply(source.alpha)
        np.minimum(rgb, alpha, out=rgb)  # ringing must not leave colour in empty space
    mask = None if source.mask is None else (warp.apply(source.mask, sharp=False) == 255) * np.uint8(255)
    picture = shrink(Picture(rgb, alpha, mask), width, height)
    # Just past the photo's edge its last pixels repeat, so a pixel that is mostly inside is good enough.
    counts = area_resize(warp.valid[None] * np.uint8(255), width, height)[0] > 127
    if picture.mask is not None:
        counts &= picture.mask > 0
    return Picture(picture.rgb, picture.alpha, None if counts.all() else counts * np.uint8(255))


def shrink(picture: Picture, width: int, height: int) -> Picture:
    """The picture area-averaged to a smaller size. A new pixel counts only if all that it covers did."""
    if picture.rgb.shape[1:] == (height, width):
        return picture
    alpha = None if picture.alpha is None else area_resize(picture.alpha[None], width, height)[0]
    mask = None if picture.mask is None else _resize_mask(picture.mask, width, height)
    return Picture(area_resize(picture.rgb, width, height), alpha, mask)


def planes_over_white(picture: Picture) -> np.ndarray:
    """(3, H, W) uint8."""
    return picture.rgb if picture.alpha is None else picture.rgb + np.minimum(255 - picture.alpha, 255 - picture.rgb)


def load_mask(path: Path, photo_size: tuple[int, int], size: tuple[int, int], *, upright: bool) -> np.ndarray | None:
    """A photo's mask at a (width, height). None if every pixel counts."""
    return _resize_mask(decode_mask(path, photo_size, upright=upright), *size)


def _resize_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray | None:
    counts = area_resize(mask[None], width, height)[0] == 255
    return None if counts.all() else counts * np.uint8(255)


def _load(photo: Photo, width: int, height: int) -> Picture:
    if photo.path is None:
        raise SplatworksError(f"{photo.name} has a camera but no picture. Give a data set that includes its pictures.")
    picture = decode(photo.path, upright=photo.upright, size=(width, height))
    if photo.mask_path is None:
        return picture
    mask = load_mask(photo.mask_path, (photo.lens.width, photo.lens.height), (width, height), upright=photo.upright)
    return Picture(picture.rgb, picture.alpha, mask)
