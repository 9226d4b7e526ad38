"""Reading a stream: in order, from any frame, and while it is being written."""

import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.gsv import packets
from splatworks.formats.gsv.packets import HEADER_BYTES, LEAD_BYTES, REMEDY, Entry, Kind, Packet
from splatworks.formats.gsv.payloads import next_state, unpack_model
from splatworks.formats.reading import Damaged, too_large
from splatworks.geometry import light, moving
from splatworks.geometry.moving import State
from splatworks.geometry.splats import SH_DC, Splats
from splatworks.progress import log

_POLL_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class StreamFrame:
    """One frame. Its static splats come first, and then the `live` ones.

    Attributes:
        motion: (live, 3) float32, how far each has moved since the frame before, in world units. 0 at a seek point.
        confidence: (live,) float32 from 0 to 1, that it moves.
        light: (static,) float32, the gain on each static splat's colour in this frame. `splats` are without it.
        near: the distance of the near plane to draw it with, which keeps a rig's own cameras out of the picture.
    """

    number: int
    splats: Splats
    motion: np.ndarray
    confidence: np.ndarray
    light: np.ndarray
    near: float

    @property
    def live(self) -> int:
        return len(self.motion)

    def lit(self) -> Splats:
        """The splats in this frame's light, as they are drawn."""
        gain = torch.from_numpy(np.pad(self.light, (0, self.live), constant_values=1))[:, None]
        sh = self.splats.sh * gain[..., None]
        sh[:, 0] += (gain - 1) * (0.5 / SH_DC)
        return replace(self.splats, sh=sh)


class Stream:
    """A .gsv file. Opening it reads the first-frame model and the packets' leads.

    Attributes:
        fps: frames a second.
        damage: what is wrong with the file, as far as it has been read; else None.
    """

    @file_errors()
    def __init__(self, path: Path | str) -> None:
        self.path, self.entries = Path(path), list[Entry]()
        self.damage: str | None = None
        with self.path.open("rb") as file:
            self.fps = packets.frame_rate(file.read(HEADER_BYTES), self.path)
        self.refresh()
        if len(self.entries) < 2:
            fault = f"damaged: {self.damage}" if self.damage else "cut short: it ends before its first frame does"
            raise SplatworksError(f"{self.path} is {fault}. {REMEDY}")
        try:
            self.model = unpack_model(self.packet(self.entries[0]).payload)
            self._values = self.model.values()
            self._terms = self.model.light_field().terms(self._values[:, moving.MEANS])
        except Damaged as error:
            raise SplatworksError(f"{self.path} is damaged in its first-frame model: {error}. {REMEDY}") from None
        except MemoryError:
            raise too_large(self.path) from None
        self._static: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._latest: tuple[int, State] | None = None

    @property
    def finished(self) -> bool:
        """Whether the file has its end. One that has not is still being written, or was interrupted or cut."""
        return self.entries[-1].kind == Kind.END

    @property
    def numbers(self) -> range:
        """Those of the frames that the file holds so far."""
        return range(self.entries[0].frame, self.entries[-1].frame + (not self.finished))

    def entry(self, number: int) -> Entry:
        return self.entries[number - self.entries[0].frame + 1]

    @file_errors()
    def refresh(self) -> None:
        """Take in the packets that have been completed since the file was opened."""
        with self.path.open("rb") as file:
            size = file.seek(0, 2)
            while not (self.entries and self.finished):
                previous = self.entries[-1] if self.entries else None
                offset = file.seek(previous.end if previous else HEADER_BYTES)
                if len(lead := file.read(LEAD_BYTES)) < LEAD_BYTES:
                    return
                try:
                    entry = packets.entry_of(lead, offset, previous)
                except Damaged as error:
                    self.damage = str(error)
                    return
                if entry.end > size:
                    return
                self.entries.append(entry)

    @file_errors()
    def packet(self, entry: Entry) -> Packet:
        with self.path.open("rb") as file:
            file.seek(entry.end - entry.length)
            payload = file.read(entry.length)
        if zlib.crc32(payload) != entry.checksum:
            raise Damaged("a packet does not match its checksum")
        return Packet(entry.kind, entry.frame, payload)

    def verify(self) -> None:
        """Check every checksum, and let the stream end before the first packet that fails."""
        for index, entry in enumerate(self.entries):
            try:
                self.packet(entry)
            except Damaged as error:
                if index < 2:
                    raise self._refusal(entry.frame, error) from None
                self.entries, self.damage = self.entries[:index], str(error)
                return

    def frame(self, number: int) -> StreamFrame:
        """Any frame. It is decoded from the seek point before it, or from the last one asked for if nearer."""
        if number not in self.numbers:
            raise SplatworksError(
                f"{self.path} has no frame {number}. Choose one from {self.numbers[0]} to {self.numbers[-1]}."
            )
        try:
            return self._frame(number, self.state(number))
        except Damaged as error:
            raise self._refusal(number, error) from None
        except MemoryError:
            raise too_large(self.path) from None

    def frames(self, numbers: Iterable[int] | None = None, *, wait: float = 0.0) -> Iterator[StreamFrame]:
        """These frames, or all. They end with a warning at damage, or if the file has no end.

        With `wait`, all includes those still to be written, until none has come for that many seconds.
        """
        for index, number in enumerate(self._arriving(wait) if numbers is None else numbers):
            try:
                frame = self.frame(number)
            except SplatworksError:
                if not (index and self.damage and number in self.numbers):
                    raise
                log.warning("%s is damaged by frame %d: %s. It plays up to there.", self.path, number, self.damage)
                return
            yield frame
        if numbers is None:
            self.tell_if_incomplete()

    def tell_if_incomplete(self) -> None:
        last = self.numbers[-1]
        if self.damage:
            log.warning("%s is damaged after frame %d: %s. It plays up to there.", self.path, last, self.damage)
        elif not self.finished:
            log.warning("%s has no end: it is being written, or was cut short. It plays to frame %d.", self.path, last)

    def state(self, number: int) -> State:
        """A frame's whole numbers. Raises Damaged."""
        first, (known, state) = number + 1, self._latest or (-2, None)
        while first - 1 != known:
            first -= 1
            if self.entry(first).kind == Kind.SEEK_POINT:
                state = None
                break
        for each in range(first, number + 1):
            state = next_state(self.model, state, self.packet(self.entry(each)).payload)
        assert state is not None
        self._latest = number, state
        return state

    def _arriving(self, wait: float) -> Iterator[int]:
        number = self.numbers.start
        while True:
            deadline = time.monotonic() + wait
            while number not in self.numbers and not (self.finished or self.damage) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                self.refresh()
            if number not in self.numbers:
                return
            yield number
            number += 1

    def _refusal(self, number: int, error: Damaged) -> SplatworksError:
        self.damage = str(error)
        return SplatworksError(f"{self.path} is damaged by frame {number}: {error}. {REMEDY}")

    def _frame(self, number: int, state: State) -> StreamFrame:
        if self._static is None or self._static[0] is not state.hidden:
            self._static = state.hidden, self._values[~state.hidden], self._terms[~state.hidden]
        _, static, terms = self._static
        values = np.zeros((len(static) + len(state.rows), static.shape[1]), np.float32)
        values[: len(static)], values[len(static) :, : moving.FIELDS] = static, state.values()
        splats = Splats.from_rows(torch.from_numpy(values), self.model.origin)
        confidence = state.rows[:, moving.CONFIDENCE].astype(np.float32) / moving.SURE
        motion = state.travel.astype(np.float32) * state.unit
        return StreamFrame(number, splats, motion, confidence, light.gains(terms, state.light), self.model.near)


def open_stream(path: Path | str) -> Stream:
    """Open a .gsv file."""
    return Stream(path)


def describe_gsv(path: Path | str) -> dict[str, Any]:
    """What a file's packets say, after checking all their checksums."""
    stream = Stream(path)
    stream.verify()
    stream.tell_if_incomplete()
    entries = [stream.entry(number) for number in stream.numbers]
    return {
        "kind": "splat stream",
        "format_version": packets.VERSION,
        "frames": len(entries),
        "first_frame": stream.numbers.start,
        "fps": float(stream.fps),
        "seek_points": [entry.frame for entry in entries if entry.kind == Kind.SEEK_POINT],
        "state": f"damaged: {stream.damage}" if stream.damage else "finished" if stream.finished else "unfinished",
        "first_model_splats": len(stream.model.rows),
        "sh_degree": round(((stream.model.rows.shape[1] - moving.COLUMNS) / 3 + 1) ** 0.5) - 1,
        "bytes": stream.path.stat().st_size,
        "first_model_bytes": stream.entries[0].end,
        "frame_bytes": (entries[-1].end - stream.entries[0].end) / len(entries),
        "near": stream.model.near,
        "origin": stream.model.origin.tolist(),
    }
