"""Niantic's .spz file: bytes for each attribute in turn, as one gzip stream or from version 4 as zstd streams."""

import gzip
import math
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
import zstandard

from splatworks.errors import SplatworksError
from splatworks.formats import splat_values as values
from splatworks.formats.limits import MAX_NOTES_BYTES, check_count
from splatworks.formats.losses import Losses
from splatworks.formats.reading import Damaged
from splatworks.formats.stored import Sliceable, StoredSplats
from splatworks.formats.writing import size_of, write_parts
from splatworks.geometry.splats import SplatArrays
from splatworks.geometry.transform import deform_splats
from splatworks.threads import in_threads

_MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")  # magic, version, splats, degree, fractional bits, flags, streams
_TABLE_PLACE, _SIZES, _RECORD = struct.Struct("<I12x"), struct.Struct("<QQ"), struct.Struct("<II")
_ANTIALIASED, _EXTENDED = 1, 2
_AXES_RECORD = 0xADBE0003
_AXES = "rub ldb rdb lub rub ldf rdf luf ruf lfd rfd lfu rfu lbd rbd lbu rbu"  # by the number in that record
_COLOUR_SCALE = 0.15
_USUAL_BITS, _LARGEST_CODE = 12, 2**23 - 1
_SH_STEP = 4  # of the 256 levels. The owners' 8 and 16 save a third, for ten times the squared error.


@dataclass(frozen=True)
class _Header:
    version: int
    count: int
    degree: int
    fractional_bits: int
    flags: int
    streams: int

    @property
    def widths(self) -> list[int]:
        """Bytes for each splat: position, alpha, colour, scales, rotation and harmonics."""
        return [6 if self.version == 1 else 9, 1, 3, 3, 3 if self.version < 3 else 4, 3 * (self.degree + 1) ** 2 - 3]


def read(path: Path, losses: Losses, axes: str | None = None) -> Sliceable:
    """`axes` says where the file's x, y and z point. By default as it states, or else as its version suggests."""
    try:
        with path.open("rb") as stored:
            file = cast(BinaryIO, gzip.GzipFile(fileobj=stored)) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
            header = _header(path, file)
            streams, records = (_zstd_streams if header.version == 4 else _plain_streams)(file, header)
    except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError) as error:
        raise Damaged(f"its compressed data is cut short or damaged ({error})") from None
    tables = [np.frombuffer(s, np.uint8).reshape(header.count, w) for s, w in zip(streams, header.widths, strict=True)]
    splats = StoredSplats(
        header.count,
        losses.held_bases((header.degree + 1) ** 2),
        lambda rows, part: _unpack([table[rows] for table in tables], header, part, losses),
        antialiased=bool(header.flags & _ANTIALIASED),
    )
    stated = _stated_axes(records) if header.flags & _EXTENDED else None
    axes = axes or stated or _usual_axes(header.version, losses)
    return splats if axes == "rdf" else deform_splats(splats[:], _rdf_from(axes))


def write(path: Path, splats: SplatArrays, losses: Losses, axes: str | None = None, version: int = 4) -> None:
    """The file states its axes, for the readers that ask."""
    if (axes := axes or "rdf") != "rdf":
        splats = deform_splats(splats, _rdf_from(axes).T)
    losses.unmarked(splats, surfels=True, antialiased=False, origin=True)
    bits, streams = _fractional_bits(path, splats, losses), (5 + (splats.sh_degree > 0)) * (version == 4)
    header = _Header(
        version, len(splats), splats.sh_degree, bits, _EXTENDED | _ANTIALIASED * splats.antialiased, streams
    )
    tables = [np.empty((len(splats), width), np.uint8) for width in header.widths if width]
    values.by_blocks(lambda rows: _pack(splats[rows], bits, [table[rows] for table in tables], losses), len(splats))
    lead = _HEADER.pack(_MAGIC, *vars(header).values())
    record = _RECORD.pack(_AXES_RECORD, 4) + _AXES.split().index(axes, 1).to_bytes(4, "little")
    if version == 4:
        coded = in_threads(lambda t: zstandard.ZstdCompressor(1, write_checksum=True).compress(t.data), tables)
        sizes = [_SIZES.pack(len(stream), table.size) for stream, table in zip(coded, tables, strict=True)]
        parts = [lead, _TABLE_PLACE.pack(_HEADER.size + _TABLE_PLACE.size + len(record)), record, *sizes, *coded]
    else:
        # These bytes rarely repeat, so searching for matches would take long and gain nothing.
        packer = zlib.compressobj(wbits=31, memLevel=9, strategy=zlib.Z_RLE)
        parts = [packer.compress(lead), *(packer.compress(table.data) for table in tables)]
        parts += [packer.compress(record), packer.flush()]
    check_count(path, len(splats), size_of(parts))
    write_parts(path, parts)


def _header(path: Path, file: BinaryIO) -> _Header:
    magic, *fields = _HEADER.unpack(_exactly(file, _HEADER.size))
    header = _Header(*fields)
    if magic != _MAGIC:
        raise Damaged("it does not start as such a file does")
    if not 1 <= header.version <= 4:
        raise SplatworksError(f"{path} has SPZ version {header.version}, and 1 to 4 can be read. Export one of those.")
    if header.degree > 4 or header.fractional_bits > 30:
        raise Damaged("its header is invalid")
    check_count(path, header.count, path.stat().st_size)
    return header


def _exactly(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise Damaged("it is cut short")
    return data


def _plain_streams(file: BinaryIO, header: _Header) -> tuple[list[bytes], bytes]:
    """The attributes and the extension records. Reading to the end checks gzip's checksum."""
    streams, records = [_exactly(file, header.count * width) for width in header.widths], file.read(MAX_NOTES_BYTES)
    if file.read(1):
        raise Damaged("it holds much more than its header states")
    return streams, records


def _zstd_streams(file: BinaryIO, header: _Header) -> tuple[list[bytes], bytes]:
    records_size = _TABLE_PLACE.unpack(_exactly(file, _TABLE_PLACE.size))[0] - _HEADER.size - _TABLE_PLACE.size
    if not 0 <= records_size <= MAX_NOTES_BYTES or isinstance(file, gzip.GzipFile):
        raise Damaged("its header is invalid")
    records, wanted = _exactly(file, records_size), [header.count * width for width in header.widths]
    sizes = [pair for pair in _SIZES.iter_unpack(_exactly(file, header.streams * _SIZES.size)) if any(pair)]
    if [size for _, size in sizes if size] != [size for size in wanted if size]:
        raise Damaged(f"its streams do not have the sizes of {header.count:,} splats")
    rest, ends = memoryview(file.read()), np.cumsum([0, *(stored for stored, _ in sizes)], dtype=object)
    if ends[-1] > len(rest):
        raise Damaged("it is cut short")

    def unpack(index: int) -> bytes:
        reader = zstandard.ZstdDecompressor().stream_reader(rest[ends[index] : ends[index + 1]])
        data = _exactly(reader, sizes[index][1])
        if reader.read(1):
            raise Damaged("it holds more than its header states")
        return data

    streams = iter(filter(None, in_threads(unpack, range(len(sizes)))))
    return [next(streams) if size else b"" for size in wanted], records


def _stated_axes(records: bytes) -> str | None:
    start, names = 0, _AXES.split()
    while start + _RECORD.size <= len(records):
        kind, size = _RECORD.unpack_from(records, start)
        start += _RECORD.size + size
        if kind == _AXES_RECORD:
            if size != 4 or start > len(records) or (n := int.from_bytes(records[start - 4 : start], "little")) > 16:
                raise Damaged("it states unknown axes")
            return names[n]
    return None


def _usual_axes(version: int, losses: Losses) -> str:
    """Scaniverse's files, for which the format was made, have y up as specified. The converters that write the later
    versions (splat-transform 3, Niantic's own) keep a PLY's axes. Nothing else in a file tells its writer.
    """
    axes, y, other = ("rub", "up", "rdf") if version < 3 else ("rdf", "down", "rub")
    losses.note(
        f"states no axes, and was read with y {y}, as is usual in version {version}; "
        f"if it is upside down, convert it with --spz-axes {other}"
    )
    return axes


def _rdf_from(axes: str) -> np.ndarray:
    """(4, 4), from axes such as "rub": x right, y up and z back."""
    matrix = np.diag([0.0, 0, 0, 1])
    for column, letter in enumerate(axes):
        negative, row = divmod("rdflub".index(letter), 3)
        matrix[row, column] = -1 if negative else 1
    return matrix


def _fractional_bits(path: Path, splats: SplatArrays, losses: Losses) -> int:
    """Enough that steps are small beside the splats, but never so many that a position would wrap around."""
    reach = max(float(splats.means.max()), -float(splats.means.min()), 1e-30)
    most = min(24, math.floor(math.log2(_LARGEST_CODE / reach)))
    size_bits = -float(np.median(splats.log_scales[:: len(splats) // 4096 + 1].max(1))) / math.log(2)
    if most < max(0, min(size_bits + 1, _USUAL_BITS)):
        raise SplatworksError(
            f"{path} cannot hold this scene: it reaches {reach:.6g} from zero, and 24-bit positions would be too "
            "coarse for its splats. Use --crop, --translate or --scale, or another format."
        )
    if most < min(size_bits + 5, _USUAL_BITS):
        losses.note(f"positions are rounded to {2.0**-most:.3g}, as the scene reaches {reach:.6g} from zero")
    return min(most, max(_USUAL_BITS, math.ceil(size_bits + 5)))


def _pack(splats: SplatArrays, bits: int, tables: list[np.ndarray], losses: Losses) -> None:
    positions, alphas, colours, scales, rotations, *sh = tables
    fixed = np.rint(splats.means * np.float32(2.0**bits)).astype("<i4", order="C")
    positions.reshape(-1, 3)[:] = fixed.view(np.uint8).reshape(-1, 4)[:, :3]
    alphas[:, 0] = values.rounded(255 * values.opacities(splats.opacity_logits))
    dc = losses.clipped(_COLOUR_SCALE * splats.sh[:, 0] + 0.5, 0, 1, "the base colour to between -0.44 and 1.44")
    colours[:] = values.rounded(255 * dc)
    log_scales = losses.clipped(splats.log_scales, -10, 255 / 16 - 10, "scales to between 0.000045 and 379")
    scales[:] = values.rounded(16 * (log_scales + 10))
    largest, others = values.smallest_three(splats.wxyz[:, [1, 2, 3, 0]])
    a, b, c = (values.rounded(511 * np.abs(others), np.uint32) | (others < 0).astype(np.uint32) << 9).T
    rotations.view("<u4")[:, 0] = largest << 30 | a << 20 | b << 10 | c
    if sh:
        higher = losses.clipped(splats.sh.reshape(len(splats), -1)[:, 3:], -1, 1, "view-dependent colour to ±1")
        sh[0][:] = np.minimum(np.rint(higher * (128 / _SH_STEP)) * _SH_STEP + 128, 255)


def _unpack(tables: list[np.ndarray], header: _Header, splats: SplatArrays, losses: Losses) -> None:
    positions, alphas, colours, scales, rotations, sh = tables
    if header.version == 1:
        splats.means[:] = positions.view("<f2")
    else:
        fixed = np.zeros((len(splats), 3, 4), np.uint8)
        fixed[..., 1:] = positions.reshape(-1, 3, 3)  # in the high bytes, which carry the sign
        splats.means[:] = fixed.view("<i4")[..., 0] * 2.0 ** -(header.fractional_bits + 8)
    splats.opacity_logits[:] = values.logits(alphas[:, 0] / np.float32(255), losses)
    splats.log_scales[:] = scales / np.float32(16) - 10
    splats.sh[:, 0] = (colours / np.float32(255) - 0.5) / _COLOUR_SCALE
    higher = splats.sh.reshape(len(splats), -1)[:, 3:]
    higher[:] = sh[:, : higher.shape[1]] * np.float32(1 / 128) - 1
    if header.version < 3:
        xyz = splats.wxyz[:, 1:] = rotations / np.float32(127.5) - 1
        splats.wxyz[:, 0] = np.sqrt((1 - np.einsum("ij,ij->i", xyz, xyz)).clip(0))
    else:
        words = rotations.view("<u4")
        fields = words >> np.array([20, 10, 0], np.uint32)
        others = (fields & 511).astype(np.float32) / np.where(fields & 512, np.float32(-511), np.float32(511))
        splats.wxyz[:] = values.from_smallest_three(words[:, 0] >> 30, others)[:, [3, 0, 1, 2]]
