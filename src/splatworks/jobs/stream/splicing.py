"""Handing out a stream's segments, and putting their packets in order."""

from collections.abc import Callable, Generator, Iterable, Iterator

from splatworks import progress
from splatworks.formats.gsv import Packet, Stream
from splatworks.formats.gsv.packets import Kind
from splatworks.jobs.stream.folder import StreamFolder
from splatworks.jobs.stream.units import Units
from splatworks.runs.cluster import Unit, Workers

_Timed = Iterator[tuple[Packet, float]]


class Splicer:
    """Goes on from what is `written`. Whoever reads its packets must have saved each before asking for the next.

    Attributes:
        seconds: by frame, for those encoded now.
    """

    def __init__(self, run: StreamFolder, units: Units, model: Packet, written: Stream | None) -> None:
        self.run, self.units, self.model, self.seconds = run, units, model, dict[int, float]()
        self._first, self._length = units.numbers.start, units.encoding.setup.plan.segment
        self._resumed_at = self._next = written.numbers.stop if written else self._first
        self._state = written.state(self._next - 1) if written and self._start_of(self._next) < self._next else None
        self._end, self._done, self._shown = units.numbers.stop, 0, 0

    def packets(self, workers: Workers, expected: int) -> Generator[Packet]:
        """To the end packet. `expected` is how many frames the footage claims to have, which may be wrong."""
        starts, kept = range(self._start_of(self._next), self._end, self._length), self.run.kept_segments()
        # Workers are sent past the claimed end only once the footage has been seen to go on.
        claimed = len(range(starts.start, self._first + expected + 1, self._length))
        with progress.task("Encoding", expected - (self._next - self._first)) as update:

            def show(unfinished: int) -> None:
                self._shown = max(self._shown, self._done + unfinished)
                update(self._shown)

            yield from self._from_kept()
            for some in starts[:claimed], starts[claimed:]:
                segments = self._segments(start for start in some if start not in kept)
                for unit, packets in workers.results(segments, show):
                    yield from self._take(unit.own[0], packets, show)
        yield Packet(Kind.END, self._next)

    def _segments(self, starts: Iterable[int]) -> Iterator[Unit[_Timed]]:
        for start in starts:
            if not (numbers := range(max(start, self._resumed_at), min(start + self._length, self._end))):
                return
            own = numbers, self._state if numbers.start > start else None
            yield Unit(f"frames {numbers.start}:{numbers.stop}", Units.segment, (self.units, self.model), own)

    def _take(self, numbers: range, packets: _Timed, show: Callable[[int], None]) -> Iterator[Packet]:
        """Pass a segment on as it comes if it is next, and else keep it."""
        is_next, early, end = numbers.start == self._next, [], numbers.start
        for packet, seconds in packets:
            self.seconds[packet.frame], self._done, end = seconds, self._done + 1, end + 1
            if is_next:
                self._next = end
                yield packet
            else:
                early.append(packet)
            show(0)
        if end < numbers.stop:
            self._end = min(self._end, end)
        if early:
            self.run.keep_segment(early)
        yield from self._from_kept()

    def _from_kept(self) -> Iterator[Packet]:
        while (file := self.run.segment_file(start := self._start_of(self._next))).exists():
            for packet in self.run.kept_segment(start)[self._next - start :]:
                self._next, self._done = self._next + 1, self._done + (packet.frame not in self.seconds)
                yield packet
            file.unlink()

    def _start_of(self, number: int) -> int:
        return number - (number - self._first) % self._length
