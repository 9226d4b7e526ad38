"""The 3D Gaussian as a primitive: its footprint on the screen, and its alpha at a pixel.

A footprint is (x, y, p, k, r, log2_opacity). With (dx, dy) from its centre to a pixel,

    u = p (dx - k dy),    v = r dy,    log2(alpha) = log2_opacity - u^2 - v^2.

This is the Cholesky factor of the usual conic. A sum of squares cannot cancel, so needles stay exact in float32.
The backward pass needs six *moments* over the pixels: the sums of g (1, u, v, uu, uv, vv), with g the gradient of
ln(alpha).

`splat` is (mean, wxyz, log_scales, opacity_logit). `spread` is (dilation, blur): variances in square pixels that
widen the footprint, the first at the same opacity and the second at the same total weight.
"""

import math

from splatworks.kernels.formulas.compositing import LOG2_MIN_ALPHA
from splatworks.kernels.formulas.primitives import Mat3, Value, Values, Vec2, Vec3, log2, maximum, sqrt
from splatworks.kernels.formulas.projection import (
    LOG2_E,
    scaled_axes,
    scaled_axes_backward,
    sigmoid,
    to_screen,
    to_screen_backward,
)
from splatworks.kernels.formulas.vectors import (
    add_matrices,
    apply,
    apply_transposed,
    clamp,
    cross,
    dot,
    mix,
    outer,
    scale,
)

UNIT = math.sqrt(0.5 * LOG2_E)  # u and v, per standard deviation
TWO_LN_2 = 2.0 * math.log(2.0)


def determinant(a: Vec3, b: Vec3, variance: Value) -> Value:
    """Of the covariance [a b]^T [a b] + variance I, as a sum of positive terms."""
    normal = cross(a, b)
    return dot(normal, normal) + variance * (dot(a, a) + dot(b, b) + variance)


def log_determinant_backward(a: Vec3, b: Vec3, variance: Value, d_half_log: Value) -> tuple[Vec3, Vec3]:
    normal = cross(a, b)
    factor = d_half_log / determinant(a, b, variance)
    return mix(factor, cross(b, normal), factor * variance, a), mix(factor, cross(normal, a), factor * variance, b)


def whitening(a: Vec3, b: Vec3, variance: Value) -> Vec3:
    """(p, k, r) of the same covariance."""
    inverse_yy = 1.0 / (dot(b, b) + variance)
    return UNIT / sqrt(determinant(a, b, variance) * inverse_yy), dot(a, b) * inverse_yy, UNIT * sqrt(inverse_yy)


def footprint_of(screen: Vec3, a: Vec3, b: Vec3, opacity_logit: Value, spread: Vec2) -> Values:
    """From the centre, and how far each of the splat's axes reaches in x (`a`) and in y (`b`)."""
    variance = spread[0] + spread[1]
    p, k, r = whitening(a, b, variance)
    opacity = sigmoid(opacity_logit) * sqrt(determinant(a, b, spread[0]) / determinant(a, b, variance))
    return screen[0], screen[1], p, k, r, log2(maximum(opacity, 1e-20))


def footprint_backward(a: Vec3, b: Vec3, spread: Vec2, moments: Values) -> tuple[Vec3, Vec3, Vec2]:
    """Gradients of `a`, `b` and the centre."""
    total, by_u, by_v, by_uu, by_uv, by_vv = moments
    variance = spread[0] + spread[1]
    p, k, r = whitening(a, b, variance)

    # Work in the whitened frame, where everything is of order one, and carry the result back.
    gain = TWO_LN_2 * TWO_LN_2
    white_a, white_b = mix(gain * p, a, -gain * p * k, b), scale(gain * r, b)
    d_white_a, d_white_b = mix(by_uu, white_a, by_uv, white_b), mix(by_uv, white_a, by_vv, white_b)
    d_x = TWO_LN_2 * p * by_u
    d_y = TWO_LN_2 * r * by_v - k * d_x

    sharp_a, sharp_b = log_determinant_backward(a, b, spread[0], total)
    blurred_a, blurred_b = log_determinant_backward(a, b, variance, total)
    d_a = mix(p, d_white_a, 1.0, mix(1.0, sharp_a, -1.0, blurred_a))
    d_b = mix(1.0, mix(r, d_white_b, -p * k, d_white_a), 1.0, mix(1.0, sharp_b, -1.0, blurred_b))
    return d_a, d_b, (d_x, d_y)


def project(splat: Values, pose: Values, pinhole: Values, spread: Vec2) -> tuple[Values, Value]:
    """The footprint and the depth."""
    mean, wxyz, log_scales, opacity_logit = splat
    screen, along_x, along_y = to_screen(mean, pose, pinhole)
    axes = scaled_axes(wxyz, log_scales)
    return footprint_of(screen, apply(axes, along_x), apply(axes, along_y), opacity_logit, spread), screen[2]


def project_backward(
    splat: Values, pose: Values, pinhole: Values, spread: Vec2, moments: Values, d_depth: Value
) -> tuple[Values, Mat3, Vec3, Vec2]:
    """Gradients of the splat, the rotation matrix, the translation and the footprint's centre."""
    mean, wxyz, log_scales, opacity_logit = splat
    _, along_x, along_y = to_screen(mean, pose, pinhole)
    axes = scaled_axes(wxyz, log_scales)
    d_a, d_b, d_xy = footprint_backward(apply(axes, along_x), apply(axes, along_y), spread, moments)
    d_wxyz, d_log_scales = scaled_axes_backward(wxyz, axes, add_matrices(outer(d_a, along_x), outer(d_b, along_y)))
    d_mean, d_rotation, d_translation = to_screen_backward(
        mean, pose, pinhole, d_xy + (d_depth,), apply_transposed(axes, d_a), apply_transposed(axes, d_b)
    )
    d_opacity_logit = moments[0] * (1.0 - sigmoid(opacity_logit))
    return (d_mean, d_wxyz, d_log_scales, d_opacity_logit), d_rotation, d_translation, d_xy


def half_extents(footprint: Values) -> Vec2:
    """Half the width and height, in pixels, of the ellipse outside which alpha is too small to count."""
    _, _, p, k, r, log2_opacity = footprint
    radius = sqrt(maximum(log2_opacity - LOG2_MIN_ALPHA, 0.0))
    half_height = radius / r
    thickness, lean = radius / p, k * half_height
    return sqrt(thickness * thickness + lean * lean), half_height


def span(footprint: Values, half_width: Value, half_height: Value, top: Value, bottom: Value) -> Vec2:
    """The least and greatest x of that ellipse between two heights, for a band that it reaches."""
    x, y, p, k, r, log2_opacity = footprint
    widest = k * half_height * half_height / half_width  # dy of the rightmost point
    dy_left, dy_right = clamp(-widest, top - y, bottom - y), clamp(widest, top - y, bottom - y)
    squared_radius = log2_opacity - LOG2_MIN_ALPHA
    left = sqrt(maximum(squared_radius - r * r * dy_left * dy_left, 0.0))
    right = sqrt(maximum(squared_radius - r * r * dy_right * dy_right, 0.0))
    inverse_p = 1.0 / p
    return x + k * dy_left - left * inverse_p, x + k * dy_right + right * inverse_p


def anchor(footprint: Values, x0: Value, y0: Value) -> Values:
    """The footprint as linear functions of pixel positions that count from (x0, y0)."""
    x, y, p, k, r, log2_opacity = footprint
    return p, -p * k, p * (x0 - x - k * (y0 - y)), r, r * (y0 - y), log2_opacity


def sample(anchored: Values, x: Value, y: Value) -> Vec3:
    """(log2 alpha, u, v) at a pixel."""
    u_by_x, u_by_y, u0, v_by_y, v0, log2_opacity = anchored
    u = u_by_x * x + (u_by_y * y + u0)
    v = v_by_y * y + v0
    return log2_opacity - v * v - u * u, u, v


def add_moments(moments: Values, d_ln_alpha: Value, u: Value, v: Value) -> Values:
    by_u, by_v = d_ln_alpha * u, d_ln_alpha * v
    return (
        moments[0] + d_ln_alpha,
        moments[1] + by_u,
        moments[2] + by_v,
        moments[3] + by_u * u,
        moments[4] + by_u * v,
        moments[5] + by_v * v,
    )
