"""The tables and the triangles of a PLY file, ASCII or binary, as NumPy arrays."""

import codecs
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.formats.limits import MAX_PLY_HEADER_BYTES
from splatworks.formats.reading import Damaged, too_large
from splatworks.formats.writing import write_parts

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_CLASSIC_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4", "double": "f8"
}  # fmt: skip
_TYPES = _CLASSIC_TYPES | {np.dtype(code).name: code for code in [*_CLASSIC_TYPES.values(), "i8", "u8", "f2"]}
_CORNERS = "corner 0", "corner 1", "corner 2"  # no property has a space in its name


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


class StoredTable:
    """The binary rows that start at the file's position. A slice reads only its own, and any thread may take one."""

    def __init__(self, file: BinaryIO, element: _Element) -> None:
        self._file, self._start, self._lock = os.fdopen(os.dup(file.fileno()), "rb"), file.tell(), threading.Lock()
        weakref.finalize(self, self._file.close)
        self._count, self._stored, self.dtype = element.count, element.dtype, element.dtype.newbyteorder("=")

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self._count)
        data = np.empty((stop - start) * self.dtype.itemsize, np.uint8)
        with self._lock:
            self._file.seek(self._start + start * self.dtype.itemsize)
            if self._file.readinto(data.data) < len(data):
                raise Damaged("it was cut short while it was read")
        return data.view(self._stored).astype(self.dtype, copy=False)


Table = StoredTable | np.ndarray


def read_vertices(path: Path | str) -> tuple[np.ndarray, list[str]]:
    """The (N,) vertices, with one field per property in native byte order, and the header's comments."""
    vertices, comments = open_table(path, "vertex")
    with _explained(Path(path)):
        return vertices[:], comments


def open_table(path: Path | str, name: str) -> tuple[Table, list[str]]:
    """The same for any element, to be read in slices."""
    with _opened(Path(path), name) as (element, read, comments):
        if element.has_lists or not element.properties:
            raise ValueError(f"its {name} rows are not a table of single numbers")
        return read(element), comments


def read_layout(path: Path | str) -> dict[str, tuple[int, list[str]]]:
    """From the header alone: each element's number of rows, and its properties."""
    with _explained(Path(path)), Path(path).open("rb") as file:
        return {element.name: (element.count, list(element.properties)) for element in _read_header(file)[1][::-1]}


def has_faces(path: Path | str) -> bool:
    try:
        with _opened(Path(path), "face") as (faces, _, _):
            return faces.count > 0
    except SplatworksError:  # if more than the faces is missing, reading the vertices says so
        return False


def read_triangles(path: Path | str) -> np.ndarray:
    """The (F, 3) vertex indices of the faces, which must all be triangles."""
    with _opened(Path(path), "face") as (face, read, _):
        # With three entries in its list, a face is a row of single numbers.
        table = _Element(face.name, face.count)
        for name, (kind, length) in face.properties.items():
            if length is None:
                table.properties[name] = kind, None
            elif name in ("vertex_indices", "vertex_index") and kind.kind in "iu":
                table.properties |= {"list size": (length, None)} | dict.fromkeys(_CORNERS, (kind, None))
            else:
                raise ValueError(f"its faces have the list {name!r}, which is not supported")
        if "list size" not in table.properties or ((rows := read(table)[:])["list size"] != 3).any():
            raise ValueError("its faces are not all triangles")
        return np.stack([rows[name] for name in _CORNERS], 1).astype(np.int64)


@contextmanager
def _opened(path: Path, name: str) -> Iterator[tuple[_Element, Callable[[_Element], Table], list[str]]]:
    """Yield the element `name`, a function that reads a table at its place, and the comments."""
    with _explained(path), path.open("rb") as file:
        encoding, elements, comments = _read_header(file)
        names = [element.name for element in elements]
        if name not in names:
            raise ValueError(f"it has no {name} element")
        *before, element = elements[: names.index(name) + 1]
        read = _read_ascii if encoding == "ascii" else _read_binary
        yield element, lambda table: read(file, before, table), comments


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SplatworksError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except MemoryError:
        raise too_large(path) from None
    except ValueError as error:
        raise SplatworksError(f"Cannot read {path} as PLY: {error}. Export or copy the file again.") from error


def write_vertices(
    path: Path | str, vertices: np.ndarray, comments: list[str], faces: np.ndarray | None = None
) -> None:
    """Atomically write an (N,) structured array, and triangles (F, 3), as binary PLY. Each comment is one line."""
    header, parts = _described({"vertex": vertices})
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        parts.append(triangles := np.empty(len(faces), [("size", "u1"), ("corners", "<i4", 3)]))
        triangles["size"], triangles["corners"] = 3, faces
    write_parts(Path(path), [ply_header(header, comments), *parts])


def write_tables(path: Path, tables: dict[str, np.ndarray], comments: list[str]) -> None:
    """The same for structured arrays by the names of their elements."""
    header, parts = _described(tables)
    write_parts(path, [ply_header(header, comments), *parts])


def element_lines(name: str, count: int, row: np.dtype) -> list[str]:
    type_names = {code: kind for kind, code in _CLASSIC_TYPES.items()}
    return [f"element {name} {count}", *(f"property {type_names[row[key].str[1:]]} {key}" for key in row.names or ())]


def ply_header(lines: list[str], comments: list[str]) -> bytes:
    lead = ["ply", "format binary_little_endian 1.0", *(f"comment {comment}" for comment in comments)]
    return "\n".join([*lead, *lines, "end_header\n"]).encode()


def _described(tables: dict[str, np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """The header's lines, and the tables packed and little-endian."""
    lines = [line for name, table in tables.items() for line in element_lines(name, len(table), table.dtype)]
    return lines, [
        np.ascontiguousarray(table, [(name, table.dtype[name].newbyteorder("<")) for name in table.dtype.names or ()])
        for table in tables.values()
    ]


def _read_header(file: BinaryIO) -> tuple[str, list[_Element], list[str]]:
    """The encoding, elements and comments. Leaves `file` at the first byte of data."""
    if file.readline(64).removeprefix(codecs.BOM_UTF8).strip() != b"ply":
        raise ValueError("its first line is not 'ply'")
    encoding = ""
    elements: list[_Element] = []
    comments: list[str] = []
    while file.tell() < MAX_PLY_HEADER_BYTES and (raw := file.readline(MAX_PLY_HEADER_BYTES)):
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


def _read_binary(file: BinaryIO, before: list[_Element], table: _Element) -> StoredTable:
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
    _require(file, table.count * table.dtype.itemsize, table)
    return StoredTable(file, table)


def _read_ascii(file: BinaryIO, before: list[_Element], table: _Element) -> np.ndarray:
    for element in *before, table:
        _require(file, element.count * len(element.properties), element)
    skipped = sum(element.count for element in before if element.properties)
    lines = list(islice(filter(bytes.strip, file), skipped, skipped + table.count))
    if len(lines) < table.count:
        raise ValueError(f"it is cut short, with {len(lines):,} of {table.count:,} {table.name} rows")
    if not lines:
        return np.empty(0, table.dtype)
    try:
        return np.loadtxt(lines, table.dtype, comments=None, ndmin=1)
    except ValueError as error:
        rows = "vertices" if table.name == "vertex" else f"{table.name}s"
        raise ValueError(f"among its {rows}, {str(error).split(';')[0].rstrip('.')}") from error
