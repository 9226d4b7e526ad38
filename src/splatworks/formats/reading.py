"""What the readers share: how they fail, and how they follow a name that a file gives them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import numpy as np

from splatworks.errors import SplatworksError, file_errors


class Damaged(ValueError):
    """A file contradicts itself or its format. The message is a clause, such as "it is cut short"."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Explain failures. Arithmetic on a file's numbers may overflow, and what is not finite is left out later."""
    try:
        with file_errors(), np.errstate(all="ignore"):
            yield
    except Damaged as error:
        raise SplatworksError(f"Cannot read {path} as {kind}: {error}. Export or copy it again.") from None
    except MemoryError:
        raise too_large(path) from None


def too_large(path: Path | str) -> SplatworksError:
    return SplatworksError(f"{path} does not fit in memory. Use a smaller scene or a larger machine.")


def parse_json[T](text: bytes, layout: type[T]) -> T:
    """As a msgspec structure, with every type checked."""
    import msgspec

    try:
        return msgspec.convert(json.loads(text), layout, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Damaged(f"its JSON is not valid ({str(error)[:200]})") from None


def inner_name(name: str) -> str:
    """A name that a file gives for another, with forward slashes. Refuses any that leads out of its folder."""
    parts = PureWindowsPath(name)  # which knows both kinds of slash
    if parts.anchor or ".." in parts.parts or "://" in name or not parts.parts:
        raise Damaged(f"it refers to {name[:80]!r}, which is not a file in its own folder")
    return parts.as_posix()


def file_beside(path: Path, name: str) -> Path:
    """The file that `path` calls `name`. Links may not lead out of the folder either."""
    file = path.parent / inner_name(name)
    if not file.is_file():
        raise SplatworksError(f"{path} needs {file}, which is missing. Copy the whole folder.")
    if not file.resolve().is_relative_to(path.parent.resolve()):
        raise SplatworksError(f"{path} needs {file}, which is a link out of its folder. Put the file itself there.")
    return file
