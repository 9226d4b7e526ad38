"""A .gsv file, which may still be growing."""

import time
from functools import lru_cache
from pathlib import Path

import numpy as np

from splatworks.formats.gsv import Stream
from splatworks.viewer.clouds import FrameCloud
from splatworks.viewer.exhibit import Exhibit, Source
from splatworks.viewer.sources.cameras import Cameras
from splatworks.viewer.stage import among, around

POLL_SECONDS = 0.25


class Playback(Source):
    def __init__(self, title: str, path: Path, cameras: Cameras) -> None:
        super().__init__(title)
        self._path, self._cameras, self._polled = path, cameras, 0.0
        self._cached = lru_cache(4)(self._decoded)  # a frame for each of a few pages
        self._open()

    def current(self) -> Source:
        if time.monotonic() - self._polled > POLL_SECONDS:
            self._polled, status = time.monotonic(), self._path.stat() if self._path.exists() else None
            if status and (status.st_ino != self._inode or status.st_size < self._stream.entries[-1].end):
                self._open()  # another run has taken the file's place, or a resumed one has cut it back
            elif status and not self._stream.damage:
                self._stream.refresh()
                self._take_stock()
        return self

    def at(self, number: int) -> Exhibit:
        return self._cached(number)

    def _open(self) -> None:
        self._inode, self._stream = self._path.stat().st_ino, Stream(self._path)
        self._stream.verify()
        self._cached.cache_clear()
        self._take_stock()
        points = self._cloud(self.numbers.start).points()
        self._stage = among(list(self._cameras.values()), points) if self._cameras else around(points)

    def _take_stock(self) -> None:
        stream = self._stream
        self.numbers, self.is_growing = stream.numbers, not (stream.finished or stream.damage)
        self.seconds = np.arange(len(self.numbers)) / float(stream.fps)
        self.note = f"{len(self.numbers):,} frames at {float(stream.fps):.4g} a second"
        if stream.damage:
            self.note += f". The rest is damaged: {stream.damage}."
        elif self.is_growing:
            self.note += " so far. The file has no end yet."

    def _cloud(self, number: int) -> FrameCloud:
        return FrameCloud(self._stream.frame(number), self._stream.state(number).hidden)

    def _decoded(self, number: int) -> Exhibit:
        return Exhibit(self._stage, {"Scene": (self._cloud(number),)}, self._cameras, near=self._stream.model.near)
