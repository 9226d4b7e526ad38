"""The units of work on a rig's footage: the first-frame model, and each segment."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import cast

from splatworks.capture.lenses import prepare_lenses
from splatworks.capture.rig import Rig, camera_name
from splatworks.capture.types import Picture
from splatworks.formats.gsv import Packet
from splatworks.geometry.moving import State
from splatworks.jobs.stream.encoder import Encoder
from splatworks.jobs.stream.encoding import LOOK_AHEAD, Encoding
from splatworks.runs.photos import photos_of


@dataclass
class _Wanted:
    """Frames for `Rig.frames`, whose start can move on while they are read."""

    start: int
    stop: int

    def __contains__(self, number: int) -> bool:
        return number >= self.start


class Units:
    """For the frames `numbers`. A process keeps its place in the footage, so each video is decoded once by each."""

    def __init__(self, encoding: Encoding, rig: Rig, numbers: range) -> None:
        self.encoding, self.rig, self.numbers = encoding, rig, numbers
        self._wanted = _Wanted(numbers.start, numbers.stop)
        self._reader: Iterator[tuple[int, list[Picture]]] | None = None
        self._encoder: Encoder | None = None

    def model(self, checkpoint: Path) -> Packet:
        return self.encoding.model_packet(self._opening, self.numbers.start, checkpoint)

    def segment(self, model: Packet, numbers: range, state: State | None) -> Iterator[tuple[Packet, float]]:
        """Each frame's packet and seconds, until the footage ends. One that is begun needs the `state` before."""
        self._encoder = self._encoder or self.encoding.encoder(model, self._opening[0])
        frames = self._frames(range(numbers.start - (state is not None), numbers.stop))
        return self.encoding.frame_packets(self._encoder, frames, self.numbers.start, state)

    @cached_property
    def _opening(self) -> list[list[Picture]]:
        """The first frames' pictures."""
        prepare_lenses(photos_of(self.encoding.views))
        with self.encoding.clock.stage("first_frame"):
            return [pictures for _, pictures in self._read(self.numbers[: 1 + LOOK_AHEAD])]

    def _frames(self, numbers: range) -> Iterator[tuple[int, list[Picture]]]:
        yield from (frame for frame in enumerate(self._opening, self.numbers.start) if frame[0] in numbers)
        yield from self._read(range(max(numbers.start, self.numbers.start + len(self._opening)), numbers.stop))

    def _read(self, numbers: range) -> Iterator[tuple[int, list[Picture]]]:
        """At the working size."""
        if not numbers:
            return
        if self._reader is None or numbers.start < self._wanted.start:
            names = [camera_name(photo) for photo in photos_of(self.encoding.views)]
            self._reader = self.rig.frames(names, cast(range, self._wanted))
        self._wanted.start = numbers.start
        for number, pictures in islice(self._reader, len(numbers)):
            self._wanted.start = number + 1
            yield number, self.encoding.cut(pictures)
