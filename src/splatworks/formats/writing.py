"""Writing a file from its parts, without joining them in memory."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.files import atomic

Part = bytes | np.ndarray
_PIECE = 8 << 20  # bytes


def write_parts(path: Path, parts: Iterable[Part]) -> None:
    """Atomically. Arrays are written row by row."""
    try:
        with atomic(path) as partial, partial.open("wb") as file:
            sent = 0
            for part in parts:
                data = memoryview(part) if isinstance(part, bytes) else part.ravel().view(np.uint8).data
                for start in range(0, len(data), _PIECE):
                    file.write(data[start : start + _PIECE])
                    if file.tell() - sent >= _PIECE and hasattr(os, "posix_fadvise"):
                        # The disk starts on these bytes now, and not only when `atomic` waits for all of them.
                        os.posix_fadvise(file.fileno(), sent, 0, os.POSIX_FADV_DONTNEED)
                        sent = file.tell()
    except OSError as error:
        raise SplatworksError(f"Cannot write {path}: {error.strerror}. Choose a writable place with room.") from error


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)
