"""From a splat's place and shape in the world to the screen, for any kind of splat.

`pose` is (rotation, translation) of cam_from_world, and `pinhole` is (fx, fy, cx, cy, width, height).
"""

from splatworks.kernels.formulas.primitives import (
    Mat3,
    Value,
    Values,
    Vec2,
    Vec3,
    Vec4,
    exp2,
    log2,
    minimum,
    sqrt,
    where,
)
from splatworks.kernels.formulas.vectors import (
    add,
    add_matrices,
    apply,
    apply_transposed,
    clamp,
    dot,
    mix,
    outer,
    scale,
)

LOG2_E = 1.4426950408889634
# Outside the picture by more than this share of its size, the linearised projection would blow a splat up.
JACOBIAN_MARGIN = 0.15
# Any larger against its distance, and a splat beside a camera is smeared across the whole picture, in any renderer.
MAX_SIZE = 0.2


def exp(x: Value) -> Value:
    return exp2(clamp(x * LOG2_E, -120.0, 120.0))


def sigmoid(x: Value) -> Value:
    return 1.0 / (1.0 + exp(-x))


def limited_size(log_scale: Value, distance: Value) -> Value:
    return minimum(log_scale, log2(MAX_SIZE * distance + 1e-30) * (1.0 / LOG2_E))


def unit_quaternion(wxyz: Vec4) -> Values:
    """The normalised quaternion, followed by the factor that normalised it."""
    w, x, y, z = wxyz
    factor = 1.0 / sqrt(w * w + x * x + y * y + z * z)
    return w * factor, x * factor, y * factor, z * factor, factor


def scaled_axes(wxyz: Vec4, log_scales: Vec3) -> Mat3:
    """Rows are the splat's axes in the world, each one standard deviation long."""
    w, x, y, z, _ = unit_quaternion(wxyz)
    return (
        scale(2.0 * exp(log_scales[0]), (0.5 - y * y - z * z, x * y + w * z, x * z - w * y)),
        scale(2.0 * exp(log_scales[1]), (x * y - w * z, 0.5 - x * x - z * z, y * z + w * x)),
        scale(2.0 * exp(log_scales[2]), (x * z + w * y, y * z - w * x, 0.5 - x * x - y * y)),
    )


def scaled_axes_backward(wxyz: Vec4, axes: Mat3, d_axes: Mat3) -> tuple[Vec4, Vec3]:
    """Gradients of the quaternion and the log scales."""
    w, x, y, z, factor = unit_quaternion(wxyz)
    # The torque about the world's axes; a turn by the small angle a multiplies the quaternion by (1, a / 2).
    m = add_matrices(add_matrices(outer(axes[0], d_axes[0]), outer(axes[1], d_axes[1])), outer(axes[2], d_axes[2]))
    a, b, c = scale(2.0 * factor, (m[1][2] - m[2][1], m[2][0] - m[0][2], m[0][1] - m[1][0]))
    d_wxyz = (-a * x - b * y - c * z, a * w + b * z - c * y, b * w + c * x - a * z, c * w + a * y - b * x)
    return d_wxyz, (dot(axes[0], d_axes[0]), dot(axes[1], d_axes[1]), dot(axes[2], d_axes[2]))


def limited_slope(slope: Value, focal: Value, principal: Value, size: Value) -> Value:
    return clamp(
        slope, (-JACOBIAN_MARGIN * size - principal) / focal, (size + JACOBIAN_MARGIN * size - principal) / focal
    )


def to_screen(mean: Vec3, pose: Values, pinhole: Values) -> tuple[Vec3, Vec3, Vec3]:
    """(x, y, depth) of a world point, and the derivatives of x and of y with respect to that point."""
    rotation, translation = pose
    fx, fy, cx, cy, width, height = pinhole
    x, y, z = add(apply(rotation, mean), translation)
    inverse_z = 1.0 / z
    u, v = x * inverse_z, y * inverse_z
    along_x = scale(fx * inverse_z, mix(1.0, rotation[0], -limited_slope(u, fx, cx, width), rotation[2]))
    along_y = scale(fy * inverse_z, mix(1.0, rotation[1], -limited_slope(v, fy, cy, height), rotation[2]))
    return (fx * u + cx, fy * v + cy, z), along_x, along_y


def screen_axis_backward(slope: Value, limited: Value, rows: tuple[Vec3, Vec3], d_pixel: Value, d_along: Vec3) -> Vec2:
    """One screen axis's share of the gradients of its camera coordinate and of depth, both times depth."""
    own_row, forward_row = rows
    d_slope = d_pixel - where(limited == slope, dot(forward_row, d_along), 0.0)
    return d_slope, -d_slope * slope - dot(mix(1.0, own_row, -limited, forward_row), d_along)


def to_screen_backward(
    mean: Vec3, pose: Values, pinhole: Values, d_screen: Vec3, d_along_x: Vec3, d_along_y: Vec3
) -> tuple[Vec3, Mat3, Vec3]:
    """Gradients of the point, the rotation matrix and the translation."""
    rotation, translation = pose
    fx, fy, cx, cy, width, height = pinhole
    x, y, z = add(apply(rotation, mean), translation)
    inverse_z = 1.0 / z
    u, v = x * inverse_z, y * inverse_z
    limited_u, limited_v = limited_slope(u, fx, cx, width), limited_slope(v, fy, cy, height)
    d_row_x, d_row_y = scale(fx * inverse_z, d_along_x), scale(fy * inverse_z, d_along_y)
    d_x, d_z_by_x = screen_axis_backward(u, limited_u, (rotation[0], rotation[2]), fx * d_screen[0], d_row_x)
    d_y, d_z_by_y = screen_axis_backward(v, limited_v, (rotation[1], rotation[2]), fy * d_screen[1], d_row_y)
    d_local = (d_x * inverse_z, d_y * inverse_z, (d_z_by_x + d_z_by_y) * inverse_z + d_screen[2])
    d_rotation = add_matrices(outer(d_local, mean), (d_row_x, d_row_y, mix(-limited_u, d_row_x, -limited_v, d_row_y)))
    return apply_transposed(rotation, d_local), d_rotation, d_local


def sight_line(mean: Vec3, pose: Values) -> Vec3:
    """From the camera's centre to a point, in world axes."""
    return add(mean, apply_transposed(pose[0], pose[1]))


def sight_line_backward(pose: Values, d_line: Vec3) -> tuple[Mat3, Vec3]:
    """Gradients of the rotation matrix and the translation; that of the point is `d_line` itself."""
    return outer(pose[1], d_line), apply(pose[0], d_line)
