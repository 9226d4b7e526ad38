"""Deciding how each frame follows from those before: tracked, repeated, lost, or after a cut."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from splatworks.capture.camera_path.tracking import LEAST_FEATURES, Features, LumaFrame, Match, State, Tracker

_PATIENCE = 15  # frames for which lost features are looked for
BOOKMARK_EVERY = 300  # frames
_BLURRED = 0.55  # share of the sharpness nearby


class Link(Enum):
    TRACKED = auto()  # it shares features with the last frame that had any
    REPEAT = auto()  # it shows what the frame before shows
    LOST = auto()  # it has no features
    RESTART = auto()  # its features are all new
    CUT = auto()  # likewise, and it starts a shot


@dataclass(frozen=True, eq=False)
class Step:
    """One frame of the video. `size` is its width and height. Now and then it has the tracker's state, `bookmark`."""

    time: float
    size: tuple[int, int]
    link: Link
    features: Features | None = None
    bookmark: State | None = None


def link_frames(pictures: Iterable[LumaFrame], seed: int, bookmark: State | None = None) -> Iterator[Step]:
    """One step for each picture, in order. With a `bookmark`, the first picture is that of its step, and gives none."""
    coming = _Lookahead(iter(pictures))
    tracker: Tracker | None = None
    last: LumaFrame | None = None
    link, marked = Link.LOST, 0
    if bookmark and coming.peek(0):
        last = coming.pop()
        link, tracker, marked = Link.TRACKED, Tracker(last, seed), last.index
        tracker.restore(bookmark)
    while picture := coming.peek(0):
        size = picture.luma.shape[1], picture.luma.shape[0]
        if last and last.luma.shape != picture.luma.shape:
            tracker = last = None
        features = None
        if last and np.array_equal(picture.luma, last.luma):
            link = Link.LOST if link is Link.LOST else Link.REPEAT
        elif tracker and (found := _next_match(tracker, coming)):
            skipped, match = found
            for _ in range(skipped):
                yield Step(coming.pop().time, size, Link.LOST)
            link = Link.REPEAT if match.repeats and not skipped else Link.TRACKED
            if link is Link.TRACKED:
                tracker.advance(match)
                features = tracker.features()
        else:
            fresh, after = Tracker(picture, seed), coming.peek(1)
            features = fresh.features()
            is_last = after is None or after.luma.shape != picture.luma.shape
            if len(features.ids) >= LEAST_FEATURES and (is_last or _next_match(fresh, coming, range(1, 4))):
                link, tracker = Link.CUT if tracker and _is_abrupt(tracker, coming) else Link.RESTART, fresh
            else:
                link, tracker, features = Link.LOST, None, None
        last = coming.pop()
        bookmark = None
        if tracker and features and last.index >= marked + BOOKMARK_EVERY:
            bookmark, marked = tracker.state(), last.index
        yield Step(last.time, size, link, features, bookmark)


class _Lookahead:
    def __init__(self, pictures: Iterator[LumaFrame]) -> None:
        self._pictures, self._waiting = pictures, deque[LumaFrame]()

    def peek(self, ahead: int) -> LumaFrame | None:
        while len(self._waiting) <= ahead:
            if (picture := next(self._pictures, None)) is None:
                return None
            self._waiting.append(picture)
        return self._waiting[ahead]

    def pop(self) -> LumaFrame:
        return self._waiting.popleft()


def _next_match(tracker: Tracker, coming: _Lookahead, tries: range = range(_PATIENCE)) -> tuple[int, Match] | None:
    """The first of the coming pictures that shows the tracker's features, and how many come before it."""
    for ahead in tries:
        picture = coming.peek(ahead)
        if picture is None or picture.luma.shape != tracker.picture.luma.shape:
            break
        if match := tracker.match(picture):
            return ahead, match
    return None


def _is_abrupt(tracker: Tracker, coming: _Lookahead) -> bool:
    """Whether the frames on both sides of a break are sharp. If not, the camera was swung too fast to follow."""
    after = [picture.sharpness for ahead in range(_PATIENCE) if (picture := coming.peek(ahead))]
    if len(after) < 3:
        after.append(tracker.usual_sharpness)
    return tracker.picture.sharpness >= _BLURRED * tracker.usual_sharpness and after[0] >= _BLURRED * max(after)
