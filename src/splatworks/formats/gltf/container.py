"""A glTF document and its buffer: in one .glb file, or as a .gltf file with a .bin beside it."""

import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import quote

from splatworks.errors import SplatworksError
from splatworks.formats.limits import MAX_GLTF_BYTES
from splatworks.formats.reading import Damaged
from splatworks.formats.writing import Part, size_of, write_parts

_MAGIC, _JSON, _BINARY = b"glTF", b"JSON", b"BIN\0"
_HEADER, _CHUNK = struct.Struct("<4sII"), struct.Struct("<I4s")


def write_container(path: Path, document: dict[str, Any], parts: list[Part]) -> None:
    """The parts make up the document's only buffer."""
    size = size_of(parts)
    if path.suffix.lower() == ".gltf":
        write_parts(buffer := path.with_suffix(".bin"), parts)
        buffers = [{"byteLength": size, "uri": quote(buffer.name, errors="surrogateescape")}]
        write_parts(path, [json.dumps(document | {"buffers": buffers}, indent=1).encode()])
        return
    text = json.dumps(document, separators=(",", ":")).encode()
    text, filler = text + b" " * (-len(text) % 4), bytes(-size % 4)
    if (total := _HEADER.size + 2 * _CHUNK.size + len(text) + size + len(filler)) >= 2**32:
        raise SplatworksError(f"{path} would have {total:,} bytes, and a .glb file holds 4 GiB. Write a .gltf file.")
    lead = [_HEADER.pack(_MAGIC, 2, total), _CHUNK.pack(len(text), _JSON), text]
    write_parts(path, [*lead, _CHUNK.pack(size + len(filler), _BINARY), *parts, filler])


def read_container(path: Path) -> tuple[bytes, range]:
    """The JSON, and where in the file its own buffer lies."""
    size = path.stat().st_size
    with path.open("rb") as file:
        lead = file.read(_HEADER.size + _CHUNK.size).ljust(_HEADER.size + _CHUNK.size, b"\0")
        if is_binary := lead.startswith(_MAGIC):
            (_, version, total), (length, kind) = _HEADER.unpack_from(lead), _CHUNK.unpack_from(lead, _HEADER.size)
            if max(total, len(lead) + length) > size:
                raise Damaged("it is cut short")
            if version != 2 or kind != _JSON:
                raise Damaged("its header is not that of glTF 2")
        else:
            length = size - file.seek(0)
        if length > MAX_GLTF_BYTES:
            raise SplatworksError(
                f"{path} has {length:,} bytes of JSON, and the limit is {MAX_GLTF_BYTES:,}. Export it as a .glb file."
            )
        text = file.read(length)
        length, kind = _CHUNK.unpack(file.read(_CHUNK.size).ljust(_CHUNK.size, b"\0"))
        return text, range(file.tell(), min(size, file.tell() + length * (is_binary and kind == _BINARY)))
