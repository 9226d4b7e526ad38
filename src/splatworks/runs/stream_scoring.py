"""A stream's scores against cameras' footage. Which pixels move is decided from that footage alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks import progress
from splatworks.capture.differences import difference, over_white
from splatworks.capture.lenses import coverage, warps_of
from splatworks.capture.rig import Rig, camera_name
from splatworks.capture.types import Photo, Picture
from splatworks.errors import SplatworksError
from splatworks.formats.gsv import Stream
from splatworks.kernels.backend import Backend
from splatworks.runs.lpips import Lpips
from splatworks.runs.scenes import photograph
from splatworks.runs.scoring import Scores, ViewScore, means, score_view, within
from splatworks.runs.streams import FrameScene
from splatworks.threads import in_threads

_MOVES = 10  # levels of 255 by which a pixel, averaged with its neighbours, differs from the frame scored before
_HOLES, _MARGIN = 0.02, 0.05  # of the longer side: holes among moving pixels that close, and the gap to static ones


@dataclass(frozen=True)
class FrameScore:
    """Means over cameras; see StreamScores. The first frame scored has no `moving_psnr` or `flicker`."""

    frame: int
    psnr: float
    ssim: float
    fitted_psnr: float
    lpips: float | None
    moving_psnr: float | None
    flicker: float | None


@dataclass(frozen=True)
class StreamScores(Scores):
    """Means over `frames`, and for each camera in `views`.

    Attributes:
        moving_psnr: over the pixels that move. None if none do.
        flicker: the mean absolute change between consecutive renders where nothing moves, in levels of 255.
    """

    moving_psnr: float | None
    flicker: float | None
    frames: list[FrameScore]


def moving_pixels(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """(H, W) bool, from two pictures (H, W, 3) uint8."""
    differs = (difference(cv2.blur(before, (3, 3)), cv2.blur(now, (3, 3))) > _MOVES).view(np.uint8)
    return cv2.morphologyEx(differs, cv2.MORPH_CLOSE, _square(_HOLES, differs)).view(bool)


def psnr_over(rendered: np.ndarray, picture: np.ndarray, pixels: np.ndarray) -> float:
    """Of a render (H, W, 3) from 0 to 1, against a uint8 picture, where `pixels` (H, W) holds. NaN if nowhere."""
    if not (count := np.count_nonzero(pixels)):
        return math.nan
    error = cv2.norm(rendered, picture * np.float32(1 / 255), cv2.NORM_L2SQR, pixels.view(np.uint8))
    return -10 * math.log10(max(error / (3 * count), 1e-10))


def score_stream(
    stream: Stream,
    numbers: range,
    rig: Rig,
    photos: Sequence[Photo],
    backend: Backend,
    observe: Callable[[FrameScene, Photo, Picture, np.ndarray], None] | None = None,
    lpips: Lpips | None = None,
) -> StreamScores:
    """`observe` is shown each frame's scene, and each photo with its pixels and its render."""
    _held = warps_of(photos)
    buffers, covered = backend.buffers(), [coverage(photo) for photo in photos]
    histories = {photo: _History() for photo in photos}
    frames, by_photo = [], {photo: list[ViewScore]() for photo in photos}
    take = rig.posed_as(photos).take([camera_name(photo) for photo in photos], numbers)
    if not take.numbers:
        raise SplatworksError(f"{rig.path} ends before frame {numbers.start}. Give the footage that the stream is of.")
    with progress.task("Scoring", len(take.numbers)) as update:
        for number, pictures in take.frames():
            scene, views, scored = FrameScene(stream.frame(number), backend), [], []
            for photo, picture in zip(photos, map(within, pictures, covered), strict=True):
                rendered = photograph(scene, photo)
                if view := score_view(photo, picture, rendered, backend, buffers, lpips):
                    views.append(view)
                    by_photo[photo].append(view)
                    scored.append((histories[photo], rendered, picture))
                if observe:
                    observe(scene, photo, picture, rendered)
            if not views:
                raise SplatworksError(f"The masks of the cameras to score in {rig.path} are all black. White counts.")
            in_time = in_threads(lambda each: _History.advance(*each), scored)
            frames.append(FrameScore(number, *means(views), *map(_mean, zip(*in_time, strict=True))))
            update(len(frames))
    views = [ViewScore(camera_name(photo), *means(own)) for photo, own in by_photo.items() if own]
    moving, flicker = _mean([frame.moving_psnr for frame in frames]), _mean([frame.flicker for frame in frames])
    return StreamScores(*means(views), views, moving, flicker, frames)


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None and not math.isnan(value)]
    return sum(known) / len(known) if known else None


def _square(share: float, picture: np.ndarray) -> np.ndarray:
    return np.ones((int(share * max(picture.shape)) | 1,) * 2, np.uint8)


class _History:
    """One camera's last render and picture."""

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None

    def advance(self, rendered: np.ndarray, picture: Picture) -> tuple[float, float]:
        """The PSNR over moving pixels, and the flicker. Each is NaN where it has no pixels, as at first."""
        rendered, pixels = cv2.merge(list(rendered.transpose(2, 0, 1))), over_white(picture)  # as OpenCV lays them out
        before, self._last = self._last, (rendered, pixels)
        if before is None:
            return math.nan, math.nan
        moves = moving_pixels(before[1], pixels)
        counts = np.ones_like(moves) if picture.mask is None else picture.mask > 0
        static = counts & ~cv2.dilate(moves.view(np.uint8), _square(2 * _MARGIN, moves)).view(bool)
        change, count = cv2.norm(rendered, before[0], cv2.NORM_L1, static.view(np.uint8)), np.count_nonzero(static)
        return psnr_over(rendered, pixels, moves & counts), 255 * change / (3 * count) if count else math.nan
