"""The container: a header, and then packets that each state their length and checksum."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from pathlib import Path

from splatworks.errors import SplatworksError
from splatworks.formats.reading import Damaged

MAGIC, VERSION = b"\x89GSV\r\n\x1a\n", 1
REMEDY = "Copy or download it again."
_HEADER = struct.Struct("<8sIII")  # magic, version, and the frame rate as a fraction
_LEAD = struct.Struct("<IIII")  # kind, frame, the payload's length and its checksum
_CHECKSUM = struct.Struct("<I")
HEADER_BYTES, LEAD_BYTES = _HEADER.size + _CHECKSUM.size, _LEAD.size + _CHECKSUM.size


class Kind(IntEnum):
    MODEL, SEEK_POINT, CHANGE, END = range(1, 5)


@dataclass(frozen=True)
class Packet:
    """A piece of a stream. `frame` is the first frame's number for the model, and one past the last for the end."""

    kind: Kind
    frame: int
    payload: bytes = b""

    def __bytes__(self) -> bytes:
        return _sealed(_LEAD.pack(self.kind, self.frame, len(self.payload), zlib.crc32(self.payload))) + self.payload


@dataclass(frozen=True)
class Entry:
    """Where a packet lies in a file: its payload is the `length` bytes before `end`."""

    kind: Kind
    frame: int
    length: int
    checksum: int
    end: int


def header(fps: float | Fraction) -> bytes:
    rate = Fraction(fps).limit_denominator(1001)
    return _sealed(_HEADER.pack(MAGIC, VERSION, rate.numerator, rate.denominator))


def frame_rate(start: bytes, path: Path) -> Fraction:
    """From a file's first HEADER_BYTES, which are checked."""
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise SplatworksError(f"{path} is not a .gsv file. Give a video.gsv that `stream` wrote.")
    if len(start) < HEADER_BYTES:
        raise SplatworksError(f"{path} is cut short: it has only {len(start)} bytes. {REMEDY}")
    _, version, frames, seconds = _HEADER.unpack_from(start)
    if not (_is_sealed(start) and version and frames and seconds):
        raise SplatworksError(f"{path} is damaged: its header is invalid. {REMEDY}")
    if version > VERSION:
        raise SplatworksError(
            f"{path} has format version {version}, and this Splatworks reads up to {VERSION}. Upgrade Splatworks."
        )
    return Fraction(frames, seconds)


def entry_of(lead: bytes, offset: int, previous: Entry | None) -> Entry:
    """From the LEAD_BYTES at an offset."""
    if not _is_sealed(lead):
        raise Damaged("a packet's lead does not match its checksum")
    kind, frame, length, checksum = _LEAD.unpack_from(lead)
    if previous is None:
        fits = kind == Kind.MODEL
    elif previous.kind == Kind.MODEL:
        fits = kind == Kind.SEEK_POINT and frame == previous.frame
    else:
        fits = kind in (Kind.SEEK_POINT, Kind.CHANGE, Kind.END) and frame == previous.frame + 1
    if not fits:
        raise Damaged("its packets are out of order")
    return Entry(Kind(kind), frame, length, checksum, offset + LEAD_BYTES + length)


def _sealed(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(zlib.crc32(data))


def _is_sealed(data: bytes) -> bool:
    return data == _sealed(data[: -_CHECKSUM.size])
