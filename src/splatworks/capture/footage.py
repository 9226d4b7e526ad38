"""One fixed camera's video or folder of frames, read on a clock that it shares with others."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from splatworks.capture.picture_files import decode, list_photos, picture_size
from splatworks.capture.types import Picture
from splatworks.capture.video import VIDEO_SUFFIXES, Frame, read_frames
from splatworks.errors import SplatworksError

Lazy = Callable[[], Picture]


@dataclass(frozen=True, eq=False)
class Footage:
    """A video, or a folder with `files`, which has no `rate` of its own. A video's `length` is what it claims, or 0."""

    name: str
    path: Path
    size: tuple[int, int]
    length: int
    rate: Fraction | None = None
    files: tuple[Path, ...] = ()

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files or [self.path])

    def pictures(self, fps: Fraction, offset: float) -> Iterator[Lazy]:
        """The frame nearest to each tick of a clock that starts `offset` seconds in, until the footage ends."""
        frames, period = self._frames(fps), float(1 / (self.rate or fps))
        current, following = next(frames), next(frames, None)
        for tick in count():
            now = offset + float(tick / fps)
            while following and abs(following[0] - now) <= abs(current[0] - now):
                current, following = following, next(frames, None)
            if following is None and now > current[0] + 0.5 * period:
                return
            yield partial(self._checked, current[1], tick)

    def _frames(self, fps: Fraction) -> Iterator[tuple[float, Lazy]]:
        """With their seconds from the first."""
        if self.rate is None:
            yield from ((float(i / fps), partial(decode, file, upright=True)) for i, file in enumerate(self.files))
            return
        start = None
        for frame in read_frames(self.path):
            time = frame.index / self.rate if frame.time is None else frame.time
            start = time if start is None else start
            yield float(time - start), partial(_picture_of, frame)

    def _checked(self, load: Lazy, tick: int) -> Picture:
        picture = load()
        if (size := picture.rgb.shape[:0:-1]) != self.size:
            raise SplatworksError(
                f"{self.path} changes from {self.size[0]} x {self.size[1]} to {size[0]} x {size[1]} at frame {tick}. "
                "Give each camera frames of one size, or stop before there with --frames."
            )
        return picture


def find_footage(root: Path) -> list[Footage]:
    """The videos in a folder, or else its folders of frames, by name. They may also lie one folder down."""
    for folder in root, *(root / name for name in ("videos", "frames", "images")):
        entries = sorted(folder.glob("[!.]*")) if folder.is_dir() else []
        found = [_video(path) for path in entries if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]
        if len(found) < 2:
            found = [footage for path in entries if path.is_dir() and (footage := _frame_folder(path))]
        if len(found) >= 2:
            names = [footage.name.casefold() for footage in found]
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise SplatworksError(f"{folder} has two videos named {twice}. Keep one for each camera.")
            return found
    raise SplatworksError(
        f"{root} does not hold footage from several cameras. Give a folder with one video for each camera, "
        "such as cam00.mp4, or with one folder of frames for each, such as cam00/."
    )


def _picture_of(frame: Frame) -> Picture:
    return Picture(np.ascontiguousarray(frame.rgb().transpose(2, 0, 1)))


def _video(path: Path) -> Footage:
    import av

    height, width = next(read_frames(path)).luma().shape
    with av.open(str(path.resolve())) as container:
        stream = container.streams.best("video")
        assert isinstance(stream, av.VideoStream)
        stated = stream.guessed_rate or stream.average_rate or 30
        rate = Fraction(stated.numerator, stated.denominator)
        length = stream.frames or round((container.duration or 0) / av.time_base * rate)
    return Footage(path.stem, path, (width, height), length, rate)


def _frame_folder(path: Path) -> Footage | None:
    if path.name.lower() in ("masks", "depth", "depths"):
        return None
    files = list_photos(path, nested=False) or list_photos(path / "images", nested=False)
    # By number, so that frame 10 follows frame 9.
    files.sort(key=lambda file: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), file.name))
    return (
        Footage(path.name, path, picture_size(files[0], upright=True), len(files), None, tuple(files))
        if files
        else None
    )
