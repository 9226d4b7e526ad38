"""The header, the checksum and the order of the coded parts."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.errors import SplatworksError, file_errors
from splatworks.files import atomic
from splatworks.formats.limits import MAX_ANCHORS, check_count
from splatworks.formats.reading import Damaged, too_large
from splatworks.formats.sags import values
from splatworks.formats.sags.entropy import Reader, Writer
from splatworks.formats.sags.positions import code_positions
from splatworks.geometry import octree
from splatworks.geometry.compact import (
    CODES,
    GRID_FEATURES,
    GRID_LEVELS,
    MAX_NEAREST,
    CompactScene,
    Frame,
    nearest_count,
)
from splatworks.geometry.neighbours import nearest_neighbours
from splatworks.kernels.anchor_layout import WEIGHTS

MAGIC, VERSION = b"\x89SAGS\r\n\x1a", 1
_LEAD = np.dtype([("magic", "S8"), ("version", "<u4"), ("checksum", "<u4"), ("bytes", "<u8")])
_HEADER = np.dtype(
    [
        ("anchors", "<u4"), ("rows", "<u4"), ("neighbours", "<u2"), ("midpoints", "<u2"), ("antialiased", "<u4"),
        ("origin", "<f8", 3), ("center", "<f8", 3), ("lengths", "<f8", 3), ("steps", "<f4", CODES),
        ("predictors", "<i4", (CODES, values.FACTORS + values.TERMS)),
    ]
)  # fmt: skip
_LARGEST = 1e28  # so that positions and values fit a float32
_REMEDY = "Copy or download it again."


def write_sags(path: Path | str, scene: CompactScene) -> None:
    """Write a scene atomically."""
    frame, count, rows = scene.frame, len(scene.positions), scene.grid.shape[1]
    stream, predictors, (layers, order) = Writer(), values.fit_predictors(scene), octree.build(scene.positions)
    assert np.array_equal(order, np.arange(count))
    code_positions(stream, count, layers)
    values.code_values(stream, scene.positions, scene.nearest, predictors, scene.octaves.copy(), scene.codes.copy())
    values.code_shared(stream, scene.grid, scene.weights)
    fields = count, rows, scene.neighbours, scene.midpoints, scene.antialiased, scene.origin, frame.center
    header = np.array((*fields, (frame.spacing, frame.radius, frame.distance), scene.steps, predictors), _HEADER)
    body = header.tobytes() + stream.to_bytes().ljust(_least_bytes(count, rows), b"\0")
    lead = np.array((MAGIC, VERSION, zlib.crc32(body), _LEAD.itemsize + len(body)), _LEAD)
    with atomic(Path(path)) as partial:
        partial.write_bytes(lead.tobytes() + body)


def read_sags(path: Path | str) -> CompactScene:
    header, coded = _checked(Path(path))
    count, neighbours, midpoints = (int(header[name]) for name in ("anchors", "neighbours", "midpoints"))
    check_count(Path(path), count * (1 + midpoints))
    try:
        octaves, codes = np.zeros(count, np.int64), np.zeros((count, CODES), np.int32)
        positions = code_positions(stream := Reader(coded), count)
        nearest = nearest_neighbours(positions, nearest_count(neighbours, midpoints))
        values.code_values(stream, positions, nearest, header["predictors"], octaves, codes)
        grid = np.zeros((GRID_LEVELS, header["rows"], GRID_FEATURES), np.int8)
        grid, weights = values.code_shared(stream, grid, np.zeros(WEIGHTS))
        if not np.isfinite(weights).all():
            raise Damaged("a weight is not finite")
    except Damaged as error:
        raise SplatworksError(f"{path} is damaged: {error}. {_REMEDY}") from None
    except MemoryError:
        raise too_large(path) from None
    return CompactScene(
        Frame(header["center"].astype(float), *header["lengths"].tolist()), positions, nearest, octaves, codes,
        header["steps"].astype(np.float32), grid, weights.astype(np.float16), neighbours, midpoints,
        header["origin"].astype(float), bool(header["antialiased"]),
    )  # fmt: skip


def describe_sags(path: Path | str) -> dict[str, Any]:
    """What the header of an intact file says, without decoding it."""
    header, coded = _checked(Path(path))
    size = _LEAD.itemsize + _HEADER.itemsize + len(coded)
    return {
        "kind": "SAGS-Lite scene" if header["midpoints"] else "SAGS scene",
        "format_version": VERSION,
        **{name: int(header[name]) for name in ("anchors", "neighbours", "midpoints")},
        "antialiased": bool(header["antialiased"]),
        "bytes": size,
        "bits_per_anchor": 8 * size / int(header["anchors"]),
        "origin": header["origin"].tolist(),
    }


def _least_bytes(anchors: int, rows: int) -> int:
    """A file pays for what it asks a reader to hold: the coded part has a byte for each anchor and each row."""
    return -(-max(anchors, rows) // 4) * 4


@file_errors()
def _checked(path: Path) -> tuple[np.void, bytes]:
    """The header and the coded part. Nothing larger than the file is held until all of this has passed."""
    with path.open("rb") as file:
        start, size = file.read(_LEAD.itemsize), path.stat().st_size
        if not MAGIC.startswith(start[: len(MAGIC)]):
            raise SplatworksError(f"{path} is not a SAGS file. Give a scene.sags that `reconstruct` wrote.")
        if len(start) < _LEAD.itemsize:
            raise SplatworksError(f"{path} is cut short: it has only {size} bytes. {_REMEDY}")
        lead = np.frombuffer(start, _LEAD)[0]
        if lead["version"] > VERSION:
            raise SplatworksError(
                f"{path} has format version {lead['version']}, and this Splatworks reads up to {VERSION}. "
                "Upgrade Splatworks."
            )
        if size != lead["bytes"]:
            fault = "cut short" if size < lead["bytes"] else "too long"
            raise SplatworksError(f"{path} is {fault}: it has {size} bytes, and should have {lead['bytes']}. {_REMEDY}")
        body = file.read()
    if zlib.crc32(body) != lead["checksum"]:
        raise SplatworksError(f"{path} is damaged: its checksum does not match. {_REMEDY}")
    header, coded = (
        np.frombuffer(body[: _HEADER.itemsize].ljust(_HEADER.itemsize), _HEADER)[0],
        body[_HEADER.itemsize :],
    )
    anchors, rows, lengths = int(header["anchors"]), int(header["rows"]), header["lengths"]
    if not (
        lead["version"] > 0
        and 2 <= anchors <= MAX_ANCHORS
        and 1 <= rows <= MAX_ANCHORS
        and len(coded) >= _least_bytes(anchors, rows)
        and len(coded) % 4 == 0
        and max(header["neighbours"], header["midpoints"]) <= MAX_NEAREST
        and all((np.abs(header[name]) < _LARGEST).all() for name in ("origin", "center", "lengths", "steps"))
        and (lengths > 1 / _LARGEST).all()
    ):
        raise SplatworksError(f"{path} is damaged: its header states impossible sizes. {_REMEDY}")
    return header, coded
