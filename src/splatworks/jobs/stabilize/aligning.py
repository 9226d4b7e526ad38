"""Optical flow from a picture with gaps to another that is to fill them. It is slow, so it is found only near them."""

import cv2
import numpy as np

from splatworks.capture.flow import dense_flow
from splatworks.jobs.stabilize import fields

Part = tuple[slice, slice]  # rows and columns

_MARGIN, _LEAST_SIDE = 32, 96  # pixels; with less, the flow's pyramid is too low


def misalignment(picture: np.ndarray, other: np.ndarray, overlap: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """(h, w, 2), how far on each pixel of `picture` lies in `other`, both (h, w, 3).

    It is measured where they `overlap`, from 0 to 1, around what is `needed`, (h, w) bool, and continued from there.
    """
    details = _detail(picture, overlap), _detail(other, overlap)
    sums, total = np.zeros((*needed.shape, 2), np.float32), np.zeros_like(overlap)
    for part in parts_around(needed):
        flow = dense_flow(details[0][part], details[1][part], shrunk=True)
        # Where parts meet, each fades out towards its edge.
        weight = np.outer(*(np.bartlett(side + 2)[1:-1] for side in flow.shape[:2])).astype(np.float32)
        sums[part] += fields.times(flow, weight)
        total[part] += weight
    return fields.spread(fields.times(sums, 1 / (total + 1e-12)), overlap * (total > 0))


def parts_around(needed: np.ndarray) -> list[Part]:
    """Rectangles that hold what is needed with a margin: along each side of the frame, or one if that is smaller."""
    (rows, columns), (height, width) = np.nonzero(needed), needed.shape
    if not len(rows):
        return []
    sides, parts = np.argmin([rows, height - 1 - rows, columns, width - 1 - columns], axis=0), list[Part]()
    whole, is_left = (_span(rows, height), _span(columns, width)), np.ones(len(rows), bool)
    while is_left.any():
        chosen = is_left & (sides == np.bincount(sides[is_left]).argmax())
        parts.append(part := (_span(rows[chosen], height), _span(columns[chosen], width)))
        is_left &= ~(_well_within(rows, part[0], height) & _well_within(columns, part[1], width))
    return parts if sum(needed[part].size for part in parts) < needed[whole].size else [whole]


def _well_within(places: np.ndarray, span: slice, side: int) -> np.ndarray:
    return (np.maximum(places - _MARGIN, 0) >= span.start) & (np.minimum(places + _MARGIN, side - 1) < span.stop)


def _span(places: np.ndarray, side: int) -> slice:
    low, high = max(places.min() - _MARGIN, 0), min(places.max() + 1 + _MARGIN, side)
    length = min(max(high - low, _LEAST_SIDE), side)
    start = min(max((low + high - length) // 2, 0), side - length)
    return slice(start, start + length)


def _detail(colours: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """uint8 brightness without its broad changes, fading to grey with the weight, so that flow sees no edge there."""
    luma = colours[..., 0] * weight
    broad = cv2.blur(luma, (9, 9)) / (cv2.blur(weight, (9, 9)) + 1e-3)
    return cv2.convertScaleAbs(np.maximum(luma - broad * weight + 128, 0))
