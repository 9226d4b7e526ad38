"""Checking a job's options, and that a resumed run has the same ones."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from splatworks.capture.types import Photo
from splatworks.errors import SplatworksError
from splatworks.runs.folder import RunFolder

QUALITIES = ("draft", "standard", "best")
_LIMITS = {"steps": (1, 10**6), "max_splats": (16, 5 * 10**7), "downscale": (1, 1024), "sh_degree": (0, 3)}
_LIMITS["segment"] = 1, 10**6
_COMPRESSIONS = 0.1, 100
_LAST_FRAME = 2**31

Frames = str | int | range | None


def check_options(quality: str, **numbers: int | None) -> None:
    if quality not in QUALITIES:
        raise SplatworksError(f"There is no quality {quality!r}. Choose {', '.join(QUALITIES)}.")
    for name, value in numbers.items():
        low, high = _LIMITS[name]
        if value is not None and not (isinstance(value, int) and low <= value <= high):
            raise SplatworksError(f"--{name.replace('_', '-')} is {value!r}. Give a whole number from {low} to {high}.")


def check_compression(compression: float) -> None:
    low, high = _COMPRESSIONS
    if not low <= compression <= high:
        raise SplatworksError(f"--compression is {compression!r}. Give a number from {low} to {high}.")


def check_free(files: Sequence[Path], overwrite: bool) -> None:
    if not overwrite and (found := next((file for file in files if file.exists()), None)):
        raise SplatworksError(f"{found} exists already. Choose another output, or add --overwrite.")


def frame_range(frames: Frames) -> range:
    """From "A:B:STEP", of which any part may be left out and B is not included; from one number; or None for all."""
    text = ":" if frames is None else str(frames)
    if isinstance(frames, range):
        text = f"{frames.start}:{frames.stop}:{frames.step}"
    if match := re.fullmatch(r"([0-9]{0,9})(?::([0-9]{0,10})(?::([1-9][0-9]{0,8})?)?)?", text.strip()):
        start = int(match[1] or 0)
        if numbers := range(start, start + 1 if match[2] is None else int(match[2] or _LAST_FRAME), int(match[3] or 1)):
            return numbers
    raise SplatworksError(f"--frames {frames} names no frames. Give A:B for those from A to before B, counted from 0.")


def fingerprint(photos: Sequence[Photo], footage: object = None) -> str:
    """`footage` describes the pictures of photos that have no files."""
    digest = hashlib.sha256(ascii(footage).encode() if footage else b"")
    for photo in photos:
        sizes = [path and path.stat().st_size for path in (photo.path, photo.mask_path)]
        digest.update(ascii((photo.name, photo.lens, sizes)).encode() + photo.cam_from_world.astype("f4").tobytes())
    return digest.hexdigest()[:16]


def check_same(run: RunFolder, before: dict[str, Any], now: dict[str, Any]) -> None:
    if changes := [
        f"{key} was {before.get(key)}, not {value}" for key, value in now.items() if before.get(key) != value
    ]:
        raise SplatworksError(
            f"{run.path} was started differently: {'; '.join(changes)}. "
            "Resume with the same input and options, or start again with --overwrite."
        )
