"""Z-order at full resolution, for files that compress neighbours together."""

import numpy as np

_BITS = 21  # for each axis
_SPREADS = (32, 0x1F00000000FFFF), (16, 0x1F0000FF0000FF), (8, 0x100F00F00F00F00F), (4, 0x10C30C30C30C30C3)


def z_order(points: np.ndarray) -> np.ndarray:
    """Indices that put N >= 1 finite points (N, 3) along a Morton curve through the cube around them."""
    axes = np.array(points.T, float, order="C")
    axes -= axes.min(1, keepdims=True)
    codes = np.zeros(len(points), np.int64)
    for axis, bits in enumerate((axes * ((2**_BITS - 1) / (axes.max() or 1))).astype(np.int64)):
        for shift, mask in *_SPREADS, (2, 0x1249249249249249):
            bits |= bits << shift
            bits &= mask
        codes |= bits << axis
    return codes.argsort(kind="stable")
