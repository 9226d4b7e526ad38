"""The first stage of every way to pose a turntable: features, less those of the background."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

import cv2
import numpy as np

from splatworks.capture.picture_files import UnreadablePicture, decode
from splatworks.capture.poses.examining import Device, examine, examine_all, load_features, read_device
from splatworks.capture.poses.features import Features, detect
from splatworks.capture.turntable import glance
from splatworks.capture.turntable.charuco import Board
from splatworks.capture.turntable.markers import BoardFinder
from splatworks.capture.turntable.matches import Matches
from splatworks.capture.turntable.stillness import Stillness, find_stillness

_FEATURES = 8000  # most of them may be the background's
_MOVING = 2500
_HELD = 64  # photos whose features are in memory while the background is sought
_BOARD_SAMPLE = 12  # photos in which a board is looked for


@dataclass(frozen=True)
class Shot:
    """A picture file. `upright` is as in `Photo`."""

    name: str
    path: Path
    mask: Path | None
    upright: bool = True


@dataclass(frozen=True, eq=False)
class Look:
    """N readable pictures, and the trouble with each other one by name. Features stay in their `caches`."""

    shots: list[Shot]
    devices: list[Device]
    caches: list[Path]
    stillness: Stillness
    unreadable: dict[str, str]
    pool: Executor

    def of(self, photos: np.ndarray) -> "Look":
        """At only those (K,)."""
        shots, devices = [self.shots[i] for i in photos], [self.devices[i] for i in photos]
        caches, stillness = [self.caches[i] for i in photos], self.stillness.of(photos)
        return Look(shots, devices, caches, stillness, self.unreadable, self.pool)

    def moving(self, photo: int) -> Features:
        """The features that are not the background's."""
        kept = np.flatnonzero(~self.stillness.still[photo])[:_MOVING]
        return Features(*(values[kept] for values in vars(load_features(self.caches[photo])).values()))

    @cached_property
    def matches(self) -> Matches:
        """It holds the moving features of all N."""
        return Matches(list(self.pool.map(self.moving, range(len(self.shots)))), self.stillness.drift, self.pool)

    @property
    def names(self) -> list[str]:
        return [shot.name for shot in self.shots]

    @property
    def sizes(self) -> np.ndarray:
        """Working widths and heights, (N, 2)."""
        return np.array([device.working_size for device in self.devices])

    def gray(self, photo: int) -> np.ndarray:
        """The working picture, (H, W) uint8."""
        shot = self.shots[photo]
        rgb = decode(shot.path, upright=shot.upright, size=self.devices[photo].working_size).rgb
        return cv2.cvtColor(cv2.merge(list(rgb)), cv2.COLOR_RGB2GRAY)


def glance_at(shots: Sequence[Shot], pool: Executor) -> dict[str, np.ndarray]:
    """The thumbnail of each readable picture, by name."""
    thumbnails = pool.map(lambda shot: glance.thumbnail(shot.path, shot.upright), shots)
    return {shot.name: found for shot, found in zip(shots, thumbnails, strict=True) if found is not None}


def find_board(shots: Sequence[Shot], boards: Sequence[Board], pool: Executor) -> BoardFinder | None:
    """The finder for the one of the boards that a sample of the pictures shows."""

    def picture(shot: Shot) -> np.ndarray | None:
        with suppress(UnreadablePicture):
            return decode(shot.path, upright=True, size=read_device(shot.path).working_size).rgb
        return None

    pictures = pool.map(picture, shots[:: len(shots) // _BOARD_SAMPLE + 1])
    return BoardFinder.among(boards, [rgb for rgb in pictures if rgb is not None], pool)


def look(
    source: Path, shots: Sequence[Shot], thumbnails: dict[str, np.ndarray], work: Path, pool: Executor,
    board: BoardFinder | None = None,
) -> Look:  # fmt: skip
    """Find the pictures' features, or take them from `work`, and tell which of them move."""

    def find(rgb: np.ndarray, usable: np.ndarray | None) -> Features:
        parts = [*([board.corners(rgb)] if board else []), detect(rgb, usable, _FEATURES, generous=True)]
        return Features(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    caches = {shot.name: work / "features" / f"{i}.npz" for i, shot in enumerate(shots)}
    jobs = {s.name: partial(examine, s.path, s.mask, caches[s.name], find, upright=s.upright) for s in shots}
    devices, unreadable = examine_all(source, jobs, pool)
    files, sizes = [caches[name] for name in devices], np.array([device.working_size for device in devices.values()])
    features_of = lru_cache(_HELD)(lambda photo: load_features(files[photo]))
    stillness = find_stillness(features_of, sizes, np.array([thumbnails[name] for name in devices]), pool)
    readable = [shot for shot in shots if shot.name in devices]
    return Look(readable, list(devices.values()), files, stillness, unreadable, pool)
