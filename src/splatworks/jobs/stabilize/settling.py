"""The last fraction of a pixel: trembling from heat, compression or a vibrating sensor, which no pose explains."""

from collections.abc import Mapping

import cv2
import numpy as np

from splatworks.capture.camera_path import BRIDGED
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.sight import FEATHER, Filmed, Sight

_SHARE = 0.6  # of the way to the middle of the frames before and after
_WINDOW = 2.5  # pixels of the grid
_FLAT = 1.0  # squared grey levels a pixel, below which a window has no say
_NOISE = 6.0  # grey levels
_MOST = 0.5  # pixels


def settled_xy(sight: Sight, frames: Mapping[int, Filmed]) -> np.ndarray:
    """The places where a steady frame's own source shows each pixel, with its trembling taken out."""
    course, extent, three = sight.course, sight.extent, range(sight.frame - 1, sight.frame + 2)
    if not all(frame in frames and course.shot.model[frame] != BRIDGED for frame in three):
        return sight.filmed_xy(sight.frame)
    places, usable = [sight.filmed_xy(n) for n in three], (1 - sight.movers) * np.float32(course.trust[sight.frame])
    for xy in places:
        usable *= fields.inside(xy, extent, FEATHER * max(extent) / 3)
    before, now, after = (
        fields.warped(frames[n].luma, xy - sight.here, extent) for n, xy in zip(three, places, strict=True)
    )
    earlier, later = np.diff(course.times[three])
    return sight.shifted(places[1], trembling(before, now, after, usable, earlier / (earlier + later)))


def trembling(before: np.ndarray, now: np.ndarray, after: np.ndarray, usable: np.ndarray, lag: float) -> np.ndarray:
    """On the grid of `usable`, how far from each pixel to look in `now` so that it keeps in line with the other two.

    All three are brightness (H, W), carried to one pose. `now` comes `lag` of the way from `before` to `after`, so
    what moves evenly between them, as wrong depth makes it, cancels.
    """
    grid = fields.size_of(usable)
    before, now, after = (fields.blurred(picture, 0.7) for picture in (before, now, after))
    middle = cv2.addWeighted(before, 1 - lag, after, lag, 0)
    dx, dy = (cv2.Sobel(middle + now, cv2.CV_32F, x, 1 - x, scale=1 / 16) for x in (1, 0))
    change = middle - now
    change -= np.median(change[::16, ::16])  # flicker
    products = (dx, dx), (dx, dy), (dy, dy), (dx, change), (dy, change)
    sums = [fields.resized(a * b, grid) for a, b in products]
    # Beyond a pixel or so, a difference is something else in view, and no longer a shift.
    apart = cv2.blur(fields.resized(cv2.absdiff(before, now) + cv2.absdiff(after, now), grid), (3, 3))
    weight = usable / (
        1 + np.square(np.square(apart / (_NOISE + np.sqrt(cv2.blur(sums[0] + sums[2], (3, 3)).clip(0)))))
    )
    xx, xy, yy, xc, yc = (fields.blurred(weight * each, _WINDOW) for each in sums)
    xx, yy = xx + _FLAT, yy + _FLAT
    scale = _SHARE / (xx * yy - xy * xy)
    shift = cv2.merge([scale * (yy * xc - xy * yc), scale * (xx * yc - xy * xc)]).clip(-_MOST, _MOST)
    return fields.affine(shift, (grid[0] / now.shape[1], grid[1] / now.shape[0]))
