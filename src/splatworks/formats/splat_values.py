"""Between the values of `SplatArrays` and the forms that files keep them in."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from splatworks.formats.losses import Losses
from splatworks.geometry.splats import LOG_THICKNESS, SH_DC, SplatArrays
from splatworks.threads import in_threads

BLOCK = 32768  # splats. Smaller blocks would stay in the cache, but their threads would queue for the interpreter.
_OPAQUE_LOGIT = 20.0  # its sigmoid is 1 in float32
_FLAT_LOG_SCALE = -30.0  # stands for a scale of 0
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])
_PLACES = np.array([[3, 0, 1, 2], [0, 3, 1, 2], [0, 1, 3, 2], [0, 1, 2, 3]])


def blocks(count: int) -> list[slice]:
    # glibc keeps freed memory up to twice the largest piece that it has seen go, of at most 32 MiB. Without this one,
    # it would return each block's temporary arrays to the system, and fetching them again takes a third of the time.
    np.empty(31 << 20 if count > BLOCK else 0, np.uint8)
    return [slice(start, min(count, start + BLOCK)) for start in range(0, count, BLOCK)]


def by_blocks(work: Callable[[slice], None], count: int) -> None:
    """Do work on all rows, a block at a time on several cores."""
    in_threads(work, blocks(count))


def copy_columns(into: np.ndarray, values: np.ndarray) -> None:
    """`into[:] = values` for narrow arrays (N, C), which NumPy would copy a few numbers at a time."""
    for target, source in zip(into.T, values.T, strict=True):
        target[:] = source


def columns(values: np.ndarray) -> np.ndarray:
    """A narrow array (N, C) as float32, laid out column by column, on which arithmetic is several times faster."""
    copy_columns(result := np.empty(values.shape, np.float32, "F"), values)
    return result


def opacities(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def logits(opacities: np.ndarray, losses: Losses) -> np.ndarray:
    """Infinite at 0 and 1, which `usable` mends."""
    finite = np.isfinite(opacities)
    inside = losses.clipped(np.where(finite, opacities, 0), 0, 1, "the opacity to between 0 and 1")
    return np.where(finite, np.log(inside / (1 - inside)), np.nan).astype(np.float32)


def base_colours(sh: np.ndarray) -> np.ndarray:
    return 0.5 + SH_DC * sh[:, 0]


def dc_of(colours: np.ndarray) -> np.ndarray:
    return (colours - 0.5) / SH_DC


def linear_scales(log_scales: np.ndarray, losses: Losses) -> np.ndarray:
    return np.exp(losses.clipped(log_scales, -np.inf, 88, "scales to the largest float32"))


def rounded(values: np.ndarray, dtype: type = np.uint8) -> np.ndarray:
    """Of values that are within the range of an unsigned type."""
    return (values + 0.5).astype(dtype)


def unit_quaternions(quaternions: np.ndarray) -> np.ndarray:
    wide = quaternions.astype(float)
    return (wide / np.sqrt(np.einsum("ij,ij->i", wide, wide))[:, None]).astype(np.float32)


def smallest_three(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each one's largest component (N,), and the others (N, 3) from -1 to 1, for the sign that makes it positive."""
    unit, rows = unit_quaternions(quaternions), np.arange(len(quaternions))
    largest = np.abs(unit).argmax(1)
    factors = np.copysign(np.float32(2**0.5), unit[rows, largest])
    return largest, (unit.take(_OTHERS[largest] + 4 * rows[:, None]) * factors[:, None]).clip(-1, 1)


def from_smallest_three(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    parts = np.empty((len(others), 4), np.float32)
    parts[:, :3] = others * 0.5**0.5
    parts[:, 3] = np.sqrt((1 - 0.5 * np.einsum("ij,ij->i", others, others)).clip(0))
    return parts.take(_PLACES[largest] + 4 * np.arange(len(parts))[:, None])


def usable(splats: SplatArrays, losses: Losses) -> SplatArrays:
    """The splats that can be drawn: all numbers finite, and a quaternion that is not zero.

    Surfels get a third scale with which viewers of 3D Gaussians draw nearly the same picture.
    """
    log_scales = splats.log_scales
    # Infinities are how converters from linear values spell flat, fully opaque and fully clear.
    if np.isneginf(log_scales).any():
        log_scales = np.where(np.isneginf(log_scales), np.float32(_FLAT_LOG_SCALE), log_scales)
    if splats.surfels:
        log_scales = np.column_stack([log_scales[:, :2], np.minimum(*log_scales.T[:2]) + LOG_THICKNESS])
    opacity_logits = np.nan_to_num(splats.opacity_logits, nan=np.nan, posinf=_OPAQUE_LOGIT, neginf=-_OPAQUE_LOGIT)
    splats = replace(splats, log_scales=log_scales, opacity_logits=opacity_logits)
    keep = np.ascontiguousarray(splats.wxyz != 0).view(np.uint32)[:, 0] != 0

    def check(rows: slice) -> None:
        for array in splats.tensors:
            if not (finite := np.isfinite(array[rows])).all():
                keep[rows] &= finite.reshape(len(finite), -1).all(1)

    by_blocks(check, len(splats))
    losses.count("left out {} splats, which have NaN or infinite values or no rotation", ~keep)
    return splats if keep.all() else splats[keep]
