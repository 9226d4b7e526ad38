"""Writing SOG version 2, which every viewer of SOG reads."""

import math
from dataclasses import replace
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
from splatworks.threads import in_threads

PICTURES = [f"{n}.webp" for n in ("means_l", "means_u", "scales", "quats", "sh0", "shN_centroids", "shN_labels")]
_LEAST_ENTRIES, _MOST_ENTRIES = 1024, 65536
_SPLATS_PER_ENTRY = 4
_SH_REACH = 1000  # far above any real value, and far below where squared distances overflow


def write(path: Path, splats: SplatArrays, losses: Losses) -> None:
    order, sh = z_order(splats.means), splats.sh
    splats = replace(splats, sh=sh[:, :1])[order]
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
    if sh.shape[1] > 1:
        meta.higher, centroids, labels = _higher(_vectors(sh, order, losses), _weights(splats, opacities))
        pictures += [centroids, labels]
    files = dict(zip(PICTURES, in_threads(webp, pictures), strict=False))
    check_count(path, len(splats), size_of(files.values()))
    write_bundle(path, files, msgspec.json.encode(meta))


def _note_coarse(splats: SplatArrays, steps: np.ndarray, losses: Losses) -> None:
    if np.mean(steps > np.exp(np.maximum.reduce(list(splats.log_scales.T)))) > 0.5:
        losses.note("its 16-bit positions are coarser than most splats are wide; --crop or another format avoids that")


def _vectors(sh: np.ndarray, order: np.ndarray, losses: Losses) -> np.ndarray:
    """The higher harmonics (N, 3 K - 3) in that order."""
    vectors = np.empty((len(sh), 3 * sh.shape[1] - 3), np.float32)

    def fill(rows: slice) -> None:
        higher = sh[order[rows], 1:].reshape(-1, vectors.shape[1])
        vectors[rows] = losses.clipped(higher, -_SH_REACH, _SH_REACH, f"view-dependent colour to ±{_SH_REACH}")

    values.by_blocks(fill, len(sh))
    return vectors


def _weights(splats: SplatArrays, opacities: np.ndarray) -> np.ndarray:
    """A splat counts by how much of a picture it may fill. Large ones tend to be far or hidden, so size is damped."""
    x, y, z = splats.log_scales.T.astype(float)
    log_areas = x + y + z - np.minimum(np.minimum(x, y), z)
    return (opacities + 1e-3) * np.exp(0.5 * (log_areas - np.median(log_areas)).clip(-8, 4))


def _higher(vectors: np.ndarray, weights: np.ndarray) -> tuple[Attribute, np.ndarray, np.ndarray]:
    """The description, the palette's picture and that of the labels."""
    size, bases = min(max(len(vectors) // _SPLATS_PER_ENTRY, _LEAST_ENTRIES), _MOST_ENTRIES), vectors.shape[1] // 3
    palette, labels = palette_for(vectors, weights, size)
    levels, codes = levels_for(palette)
    centroids = np.pad(codes, ((0, -len(codes) % PALETTE_ROW), (0, 0))).reshape(-1, PALETTE_ROW * bases, 3)
    higher = Attribute(PICTURES[5:], levels.tolist(), count=len(palette), bands=math.isqrt(bases))
    return higher, centroids, _picture([labels & 255, labels >> 8, np.zeros_like(labels)])


def _picture(columns: list[np.ndarray]) -> np.ndarray:
    """A nearly square picture whose sides are multiples of 4, from the channels (N,) or (N, C) of its pixels."""
    pixels = np.column_stack([column.astype(np.uint8) for column in columns])
    width = 4 * math.ceil(math.sqrt(len(pixels)) / 4)
    return np.pad(pixels, ((0, -len(pixels) % (4 * width)), (0, 0)), "edge").reshape(-1, width, pixels.shape[1])
