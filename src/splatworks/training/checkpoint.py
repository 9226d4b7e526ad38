"""The state of an unfinished run, as one file of plain arrays."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.files import atomic

VERSION = 1


def save(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as partial:
        np.savez(partial, allow_pickle=False, version=VERSION, **arrays)


def load(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("version"))
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise SplatworksError(f"{path} is damaged ({error}). Delete it to train from the start.") from None
    if version > VERSION:
        raise SplatworksError(f"{path} was written by a newer Splatworks. Upgrade, or start again with --overwrite.")
    return arrays
