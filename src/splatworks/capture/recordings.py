"""One fixed camera's video or folder of frames: finding it, and reading any stretch of it."""

import math
import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from splatworks.capture.limits import MAX_FOLDER_FRAMES, MAX_RIG_CAMERAS, check_count
from splatworks.capture.masks import find_masks
from splatworks.capture.names import child, entries, folded, is_run, wrapped_folder
from splatworks.capture.picture_files import NOT_PHOTO_FOLDERS, UnreadablePicture, decode, list_photos, picture_size
from splatworks.capture.pictures import load_mask
from splatworks.capture.types import Picture
from splatworks.capture.video import VIDEO_SUFFIXES, Frame, read_frames
from splatworks.errors import SplatworksError
from splatworks.formats.footage.index import Index, read_index
from splatworks.formats.video_track import open_video
from splatworks.progress import log

_NOT_CAMERAS = re.compile(r"depths?|images(_\d+)?|sparse|colmap", re.IGNORECASE)
_STAND_INS = 0, -1, 1, -2, 2  # the frames that are tried in turn, where one is damaged
_TIE = 1e-7  # seconds; of two frames that are equally near, the later one is taken, whatever the rounding


@dataclass(frozen=True, eq=False)
class Recording:
    """A video, or a folder with `files`, which has no `rate` of its own.

    `mask` holds for every frame. `upright` is for `files`, as in `Photo`, and `pixel_aspect` for a video.
    """

    name: str
    path: Path
    size: tuple[int, int]
    rate: Fraction | None = None
    files: tuple[Path, ...] = ()
    mask: Path | None = None
    upright: bool = True
    pixel_aspect: float = 1.0

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files or [self.path])


class Playback:
    """A recording on the stream's clock, whose frame 0 falls `offset` seconds in. It holds no file open.

    Attributes:
        stop: how many of the stream's frames it has, or the `stop` that was given if that is less.
    """

    def __init__(self, recording: Recording, fps: Fraction, offset: float, stop: int) -> None:
        self.recording, self._fps, self._offset = recording, float(fps), offset
        self._index, seconds = None, np.arange(len(recording.files)) / self._fps
        if recording.rate:
            self._index, seconds = _indexed(recording.path, recording.rate, offset + stop / self._fps)
        self._handovers = (seconds[:-1] + seconds[1:]) / 2 - _TIE
        end = seconds[-1] + 0.5 / (recording.rate or fps) + _TIE
        self.stop = min(stop, max(0, math.floor((end - offset) * self._fps) + 1))

    def pictures(self, numbers: range) -> Iterator[Picture]:
        """The recording's nearest frame to each of these, which lie before `stop`."""
        own, size = self.recording, self.recording.size
        mask = load_mask(own.mask, size, size, upright=own.upright) if own.mask else None
        pictures = self._from_video(self._index, numbers) if self._index else map(self._from_folder, numbers)
        for number, picture in zip(numbers, pictures, strict=True):
            if (found := picture.rgb.shape[:0:-1]) != size:
                raise SplatworksError(
                    f"{own.path} changes from {size[0]} x {size[1]} to {found[0]} x {found[1]} at frame {number}. "
                    "Give each camera frames of one size, or stop before there with --frames."
                )
            yield replace(picture, mask=mask)

    def _nearest(self, number: int) -> int:
        return int(self._handovers.searchsorted(self._offset + number / self._fps))

    def _from_video(self, index: Index, numbers: range) -> Iterator[Picture]:
        place = self._nearest(numbers[0])
        decoded = index.frames(place, self._nearest(numbers[-1]) + 1)
        raw = next(decoded)
        for nearest in map(self._nearest, numbers):
            while place < nearest:
                place, raw = place + 1, next(decoded)
            rgb = Frame(place, None, self.recording.pixel_aspect, raw).rgb()
            yield Picture(np.ascontiguousarray(rgb.transpose(2, 0, 1)))

    def _from_folder(self, number: int) -> Picture:
        files, place, failures = self.recording.files, self._nearest(number), []
        for file in (files[place + step] for step in _STAND_INS if 0 <= place + step < len(files)):
            try:
                picture = decode(file, upright=self.recording.upright)
            except UnreadablePicture as error:
                failures.append(error)
                continue
            if failures:
                log.warning("%s %s. Taking %s in its place.", files[place], failures[0].reason, file.name)
            return picture
        raise failures[0]


def _indexed(video: Path, rate: Fraction, until: float) -> tuple[Index, np.ndarray]:
    """An index that reaches `until` seconds or the video's end, and its frames' seconds from the first."""
    count = math.ceil(until * rate) + 2
    while True:
        index = read_index(video, count)[0]
        seconds = (index.ticks[:-1][:count] - index.ticks[0]) * float(index.time_base)
        if len(index) < count or seconds[-1] >= until:
            return index, seconds
        count *= 2  # its frames come faster than it says


def find_recordings(root: Path) -> list[Recording]:
    """The videos in a folder, or else its folders of frames, by name. They may also lie one folder down."""
    for folder in root, *(child(root, name) for name in ("videos", "frames", "images")):
        sources = _videos_in(folder)
        if len(sources) < 2:
            sources = [path for path in entries(folder) if _may_be_camera(path)]
        check_count(folder, len(sources), MAX_RIG_CAMERAS, "cameras", "Give a folder with one rig's footage")
        found = [recording for path in sources if (recording := _folder(path) if path.is_dir() else _video(path))]
        if len(found) >= 2:
            name, times = Counter(folded(recording.name) for recording in found).most_common(1)[0]
            if times > 1:
                raise SplatworksError(f"{folder} has two videos named {name}. Keep one for each camera.")
            masks = find_masks(root, [f"{recording.name}.png" for recording in found])
            return [replace(recording, mask=mask) for recording, mask in zip(_in_step(found), masks, strict=True)]
    if inner := wrapped_folder(root):
        return find_recordings(inner)
    raise SplatworksError(
        f"{root} does not hold footage from several cameras. Give a folder with one video for each camera, "
        "such as cam00.mp4, or with one folder of frames for each, such as cam00/."
    )


def _videos_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]


def _may_be_camera(path: Path) -> bool:
    is_other = NOT_PHOTO_FOLDERS.fullmatch(path.name) or _NOT_CAMERAS.fullmatch(path.name)
    return path.is_dir() and not is_other and not is_run(path)


def _video(path: Path) -> Recording:
    height, width = next(read_frames(path)).luma().shape
    with open_video(path) as track:
        return Recording(path.stem, path, (width, height), track.rate, pixel_aspect=float(track.pixel_aspect))


def _folder(path: Path) -> Recording | None:
    """One camera's folder: its frames, or its one video."""
    listed = partial(list_photos, nested=False, limit=MAX_FOLDER_FRAMES)
    files = listed(path) or listed(child(path, "images"))
    if len(files) < 2 and len(videos := _videos_in(path)) == 1:  # a lone picture is then a thumbnail
        return replace(_video(videos[0]), name=path.name)
    # By number, so that frame 10 follows frame 9.
    files.sort(key=lambda file: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), folded(file.name)))
    if not files:
        return None
    return Recording(path.name, path, picture_size(readable_frame(files), upright=True), files=tuple(files))


def readable_frame(files: Sequence[Path]) -> Path:
    """The first of the files whose header can be read, if that is near the start."""
    for file in files[: max(_STAND_INS) + 1]:
        with suppress(UnreadablePicture):
            picture_size(file, upright=False)
            return file
    return files[0]


def _in_step(found: list[Recording]) -> Iterator[Recording]:
    """Fill the gaps of folders that lack some of the others' frame numbers. By order they would be out of step."""
    numbered = [[int(("0", *re.findall(r"[0-9]+", file.stem))[-1]) for file in each.files] for each in found]
    numbered = [numbers if numbers == sorted(set(numbers)) else [] for numbers in numbered]
    fullest = max(numbered, key=len)
    for recording, numbers in zip(found, numbered, strict=True):
        # Cameras that count for themselves have numbers that the fullest folder lacks.
        wanted = fullest[: bisect(fullest, numbers[-1])] if numbers and set(numbers) <= set(fullest) else numbers
        if gaps := sorted(set(wanted) - set(numbers)):
            log.warning(
                "%s lacks %d frames, first number %d. A neighbour stands in.", recording.path, len(gaps), gaps[0]
            )
            files = tuple(recording.files[max(bisect(numbers, number) - 1, 0)] for number in wanted)
            recording = replace(recording, files=files)
        yield recording
