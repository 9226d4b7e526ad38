"""A scene's scores against photos: at full resolution and over white. Only `fitted_psnr` fits anything to them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from splatworks import progress
from splatworks.capture.lenses import coverage, prepare_lenses
from splatworks.capture.picture_files import UnreadablePicture
from splatworks.capture.pictures import load_photo, planes_over_white
from splatworks.capture.types import Photo, Picture
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Buffers
from splatworks.kernels.formulas.similarity import WINDOW_RADIUS
from splatworks.rendering.scene import Scene
from splatworks.runs.lpips import Lpips
from splatworks.runs.photos import tell_left_out
from splatworks.runs.scenes import WHITE, photograph, strips
from splatworks.threads import in_order, in_threads
from splatworks.training.picture_cache import upload_picture

_FIT_SIDE = 120  # rows that a change of colour is fitted to, at least
_BAND = 2**20  # pixels that the loss kernel compares at a time
_DECODED_AHEAD = 4  # photos


@dataclass(frozen=True)
class ViewScore:
    """One photo's scores, as in `Scores`. PSNR is in decibels, and at most 100."""

    name: str
    psnr: float
    ssim: float
    fitted_psnr: float
    lpips: float | None


@dataclass(frozen=True)
class Scores:
    """The means over `views`.

    Attributes:
        fitted_psnr: after the affine change of colour that brings each render closest to its photo.
        lpips: None unless it was asked for.
    """

    psnr: float
    ssim: float
    fitted_psnr: float
    lpips: float | None
    views: list[ViewScore]


def _compare(rendered: np.ndarray, picture: Picture, backend: Backend, buffers: Buffers) -> tuple[float, float] | None:
    """(PSNR, SSIM) of a render (H, W, 3) over the picture's unmasked pixels. None if it has none."""
    color = backend.upload(np.array([*np.eye(3, 4).ravel(), *WHITE], np.float32))

    def sums_of(top: int, bottom: int) -> Tensor:
        rows = slice(max(top - WINDOW_RADIUS, 0), bottom + WINDOW_RADIUS)
        height, width, _ = rendered[rows].shape
        image = buffers.get("rendered", 4, *backend.padded_size(height, width)).zero_()
        image[:3, :height, :width] = backend.upload(rendered[rows]).permute(2, 0, 1)
        alpha, mask = (None if plane is None else plane[rows] for plane in (picture.alpha, picture.mask))
        target = upload_picture(backend, Picture(np.ascontiguousarray(picture.rgb[:, rows]), alpha, mask))
        return backend.photometric_loss(image, target, color, (0.0, 0.0), buffers)[0]

    # Each band has a margin for the window of SSIM. What two margins add is just what they give as a picture alone.
    first, *others = strips(rendered, _BAND)
    seamless = (sums_of(rows.start, rows.stop) - sums_of(rows.start, rows.start) for rows in others)
    sums = sum(seamless, sums_of(first.start, first.stop)).tolist()
    if not (counted := sums[layout.COUNTED]):
        return None
    return -10 * math.log10(max(sums[layout.SQUARED_ERROR] / counted, 1e-10)), sums[layout.SIMILARITY] / counted


def score_view(
    photo: Photo, picture: Picture, rendered: np.ndarray, backend: Backend, buffers: Buffers, lpips: Lpips | None
) -> ViewScore | None:
    """None if the picture has no pixel that counts."""
    if not (plain := _compare(rendered, picture, backend, buffers)):
        return None
    truth, counts = planes_over_white(picture).transpose(1, 2, 0), None if picture.mask is None else picture.mask > 0
    fitted = _fitted_psnr(rendered, truth, counts)
    return ViewScore(photo.name, *plain, fitted, lpips(rendered, truth, counts) if lpips else None)


def means(views: Sequence[ViewScore]) -> tuple[float, float, float, float | None]:
    """Of the four scores."""
    psnr, ssim, fitted = np.mean([(view.psnr, view.ssim, view.fitted_psnr) for view in views], axis=0).tolist()
    distances = [view.lpips for view in views if view.lpips is not None]
    return psnr, ssim, fitted, float(np.mean(distances)) if distances else None


def within(picture: Picture, covered: np.ndarray | None) -> Picture:
    """The picture with its mask narrowed to the `coverage` of its lens."""
    if covered is None:
        return picture
    return Picture(picture.rgb, picture.alpha, covered * (np.uint8(255) if picture.mask is None else picture.mask))


def score(scene: Scene, photos: Sequence[Photo], lpips: Lpips | None = None) -> Scores | None:
    """None if no photo has a pixel that counts."""
    views, damaged, buffers = [], {}, scene.backend.buffers()
    prepare_lenses(photos)
    with progress.task("Scoring", len(photos)) as update:
        for done, (photo, loaded) in enumerate(zip(photos, in_order(_load, photos, _DECODED_AHEAD), strict=True)):
            if isinstance(loaded, UnreadablePicture):
                damaged[photo.name] = loaded.reason
                if len(damaged) == len(photos):
                    raise loaded
                continue
            picture = within(loaded, coverage(photo))
            if view := score_view(photo, picture, photograph(scene, photo), scene.backend, buffers, lpips):
                views.append(view)
            update(done + 1)
    tell_left_out(damaged)
    return Scores(*means(views), views) if views else None


def _load(photo: Photo) -> Picture | UnreadablePicture:
    try:
        return load_photo(photo)
    except UnreadablePicture as error:
        return error


def _fitted_psnr(rendered: np.ndarray, truth: np.ndarray, counts: np.ndarray | None) -> float:
    height, width, _ = truth.shape
    counted = height * width if counts is None else np.count_nonzero(counts)
    stride = max(1, math.isqrt(counted * height // width) // _FIT_SIDE)
    sample = np.s_[::stride, ::stride]
    ours, theirs = (picture[sample].transpose(2, 0, 1).reshape(3, -1) for picture in (rendered, truth))
    terms = np.vstack([ours, np.ones(ours.shape[1])]) * (1 if counts is None else counts[sample].ravel())
    matrix = np.linalg.lstsq(terms @ terms.T, terms @ theirs.T / 255, rcond=1e-12)[0].astype(np.float32)

    def squared_error(rows: slice) -> float:
        planes = matrix[:3].T @ rendered[rows].transpose(0, 2, 1)  # row by row, which BLAS does on one thread
        planes += matrix[3, :, None]
        planes.clip(0, 1, out=planes)
        planes -= truth[rows].transpose(0, 2, 1) * np.float32(1 / 255)
        if counts is not None:
            planes *= counts[rows, None]
        return float(np.einsum("ijk,ijk->i", planes, planes).sum(dtype=float))

    return -10 * math.log10(max(sum(in_threads(squared_error, strips(rendered))) / (3 * counted), 1e-10))
