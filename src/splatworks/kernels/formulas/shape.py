"""Three losses on a picture of surfels (see `layout`), as their gradients at one pixel.

With `weights` = (normal, distortion, zero-one, tolerance), and means taken over the object's surfels:

    normal      1 - mean normal . the normal of the depth picture, where the pixel and its neighbours are SOLID
    distortion  ln(1 + variance of depth / tolerance^2), where the pixel is SOLID
    zero-one    the binary entropy of the object's share of the pixel, in bits

Means instead of sums keep the first two from eating into the outline. The logarithm keeps an edge in front of a
distant surface from outweighing everything else.
"""

from typing import Any

from splatworks.kernels.formulas.primitives import Value, Values, Vec2, Vec4, log2, maximum, minimum, uniform, where
from splatworks.kernels.formulas.vectors import clamp, dot, normalize, normalize_backward, scale
from splatworks.kernels.layout import CX, CY, DEPTH_ORIGIN, FX, FY

SOLID = 0.5
ENTROPY_MARGIN = 0.02  # shares nearer than this to 0 or 1 are pushed no harder


def per_share(share: Value) -> Value:
    return 1.0 / maximum(share, SOLID)


def shape_backward(shape: Values, around: Values, pixel: Vec2, camera: Any, weights: Any) -> tuple[Values, Vec2]:
    """Gradients of the pixel's shape, and of the steps in mean depth from its left to its right, and top to bottom.

    `around` is the depth sums and the shares of the left, right, upper and lower neighbour; zero outside the picture.
    """
    depths, shares = around
    share, inverse = shape[5], per_share(shape[5])
    offset, square, normal = shape[0] * inverse, shape[1] * inverse, scale(inverse, (shape[2], shape[3], shape[4]))

    least = minimum(minimum(minimum(shares[0], shares[1]), minimum(shares[2], shares[3])), share)
    slope_x = 0.5 * (depths[1] * per_share(shares[1]) - depths[0] * per_share(shares[0]))
    slope_y = 0.5 * (depths[3] * per_share(shares[3]) - depths[2] * per_share(shares[2]))
    fx, fy, x, y = (
        uniform(camera, FX),
        uniform(camera, FY),
        pixel[0] - uniform(camera, CX),
        pixel[1] - uniform(camera, CY),
    )
    depth = where(least > SOLID, offset + uniform(camera, DEPTH_ORIGIN), 1.0)
    upright = fx * slope_x, fy * slope_y, -depth - x * slope_x - y * slope_y
    gain = where(least > SOLID, -uniform(weights, 0), 0.0)
    d_normal, d_upright = scale(gain, normalize(upright)), normalize_backward(upright, scale(gain, normal))

    tolerance = uniform(weights, 3)
    spread = maximum(square - offset * offset, 0.0) + tolerance * tolerance
    d_square = where(share > SOLID, uniform(weights, 1), 0.0) / spread
    d_offset = -2.0 * offset * d_square - d_upright[2]

    likely = clamp(share, ENTROPY_MARGIN, 1.0 - ENTROPY_MARGIN)
    d_share = uniform(weights, 2) * log2((1.0 - likely) / likely)
    d_share -= inverse * (d_offset * offset + d_square * square + dot(d_normal, normal))
    d_steps = 0.5 * (fx * d_upright[0] - x * d_upright[2]), 0.5 * (fy * d_upright[1] - y * d_upright[2])
    return (d_offset * inverse, d_square * inverse) + scale(inverse, d_normal) + (d_share,), d_steps


def steps_backward(depth_sum: Value, share: Value, d_steps: Vec4) -> Vec2:
    """What the `d_steps` of those four neighbours add to the gradients of the depth sum and the share."""
    inverse = per_share(share)
    d_sum = inverse * (d_steps[0] - d_steps[1] + d_steps[2] - d_steps[3])
    return d_sum, -d_sum * depth_sum * inverse
