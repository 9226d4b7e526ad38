"""The object's mask in each photo."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from splatworks.capture.lens_models import resize_lens
from splatworks.capture.lenses import prepare_lenses, through_lens, views_of
from splatworks.capture.types import Photo
from splatworks.geometry.camera import Camera
from splatworks.jobs.scan.windows import window_of
from splatworks.rendering.scene import SurfelScene

_DETAIL = 1.5  # times the training's resolution, at most; the surfels hold no finer outline
_STRIP_PIXELS = 2_000_000  # drawn at a time


def masks_of(scene: SurfelScene, photos: Sequence[Photo], downscale: float) -> Iterator[np.ndarray]:
    """For each photo, at its size and through its lens: whether (H, W) the scene covers most of a pixel.

    `downscale` is that of the training.
    """
    factor = max(1.0, downscale / _DETAIL)
    sizes = [[max(1, round(side / factor)) for side in (photo.lens.width, photo.lens.height)] for photo in photos]
    reduced = [replace(photo, lens=resize_lens(photo.lens, *size)) for photo, size in zip(photos, sizes, strict=True)]
    prepare_lenses(reduced)
    points = scene.means if len(scene) else np.zeros((1, 3))
    corners = scene.origin + np.array(list(product(*zip(points.min(0), points.max(0), strict=True))))
    for photo, small in zip(photos, reduced, strict=True):
        alpha = through_lens(small, [_alpha(scene, view.camera, corners, factor) for view in views_of(small)])
        yield cv2.resize(cv2.convertScaleAbs(alpha, alpha=255), (photo.lens.width, photo.lens.height)) > 127


def _alpha(scene: SurfelScene, camera: Camera, corners: np.ndarray, downscale: float) -> np.ndarray:
    """(H, W, 1) float32, drawn only around the `corners` (8, 3) of the scene's box."""
    window, pixels = window_of(camera, corners)
    alpha, rows = np.zeros((camera.height, camera.width, 1), np.float32), max(1, _STRIP_PIXELS // window.width)
    for top in range(0, window.height, rows):
        strip = replace(window, height=min(rows, window.height - top), cy=window.cy - top)
        alpha[pixels][top : top + rows, :, 0] = (1 - scene.planes(strip, 3, downscale)[-1]).cpu().numpy()
    return alpha
