"""Which frames a video has and when they show, and reading any stretch of them exactly.

Packets are numbered in file order, and frames in the order in which the decoder returns them. A packet goes into the
decoder with its number in place of its time stamp, so that every frame says where it came from.
"""

import heapq
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.filter import Graph

from splatworks import progress
from splatworks.formats.footage.restarts import REORDER, UNKNOWN, Restart, may_restart, on_one_clock
from splatworks.formats.video_track import Track, filtered, no_frames, open_video

_PACKET = np.dtype([(name, np.int64) for name in ("pts", "dts", "duration", "position", "size", "key", "shown")])
_ONE_FRAME_A_PACKET = {"h264", "hevc", "vp9", "av1", "ffv1"}  # besides the codecs that code each frame alone


@dataclass(frozen=True, eq=False)
class Index:
    """The frames of a video, as far as they were asked for.

    Attributes:
        ticks: (F + 1,) int64, strictly increasing: when each frame starts, and when the last one ends.
        packets: (P,) records of `_PACKET`, with the stamps that the file states.
        frame_of: (P,) the frame of each packet, or -1. If taken from time stamps, neighbours may be swapped.
        entries: (K,) packets at which decoding can start; the first is 0.
        exact_from: (K,) the first frame that is sure to be right when decoding starts there.
        interlaced: whether the fields of each frame have to be merged, as two moments cannot be warped as one.
        restarts: of the file's clock. `ticks` run on through them.
    """

    path: Path
    time_base: Fraction
    ticks: np.ndarray
    packets: np.ndarray
    frame_of: np.ndarray
    entries: np.ndarray
    exact_from: np.ndarray
    interlaced: bool
    restarts: tuple[Restart, ...]

    def __len__(self) -> int:
        return len(self.ticks) - 1

    def frames(self, start: int, stop: int) -> Iterator[av.VideoFrame]:
        """Exactly `stop - start` frames. As in a player, the frame before stands in for one that does not decode."""
        if start >= stop:
            return
        entry, back = int(np.searchsorted(self.exact_from, start, "right")) - 1, 1
        while True:
            decoded = _deinterlaced(self._decode_from(entry)) if self.interlaced else self._decode_from(entry)
            frames = self._placed(decoded, int(self.frame_of[self.entries[entry]]) if entry else 0)
            first = next(frames, None)
            if not entry or (first and first[0] < start):
                break
            entry, back = max(0, entry - back), 2 * back  # it was flagged as a key frame, but is none or is damaged
        if first is None:
            raise no_frames(self.path)
        previous, wanted = first[1], start
        for place, frame in chain([first], frames, [(stop, previous)]):
            if wanted < (gap_end := min(place, stop)):
                progress.log.warning(
                    "%s is damaged: frames %d:%d repeat the picture before them.", self.path, wanted, gap_end
                )
            while wanted <= place and wanted < stop:
                yield frame if wanted == place else previous
                wanted += 1
            if wanted == stop:
                return
            previous = frame

    def _placed(self, frames: Iterable[av.VideoFrame], expected: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """Give the frames, in their order, their sorted places. Frames wait only while a place is missing."""
        waiting: deque[av.VideoFrame] = deque()
        places: list[int] = []
        for frame in frames:
            if frame.pts is None or self.frame_of[frame.pts] < 0:
                continue
            waiting.append(frame)
            heapq.heappush(places, int(self.frame_of[frame.pts]))
            while places and (places[0] <= expected or len(places) > REORDER):
                expected = max(expected, places[0] + 1)
                yield heapq.heappop(places), waiting.popleft()
        yield from zip(sorted(places), waiting, strict=True)

    def _decode_from(self, entry: int) -> Iterator[av.VideoFrame]:
        number = int(self.entries[entry])
        with open_video(self.path) as track:
            if (packets := self._seek(track, number) if number else track.packets()) is not None:
                yield from track.decode(self._numbered(packets, number))
                return
        with open_video(self.path) as track:  # a file that cannot seek is skimmed instead
            _prime(track, packets := track.packets())
            yield from track.decode(self._numbered(islice(packets, number - 1, None), number))

    def _numbered(self, packets: Iterable[av.Packet[Any]], first: int) -> Iterator[av.Packet[Any]]:
        return _numbered(islice(packets, len(self.packets) - first), first)

    def _seek(self, track: Track, number: int) -> Iterator[av.Packet[Any]] | None:
        """The packets from this one on. Containers seek roughly, so packets are told by their place in the file."""
        positions = self.packets["position"]
        landmark = next((n for n in range(number, 0, -1) if positions[n] != UNKNOWN), 0)
        goal = self.packets[landmark]
        if np.count_nonzero(positions == goal["position"]) > 1:
            return None
        _prime(track, track.packets())
        for earlier in 0, REORDER, 8 * REORDER:
            aim = self.packets[max(0, landmark - earlier)]
            if (stamp := int(aim["dts" if aim["pts"] == UNKNOWN else "pts"])) == UNKNOWN:
                continue
            try:
                if self.restarts and may_restart(track):  # a stamp may name several places
                    track.container.seek(max(0, int(aim["position"])), unsupported_byte_offset=True)
                else:
                    track.container.seek(stamp, stream=track.stream)
            except av.FFmpegError:
                continue
            for packet in (packets := track.packets()):
                if (packet.pos, packet.size) == (goal["position"], goal["size"]):
                    return islice(chain([packet], packets), number - landmark, None)
                if (packet.pos or 0) > goal["position"]:
                    break
        return None


def read_index(path: Path, stop: int | None) -> tuple[Index, av.VideoFrame]:
    """The index of at least the frames before `stop`, and the first frame. It decodes only where packets mislead."""
    enough = None if stop is None else stop + 4 * REORDER
    with open_video(path) as track:
        packets = _list_packets(track, enough)
        timed, restarts = on_one_clock(packets, track)
        time_base, step = track.time_base, float(1 / (track.rate * track.time_base))
    with open_video(path) as track:
        frames = track.decode(_numbered(track.packets(), 0))
        if (first := next(frames, None)) is None:
            raise no_frames(path)
        order = _order_by_stamps(timed, track, first)
        if order is None:
            with progress.task("Counting frames", min(enough or np.inf, track.expected_frames)) as update:
                numbers = array("q")
                for frame in islice(chain([first], frames), enough):
                    if frame.pts is not None:
                        numbers.append(frame.pts)
                    update(len(numbers))
            order = np.array(list(dict.fromkeys(numbers)), np.int64)
    if order.max() >= len(packets):
        with open_video(path) as track:
            packets = _list_packets(track, int(order.max()) + 1)
            timed, restarts = on_one_clock(packets, track)
    frame_of = np.full(len(packets), -1)
    frame_of[order] = np.arange(len(order))
    entries = np.flatnonzero((packets["key"][1:] == 1) & (frame_of[1:] >= 0)) + 1
    exact_from = np.maximum.accumulate(frame_of)[entries] + 1
    ticks, finer = _ticks(timed[order], step)
    entries, exact_from = np.r_[0, entries], np.r_[0, exact_from]
    interlaced = first.interlaced_frame
    return Index(path, time_base / finer, ticks, packets, frame_of, entries, exact_from, interlaced, restarts), first


def _deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Each frame at the moment of its first field."""
    for (width, height, layout), alike in groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        graph, numbers = Graph(), deque[int | None]()
        graph.link_nodes(
            graph.add_buffer(None, width, height, layout, time_base=Fraction(1)),
            graph.add("bwdif", "mode=send_frame:deint=interlaced"),
            graph.add("buffersink"),
        ).configure()
        for frame in chain(alike, [None]):
            numbers.append(frame.pts if frame else None)
            for merged in filtered(graph, frame):
                merged.pts = numbers.popleft()
                yield merged


def _numbered(packets: Iterable[av.Packet[Any]], first: int) -> Iterator[av.Packet[Any]]:
    for number, packet in enumerate(packets, first):
        packet.pts = number
        yield packet


def _prime(track: Track, packets: Iterator[av.Packet[Any]]) -> None:
    """Show the decoder the first packet, which may hold the only copy of the coding parameters."""
    deque(track.decode(islice(packets, 1)), 0)
    track.stream.codec_context.flush_buffers()


def _list_packets(track: Track, enough: int | None) -> np.ndarray:
    """Records of the packets, until `enough` of them are to be shown."""
    values, count, is_cut_short = array("q"), 0, False
    for packet in track.packets():
        # An edit list hides packets. Those flagged as corrupt are often whole, as at a join, unless they come last.
        shown, is_cut_short = not packet.is_discard, packet.is_corrupt
        record = packet.pts, packet.dts, packet.duration, packet.pos, packet.size, packet.is_keyframe, shown
        values.extend(UNKNOWN if value is None else value for value in record)
        if (count := count + shown) == enough:
            break
    else:
        if is_cut_short:
            values[-1] = False
    return np.frombuffer(values, _PACKET)


def _order_by_stamps(packets: np.ndarray, track: Track, first: av.VideoFrame) -> np.ndarray | None:
    """The packet of each frame, if the packets alone can be trusted to tell."""
    codec = track.stream.codec_context.codec
    if not (codec.intra_only or codec.canonical_name in _ONE_FRAME_A_PACKET) or first.interlaced_frame:
        return None
    shown = np.flatnonzero(packets["shown"])
    stamps = packets["pts"][shown]
    if not len(shown) or (stamps == UNKNOWN).any() or track.container.format.name == "avi":
        return None
    order = np.argsort(stamps, kind="stable")
    is_plausible = shown[order[0]] == first.pts and np.abs(order - np.arange(len(order))).max() <= REORDER
    return shown[order] if is_plausible else None


def _ticks(frames: np.ndarray, step: float) -> tuple[np.ndarray, int]:
    """The frames' sorted stamps and the last one's end, and by what factor the clock had to be made finer.

    Missing and repeated stamps are spread evenly between their neighbours. `step` is the nominal frame duration.
    """
    stamps = frames["pts"] if 2 * np.count_nonzero(frames["pts"] != UNKNOWN) > len(frames) else frames["dts"]
    known = np.flatnonzero(stamps != UNKNOWN)
    values, firsts = np.unique(np.sort(stamps[known]), return_index=True)
    known, values = (known[firsts], values) if len(known) else (np.zeros(1, int), np.zeros(1, np.int64))
    if len(known) > 1:
        step = float(np.median(np.diff(values) / np.diff(known)))
    places = np.arange(len(frames))
    since = np.interp(places, known, values - values[0]) + step * (places - places.clip(known[0], known[-1]))
    last = frames["duration"][np.argmax(stamps)]
    since = np.r_[since, since[-1] + (last if last > 0 else step)]
    finer = 1
    while (np.diff(np.rint(since * finer)) <= 0).any():
        finer *= 2
    return values[0] * finer + np.rint(since * finer).astype(np.int64), finer
