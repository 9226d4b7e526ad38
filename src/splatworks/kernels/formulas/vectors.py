"""Small vectors as tuples."""

from typing import Any

from splatworks.kernels.formulas.primitives import Mat3, Value, Vec3, maximum, minimum, sqrt, uniform


def uniform3(values: Any, first: int, step: int) -> Vec3:
    return uniform(values, first), uniform(values, first + step), uniform(values, first + 2 * step)


def clamp(x: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)


def add(a: Vec3, b: Vec3) -> Vec3:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def scale(s: Value, a: Vec3) -> Vec3:
    return s * a[0], s * a[1], s * a[2]


def mix(s: Value, a: Vec3, t: Value, b: Vec3) -> Vec3:
    """s a + t b."""
    return add(scale(s, a), scale(t, b))


def dot(a: Vec3, b: Vec3) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def apply(m: Mat3, a: Vec3) -> Vec3:
    return dot(m[0], a), dot(m[1], a), dot(m[2], a)


def apply_transposed(m: Mat3, a: Vec3) -> Vec3:
    return add(mix(a[0], m[0], a[1], m[1]), scale(a[2], m[2]))


def outer(a: Vec3, b: Vec3) -> Mat3:
    return scale(a[0], b), scale(a[1], b), scale(a[2], b)


def add_matrices(m: Mat3, n: Mat3) -> Mat3:
    return add(m[0], n[0]), add(m[1], n[1]), add(m[2], n[2])


def normalize(a: Vec3) -> Vec3:
    return scale(1.0 / sqrt(dot(a, a)), a)


def normalize_backward(a: Vec3, d_unit: Vec3) -> Vec3:
    inverse_square = 1.0 / dot(a, a)
    return scale(sqrt(inverse_square), mix(1.0, d_unit, -dot(a, d_unit) * inverse_square, a))
