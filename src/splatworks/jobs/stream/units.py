"""The units of work on a rig's footage: the first-frame model, and each segment."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from splatworks.capture.lenses import prepare_lenses
from splatworks.capture.rig import Take
from splatworks.capture.types import Picture
from splatworks.formats.gsv import Packet
from splatworks.geometry.moving import State
from splatworks.jobs.stream.encoder import Encoder
from splatworks.jobs.stream.encoding import LOOK_AHEAD, Encoding
from splatworks.runs.photos import photos_of


class Units:
    """A process keeps its encoder and its place in the take, so it seeks only where its segments have a gap."""

    def __init__(self, encoding: Encoding, take: Take) -> None:
        self.encoding, self.take = encoding, take
        self._reader: Iterator[tuple[int, list[Picture]]] = iter(())
        self._next: int | None = None
        self._encoder: Encoder | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts without what this one keeps."""
        return Units, (self.encoding, self.take)

    def model(self, checkpoint: Path) -> Packet:
        with self.encoding.clock.stage("pictures"):
            opening = [pictures for _, pictures in self._frames(self.take.numbers[: 1 + LOOK_AHEAD])]
        return self.encoding.model_packet(opening, self.take.numbers.start, checkpoint)

    def segment(self, model: Packet, numbers: range, state: State | None) -> Iterator[tuple[Packet, float]]:
        """Each frame's packet and seconds. A segment that is begun needs the `state` before."""
        if self._encoder is None:
            with self.encoding.clock.stage("pictures"):
                [(_, first)] = self._frames(self.take.numbers[:1])
            self._encoder = self.encoding.encoder(model, first)
        frames = self._frames(range(numbers.start - (state is not None), numbers.stop))
        return self.encoding.frame_packets(self._encoder, frames, self.take.numbers.start, state)

    def _frames(self, numbers: range) -> Iterator[tuple[int, list[Picture]]]:
        """At the working size."""
        if numbers.start != self._next:
            prepare_lenses(photos_of(self.encoding.views))
            self._reader = self.take.frames(numbers.start)
        for number, pictures in islice(self._reader, len(numbers)):
            self._next = number + 1
            yield number, self.encoding.cut(pictures)
