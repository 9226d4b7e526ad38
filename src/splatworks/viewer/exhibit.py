"""What a page shows at one moment, and where it comes from."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from splatworks.geometry.camera import Camera
from splatworks.viewer.clouds import Cloud
from splatworks.viewer.stage import Stage
from splatworks.viewer.surfaces import Surface

Rgb = tuple[int, int, int]
Subject = tuple[Cloud, ...] | Surface


@dataclass(frozen=True, eq=False)
class Track:
    """A moving camera's poses `world_from_cam` (N, 4, 4)."""

    rgb: Rgb
    world_from_cam: np.ndarray


@dataclass(frozen=True, eq=False)
class Exhibit:
    """A page sends a part again only if it is another object than before.

    Attributes:
        subjects: by name, what the user chooses one of.
        cameras: by name.
        tracks, riders: by name, a camera's path, and that camera at this moment.
        near: in world units, if the scene has its own near plane.
    """

    stage: Stage
    subjects: dict[str, Subject]
    cameras: dict[str, Camera] = field(default_factory=dict)
    tracks: dict[str, Track] = field(default_factory=dict)
    riders: dict[str, Camera] = field(default_factory=dict)
    near: float | None = None


class Source:
    """Gives one exhibit, unless a subclass has more.

    Attributes:
        title, note: plain text.
        numbers, seconds: of the frames so far, and (N,) when each is shown.
        is_growing: whether more frames may come.
        video: a file that the page may play.
    """

    note = ""
    numbers, seconds, is_growing = range(0), np.zeros(0), False
    video: Path | None = None

    def __init__(self, title: str, exhibit: Exhibit | None = None) -> None:
        self.title, self._exhibit = title, exhibit

    def current(self) -> "Source":
        """The source to show now, after a look for news."""
        return self

    def at(self, number: int) -> Exhibit | None:
        """None while there is nothing to see yet."""
        return self._exhibit
