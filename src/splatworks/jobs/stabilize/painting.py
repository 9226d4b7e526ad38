"""A steady frame's planes at the source's size and depth, from its layers or from the splats alone."""

import cv2
import numpy as np

from splatworks.formats.footage import Footage, Planes
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.fields import Size
from splatworks.jobs.stabilize.layers import Layers
from splatworks.jobs.stabilize.projector import Projector

_ROW = 1024  # OpenCV takes a list of pixels only as a picture
_FINE = 10**6  # pixels; larger footage has too little detail between them to repay Lanczos at five times the cost


def painted(layers: Layers, extent: Size, bits: int) -> Planes:
    own, planes = layers.own, []
    moves = own.xy - fields.centres(fields.size_of(own.xy), extent)
    weights = [layer.weight for layer in layers.others] + ([] if layers.rest_weight is None else [layers.rest_weight])
    filled = cv2.dilate((sum(weights, np.zeros_like(own.weight)) > 1e-4 * own.weight).view(np.uint8), np.ones((3, 3)))
    for channels in (0,), (1, 2):
        size = fields.size_of(own.planes[channels[0]])
        planes += [fields.warped(own.planes[channel], moves, extent, _method(own.planes)) for channel in channels]
        if filled.any():
            _fill(layers, planes, channels, np.flatnonzero(fields.resized(filled * np.uint8(255), size)), extent, bits)
    return planes


def _fill(
    layers: Layers, planes: Planes, channels: tuple[int, ...], pixels: np.ndarray, extent: Size, bits: int
) -> None:
    """Blend the other layers into these pixels of the planes of some channels."""
    (height, width), unit = planes[channels[0]].shape, 2.0 ** (bits - 8)
    rows, columns = np.divmod(pixels, width)
    xy = ((np.column_stack([columns, rows]) + 0.5) * extent / (width, height)).astype(np.float32)
    total = _listed(layers.own.weight, xy, extent) + 1e-12
    sums = [total * planes[channel].ravel()[pixels] for channel in channels]
    for layer in layers.others:
        assert layer.lift is not None
        weight = _listed(layer.weight, xy, extent)
        used = np.flatnonzero(weight > 1e-4 * total)
        if not len(used):
            continue
        moves = _listed(layer.xy - fields.centres(fields.size_of(layer.xy), extent), xy[used], extent)
        lift, weight = _listed(layer.lift, xy[used], extent), weight[used]
        total[used] += weight
        for sum_, channel in zip(sums, channels, strict=True):
            values = _listed(layer.planes[channel], xy[used] + moves, extent, _method(planes))
            sum_[used] += weight * (np.float32(layer.gain) * values + unit * lift[:, channel])
    if layers.rest is not None and layers.rest_weight is not None:
        weight, rest = _listed(layers.rest_weight, xy, extent), _listed(layers.rest, xy, extent, cv2.INTER_CUBIC)
        total += weight
        for sum_, channel in zip(sums, channels, strict=True):
            sum_ += weight * unit * rest[:, channel]
    for sum_, channel in zip(sums, channels, strict=True):
        planes[channel].ravel()[pixels] = np.clip(sum_ / total + 0.5, 0, 2**bits - 1)


def _method(planes: Planes) -> int:
    return cv2.INTER_LANCZOS4 if planes[0].size <= _FINE else cv2.INTER_CUBIC


def _listed(field: np.ndarray, xy: np.ndarray, extent: Size, method: int = cv2.INTER_LINEAR) -> np.ndarray:
    """`fields.sample` for a list of points, (N, 2)."""
    rows = np.pad(xy, ((0, -len(xy) % _ROW), (0, 0))).reshape(-1, _ROW, 2)
    return fields.sample(field, rows, extent, method).reshape(-1, *field.shape[2:])[: len(xy)]


def straight(colours: np.ndarray) -> np.ndarray:
    """(H, W, 3) from a drawing of the scene, (H, W, 4), whose holes continue their surroundings."""
    alpha = np.ascontiguousarray(colours[..., 3])
    rgb = fields.times(np.ascontiguousarray(colours[..., :3]), 1 / np.maximum(alpha, 1e-3)).clip(0, 1)
    return rgb if alpha.min() > 0.5 else fields.spread(rgb, fields.ramp(alpha, 0.05, 0.5))


def rendered(colours: np.ndarray, projector: Projector, footage: Footage) -> Planes:
    """The paper's picture: a drawing of the scene, through the lens."""
    rgb = projector.look_up(straight(colours), projector.rays((footage.width, footage.height)), cv2.INTER_CUBIC)
    return footage.planes_of(rgb.clip(0, 1))
