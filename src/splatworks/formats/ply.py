"""The vertex table of a PLY file, ASCII or binary, as a NumPy structured array."""

import codecs
import os
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.files import atomic

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_CLASSIC_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4", "double": "f8"
}  # fmt: skip
_TYPES = _CLASSIC_TYPES | {np.dtype(code).name: code for code in [*_CLASSIC_TYPES.values(), "i8", "u8", "f2"]}
_MAX_HEADER_BYTES = 1 << 20


@dataclass
class _Element:
    """`properties` maps a name to its type and, for a list, to the type of its length."""

    name: str
    count: int
    properties: dict[str, tuple[np.dtype, np.dtype | None]] = field(default_factory=dict)

    @property
    def has_lists(self) -> bool:
        return any(length is not None for _, length in self.properties.values())

    @property
    def dtype(self) -> np.dtype:
        return np.dtype([(name, kind) for name, (kind, _) in self.properties.items()])


def read_vertices(path: Path | str) -> tuple[np.ndarray, list[str]]:
    """The (N,) vertices, with one field per property in native byte order, and the header's comments."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            encoding, elements, comments = _read_header(file)
            names = [element.name for element in elements]
            if "vertex" not in names:
                raise ValueError("it has no vertex element")
            *before, vertex = elements[: names.index("vertex") + 1]
            if vertex.has_lists or not vertex.properties:
                raise ValueError("its vertices are not a table of single numbers")
            read = _read_ascii if encoding == "ascii" else _read_binary
            return read(file, before, vertex), comments
    except OSError as error:
        raise SplatworksError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except ValueError as error:
        raise SplatworksError(f"Cannot read {path} as PLY: {error}. Export or copy the file again.") from error


def write_vertices(path: Path | str, vertices: np.ndarray, comments: list[str]) -> None:
    """Atomically write an (N,) structured array as binary little-endian PLY. Each comment is one line."""
    type_names = {code: name for name, code in _CLASSIC_TYPES.items()}
    codes = {name: vertices.dtype[name].str[1:] for name in vertices.dtype.names or ()}
    header = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    header += [f"element vertex {len(vertices)}", *(f"property {type_names[c]} {name}" for name, c in codes.items())]
    packed = np.ascontiguousarray(vertices, dtype=[(name, "<" + code) for name, code in codes.items()])
    try:
        with atomic(Path(path)) as partial, partial.open("wb") as file:
            file.write("\n".join([*header, "end_header\n"]).encode())
            file.write(packed.view(np.uint8).data)
    except OSError as error:
        raise SplatworksError(f"Cannot write {path}: {error.strerror}. Choose a writable place with room.") from error


def _read_header(file: BinaryIO) -> tuple[str, list[_Element], list[str]]:
    """The encoding, elements and comments. Leaves `file` at the first byte of data."""
    if file.readline(64).removeprefix(codecs.BOM_UTF8).strip() != b"ply":
        raise ValueError("its first line is not 'ply'")
    encoding = ""
    elements: list[_Element] = []
    comments: list[str] = []
    while file.tell() < _MAX_HEADER_BYTES and (raw := file.readline(_MAX_HEADER_BYTES)):
        line = raw.decode(errors="replace").strip()
        match line.split():
            case [] | ["obj_info", *_]:
                pass
            case ["comment", *_]:
                comments.append(line.removeprefix("comment").strip())
            case ["format", name, _] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if encoding and count.isdecimal():
                elements.append(_Element(name, int(count)))
            case ["property", *types, name] if elements and (kind := _property_type(types, _BYTE_ORDERS[encoding])):
                if name in elements[-1].properties:
                    raise ValueError(f"the property {name!r} appears twice")
                elements[-1].properties[name] = kind
            case ["end_header"]:
                return encoding, elements, comments
            case _:
                raise ValueError(f"the header line {line[:80]!r} is not valid there")
    raise ValueError("its header has no 'end_header' line")


def _property_type(words: list[str], order: str) -> tuple[np.dtype, np.dtype | None] | None:
    match words:
        case [kind] if kind in _TYPES:
            return np.dtype(order + _TYPES[kind]), None
        case ["list", length, kind] if length in _TYPES and kind in _TYPES:
            # Lengths are read as unsigned, so that a damaged one cannot send the reader backwards.
            return np.dtype(order + _TYPES[kind]), np.dtype(f"{order}u{_TYPES[length][1]}")
    return None


def _require(file: BinaryIO, size: int, element: _Element) -> int:
    """Return `size` if that many bytes are left, which keeps a wrong count from exhausting memory."""
    if size > os.fstat(file.fileno()).st_size - file.tell():
        raise ValueError(f"it is cut short, with too few bytes for {element.count:,} {element.name} rows")
    return size


def _read_binary(file: BinaryIO, before: list[_Element], vertex: _Element) -> np.ndarray:
    for element in before:
        if not element.has_lists:
            file.seek(_require(file, element.count * element.dtype.itemsize, element), os.SEEK_CUR)
            continue
        _require(file, element.count, element)
        for _ in range(element.count):
            for kind, length in element.properties.values():
                items = 1
                if length is not None:
                    items = int(np.frombuffer(file.read(_require(file, length.itemsize, element)), length)[0])
                file.seek(_require(file, items * kind.itemsize, element), os.SEEK_CUR)
    _require(file, vertex.count * vertex.dtype.itemsize, vertex)
    return np.fromfile(file, vertex.dtype, vertex.count).astype(vertex.dtype.newbyteorder("="), copy=False)


def _read_ascii(file: BinaryIO, before: list[_Element], vertex: _Element) -> np.ndarray:
    for element in *before, vertex:
        _require(file, element.count * len(element.properties), element)
    skipped = sum(element.count for element in before if element.properties)
    lines = list(islice(filter(bytes.strip, file), skipped, skipped + vertex.count))
    if len(lines) < vertex.count:
        raise ValueError(f"it is cut short, with {len(lines):,} of {vertex.count:,} vertex rows")
    if not lines:
        return np.empty(0, vertex.dtype)
    try:
        return np.loadtxt(lines, vertex.dtype, comments=None, ndmin=1)
    except ValueError as error:
        raise ValueError(f"among its vertices, {str(error).split(';')[0].rstrip('.')}") from error
