"""PSNR and SSIM of a scene against photos: at full resolution, over white, with nothing fitted to the photos."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from splatworks import progress
from splatworks.capture.lenses import coverage, prepare_lenses
from splatworks.capture.pictures import load_photo
from splatworks.capture.types import Photo, Picture
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Buffers
from splatworks.rendering.scene import Scene
from splatworks.runs.scenes import WHITE, photograph
from splatworks.training.picture_cache import upload_picture


@dataclass(frozen=True)
class ViewScore:
    """One photo's PSNR in decibels, at most 100, and its SSIM."""

    name: str
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Scores:
    """The means over `views`."""

    psnr: float
    ssim: float
    views: list[ViewScore]


def compare(rendered: np.ndarray, picture: Picture, backend: Backend, buffers: Buffers) -> tuple[float, float] | None:
    """(PSNR, SSIM) of a render (H, W, 3) over the picture's unmasked pixels. None if it has none."""
    height, width, _ = rendered.shape
    image = buffers.get("rendered", 4, *backend.padded_size(height, width)).zero_()
    image[:3, :height, :width] = backend.upload(rendered).permute(2, 0, 1)
    color = backend.upload(np.array([*np.eye(3, 4).ravel(), *WHITE], np.float32))
    sums = backend.photometric_loss(image, upload_picture(backend, picture), color, (0.0, 0.0), buffers)[0].tolist()
    if not (counted := sums[layout.COUNTED]):
        return None
    return -10 * math.log10(max(sums[layout.SQUARED_ERROR] / counted, 1e-10)), sums[layout.SIMILARITY] / counted


def score(
    scene: Scene, photos: Sequence[Photo], observe: Callable[[Photo, Picture, np.ndarray], None] | None = None
) -> Scores | None:
    """None if no photo has a pixel that counts. `observe` is shown each photo, its pixels and its render."""
    views, buffers = [], scene.backend.buffers()
    prepare_lenses(photos)
    with progress.task("Scoring", len(photos)) as update:
        for done, photo in enumerate(photos):
            picture, rendered = load_photo(photo), photograph(scene, photo)
            if (covered := coverage(photo)) is not None:
                mask = covered * (np.uint8(255) if picture.mask is None else picture.mask)
                picture = Picture(picture.rgb, picture.alpha, mask)
            if scores := compare(rendered, picture, scene.backend, buffers):
                views.append(ViewScore(photo.name, *scores))
            if observe:
                observe(photo, picture, rendered)
            update(done + 1)
    if not views:
        return None
    return Scores(float(np.mean([v.psnr for v in views])), float(np.mean([v.ssim for v in views])), views)
