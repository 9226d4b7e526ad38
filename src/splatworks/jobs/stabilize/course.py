"""A shot with its steady path, and the overlapping windows that it is worked on in."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from splatworks.capture.camera_path import FALLBACK, Shot
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.bars import Box
from splatworks.jobs.stabilize.projector import Projector
from splatworks.jobs.stabilize.smoothing import even_times, nudges_between, steady_path

WINDOW_SECONDS = 5.0
_WINDOW_FRAMES = 300  # about the most, at a high frame rate
_MARGIN = 0.07  # of a window's length, by which its scene reaches into each neighbour; those frames are paid twice
_LEAST_MARGIN = 4  # frames
_FADE = 0.85  # of the margin, either side of a join


@dataclass(frozen=True)
class Window:
    """Frames of a shot: it draws those of `core`, and its scene covers those of `span`."""

    core: range
    span: range

    def share(self, frames: np.ndarray) -> np.ndarray:
        """Its say in these frames, from 0 to 1. The shares of a shot's windows add up to 1."""
        share = np.ones(len(frames))
        for join, end in (self.core.start, self.span.start), (self.core.stop, self.span.stop):
            if end != join:
                share *= fields.ramp((join - 0.5 - frames) / (end - join), -_FADE, _FADE)
        return share


def windows_of(times: np.ndarray) -> list[Window]:
    """Equal ones, for a shot's frames at these seconds."""
    frames = len(times)
    count = max(1, round(frames / _WINDOW_FRAMES), min(round((times[-1] - times[0]) / WINDOW_SECONDS), frames // 30))
    joins = np.linspace(0, frames, count + 1).round().astype(int).tolist()
    margin = max(_LEAST_MARGIN, round(_MARGIN * frames / count))
    return [
        Window(range(start, stop), range(max(0, start - margin), min(frames, stop + margin)))
        for start, stop in pairwise(joins)
    ]


@dataclass(frozen=True, eq=False)
class Course:
    """Frames count within the shot.

    Attributes:
        box: the part of the frame that is within black bars.
        steady: (N, 4, 4), the new `world_from_cam`.
        trust: (N,) from 0 to 1, how much of the shot's offsets is undone.
    """

    shot: Shot
    box: Box
    projector: Projector
    times: np.ndarray
    steady: np.ndarray
    trust: np.ndarray
    windows: list[Window]

    @classmethod
    def of(cls, shot: Shot, box: Box, period: float) -> "Course":
        projector, poses = Projector(shot.lens), shot.world_from_cam
        times = even_times(shot.times, nudges_between(poses[:-1], poses[1:], shot.depths[1:]))
        steady = steady_path(poses, times, shot.depths, shot.model != FALLBACK, period, projector.view_angle)
        return cls(shot, box, projector, times, steady, np.ones(len(times)), windows_of(times))

    @property
    def filmed(self) -> np.ndarray:
        return self.shot.world_from_cam

    def frames_in(self, seconds: float) -> int:
        """At least 1."""
        return max(1, round(seconds * (len(self.times) - 1) / max(self.times[-1] - self.times[0], 1e-9)))

    def offsets(self, frame: int) -> np.ndarray:
        return np.float32(self.trust[frame]) * self.shot.offsets[frame].astype(np.float32)

    def with_poses(self, frames: range, steady: np.ndarray) -> "Course":
        poses = self.steady.copy()
        poses[frames.start : frames.stop] = steady
        return replace(self, steady=poses)
