"""The 2D Gaussian surfel as a primitive: a flat disc, which each pixel's ray meets at its own depth.

Inverse depth is linear in the pixel's position on any plane. So with (u, v) from the footprint of a flat 3D Gaussian
(see `gaussian`), two *slopes* give the exact intersection:

    stretch = 1 / (1 - slopes . (u, v)),    depth = stretch * the centre's depth,
    log2(alpha) = log2_opacity - (u^2 + v^2) stretch^2.

`spread` widens the footprint as it does a Gaussian's. That keeps a disc visible edge-on, where its slopes go to zero.

A *disc* is what blending needs besides the footprint: (slopes, depth, depth origin, normal, share). The *shape* of a
pixel is the six blended values from `layout.DEPTH` to `layout.SHARE`. Each surfel counts in them by its `share`.
"""

import math
from typing import Any

from splatworks.kernels.formulas.compositing import LOG2_MIN_ALPHA
from splatworks.kernels.formulas.gaussian import (
    TWO_LN_2,
    UNIT,
    add_moments,
    footprint_backward,
    footprint_of,
    whitening,
)
from splatworks.kernels.formulas.primitives import Mat3, Value, Values, Vec2, Vec3, maximum, sqrt, uniform, where
from splatworks.kernels.formulas.projection import (
    scaled_axes,
    scaled_axes_backward,
    sigmoid,
    to_screen,
    to_screen_backward,
)
from splatworks.kernels.formulas.vectors import (
    add,
    add_matrices,
    apply,
    apply_transposed,
    dot,
    mix,
    normalize,
    normalize_backward,
    outer,
    scale,
    uniform3,
)
from splatworks.kernels.layout import DEPTH_ORIGIN, OWN_DEPTH, OWN_NORMAL, OWN_SHARE, OWN_SLOPES

MAX_RADIUS = math.sqrt(-LOG2_MIN_ALPHA)  # of (u, v), for an opaque surfel
MAX_SWELLING = 10.0  # only a disc that all but touches the camera's plane would need more
MAX_STRETCH = 1e4  # past the plane's horizon, this leaves no alpha
UNLIMITED = 1e12


def swelling(slopes: Vec2) -> Value:
    """How many times larger than its footprint, at most, perspective makes a surfel."""
    return 1.0 / maximum(1.0 - MAX_RADIUS * sqrt(slopes[0] * slopes[0] + slopes[1] * slopes[1]), 1.0 / MAX_SWELLING)


def magnified(footprint: Values, inverse_factor: Value) -> Values:
    x, y, p, k, r, log2_opacity = footprint
    return x, y, p * inverse_factor, k, r * inverse_factor, log2_opacity


def whole_plane(pinhole: Values) -> Values:
    """The camera with no limit on the Jacobian, which is exact here however far from the picture the centre is."""
    fx, fy, cx, cy, width, height = pinhole
    return fx, fy, cx, cy, width * UNLIMITED, height * UNLIMITED


def in_plane(axes: Mat3, direction: Vec3) -> Vec3:
    return dot(axes[0], direction), dot(axes[1], direction), 0.0 * direction[0]


def disc_on_screen(splat: Values, pose: Values, pinhole: Values) -> Values:
    """The centre on the screen, its two Jacobians, the axes, and how x, y and log depth change along the first two."""
    mean, wxyz, log_scales, _ = splat
    screen, along_x, along_y = to_screen(mean, pose, whole_plane(pinhole))
    axes = scaled_axes(wxyz, (log_scales[0], log_scales[1], 0.0 * log_scales[0]))
    c = scale(1.0 / screen[2], in_plane(axes, pose[0][2]))
    return screen, (along_x, along_y), axes, (in_plane(axes, along_x), in_plane(axes, along_y), c)


def slopes_of(rates: Mat3, whitened: Vec3) -> Vec2:
    a, b, c = rates
    p, k, r = whitened
    return TWO_LN_2 * p * (dot(a, c) - k * dot(b, c)), TWO_LN_2 * r * dot(b, c)


def facing(mean: Vec3, axes: Mat3, pose: Values) -> Value:
    """1 or -1, whichever turns the third axis to the camera."""
    return where(dot(apply(pose[0], axes[2]), add(apply(pose[0], mean), pose[1])) < 0.0, 1.0, -1.0)


def crosses(inside: Value, d_inside: Vec3, d_log_depth: Vec3, variance: Value) -> Value:
    """Whether any of a disc is within one edge of the picture, given how many pixels its centre is."""
    rate = mix(1.0, d_inside, inside, d_log_depth)
    return inside + (MAX_RADIUS / UNIT) * sqrt(dot(rate, rate) + variance) > 0.0


def project_surfel(splat: Values, pose: Values, pinhole: Values, spread: Vec2) -> Values:
    """A footprint that holds all of the surfel, its depth, its slopes, its normal, and whether it may be in view.

    The footprint cannot tell the last: that of a disc beside the camera covers everything.
    """
    screen, _, axes, rates = disc_on_screen(splat, pose, pinhole)
    footprint = footprint_of(screen, rates[0], rates[1], splat[3], spread)
    slopes = slopes_of(rates, (footprint[2], footprint[3], footprint[4]))
    normal = scale(facing(splat[0], axes, pose), normalize(apply(pose[0], axes[2])))
    a, b, c = rates
    variance = spread[0] + spread[1]
    in_x = crosses(screen[0], a, c, variance) & crosses(pinhole[4] - screen[0], scale(-1.0, a), c, variance)
    in_y = crosses(screen[1], b, c, variance) & crosses(pinhole[5] - screen[1], scale(-1.0, b), c, variance)
    return magnified(footprint, 1.0 / swelling(slopes)), screen[2], slopes, normal, in_x & in_y


def project_surfel_backward(
    splat: Values, pose: Values, pinhole: Values, spread: Vec2, moments: Values, sums: Values, share: Value
) -> tuple[Values, Mat3, Vec3, Vec2]:
    """As `project_backward`, from the `sums` of `add_shape_sums`. The share's gradient replaces the third scale's."""
    mean, wxyz, _, opacity_logit = splat
    d_depth, tilt_u, tilt_v, d_facing = sums[0], sums[1], sums[2], (sums[3], sums[4], sums[5])
    screen, along, axes, rates = disc_on_screen(splat, pose, pinhole)
    a, b, c = rates
    p, k, r = whitening(a, b, spread[0] + spread[1])
    slope_u, slope_v = slopes_of(rates, (p, k, r))

    # The stretch depends on the footprint too, which the moments can carry.
    total, by_u, by_v, by_uu, by_uv, by_vv = moments
    tilt = TWO_LN_2 * (by_uu + by_vv) - screen[2] * d_depth + slope_u * tilt_u + slope_v * tilt_v
    gu, gv = slope_u * (1.0 / TWO_LN_2), slope_v * (1.0 / TWO_LN_2)
    second = by_uu + 2.0 * gu * tilt_u, by_uv + gu * tilt_v + gv * tilt_u, by_vv + 2.0 * gv * tilt_v
    d_a, d_b, d_xy = footprint_backward(a, b, spread, (total, by_u + tilt * gu, by_v + tilt * gv) + second)
    d_ac = -TWO_LN_2 * p * tilt_u
    d_bc = -TWO_LN_2 * r * tilt_v - k * d_ac
    d_a, d_b = mix(1.0, d_a, d_ac, c), mix(1.0, d_b, d_bc, c)
    d_c = scale(1.0 / screen[2], mix(d_ac, a, d_bc, b))

    sign, turned = facing(mean, axes, pose), apply(pose[0], axes[2])
    d_turned = normalize_backward(turned, scale(sign * share, d_facing))
    d_axes = add_matrices(add_matrices(outer(d_a, along[0]), outer(d_b, along[1])), outer(d_c, pose[0][2]))
    d_wxyz, d_scales = scaled_axes_backward(wxyz, axes, (d_axes[0], d_axes[1], apply_transposed(pose[0], d_turned)))
    d_mean, d_rotation, d_translation = to_screen_backward(
        mean, pose, whole_plane(pinhole), d_xy + (d_depth - dot(d_c, c),), apply_transposed(axes, d_a),
        apply_transposed(axes, d_b),
    )  # fmt: skip
    d_rotation = add_matrices(d_rotation, outer(d_turned, axes[2]))
    d_rotation = d_rotation[0], d_rotation[1], add(d_rotation[2], apply_transposed(axes, d_c))
    d_sizes = d_scales[0], d_scales[1], sign * dot(d_facing, normalize(turned))
    return (d_mean, d_wxyz, d_sizes, total * (1.0 - sigmoid(opacity_logit))), d_rotation, d_translation, d_xy


def read_disc(record: Any, camera: Any) -> Values:
    slopes = uniform(record, OWN_SLOPES), uniform(record, OWN_SLOPES + 1)
    origin = uniform(camera, DEPTH_ORIGIN)
    return slopes, uniform(record, OWN_DEPTH), origin, uniform3(record, OWN_NORMAL, 1), uniform(record, OWN_SHARE)


def own_footprint(bounding: Values, disc: Values) -> Values:
    """The one that (u, v) count in, from the one that `project_surfel` gives for binning."""
    return magnified(bounding, swelling(disc[0]))


def meet(disc: Values, log2_opacity: Value, u: Value, v: Value) -> Vec2:
    """(log2 alpha, stretch) at a pixel."""
    stretch = 1.0 / maximum(1.0 - disc[0][0] * u - disc[0][1] * v, 1.0 / MAX_STRETCH)
    return log2_opacity - (u * u + v * v) * (stretch * stretch), stretch


def add_shape(shape: Values, disc: Values, stretch: Value, weight: Value) -> Values:
    _, depth, origin, normal, share = disc
    offset, counted = depth * stretch - origin, weight * share
    depths = shape[0] + counted * offset, shape[1] + counted * offset * offset
    return depths + add((shape[2], shape[3], shape[4]), scale(counted, normal)) + (shape[5] + counted,)


def next_median(median: Value, disc: Values, stretch: Value, weight: Value, ahead: Value) -> Value:
    """The depth of the last surfel that is reached by more than half of the light."""
    return where((weight > 0.0) & (ahead > 0.5), disc[1] * stretch, median)


def shape_gains(disc: Values, stretch: Value, d_shape: Values) -> Vec3:
    """The dot product of the surfel's shape with its gradient; that less the normal, per share; and its depth slope."""
    _, depth, origin, normal, share = disc
    offset = depth * stretch - origin
    linear = d_shape[0] + offset * d_shape[1]
    rest = d_shape[5] + offset * linear
    own = share * (rest + dot(normal, (d_shape[2], d_shape[3], d_shape[4])))
    return own, rest, share * (linear + offset * d_shape[1])


def add_stretched_moments(moments: Values, d_ln_alpha: Value, u: Value, v: Value, stretch: Value) -> Values:
    added = add_moments(moments, d_ln_alpha * (stretch * stretch), u, v)
    return moments[0] + d_ln_alpha, added[1], added[2], added[3], added[4], added[5]


def add_shape_sums(sums: Values, disc: Values, met: Values, gains: Vec3, d_shape: Values, d_ln_alpha: Value) -> Values:
    """Six sums over pixels. `met` is (u, v, stretch, weight).

    They are the gradient of the centre's depth, the two moments of the gradient of 1 / stretch, and the normal's
    gradient per share. A unit normal has no use for the part along itself, so that carries the share's gradient.
    """
    u, v, stretch, weight = met
    d_depth = weight * gains[2] * stretch
    tilt = stretch * (TWO_LN_2 * d_ln_alpha * (u * u + v * v) * (stretch * stretch) - d_depth * disc[1])
    d_facing = mix(1.0, (d_shape[2], d_shape[3], d_shape[4]), gains[1], disc[3])
    first = sums[0] + d_depth, sums[1] + tilt * u, sums[2] + tilt * v
    return first + mix(1.0, (sums[3], sums[4], sums[5]), weight, d_facing)
