"""The state of an unfinished run, as one file of plain arrays."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from splatworks.capture.arrays import load_arrays
from splatworks.errors import SplatworksError
from splatworks.files import atomic

VERSION = 1


def save(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as partial:
        np.savez(partial, allow_pickle=False, version=VERSION, **arrays)


def load(path: Path) -> dict[str, np.ndarray]:
    arrays = load_arrays(path, "Delete it to train from the start.")
    version = arrays["version"]
    del arrays["version"]
    if version > VERSION:
        raise SplatworksError(f"{path} was written by a newer Splatworks. Upgrade, or start again with --overwrite.")
    return arrays
