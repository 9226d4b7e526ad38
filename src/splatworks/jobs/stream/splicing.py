"""Handing out a stream's segments, and putting their packets in order."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from splatworks import progress
from splatworks.formats.gsv import Packet, Stream
from splatworks.formats.gsv.packets import Kind
from splatworks.jobs.stream.folder import StreamFolder
from splatworks.jobs.stream.units import Units
from splatworks.runs.cluster import Unit, Workers

_Timed = Iterator[tuple[Packet, float]]


@dataclass
class Timing:
    """Seconds for the frames that were encoded now: each one's own, and what passed for all, as some may overlap."""

    frames: dict[int, float] = field(default_factory=dict)
    passed: float = 0.0


class Splicer:
    """Goes on from what is `written`. Whoever reads its packets must have saved each before asking for the next."""

    def __init__(self, run: StreamFolder, units: Units, model: Packet, written: Stream | None) -> None:
        self.run, self.units, self.model, self.timing = run, units, model, Timing()
        self._numbers, self._length = units.take.numbers, units.encoding.setup.plan.segment
        self._next, self._done, self._shown = written.numbers.stop if written else self._numbers.start, 0, 0
        self._state = written.state(self._next - 1) if written and self._start_of(self._next) < self._next else None

    def packets(self, workers: Workers) -> Generator[Packet]:
        """To the end packet."""
        with progress.task("Encoding", self._numbers.stop - self._next) as update:

            def show(unfinished: int) -> None:
                self._shown = max(self._shown, self._done + unfinished)
                update(self._shown)

            segments, started = self._segments(), time.perf_counter()
            yield from self._from_kept()
            with closing(workers.results(segments, show)) as results:
                for unit, packets in results:
                    yield from self._take(unit.own[0], packets, show)
        self.timing.passed = time.perf_counter() - started
        yield Packet(Kind.END, self._next)

    def _segments(self) -> list[Unit[_Timed]]:
        """What is neither written nor kept."""
        units, kept, stop = [], self.run.kept_segments(), self._numbers.stop
        for start in range(self._start_of(self._next), stop, self._length):
            if start not in kept and (numbers := range(max(start, self._next), min(start + self._length, stop))):
                title, state = f"frames {numbers.start}:{numbers.stop}", self._state if numbers.start > start else None
                units.append(Unit(title, Units.segment, (self.units, self.model), (numbers, state)))
        return units

    def _take(self, numbers: range, packets: _Timed, show: Callable[[int], None]) -> Iterator[Packet]:
        """Pass a segment on as it comes if it is next, and else keep it."""
        is_next, early = numbers.start == self._next, []
        for packet, seconds in packets:
            self.timing.frames[packet.frame], self._done = seconds, self._done + 1
            if is_next:
                self._next += 1
                yield packet
            else:
                early.append(packet)
            show(0)
        if early:
            self.run.keep_segment(early)
        yield from self._from_kept()

    def _from_kept(self) -> Iterator[Packet]:
        while (file := self.run.segment_file(start := self._start_of(self._next))).exists():
            for packet in self.run.kept_segment(start)[self._next - start :]:
                self._next, self._done = self._next + 1, self._done + (packet.frame not in self.timing.frames)
                yield packet
            file.unlink()

    def _start_of(self, number: int) -> int:
        return number - (number - self._numbers.start) % self._length
