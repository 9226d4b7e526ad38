"""The first look at each photo: which device took it, and its features."""

import json
import math
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL.ExifTags import IFD, Base

from splatworks import progress
from splatworks.capture.arrays import load_arrays
from splatworks.capture.picture_files import UnreadablePicture, _open, decode, decode_mask, picture_size
from splatworks.capture.poses.features import Features, detect
from splatworks.capture.profiles import DAMAGE
from splatworks.errors import SplatworksError
from splatworks.files import atomic

Finder = Callable[[np.ndarray, np.ndarray | None], Features]  # takes the place of `detect`, with its own limit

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


def examine_all(
    folder: Path, jobs: Mapping[str, Callable[[], Device | str]], pool: Executor
) -> tuple[dict[str, Device], dict[str, str]]:
    """Run each name's `examine`. Returns the device of each readable picture and the trouble with each other one."""
    readable, unreadable = {}, {}
    outcomes = pool.map(lambda job: job(), jobs.values())
    with progress.task("Finding features", len(jobs)) as update:
        for done, (name, outcome) in enumerate(zip(jobs, outcomes, strict=True), 1):
            if isinstance(outcome, Device):
                readable[name] = outcome
            else:
                unreadable[name] = outcome
            update(done)
    if len(readable) < 3:
        name, reason = next(iter(unreadable.items()))
        raise SplatworksError(
            f"Only {len(readable)} pictures in {folder} can be read ({name} {reason}). Copy them again."
        )
    return readable, unreadable


def examine(
    path: Path, mask: Path | None, cache: Path, find: Finder | None = None, *, upright: bool = True
) -> Device | str:
    """Put the photo's features in `cache` unless they are there. Returns its device, or why it cannot be read."""
    import cv2

    if cache.exists():
        return Device(**json.loads(str(load_arrays(cache)["device"])))
    try:
        device = read_device(path, upright=upright)
        picture = decode(path, upright=upright, size=device.working_size)
        counts = decode_mask(mask, (device.width, device.height), upright=upright) if mask else None
    except UnreadablePicture as error:
        return error.reason
    usable = None if picture.alpha is None else picture.alpha > 127
    if counts is not None:
        counts = cv2.resize(counts, device.working_size, interpolation=cv2.INTER_AREA) == 255
        usable = counts if usable is None else usable & counts
    features = find(picture.rgb, usable) if find else detect(picture.rgb, usable, _FEATURES)
    # Undo the rounding of the working size, so that one scale holds for both axes.
    xy = features.xy * device.scale * (device.width, device.height) / device.working_size
    with atomic(cache) as partial:
        np.savez(partial, device=json.dumps(vars(device)), xy=xy, descriptors=features.descriptors, rgb=features.rgb)
    return device


def load_features(cache: Path) -> Features:
    """What `examine` found."""
    file = load_arrays(cache)
    return Features(file["xy"], file["descriptors"], file["rgb"])


def read_device(path: Path, *, upright: bool = True) -> Device:
    """The device according to the file's header. Absent or absurd metadata gives no focal length."""
    width, height = picture_size(path, upright=upright)
    label, focal = "", math.nan
    with _open(path) as image, suppress(*DAMAGE):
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
