"""One fixed camera's video or folder of frames, read on a clock that it shares with others."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from itertools import count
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
from splatworks.formats.video_track import open_video
from splatworks.progress import log

Lazy = Callable[[], Picture]
_NOT_CAMERAS = re.compile(r"depths?|images(_\d+)?|sparse|colmap", re.IGNORECASE)
_STAND_INS = 0, -1, 1, -2, 2  # the frames that are tried in turn, where one is damaged


@dataclass(frozen=True, eq=False)
class Footage:
    """A video, or a folder with `files`, which has no `rate` of its own. A video's `length` is what it claims, or 0.

    `mask` holds for every frame. `upright` is for `files`, as in `Photo`.
    """

    name: str
    path: Path
    size: tuple[int, int]
    length: int
    rate: Fraction | None = None
    files: tuple[Path, ...] = ()
    mask: Path | None = None
    upright: bool = True

    @property
    def bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files or [self.path])

    def pictures(self, fps: Fraction, offset: float) -> Iterator[Lazy]:
        """The frame nearest to each tick of a clock that starts `offset` seconds in, until the footage ends."""
        frames, period = self._frames(fps), float(1 / (self.rate or fps))
        current, following = next(frames), next(frames, None)
        mask = load_mask(self.mask, self.size, self.size, upright=self.upright) if self.mask else None
        for tick in count():
            now = offset + float(tick / fps)
            while following and abs(following[0] - now) <= abs(current[0] - now):
                current, following = following, next(frames, None)
            if following is None and now > current[0] + 0.5 * period:
                return
            yield partial(self._checked, current[1], tick, mask)

    def _frames(self, fps: Fraction) -> Iterator[tuple[float, Lazy]]:
        """With their seconds from the first."""
        if self.rate is None:
            yield from ((float(i / fps), partial(self._decoded, i)) for i in range(len(self.files)))
            return
        start = None
        for frame in read_frames(self.path):
            time = frame.index / self.rate if frame.time is None else frame.time
            start = time if start is None else start
            yield float(time - start), partial(_picture_of, frame)

    def _decoded(self, index: int) -> Picture:
        failures = []
        for file in (self.files[index + step] for step in _STAND_INS if 0 <= index + step < len(self.files)):
            try:
                picture = decode(file, upright=self.upright)
            except UnreadablePicture as error:
                failures.append(error)
                continue
            if failures:
                log.warning("%s %s. Taking %s in its place.", self.files[index], failures[0].reason, file.name)
            return picture
        raise failures[0]

    def _checked(self, load: Lazy, tick: int, mask: np.ndarray | None) -> Picture:
        picture = load()
        if (size := picture.rgb.shape[:0:-1]) != self.size:
            raise SplatworksError(
                f"{self.path} changes from {self.size[0]} x {self.size[1]} to {size[0]} x {size[1]} at frame {tick}. "
                "Give each camera frames of one size, or stop before there with --frames."
            )
        return replace(picture, mask=mask)


def find_footage(root: Path) -> list[Footage]:
    """The videos in a folder, or else its folders of frames, by name. They may also lie one folder down."""
    for folder in root, *(child(root, name) for name in ("videos", "frames", "images")):
        sources = _videos_in(folder)
        if len(sources) < 2:
            sources = [path for path in entries(folder) if _may_be_camera(path)]
        check_count(folder, len(sources), MAX_RIG_CAMERAS, "cameras", "Give a folder with one rig's footage")
        found = [footage for path in sources if (footage := _folder(path) if path.is_dir() else _video(path))]
        if len(found) >= 2:
            name, times = Counter(folded(footage.name) for footage in found).most_common(1)[0]
            if times > 1:
                raise SplatworksError(f"{folder} has two videos named {name}. Keep one for each camera.")
            masks = find_masks(root, [f"{footage.name}.png" for footage in found])
            return [replace(footage, mask=mask) for footage, mask in zip(_in_step(found), masks, strict=True)]
    if inner := wrapped_folder(root):
        return find_footage(inner)
    raise SplatworksError(
        f"{root} does not hold footage from several cameras. Give a folder with one video for each camera, "
        "such as cam00.mp4, or with one folder of frames for each, such as cam00/."
    )


def _videos_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]


def _may_be_camera(path: Path) -> bool:
    is_other = NOT_PHOTO_FOLDERS.fullmatch(path.name) or _NOT_CAMERAS.fullmatch(path.name)
    return path.is_dir() and not is_other and not is_run(path)


def _picture_of(frame: Frame) -> Picture:
    return Picture(np.ascontiguousarray(frame.rgb().transpose(2, 0, 1)))


def _video(path: Path) -> Footage:
    height, width = next(read_frames(path)).luma().shape
    with open_video(path) as track:
        return Footage(path.stem, path, (width, height), round(track.expected_frames), track.rate)


def _folder(path: Path) -> Footage | None:
    """One camera's folder: its frames, or its one video."""
    listed = partial(list_photos, nested=False, limit=MAX_FOLDER_FRAMES)
    files = listed(path) or listed(child(path, "images"))
    if len(files) < 2 and len(videos := _videos_in(path)) == 1:  # a lone picture is then a thumbnail
        return replace(_video(videos[0]), name=path.name)
    # By number, so that frame 10 follows frame 9.
    files.sort(key=lambda file: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), folded(file.name)))
    if not files:
        return None
    return Footage(path.name, path, picture_size(readable_frame(files), upright=True), len(files), None, tuple(files))


def readable_frame(files: Sequence[Path]) -> Path:
    """The first of the files whose header can be read, if that is near the start."""
    for file in files[: max(_STAND_INS) + 1]:
        with suppress(UnreadablePicture):
            picture_size(file, upright=False)
            return file
    return files[0]


def _in_step(found: list[Footage]) -> Iterator[Footage]:
    """Fill the gaps of folders that lack some of the others' frame numbers. By order they would be out of step."""
    numbered = [[int(("0", *re.findall(r"[0-9]+", file.stem))[-1]) for file in each.files] for each in found]
    numbered = [numbers if numbers == sorted(set(numbers)) else [] for numbers in numbered]
    fullest = max(numbered, key=len)
    for footage, numbers in zip(found, numbered, strict=True):
        # Cameras that count for themselves have numbers that the fullest folder lacks.
        wanted = fullest[: bisect(fullest, numbers[-1])] if numbers and set(numbers) <= set(fullest) else numbers
        if gaps := sorted(set(wanted) - set(numbers)):
            log.warning("%s lacks %d frames, first number %d. A neighbour stands in.", footage.path, len(gaps), gaps[0])
            files = tuple(footage.files[max(bisect(numbers, number) - 1, 0)] for number in wanted)
            footage = replace(footage, files=files, length=len(files))
        yield footage
