"""Checking a job's options, and that a resumed run has the same ones."""

import hashlib
from collections.abc import Sequence
from typing import Any

from splatworks.capture.types import Photo
from splatworks.errors import SplatworksError
from splatworks.runs.folder import RunFolder

QUALITIES = ("draft", "standard", "best")
_LIMITS = {"steps": (1, 10**7), "max_splats": (16, 5 * 10**7), "downscale": (1, 1024), "sh_degree": (0, 3)}


def check_options(quality: str, **numbers: int | None) -> None:
    if quality not in QUALITIES:
        raise SplatworksError(f"There is no quality {quality!r}. Choose {', '.join(QUALITIES)}.")
    for name, value in numbers.items():
        low, high = _LIMITS[name]
        if value is not None and not (isinstance(value, int) and low <= value <= high):
            raise SplatworksError(f"--{name.replace('_', '-')} is {value!r}. Give a whole number from {low} to {high}.")


def fingerprint(photos: Sequence[Photo]) -> str:
    digest = hashlib.sha256()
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
