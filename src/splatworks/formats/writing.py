"""Writing a file from its parts, without joining them in memory."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.files import atomic

Part = bytes | np.ndarray


def write_parts(path: Path, parts: Iterable[Part]) -> None:
    """Atomically. Arrays are written row by row."""
    try:
        with atomic(path) as partial, partial.open("wb") as file:
            for part in parts:
                file.write(part if isinstance(part, bytes) else part.ravel().view(np.uint8).data)
    except OSError as error:
        raise SplatworksError(f"Cannot write {path}: {error.strerror}. Choose a writable place with room.") from error


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)
