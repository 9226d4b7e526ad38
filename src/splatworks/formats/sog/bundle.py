"""The files of a SOG scene, in a folder or a zip file, and its pictures. Sizes are checked before unpacking."""

import io
import posixpath
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, WebPImagePlugin

from splatworks.formats.limits import MAX_NOTES_BYTES
from splatworks.formats.reading import Damaged, file_beside, inner_name
from splatworks.formats.writing import write_parts

META = "meta.json"
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError, OverflowError


class Bundle:
    def __init__(self, path: Path, archive: zipfile.ZipFile | None) -> None:
        self._path, self._archive, self._meta, self._lock = path, archive, path.name, threading.Lock()
        if archive:
            # Zipping a folder by hand puts everything one level down.
            found = [name for name in archive.namelist() if posixpath.basename(name) == META]
            if META not in found and len(found) != 1:
                raise Damaged(f"it holds {len(found)} files named {META}, not one")
            self._meta = META if META in found else found[0]

    def meta(self) -> bytes:
        return self._read(META if self._archive else None, MAX_NOTES_BYTES)

    def stored_bytes(self, names: list[str]) -> int:
        files = {self._path} if self._archive else {file_beside(self._path, name).resolve() for name in names}
        return sum(file.stat().st_size for file in files)

    def picture(self, name: str, most_pixels: int) -> np.ndarray:
        """(H, W, 4) uint8. Several threads may ask."""
        with self._lock:
            data = self._read(name, 5 * most_pixels)
        width, height = _webp_size(name, data)
        if width * height > most_pixels:
            raise Damaged(f"{name} has {width} x {height} pixels, and the limit for this scene is {most_pixels:,}")
        try:
            picture = WebPImagePlugin.WebPImageFile(io.BytesIO(data))
            return np.asarray(picture if picture.mode == "RGBA" else picture.convert("RGBA"))
        except (OSError, EOFError, SyntaxError, Image.DecompressionBombError):
            raise Damaged(f"{name} is cut short or damaged") from None

    def _read(self, name: str | None, most: int) -> bytes:
        if self._archive and name is not None:
            try:
                entry = self._archive.getinfo(posixpath.join(posixpath.dirname(self._meta), inner_name(name)))
            except KeyError:
                raise Damaged(f"it lacks {name}") from None
            # Of the methods, only these two can be unpacked a limited piece at a time.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
                raise Damaged(f"{name} is encrypted, or compressed with another method than deflate")
            if entry.header_offset < 0:
                raise Damaged("its zip directory is damaged")
            size, opened = entry.file_size, self._archive.open(entry)
        else:
            file = self._path if name is None else file_beside(self._path, name)
            size, opened = file.stat().st_size, file.open("rb")
        with opened:
            if size > most:
                raise Damaged(f"{name or META} has {size:,} bytes, and the limit for this scene is {most:,}")
            return opened.read(size)


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    if path.suffix.lower() == ".json":
        yield Bundle(path, None)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            yield Bundle(path, archive)
    except _ZIP_ERRORS as error:
        raise Damaged(f"its zip archive is cut short or damaged ({error})") from None


def write_bundle(path: Path, pictures: dict[str, bytes], meta: bytes) -> None:
    if path.suffix.lower() == ".json":
        for name, data in pictures.items():
            write_parts(path.with_name(name), [data])
        write_parts(path, [meta])
        return
    with zipfile.ZipFile(stored := io.BytesIO(), "w") as archive:
        for name, data in (pictures | {META: meta}).items():
            entry = zipfile.ZipInfo(name)  # with a fixed date, so that the same scene gives the same file
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data)
    write_parts(path, [stored.getvalue()])


def webp(pixels: np.ndarray) -> bytes:
    """From (H, W, 3 or 4) uint8, keeping the colours under an alpha of zero."""
    Image.fromarray(pixels).save(stored := io.BytesIO(), "WEBP", lossless=True, exact=True, method=1, quality=20)
    return stored.getvalue()


def _webp_size(name: str, data: bytes) -> tuple[int, int]:
    """From the header, because Pillow sets aside the whole picture as it opens the file."""
    riff, form, kind, body = struct.unpack("<4s4x4s4s4x10s", data[:30].ljust(30, b"\0"))
    bits = int.from_bytes(body, "little")
    match riff + form + kind:
        case b"RIFFWEBPVP8L":
            return (bits >> 8 & 0x3FFF) + 1, (bits >> 22 & 0x3FFF) + 1
        case b"RIFFWEBPVP8X":
            return (bits >> 32 & 0xFFFFFF) + 1, (bits >> 56) + 1
        case b"RIFFWEBPVP8 ":
            return bits >> 48 & 0x3FFF, bits >> 64 & 0x3FFF
    raise Damaged(f"{name} is not a WebP picture")
