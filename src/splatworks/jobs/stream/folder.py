"""A stream's run folder, which also keeps the segments that are finished before their turn."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splatworks.formats.gsv.packets import Kind, Packet
from splatworks.runs.folder import RunFolder
from splatworks.training import checkpoint

_SEGMENT_FILE = re.compile(r"segment-([0-9]{6,})\.npz")


class StreamFolder(RunFolder):
    """Segments go by their first frame."""

    @property
    def is_unfinished(self) -> bool:
        return super().is_unfinished or bool(self.kept_segments())

    def segment_file(self, first: int) -> Path:
        return self.work / f"segment-{first:06d}.npz"

    def kept_segments(self) -> set[int]:
        return {int(match[1]) for file in self.work.glob("*") if (match := _SEGMENT_FILE.fullmatch(file.name))}

    def keep_segment(self, packets: Sequence[Packet]) -> None:
        payloads = {str(packet.frame): np.frombuffer(packet.payload, np.uint8) for packet in packets}
        checkpoint.save(self.segment_file(packets[0].frame), payloads)

    def kept_segment(self, first: int) -> list[Packet]:
        payloads = checkpoint.load(self.segment_file(first))
        return [
            Packet(Kind.CHANGE if frame > first else Kind.SEEK_POINT, frame, payloads[str(frame)].tobytes())
            for frame in range(first, first + len(payloads))
        ]

    def drop_checkpoints(self) -> None:
        super().drop_checkpoints()
        for first in self.kept_segments():
            self.segment_file(first).unlink()
