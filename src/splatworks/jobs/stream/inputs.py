"""A rig as `stream` takes it: posed, split into training and held-out cameras, and checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from splatworks.capture.datasets import split
from splatworks.capture.lenses import prepare_lenses
from splatworks.capture.rig import Rig, calibration, camera_name, find_calibration
from splatworks.capture.types import Capture, Photo, View
from splatworks.errors import SplatworksError
from splatworks.runs.photos import tell_if_narrowed, tell_left_out, training_views
from splatworks.runs.settings import fingerprint

_BLANK = 8  # levels of 255 between a picture's darkest and brightest pixels


@dataclass(frozen=True, eq=False)
class PosedRig:
    """`capture` has a photo for each posed camera, and `views` are those of `train`."""

    rig: Rig
    capture: Capture
    train: list[Photo]
    held_out: list[Photo]
    views: list[View]

    @classmethod
    def of(cls, rig: Rig, numbers: range, holdout: int | str | Sequence[str] | None, run: Path, seed: int) -> Self:
        """Without a calibration, poses are found from the first of the frames, and kept in the run's folder."""
        capture = calibration(rig) or find_calibration(rig, numbers, run, seed)
        train, held_out = split(capture, holdout)
        prepare_lenses(capture.photos)
        posed = cls(rig.posed_as(capture.photos), capture, train, held_out, training_views(train, rig.path))
        tell_left_out(capture.left_out)
        tell_if_narrowed([file for name in posed.names for file in rig.recordings[name].files[:1]])
        posed._check_first_frame(numbers)
        return posed

    @property
    def names(self) -> list[str]:
        """Of the training cameras."""
        return [camera_name(photo) for photo in self.train]

    @property
    def settings(self) -> dict[str, Any]:
        """For the report, and to tell whether a resumed run is the same."""
        offsets = {name: value for name, value in self.rig.offsets.items() if value}
        cameras = fingerprint(self.train, [self.rig.recordings[name].bytes for name in self.names])
        return {"fps": float(self.rig.fps), "offsets": offsets, "training_cameras": cameras}

    @property
    def facts(self) -> dict[str, Any]:
        """For the report."""
        counts = {"training_cameras": len(self.train), "held_out_cameras": len(self.held_out)}
        return {"path": self.rig.path, "kind": self.capture.kind, **counts, "left_out": self.capture.left_out}

    def _check_first_frame(self, numbers: range) -> None:
        """Refuse now what would otherwise fail only after training, or after all of the encoding."""
        pictures, path = self.rig.first([*self.names, *map(camera_name, self.held_out)], numbers), self.rig.path
        trained, scored = pictures[: len(self.train)], pictures[len(self.train) :]
        if all(np.ptp(picture.rgb[:, ::4, ::4], axis=(1, 2)).max() < _BLANK for picture in trained):
            raise SplatworksError(
                f"Frame {numbers.start} of {path} is blank, and the scene is built from the first frame. "
                "Start later with --frames."
            )
        if scored and all(picture.mask is not None and not picture.mask.any() for picture in scored):
            raise SplatworksError(f"The held-out cameras of {path} have all-black masks. White marks what counts.")
