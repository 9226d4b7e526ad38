"""The chosen frames of a video, with what it takes to understand their planes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from splatworks import progress
from splatworks.errors import SplatworksError
from splatworks.formats import video_pictures
from splatworks.formats.footage.index import Index, read_index
from splatworks.formats.footage.planes import Coding, Planes, shown_shape
from splatworks.formats.video_track import open_video

_LIGHT_LEVELS = ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL")
_DYNAMIC_HDR = ("DOVI_METADATA", "DYNAMIC_HDR_PLUS")


@dataclass(frozen=True, eq=False)
class Footage:
    """A stretch of a video on its stored pixel grid, before any rotation. It holds no file open.

    Attributes:
        first: the index in the file of the first chosen frame.
        seconds: (N,) float64, strictly increasing: when the chosen frames show, on the file's clock.
        aspect: a stored pixel's width over its height.
        light_levels: HDR metadata as FFmpeg's structures, by the name of the side data.
        has_dynamic_hdr: whether there is also HDR metadata for each frame, which cannot be written again.
    """

    path: Path
    first: int
    seconds: np.ndarray
    coding: Coding
    aspect: Fraction
    display_matrix: video_pictures.DisplayMatrix | None
    light_levels: dict[str, bytes]
    has_dynamic_hdr: bool
    index: Index
    _shapes: dict[tuple[int, int], float] = field(default_factory=dict, kw_only=True)  # of other sizes met so far

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def width(self) -> int:
        """Luma samples in a row."""
        return self.coding.width

    @property
    def height(self) -> int:
        """Rows of luma samples."""
        return self.coding.height

    @property
    def bits(self) -> int:
        """Bits in a sample: 8, 10 or 12."""
        return self.coding.bits

    @property
    def pixel_aspect(self) -> float:
        """A stored pixel's width over its height."""
        return float(self.aspect)

    @property
    def chroma_step(self) -> tuple[int, int]:
        """Luma pixels per chroma sample, across and down."""
        return self.coding.chroma_step

    @property
    def chroma_origin(self) -> tuple[float, float]:
        """The centre of the first chroma sample in luma pixels, whose own centres lie at +0.5."""
        return self.coding.chroma_origin

    @property
    def ticks(self) -> np.ndarray:
        """(N + 1,) when each chosen frame starts and the last one ends, in units of `index.time_base`."""
        return self.index.ticks[self.first : self.first + len(self) + 1]

    @property
    def rate(self) -> Fraction:
        """The usual number of frames a second."""
        steps = np.diff(self.ticks)
        usual = steps[np.abs(steps - np.sort(steps)[len(steps) // 2]) <= 1]  # a coarse clock rounds either way
        return (len(usual) / (int(usual.sum()) * self.index.time_base)).limit_denominator(1001) or Fraction(1, 1001)

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Planes]:
        """Decode frames `start:stop`, counted among the chosen ones, from the key frame before them."""
        start, stop, _ = slice(start, stop).indices(len(self))
        return map(self._planes, self.index.frames(self.first + start, self.first + stop))

    def _planes(self, frame: av.VideoFrame) -> Planes:
        if (size := (frame.width, frame.height)) == (self.width, self.height):
            return self.coding.planes(frame)
        if size not in self._shapes:
            self._shapes[size] = shown_shape(frame) / self.pixel_aspect
            progress.log.warning(
                "%s changes its frame size to %d x %d. Those frames are fitted into %d x %d, with black bars if "
                "their shape differs.", self.path, *size, self.width, self.height,
            )  # fmt: skip
        return self.coding.fitted(frame, self._shapes[size])

    def small(self, planes: Planes, size: tuple[int, int]) -> np.ndarray:
        """(h, w, 3) uint8 full-range R'G'B' for `size` (w, h), area-averaged, with no tone mapping."""
        step, origin = np.array(self.chroma_step), np.array(self.chroma_origin)
        ycc = [_shrunk(planes[0], size)]
        for plane in planes[1:]:
            stored = np.array(plane.shape[::-1])
            reduced = np.minimum(stored, size)
            spacing = step * stored / reduced  # of the reduced samples, in luma pixels
            scale = np.array([self.width, self.height]) / size / spacing
            shift = (scale - 1) / 2 + (step / 2 - origin) / spacing
            ycc.append(_sampled(_shrunk(plane, tuple(reduced.tolist())), scale, shift, size))
        return _bytes(cv2.transform(cv2.merge(ycc), 255 * np.linalg.inv(self.coding.ycc_from_rgb)[:3]))

    def small_luma(self, planes: Planes, size: tuple[int, int]) -> np.ndarray:
        """(h, w) uint8 full-range luma for `size` (w, h), area-averaged."""
        row = self.coding.ycc_from_rgb[0]
        return _bytes((_shrunk(planes[0], size) - np.float32(row[3])) * np.float32(255 / row[:3].sum()))

    def ycc_of(self, rgb: np.ndarray) -> np.ndarray:
        """(..., 3) R'G'B' in 0..1 as (..., 3) float32 code values of Y', Cb and Cr."""
        affine = self.coding.ycc_from_rgb.astype(np.float32)
        return np.asarray(rgb, np.float32) @ affine[:3, :3].T + affine[:3, 3]

    def planes_of(self, rgb: np.ndarray) -> Planes:
        """A (height, width, 3) float32 R'G'B' picture in 0..1 as planes: the inverse of `small`."""
        luma, *chroma = cv2.split(self.ycc_of(rgb.clip(0, 1)))
        step, origin = np.array(self.chroma_step), np.array(self.chroma_origin)
        if step.max() > 1:
            # Each sample averages its own footprint: two pixels if it lies between them, three if it lies on one.
            across, down = (
                np.array([1, 2, 1] if at % 1 and by > 1 else [0, 4, 0]) / 4 for at, by in zip(origin, step, strict=True)
            )
            size = self.coding.shapes[1][::-1]
            chroma = [_sampled(cv2.sepFilter2D(plane, -1, across, down), step, origin - 0.5, size) for plane in chroma]
        return [np.rint(plane).clip(0, 2**self.bits - 1).astype(self.coding.dtype) for plane in (luma, *chroma)]

    def shown(self, planes: Planes, longest_side: int) -> np.ndarray:
        """(H, W, 3) uint8 sRGB as a player shows it: upright, with square pixels, HDR tone-mapped."""
        return video_pictures.shown(self.coding.frame(planes), self.pixel_aspect, self.display_matrix, longest_side)


def open_footage(path: Path, start: int = 0, stop: int | None = None) -> Footage:
    """Choose frames `start:stop` of a video. A `stop` beyond the end means the end."""
    if start < 0 or (stop is not None and stop <= start):
        raise SplatworksError(f"Frames {start}:{stop} of {path} are no frames. Give a range such as 0:150.")
    index, frame = read_index(path, stop)
    if start >= len(index):
        raise SplatworksError(f"{path} has {len(index)} frames, so none from {start} on. Choose an earlier range.")
    with open_video(path) as track:
        aspect = track.pixel_aspect
    seconds = index.ticks[:-1][start:stop] * float(index.time_base.numerator) / index.time_base.denominator
    levels = {name: bytes(data) for name in _LIGHT_LEVELS if (data := frame.side_data.get(name)) is not None}
    is_dynamic = any(frame.side_data.get(name) is not None for name in _DYNAMIC_HDR)
    matrix = video_pictures.display_matrix(frame)
    return Footage(path, start, seconds, Coding.of(frame), aspect, matrix, levels, is_dynamic, index)


def _shrunk(plane: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Area average, float32. Halving is many times faster than any other ratio, so it does most of the way."""
    while all(side % 2 == 0 and side >= 4 * goal for side, goal in zip(plane.shape[::-1], size, strict=True)):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _sampled(plane: np.ndarray, scale: np.ndarray, shift: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A plane of `size` whose sample (x, y) is taken at `scale * (x, y) + shift`."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(plane, np.c_[np.diag(scale), shift], size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values + 0.5).clip(0, 255).astype(np.uint8)
