"""A stream's run folder, which also keeps the first-frame model, and segments that are finished before their turn."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.formats.gsv import Stream
from splatworks.formats.gsv.packets import Kind, Packet
from splatworks.runs.folder import RunFolder
from splatworks.runs.resuming import save_start, saved_start
from splatworks.training import checkpoint

_SEGMENT_FILE = re.compile(r"segment-([0-9]{6,})\.npz")


class StreamFolder(RunFolder):
    """Segments go by their first frame."""

    @property
    def is_unfinished(self) -> bool:
        return super().is_unfinished or bool(self.kept_segments())

    def begin(self, settings: dict[str, Any], resume: bool, first: int) -> tuple[Packet | None, Stream | None]:
        """Start a run at frame `first`. A resumed one may have its model already, and an intact part of its file."""
        if (saved := saved_start(self, settings, resume)) is None:
            save_start(self, settings, {})
        if not (saved and "model" in saved):
            return None, None
        model = Packet(Kind.MODEL, first, saved["model"].tobytes())
        if not self.video.exists() or self.video.stat().st_mtime_ns == saved["overwritten"]:
            return model, None
        written = Stream(self.video)
        written.verify()
        return model, written if written.entries[0].checksum == zlib.crc32(model.payload) else None

    def keep_model(self, settings: dict[str, Any], model: Packet) -> None:
        """An overwritten run's file stays until the first frame is ready. Its time tells it from this run's."""
        overwritten = np.array(self.video.stat().st_mtime_ns if self.video.exists() else -1)
        arrays = {"model": np.frombuffer(model.payload, np.uint8), "overwritten": overwritten}
        save_start(self, settings, arrays, anew=False)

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
