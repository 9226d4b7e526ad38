"""The last fraction of a pixel: local trembling from heat, compression or a vibrating sensor, which no pose explains."""

import cv2
import numpy as np

from splatworks.jobs.stabilize import fields

_SHARE = 0.6  # of the way to the middle of the frames before and after
_WINDOW = 3.0  # pixels
_FLAT = 2.0  # squared grey levels a pixel, below which a window has no say
_NOISE = 4.0  # grey levels
_MOST = 0.3  # pixels


def trembling(before: np.ndarray, now: np.ndarray, after: np.ndarray, usable: np.ndarray, lag: float) -> np.ndarray:
    """(h, w, 2) pixels, how far from each pixel to look in `now` so that it keeps in line with the other two.

    All are brightness (h, w), carried to one pose. `now` comes `lag` of the way from `before` to `after`, so what
    moves evenly between them, as wrong depth makes it, cancels.
    """
    before, now, after = (fields.blurred(picture, 0.6) for picture in (before, now, after))
    middle = cv2.addWeighted(before, 1 - lag, after, lag, 0)
    dx, dy = (cv2.Sobel(middle + now, cv2.CV_32F, x, 1 - x, scale=1 / 16) for x in (1, 0))
    change = middle - now
    change -= np.median(change[::8, ::8])  # flicker
    # Beyond a pixel or so, a difference is something else in view, and no longer a shift.
    apart = cv2.blur(cv2.absdiff(before, now) + cv2.absdiff(after, now), (3, 3))
    allowed = _NOISE + cv2.blur(cv2.magnitude(dx, dy), (3, 3))
    weight = usable / (1 + np.square(np.square(apart / allowed)))
    xx, xy, yy, xc, yc = (
        fields.blurred(weight * a * b, _WINDOW) for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, change), (dy, change))
    )
    xx, yy = xx + _FLAT, yy + _FLAT
    scale = _SHARE / (xx * yy - xy * xy)
    return cv2.merge([scale * (yy * xc - xy * yc), scale * (xx * yc - xy * xc)]).clip(-_MOST, _MOST)
