"""Writing packets as they come, so that a kill loses none that was finished."""

import os
from collections.abc import Iterable
from fractions import Fraction
from itertools import islice
from pathlib import Path

from splatworks.errors import SplatworksError, file_errors
from splatworks.files import atomic
from splatworks.formats.gsv.packets import Packet, header


@file_errors()
def write_gsv(path: Path | str, packets: Iterable[Packet], *, fps: float | Fraction, overwrite: bool = False) -> None:
    """Write a stream. The file appears with its first frame, and each further packet is on the disk at once."""
    path, packets = Path(path), iter(packets)
    if not 0.01 <= fps <= 100_000:
        raise SplatworksError(f"Cannot write {path} at {fps} frames a second. Choose a rate from 0.01 to 100000.")
    if path.exists() and not overwrite:
        raise SplatworksError(f"{path} exists already. Choose another name, or ask to overwrite it.")
    start = header(fps) + b"".join(map(bytes, islice(packets, 2)))
    with atomic(path) as partial:
        partial.write_bytes(start)
    append_gsv(path, packets, len(start))


def append_gsv(path: Path, packets: Iterable[Packet], offset: int) -> None:
    """Continue a file after its first `offset` bytes, dropping what follows them."""
    with path.open("rb+") as file:
        file.truncate(file.seek(offset))
        for packet in packets:
            file.write(bytes(packet))
            file.flush()
            os.fsync(file.fileno())
