"""One steady clock for a file whose own starts again, as it does where recordings were joined byte by byte."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

import av
import numpy as np

from splatworks.formats.video_track import Track, fraction

UNKNOWN = np.iinfo(np.int64).min
REORDER = 16  # the most frames by which a codec reorders
_WRAPPED = 3600  # seconds; FFmpeg takes a jump to well before the file's start for an overflow, and adds a day


@dataclass(frozen=True)
class Restart:
    """Where the pictures' clock starts again.

    Attributes:
        position: in the file, of the first picture on the new clock.
        settled: the position by which the other tracks, which may lag, are on it too.
        shift: the seconds to add to its stamps.
    """

    position: int
    settled: int
    shift: Fraction


def may_restart(track: Track) -> bool:
    """Whether this kind of file is a stream of packets, which can be joined and entered at any byte."""
    return bool(track.container.format.flags & av.format.Flags.ts_discont.value)


def on_one_clock(packets: np.ndarray, track: Track) -> tuple[np.ndarray, tuple[Restart, ...]]:
    """Records of packets, with stamps moved so that each stretch follows the one before, and the restarts."""
    step = max(1, round(1 / (track.rate * track.time_base)))
    starts = _starts(packets, track, step)
    if not starts:
        return packets, ()
    packets, restarts = packets.copy(), list[Restart]()
    positions = np.maximum.accumulate(packets["position"])
    for before, after in pairwise(np.split(packets, starts)):
        name = "pts" if all((part["pts"] != UNKNOWN).any() for part in (before, after)) else "dts"
        last, known = before[before[name].argmax()], before[name] != UNKNOWN
        unstamped = int(known[::-1].argmax())
        end = int(last[name]) + (1 + unstamped) * int(last["duration"] if last["duration"] > 0 else step)
        shift = end - int(after[name][after[name] != UNKNOWN].min())
        for stamps in after["pts"], after["dts"]:
            stamps[stamps != UNKNOWN] += shift
        start = starts[len(restarts)]
        settled = positions[start + min(REORDER, len(after) - 1)]
        restarts.append(Restart(int(positions[start]), int(settled), shift * track.time_base))
    return packets, tuple(restarts)


def _starts(packets: np.ndarray, track: Track, step: int) -> list[int]:
    """The packets at which the clock jumps by more than reordering explains, and stays there."""
    name = "dts" if 2 * np.count_nonzero(packets["dts"] != UNKNOWN) > len(packets) else "pts"
    known = np.flatnonzero(packets[name] != UNKNOWN)
    stamps = packets[name][known]
    if len(stamps) < 4:
        return []
    # Two stamps on each side, so that a single wild one is no jump.
    early, late = np.minimum(stamps[:-1], stamps[1:]), np.maximum(stamps[:-1], stamps[1:])
    jumps, is_lasting = np.diff(stamps)[1:-1], late[2:] < early[:-2]
    is_start = is_lasting & (jumps < -REORDER * step)
    if may_restart(track):
        is_start |= early[2:] - late[:-2] > int(_WRAPPED / track.time_base)
        if name == "dts":  # which these files state, and no codec reorders
            is_start |= is_lasting & (packets["key"][known[2:-1]] == 1)
    return known[2:-1][is_start].tolist()


def with_shifts(
    packets: Iterable[av.Packet[Any]], restarts: Sequence[Restart]
) -> Iterator[tuple[av.Packet[Any], Fraction]]:
    """Another track's packets, each with the seconds to add to its stamps.

    Tracks are interleaved loosely, so near a restart a track's own jump tells which side a packet is on.
    """
    shifts = [Fraction(0), *(restart.shift for restart in restarts)]
    positions, settled = [restart.position for restart in restarts], [restart.settled for restart in restarts]
    passed, position, previous = 0, 0, None
    for packet in packets:
        if restarts and packet.pts is not None:
            position, seconds = packet.pos or position, packet.pts * fraction(packet.time_base)
            behind = bisect_right(positions, position)
            if previous is None:
                passed = behind
            else:
                around = range(max(0, behind - 1), min(behind + 1, len(restarts)))
                near = min(around, key=lambda index: abs(positions[index] - position))
                jump = shifts[near] - shifts[near + 1]
                has_jumped = bool(jump) and 2 * (seconds - previous) / jump > 1
                passed = max(passed, near + 1 if has_jumped else bisect_right(settled, position))
            previous = seconds
        yield packet, shifts[passed]
