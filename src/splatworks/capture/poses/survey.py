"""The first look at each photo: which device took it, and its features."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL.ExifTags import IFD, Base

from splatworks.capture.picture_files import UnreadablePicture, _open, decode, decode_mask, picture_size
from splatworks.capture.poses.features import Features, detect
from splatworks.files import atomic

_PIXELS = 1_000_000  # larger photos are reduced to this
_FEATURES = 4096
_MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0}  # in each of EXIF's resolution units


@dataclass(frozen=True)
class Device:
    """What photos must have in common to share a lens: their upright size, camera, and focal length in pixels."""

    width: int
    height: int
    label: str
    focal: float | None

    @property
    def scale(self) -> float:
        """Working pixels per pixel of the photo. Features and lenses are in working pixels until the end."""
        return min(1.0, math.sqrt(_PIXELS / (self.width * self.height)))

    @property
    def working_size(self) -> tuple[int, int]:
        """The (width, height) at which features are found."""
        return max(1, round(self.width * self.scale)), max(1, round(self.height * self.scale))


def survey(path: Path, mask: Path | None, cache: Path) -> Device | str:
    """Put the photo's features in `cache` unless they are there. Returns its device, or why it cannot be read."""
    import cv2

    if cache.exists():
        with np.load(cache, allow_pickle=False) as file:
            return Device(**json.loads(str(file["device"])))
    try:
        device = read_device(path)
        picture = decode(path, upright=True, size=device.working_size)
    except UnreadablePicture as error:
        return error.reason
    usable = None if picture.alpha is None else picture.alpha > 127
    if mask:
        counts = decode_mask(mask, (device.width, device.height), upright=True)
        counts = cv2.resize(counts, device.working_size, interpolation=cv2.INTER_AREA) == 255
        usable = counts if usable is None else usable & counts
    features = detect(picture.rgb, usable, _FEATURES)
    # Undo the rounding of the working size, so that one scale holds for both axes.
    xy = features.xy * device.scale * (device.width, device.height) / device.working_size
    with atomic(cache) as partial:
        np.savez(partial, device=json.dumps(vars(device)), xy=xy, descriptors=features.descriptors, rgb=features.rgb)
    return device


def load_features(cache: Path) -> Features:
    """What `survey` found."""
    with np.load(cache, allow_pickle=False) as file:
        return Features(file["xy"], file["descriptors"], file["rgb"])


def read_device(path: Path) -> Device:
    """The device according to the file's header. Absent or absurd metadata gives no focal length."""
    width, height = picture_size(path, upright=True)
    label, focal = "", math.nan
    with _open(path) as image, suppress(OSError, ValueError, TypeError, KeyError, SyntaxError, ZeroDivisionError):
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(IFD.Exif)}
        label = " ".join(str(tags.get(tag, "")) for tag in (Base.Make, Base.Model, Base.FocalLength))
        if tags.get(Base.FocalLengthIn35mmFilm):
            focal = float(tags[Base.FocalLengthIn35mmFilm]) * math.hypot(width, height) / math.hypot(36, 24)
        else:
            pitch = _MILLIMETRES[tags.get(Base.FocalPlaneResolutionUnit, 2)] / float(tags[Base.FocalPlaneXResolution])
            as_shot = max(tags.get(Base.ExifImageWidth, width), tags.get(Base.ExifImageHeight, height))
            focal = float(tags[Base.FocalLength]) / pitch * max(width, height) / as_shot
    return Device(width, height, label, focal if 0.2 < focal / max(width, height) < 30 else None)
