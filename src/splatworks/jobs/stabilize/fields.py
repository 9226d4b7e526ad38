"""Values over a picture, float32 (H, W) or (H, W, C). Pixel centres are at +0.5, and sizes are (width, height)."""

from functools import lru_cache

import cv2
import numpy as np

Size = tuple[int, int]


def size_of(field: np.ndarray) -> Size:
    return field.shape[1], field.shape[0]


def shrunk(size: Size, longest_side: int) -> Size:
    """At most that long, in the same proportions."""
    scale = min(1.0, longest_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resized(field: np.ndarray, size: Size) -> np.ndarray:
    if size_of(field) == size:
        return field
    return cv2.resize(field, size, interpolation=cv2.INTER_AREA if size[0] < field.shape[1] else cv2.INTER_LINEAR)


def affine(xy: np.ndarray, scale: tuple[float, float], shift: tuple[float, float] = (0, 0)) -> np.ndarray:
    """Each axis of (H, W, 2) scaled and then shifted; NumPy is slow along so short an axis."""
    return cv2.transform(xy, np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]]]))


@lru_cache(maxsize=16)
def centres(size: Size, extent: Size) -> np.ndarray:
    """(H, W, 2), where the pixels of a grid lie in a frame of size `extent` that it covers. It is shared."""
    x, y = (
        (np.arange(count, dtype=np.float32) + 0.5) * (side / count) for count, side in zip(size, extent, strict=True)
    )
    return np.dstack(np.meshgrid(x, y))


def sample(field: np.ndarray, xy: np.ndarray, extent: Size, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    """A field that covers a frame of size `extent`, at the frame's points (h, w, 2). Its edges repeat."""
    indices = affine(xy, (field.shape[1] / extent[0], field.shape[0] / extent[1]), (-0.5, -0.5))
    return cv2.remap(field, indices, None, method, borderMode=cv2.BORDER_REPLICATE)


def warped(field: np.ndarray, moves: np.ndarray, extent: Size, method: int = cv2.INTER_CUBIC) -> np.ndarray:
    """Each pixel taken from further on by `moves` (h, w, 2). Both cover, and count in, a frame of size `extent`."""
    size = size_of(field)
    moves = resized(affine(moves, (size[0] / extent[0], size[1] / extent[1])), size)
    return cv2.remap(field, moves, None, method | cv2.WARP_RELATIVE_MAP, borderMode=cv2.BORDER_REPLICATE)


def inside(xy: np.ndarray, extent: Size, margin: float = 0.0) -> np.ndarray:
    """(h, w) bool."""
    return cv2.inRange(xy, (margin, margin), (extent[0] - margin, extent[1] - margin)) > 0


def times(field: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Every channel multiplied by (H, W)."""
    return field * (weight if field.ndim == 2 else cv2.merge([weight] * field.shape[2]))


def length(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """OpenCV's `magnitude` rounds by where the arrays lie in memory, so runs would not repeat."""
    return np.sqrt(x * x + y * y)


def ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """From 0 at `low` to 1 at `high`, without a kink."""
    share = np.clip((values - low) * (1 / (high - low)), 0, 1)
    return share * share * (3 - 2 * share)


def blurred(field: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(field, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)


def disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def spread(field: np.ndarray, weight: np.ndarray, levels: int = 0) -> np.ndarray:
    """The field where its weight is 1, and a smooth continuation of it where that is 0; zero if it is 0 all over.

    With `levels`, detail finer than 2**levels pixels is dropped.
    """
    pyramid = [(times(field, weight), weight)]
    while max(pyramid[-1][1].shape) > 1:
        sums, total = pyramid[-1]
        pyramid.append((cv2.pyrDown(sums), cv2.pyrDown(total)))
    sums, total = pyramid[-1]
    result = times(sums, 1 / (total + 1e-20))
    for level in reversed(range(min(levels, len(pyramid) - 1), len(pyramid) - 1)):
        sums, total = pyramid[level]
        full = np.maximum(total, 0.25 if level else 1.0)  # a coarse cell that is partly known is known
        result = times(sums, 1 / full) + times(resized(result, size_of(total)), 1 - total / full)
    return resized(result, size_of(weight))
