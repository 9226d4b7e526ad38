"""Several fixed cameras that film at once: their calibration, and their frames in step."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from splatworks.capture.assemble import settle
from splatworks.capture.datasets import open_dataset
from splatworks.capture.lens_models import resize_lens
from splatworks.capture.names import folded
from splatworks.capture.outliers import without_outliers
from splatworks.capture.picture_files import fitting_grid, same_shape, without_suffix
from splatworks.capture.recordings import Playback, Recording, find_recordings, readable_frame
from splatworks.capture.types import NO_FOOTAGE, NO_POSE, Capture, Photo, Picture
from splatworks.errors import SplatworksError
from splatworks.files import atomic
from splatworks.progress import log, task
from splatworks.threads import in_threads

Offsets = str | Mapping[str, float] | None
_FOLDER_RATE = Fraction(30)
_MAX_OFFSET = 1e6  # seconds


@dataclass(frozen=True, eq=False)
class Take:
    """Some cameras' frames `numbers`, which all of them have."""

    playbacks: list[Playback]
    numbers: range

    def frames(self, start: int = 0) -> Iterator[tuple[int, list[Picture]]]:
        """Each frame's number and pictures. Videos are decoded from their key frames before `start`."""
        numbers = self.numbers[bisect_left(self.numbers, start) :]
        readers = [playback.pictures(numbers) for playback in self.playbacks]
        for number in numbers:
            yield number, in_threads(next, readers)


@dataclass(frozen=True, eq=False)
class Rig:
    """By camera name: its recording, and the seconds into that at which frame 0 of the stream falls."""

    path: Path
    recordings: dict[str, Recording]
    offsets: dict[str, float]
    fps: Fraction

    def posed_as(self, photos: Sequence[Photo]) -> "Rig":
        """With the pixel grids and masks of these calibrated cameras."""
        recordings = dict(self.recordings)
        for photo in photos:
            name, size = camera_name(photo), (photo.lens.width, photo.lens.height)
            recordings[name] = replace(recordings[name], size=size, mask=photo.mask_path, upright=photo.upright)
        return replace(self, recordings=recordings)

    def take(self, names: Sequence[str], numbers: range) -> Take:
        """Those of the frames that come before one of these cameras ends."""
        playbacks = list[Playback]()
        with task("Listing frames", len(names)) if len(numbers) > 1 else nullcontext(lambda _: None) as update:
            for name in names:
                playbacks.append(Playback(self.recordings[name], self.fps, self.offsets[name], numbers.stop))
                update(len(playbacks))
        stop = min(playback.stop for playback in playbacks)
        ended = [playback.recording.path.name for playback in playbacks if playback.stop == stop]
        if len(ended) < len(playbacks):
            log.warning("Stopping before frame %d, where %s ended and other cameras go on.", stop, _some(ended))
        return Take(playbacks, range(numbers.start, stop, numbers.step))

    def first(self, names: Sequence[str], numbers: range) -> list[Picture]:
        for _, pictures in self.take(names, numbers[:1]).frames():
            return pictures
        raise SplatworksError(
            f"The cameras of {self.path} have no frame {numbers.start} in common. Check --frames and --offsets."
        )


def camera_name(photo: Photo) -> str:
    """Of a photo in a rig's capture."""
    return without_suffix(photo.name)


def open_rig(path: Path, *, offsets: Offsets = None, fps: float | Fraction | None = None) -> Rig:
    """`fps` is by default the slowest video's rate. Folders of frames are taken to have it."""
    if not path.is_dir():
        raise SplatworksError(f"{path} is not a folder. Give one that holds a video for each camera.")
    if fps is not None and not 0.01 <= fps <= 100_000:
        raise SplatworksError(f"--fps is {fps}. Give a rate from 0.01 to 100000.")
    recordings = {each.name: each for each in find_recordings(path)}
    rates = {name: each.rate for name, each in recordings.items() if each.rate}
    rate = Fraction(fps or min(rates.values(), default=_FOLDER_RATE)).limit_denominator(1001)
    if others := [f"{name} ({float(own):.5g})" for name, own in rates.items() if abs(own / rate - 1) > 1e-4]:
        log.warning(
            "The stream has %.5g frames a second. Taking the nearest frame in time from %s.", rate, _some(others)
        )
    seconds = dict.fromkeys(recordings, 0.0) | _offsets(offsets, recordings)
    return Rig(path, recordings, {name: value - min(0, *seconds.values()) for name, value in seconds.items()}, rate)


def calibration(rig: Rig, cameras: Path | None = None) -> Capture | None:
    """The capture at `cameras`, or beside the footage, with a photo `<camera name>.png` for each posed camera."""
    source = cameras or rig.path
    if (capture := open_dataset(source, need_images=False)) is None:
        return None
    by_name = {folded(name): recording for name, recording in rig.recordings.items()}
    if capture.kind == "llff":
        rows = sorted([*(photo.name for photo in capture.photos), *capture.left_out])
        if len(rows) != len(by_name):
            raise SplatworksError(
                f"{source} has {len(rows)} poses for {len(by_name)} cameras. poses_bounds.npy goes by order alone, "
                "so give exactly the posed cameras."
            )
        by_name = dict(zip((folded(without_suffix(row)) for row in rows), by_name.values(), strict=True))
    outcomes: list[Photo | str] = []
    for photo in capture.photos:
        parts = folded(without_suffix(photo.name)).split("/")
        recording = next((by_name.pop(part) for part in reversed(parts) if part in by_name), None)
        outcomes.append(_filmed(photo, recording) if recording else NO_FOOTAGE)
    if sum(isinstance(outcome, Photo) for outcome in outcomes) < 2:
        raise SplatworksError(
            f"The cameras of {source} ({_some([photo.name for photo in capture.photos])}) do not match the footage "
            f"({_some([each.path.name for each in rig.recordings.values()])}). Name each image after its video."
        )
    capture = without_outliers(settle(capture, outcomes, source), source)
    return replace(capture, left_out=capture.left_out | {each.path.name: NO_POSE for each in by_name.values()})


def find_calibration(rig: Rig, numbers: range, run: Path, seed: int) -> Capture:
    """Pose the cameras from their first frames, which are kept in the run's work folder."""
    from splatworks.capture.poses import find_poses

    folder, names = run / "work" / "first-frames", list(rig.recordings)
    if len(names) < 3:
        raise SplatworksError(f"{rig.path} has no calibration, and finding one takes 3 cameras or more. Add one.")
    files = [folder / f"{name}.png" for name in names]
    for stale in set(folder.glob("*.png")) - set(files):
        stale.unlink()
    for file, picture in zip(files, rig.first(names, numbers), strict=True):
        # Features are not sought where a picture is transparent.
        usable = [plane for plane in (picture.alpha, picture.mask) if plane is not None]
        pixels = np.dstack([*picture.rgb, np.minimum.reduce(usable)] if usable else list(picture.rgb))
        # An untouched file lets a later run reuse the poses.
        if not (file.exists() and np.array_equal(np.asarray(Image.open(file)), pixels)):
            with atomic(file) as partial:
                Image.fromarray(pixels).save(partial, compress_level=1)
    capture = find_poses(folder, run, seed=seed)
    photos = [replace(photo, path=None, mask_path=rig.recordings[camera_name(photo)].mask) for photo in capture.photos]
    return replace(capture, photos=photos)


def _filmed(photo: Photo, recording: Recording) -> Photo:
    (width, height), lens, upright = recording.size, photo.lens, True
    if recording.files:
        file = readable_frame(recording.files)
        (width, height), upright = fitting_grid(file, (lens.width, lens.height), upright=photo.upright)
    elif not same_shape(recording.size, (lens.width, lens.height)):
        raise SplatworksError(
            f"{recording.path} is {width} x {height}, but its camera is {lens.width} x {lens.height}, another shape. "
            "Use the footage that the calibration was made for, not a cropped or turned copy."
        )
    lens, mask = resize_lens(lens, width, height), photo.mask_path or recording.mask
    return replace(photo, name=f"{recording.name}.png", lens=lens, mask_path=mask, upright=upright)


def _offsets(offsets: Offsets, recordings: dict[str, Recording]) -> dict[str, float]:
    entries = (
        [entry.rpartition("=")[::2] for entry in offsets.split(",") if entry.strip()]
        if isinstance(offsets, str)
        else (offsets or {}).items()
    )
    seconds, known = {}, {folded(name): name for name in recordings}
    for name, value in entries:
        name = known.get(folded(name.strip()), name)
        try:
            seconds[name] = number = float(value)
        except ValueError:
            number = math.nan
        if name not in recordings or not abs(number) < _MAX_OFFSET:
            raise SplatworksError(
                f"Cannot use the offset {name}={value}. Give seconds for cameras among {_some(list(recordings))}, "
                f"as in --offsets {next(iter(recordings))}=0.1"
            )
    return seconds


def _some(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + f" and {len(names) - shown} more" * (len(names) > shown)
