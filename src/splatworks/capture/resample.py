"""Resampling planes of pixels: exact area averages, and warps."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

_WORTH_OPENCV = 500_000  # pixels; for smaller pictures, importing it costs more than it saves
_FILTER_RADIUS = 4


def area_resize(planes: np.ndarray, width: int, height: int) -> np.ndarray:
    """uint8 planes (C, H, W) as (C, height, width), each new pixel the mean of the exact area that it covers."""
    _, old_height, old_width = planes.shape
    if (old_width, old_height) == (width, height):
        return planes
    if old_width * old_height > _WORTH_OPENCV and width <= old_width and height <= old_height:
        import cv2

        return np.stack([cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in planes])
    sums, rows = _sum_spans(planes, height, axis=1)
    sums, columns = _sum_spans(sums, width, axis=2)
    means = sums * np.float32(1 / (rows * columns))
    means += 0.5
    return means.astype(np.uint8, order="C")


def _sum_spans(planes: np.ndarray, size: int, axis: int) -> tuple[np.ndarray, int]:
    """Sums over `size` equal spans along an axis, and the number that turns them into means."""
    factor, rest = divmod(planes.shape[axis], size)
    lines = planes.swapaxes(1, axis)
    if rest == 0 and factor <= 16:  # 16 x 16 x 255 fits 16 bits
        sums = lines[:, ::factor].astype(np.promote_types(planes.dtype, np.uint16))
        for offset in range(1, factor):
            sums += lines[:, offset::factor]
        return sums.swapaxes(1, axis), factor
    indices, weights = _overlaps(planes.shape[axis], size)
    lines = np.ascontiguousarray(lines)
    sums = lines[:, indices[0]] * weights[0]
    for index, weight in zip(indices[1:], weights[1:], strict=True):
        sums += lines[:, index] * weight
    return sums.swapaxes(1, axis), 1


@lru_cache(maxsize=64)
def _overlaps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """The K old pixels under each new one, (K, new), and the share of it that each fills, (K, new, 1)."""
    starts = np.arange(new) * old  # in units of 1 / new of an old pixel
    indices = starts // new + np.arange(-(-old // new) + 1)[:, None]
    shares = (np.minimum((indices + 1) * new, starts + old) - np.maximum(indices * new, starts)).clip(0) / old
    used = shares.any(axis=1)
    return indices[used].clip(max=old - 1), shares[used, :, None].astype(np.float32)


@dataclass(frozen=True, eq=False)
class Warp:
    """Where each pixel of a new picture lies in an old one.

    Attributes:
        x, y: (H, W) float32 array indices, so the first pixel's centre is 0.
        valid: (H, W) bool; elsewhere the new pixel is arbitrary.
        wraps: whether the old picture's left and right edges meet.
    """

    x: np.ndarray
    y: np.ndarray
    valid: np.ndarray
    wraps: bool

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, valid: np.ndarray, *, wraps: bool = False) -> "Warp":
        """From pixel positions, in which the first pixel's centre is 0.5, and which may be NaN where not valid."""
        x, y = (np.fmin(np.fmax(part - 0.5, -1), 32_767).astype(np.float32, copy=False) for part in (x, y))
        return cls(x + _FILTER_RADIUS if wraps else x, y, valid.copy(), wraps)

    def apply(self, plane: np.ndarray, *, sharp: bool = True) -> np.ndarray:
        """The new plane (H, W) from an old one, uint8 or float32. Only a filter that is not `sharp` never rings."""
        import cv2

        if self.wraps:
            plane = np.pad(plane, ((0, 0), (_FILTER_RADIUS, _FILTER_RADIUS)), mode="wrap")
        interpolation = cv2.INTER_CUBIC if sharp else cv2.INTER_LINEAR
        return cv2.remap(plane, self.x, self.y, interpolation, borderMode=cv2.BORDER_REPLICATE)
