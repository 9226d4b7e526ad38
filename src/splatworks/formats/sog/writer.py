"""Writing SOG version 2, which every viewer of SOG reads."""

import math
from pathlib import Path

import msgspec
import numpy as np

from splatworks.formats import splat_values as values
from splatworks.formats.limits import check_count
from splatworks.formats.losses import Losses
from splatworks.formats.sog.bundle import webp, write_bundle
from splatworks.formats.sog.codebooks import levels_for, palette_for
from splatworks.formats.sog.meta import PALETTE_ROW, Attribute, Meta, Own
from splatworks.formats.writing import size_of
from splatworks.geometry.morton import z_order
from splatworks.geometry.splats import SplatArrays

PICTURES = [f"{n}.webp" for n in ("means_l", "means_u", "scales", "quats", "sh0", "shN_centroids", "shN_labels")]
_LEAST_ENTRIES, _MOST_ENTRIES = 1024, 65536
_SPLATS_PER_ENTRY = 4
_SH_REACH = 1000  # far above any real value, and far below where squared distances overflow


def write(path: Path, splats: SplatArrays, losses: Losses) -> None:
    splats = splats[z_order(splats.means)]
    logs = np.ascontiguousarray(splats.means.T, float)
    logs = np.copysign(np.log1p(np.abs(logs)), logs)
    lowest, highest = logs.min(1, keepdims=True), logs.max(1, keepdims=True)
    steps = np.maximum(highest - lowest, 1e-300) / 65535
    positions = values.rounded((logs - lowest) / steps, np.uint16).T
    _note_coarse(splats, (steps * np.exp(np.abs(logs))).max(0), losses)
    largest, others = values.smallest_three(splats.wxyz)
    (scale_levels, scales), (dc_levels, dc) = levels_for(splats.log_scales), levels_for(splats.sh[:, 0])
    opacities = values.opacities(splats.opacity_logits)
    pixels = [[positions & 255], [positions >> 8], [scales], [values.rounded(127.5 + 127.5 * others), 252 + largest]]
    pictures = [_picture(columns) for columns in [*pixels, [dc, values.rounded(255 * opacities)]]]
    meta = Meta(
        version=2,
        asset={"generator": "Splatworks"},
        count=len(splats),
        model="2dgs" if splats.surfels else "antialiased" if splats.antialiased else None,
        means=Attribute(PICTURES[:2], mins=lowest.ravel().tolist(), maxs=highest.ravel().tolist()),
        scales=Attribute(PICTURES[2:3], scale_levels.tolist()),
        quats=Attribute(PICTURES[3:4]),
        sh0=Attribute(PICTURES[4:5], dc_levels.tolist()),
    )
    if splats.origin.any() or (splats.surfels and splats.antialiased):
        meta.splatworks = Own(tuple(splats.origin.tolist()), splats.antialiased)
    if splats.sh_degree:
        meta.higher, centroids, labels = _higher(splats, opacities, losses)
        pictures += [centroids, labels]
    files = dict(zip(PICTURES, values.in_threads(webp, pictures), strict=False))
    check_count(path, len(splats), size_of(files.values()))
    write_bundle(path, files, msgspec.json.encode(meta))


def _note_coarse(splats: SplatArrays, steps: np.ndarray, losses: Losses) -> None:
    if np.mean(steps > np.exp(np.maximum.reduce(list(splats.log_scales.T)))) > 0.5:
        losses.note("its 16-bit positions are coarser than most splats are wide; --crop or another format avoids that")


def _higher(splats: SplatArrays, opacities: np.ndarray, losses: Losses) -> tuple[Attribute, np.ndarray, np.ndarray]:
    """The description, the palette's picture and that of the labels."""
    vectors = splats.sh.reshape(len(splats), -1)[:, 3:]
    vectors = losses.clipped(vectors, -_SH_REACH, _SH_REACH, f"view-dependent colour to ±{_SH_REACH}")
    # A splat counts by how much of a picture it may fill. Large ones tend to be far or hidden, so size is damped.
    x, y, z = splats.log_scales.T.astype(float)
    log_areas = x + y + z - np.minimum(np.minimum(x, y), z)
    weights = (opacities + 1e-3) * np.exp(0.5 * (log_areas - np.median(log_areas)).clip(-8, 4))
    size = min(max(len(splats) // _SPLATS_PER_ENTRY, _LEAST_ENTRIES), _MOST_ENTRIES)
    palette, labels = palette_for(vectors, weights, size)
    levels, codes = levels_for(palette)
    centroids = np.pad(codes, ((0, -len(codes) % PALETTE_ROW), (0, 0))).reshape(
        -1, PALETTE_ROW * codes.shape[1] // 3, 3
    )
    higher = Attribute(PICTURES[5:], levels.tolist(), count=len(palette), bands=splats.sh_degree)
    return higher, centroids, _picture([labels & 255, labels >> 8, np.zeros_like(labels)])


def _picture(columns: list[np.ndarray]) -> np.ndarray:
    """A nearly square picture whose sides are multiples of 4, from the channels (N,) or (N, C) of its pixels."""
    pixels = np.column_stack([column.astype(np.uint8) for column in columns])
    width = 4 * math.ceil(math.sqrt(len(pixels)) / 4)
    return np.pad(pixels, ((0, -len(pixels) % (4 * width)), (0, 0)), "edge").reshape(-1, width, pixels.shape[1])
