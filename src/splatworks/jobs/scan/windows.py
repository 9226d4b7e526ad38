"""The part of each view around the object, which is all that the main training looks at."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from splatworks.capture.pictures import load_picture
from splatworks.capture.types import Picture, View
from splatworks.geometry.camera import Camera
from splatworks.kernels.backend import Backend
from splatworks.training.picture_cache import PictureCache

MARGIN = 0.06  # of the object's longer side in the picture
_SMALLEST = 16  # pixels


def window_of(camera: Camera, outline: np.ndarray) -> tuple[Camera, tuple[slice, slice]]:
    """The camera that sees just the world points (N, 3) and a margin, and its rows and columns in the whole picture."""
    xy, depth = camera.project(outline)
    size = np.array([camera.width, camera.height])
    low, high = np.zeros(2), size
    if (depth > 0).all():
        margin = MARGIN * np.ptp(xy, axis=0).max()
        low = np.clip(np.floor(xy.min(0) - margin), 0, np.maximum(size - _SMALLEST, 0))
        high = np.minimum(np.maximum(np.ceil(xy.max(0) + margin), low + _SMALLEST), size)
    (left, top), (right, bottom) = low.astype(int), high.astype(int)
    window = replace(camera, width=right - left, height=bottom - top, cx=camera.cx - left, cy=camera.cy - top)
    return window, np.s_[top:bottom, left:right]


class Windows(PictureCache):
    """The pictures of `views`, which are windows cut from the `whole` views at the working size."""

    def __init__(
        self, backend: Backend, whole: Sequence[View], outline: np.ndarray, downscale: float, overflow_folder: Path
    ) -> None:
        super().__init__(backend, downscale, overflow_folder)
        self._sources: dict[View, tuple[View, tuple[slice, slice]]] = {}
        for view in whole:
            window, pixels = window_of(view.camera.downscaled(downscale), outline)
            camera = window.resized(round(window.width * downscale), round(window.height * downscale))
            self._sources[View(view.photo, camera)] = view, pixels
        self.views = list(self._sources)

    def _load(self, view: View, width: int, height: int) -> Picture:
        whole, (rows, columns) = self._sources[view]
        camera = whole.camera.downscaled(self.downscale)
        planes = vars(load_picture(whole, camera.width, camera.height)).values()
        rgb, alpha, mask = (None if plane is None else plane[..., rows, columns].copy() for plane in planes)
        assert rgb is not None and rgb.shape[1:] == (height, width)
        return Picture(rgb, alpha, mask)
