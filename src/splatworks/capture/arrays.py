"""Reading the .npz files in which a run keeps its work."""

import zipfile
from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError


class _Arrays(dict[str, np.ndarray]):
    error: SplatworksError

    def __missing__(self, name: str) -> np.ndarray:
        raise self.error


def load_arrays(path: Path, remedy: str = "Delete it, and run the command again.") -> dict[str, np.ndarray]:
    """The arrays by name. They take no more memory than the file is large, and a missing name is an error too."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if archive.zip and sum(member.file_size for member in archive.zip.infolist()) > path.stat().st_size:
                raise ValueError("it unpacks to more than its own size")
            arrays = _Arrays(archive)
        if not all(isinstance(array, np.ndarray) for array in arrays.values()):
            raise ValueError("it holds more than arrays")
    except (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile) as error:
        raise SplatworksError(f"{path} is damaged ({error}). {remedy}") from None
    arrays.error = SplatworksError(f"{path} is incomplete, or is another kind of run's. {remedy}")
    return arrays
