"""The first stage of every way to pose a turntable: features, less those of the background."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
    """The N readable pictures, in the order of `matches`, and the trouble with each other one by name."""

    shots: list[Shot]
    devices: list[Device]
    stillness: Stillness
    matches: Matches
    unreadable: dict[str, str]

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


def find_board(shots: Sequence[Shot], boards: Sequence[Board]) -> BoardFinder | None:
    """The finder for the one of the boards that a sample of the pictures shows."""
    pictures = []
    for shot in shots[:: len(shots) // _BOARD_SAMPLE + 1]:
        with suppress(UnreadablePicture):
            pictures.append(decode(shot.path, upright=True, size=read_device(shot.path).working_size).rgb)
    return BoardFinder.among(boards, pictures)


def look(
    source: Path, shots: Sequence[Shot], thumbnails: dict[str, np.ndarray], work: Path, pool: Executor,
    board: BoardFinder | None = None,
) -> Look:  # fmt: skip
    """Find the pictures' features, or take them from `work`, and keep those that move."""

    def find(rgb: np.ndarray, usable: np.ndarray | None) -> Features:
        parts = [*([board.corners(rgb)] if board else []), detect(rgb, usable, _FEATURES, generous=True)]
        return Features(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    caches = {shot.name: work / "features" / f"{i}.npz" for i, shot in enumerate(shots)}
    jobs = {s.name: partial(examine, s.path, s.mask, caches[s.name], find, upright=s.upright) for s in shots}
    devices, unreadable = examine_all(source, jobs, pool)
    features, small = [load_features(caches[name]) for name in devices], np.array([thumbnails[n] for n in devices])
    sizes = np.array([device.working_size for device in devices.values()])
    stillness = find_stillness(features, sizes, glance.unlikeness(small), glance.akin(small))
    moving = [
        Features(*(values[~still][:_MOVING] for values in vars(own).values()))
        for own, still in zip(features, stillness.still, strict=True)
    ]
    return Look(
        [shot for shot in shots if shot.name in devices],
        list(devices.values()),
        stillness,
        Matches(moving, stillness.drift, pool),
        unreadable,
    )
