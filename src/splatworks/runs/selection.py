"""Which of a capture's photos train, which are scored, and which are of no use."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from splatworks.capture.datasets import split
from splatworks.capture.lenses import prepare_lenses
from splatworks.capture.types import Capture, Photo, View
from splatworks.geometry.camera import Camera
from splatworks.runs.photos import photos_of, readable, training_views
from splatworks.training.picture_cache import PictureCache


@dataclass(frozen=True)
class Selection:
    """`views` are those of the training photos, and `left_out` holds a reason for each name."""

    source: Path
    capture: Capture
    views: list[View]
    held_out: list[Photo]
    left_out: dict[str, str]

    @classmethod
    def of(cls, source: Path, capture: Capture, holdout: int | str | Sequence[str] | None) -> "Selection":
        train, held_out = split(capture, holdout)
        prepare_lenses(capture.photos)
        return cls(source, capture, training_views(train, source), held_out, capture.left_out)

    def readable(self, pictures: PictureCache) -> "Selection":
        """Decode the photos into `pictures`, and leave out the damaged ones."""
        views, held_out, left_out = readable(pictures, self.views, self.held_out, self.left_out, self.source)
        return replace(self, views=views, held_out=held_out, left_out=left_out)

    @property
    def train(self) -> list[Photo]:
        return photos_of(self.views)

    @property
    def cameras(self) -> list[Camera]:
        return [view.camera for view in self.views]

    def size_at(self, downscale: float) -> str:
        """Of the first view, for people to read."""
        camera = self.views[0].camera.downscaled(downscale)
        return f"{camera.width} x {camera.height}"
