"""The .splat file of the first web viewer: 32 bytes a splat, and no header."""

from pathlib import Path

import numpy as np

from splatworks.formats import splat_values as values
from splatworks.formats.limits import check_count
from splatworks.formats.losses import HARMONICS, Losses
from splatworks.formats.reading import Damaged
from splatworks.formats.stored import StoredSplats
from splatworks.formats.writing import write_parts
from splatworks.geometry.splats import SplatArrays

_ROW = np.dtype([("xyz", "<f4", 3), ("scales", "<f4", 3), ("rgb", "u1", 3), ("alpha", "u1"), ("wxyz", "u1", 4)])


def read(path: Path, losses: Losses) -> StoredSplats:
    count, spare = divmod(path.stat().st_size, _ROW.itemsize)
    check_count(path, count)
    if spare or not count:
        raise Damaged(f"it is empty or cut short, as a splat takes {_ROW.itemsize} bytes")
    table = np.fromfile(path, _ROW, count)
    # Nothing else tells this format from any other bytes.
    sample = table[:: count // 1024 + 1]
    lengths = np.linalg.norm(sample["wxyz"] / 128 - 1, axis=1)
    if np.mean((sample["scales"] >= 0).all(1) & (np.abs(lengths - 1) < 0.25)) < 0.5 or sample.tobytes().isascii():
        raise Damaged("it holds text or other bytes that are not rows of splats")

    def fill(rows: slice, part: SplatArrays) -> None:
        stored = table[rows]
        values.copy_columns(part.means, stored["xyz"])
        values.copy_columns(part.log_scales, np.log(values.columns(stored["scales"])))
        values.copy_columns(part.wxyz, values.columns(stored["wxyz"]) / 128 - 1)
        values.copy_columns(part.sh[:, 0], values.dc_of(values.columns(stored["rgb"]) / 255))
        part.opacity_logits[:] = values.logits(stored["alpha"] / np.float32(255), losses)

    return StoredSplats(count, 1, fill)


def write(path: Path, splats: SplatArrays, losses: Losses) -> None:
    """The largest and most opaque come first, because viewers draw the file while it loads."""
    losses.unmarked(splats, surfels=True, antialiased=True, origin=True)
    if splats.sh_degree:
        losses.note(HARMONICS)
    table, weights = np.empty(len(splats), _ROW), np.empty(len(splats), np.float32)

    def fill(rows: slice) -> None:
        part, stored = splats[rows], table[rows]
        opacities = values.opacities(part.opacity_logits)
        stored["xyz"], stored["scales"] = part.means, values.linear_scales(part.log_scales, losses)
        colours = losses.clipped(values.base_colours(part.sh), 0, 1, "the base colour to between black and white")
        stored["rgb"], stored["alpha"] = values.rounded(255 * colours), values.rounded(255 * opacities)
        stored["wxyz"] = values.rounded(np.minimum(128 * values.unit_quaternions(part.wxyz) + 128, 255))
        weights[rows] = sum(part.log_scales.T) + np.log(opacities)

    values.by_blocks(fill, len(splats))
    write_parts(path, [table.view(f"V{_ROW.itemsize}").take(_falling(weights))])


def _falling(weights: np.ndarray) -> np.ndarray:
    """As a stable argsort of the negated float32 values. Sorting each with its index is several times faster."""
    bits = (-weights).view(np.int32)
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 32 | np.arange(len(bits))
    keys.sort()
    return keys & 0xFFFFFFFF
