"""Compiled kernels on disk.

Numba's own cache notices edits only to a function's own file, and reading it needs Numba, whose import would take a
good part of a short run. This one is keyed by all kernel sources and the processor, and holds plain object files.
"""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import zlib
from pathlib import Path

import llvmlite
import platformdirs

from splatworks.files import atomic
from splatworks.kernels.cpu.target import host
from splatworks.progress import log

ENTRY = "splatworks_kernel"


@functools.cache
def folder() -> Path:
    """Where this version's kernels for this processor are kept."""
    digest = hashlib.sha256(f"{host()} {llvmlite.__version__}".encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    root = os.environ.get("SPLATWORKS_CACHE_DIR") or platformdirs.user_cache_dir("splatworks")
    return Path(root).absolute() / f"kernels-{digest.hexdigest()[:16]}"


@functools.cache
def writable_folder() -> Path:
    """`folder()`, or a temporary one where that cannot be written."""
    try:
        folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder()).close()
    except OSError as error:
        log.warning(
            "Cannot keep compiled kernels in %s (%s), so every run compiles them. "
            "Set SPLATWORKS_CACHE_DIR to a folder that you can write to.",
            folder(),
            error.strerror,
        )
        temporary = tempfile.mkdtemp(prefix="splatworks-")
        atexit.register(shutil.rmtree, temporary, ignore_errors=True)
        return Path(temporary)
    return folder()


def save(directory: Path, name: str, kinds: list[str], code: bytes) -> None:
    with atomic(directory / f"{name}.kernel") as partial:
        partial.write_bytes(zlib.compress(" ".join(kinds).encode() + b"\n" + code))  # for its checksum


def load(directory: Path, name: str) -> tuple[list[str], bytes] | None:
    """The kinds of a kernel's parameters and its object code; None if it is absent or damaged."""
    try:
        kinds, code = zlib.decompress((directory / f"{name}.kernel").read_bytes()).split(b"\n", 1)
    except (OSError, zlib.error):
        return None
    return kinds.decode().split(), code
