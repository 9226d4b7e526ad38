"""Comparing a rendered pixel with a photographed one."""

import math
from typing import Any

from splatworks.kernels.formulas.primitives import Value, Values, Vec3, Vec4, uniform, where
from splatworks.kernels.formulas.vectors import apply_transposed, dot, outer, scale, uniform3

# SSIM's usual window: 11 taps of a Gaussian with a standard deviation of 1.5 pixels.
WINDOW_RADIUS = 5
_BELL = [math.exp(-(i**2) / (2 * 1.5**2)) for i in range(-WINDOW_RADIUS, WINDOW_RADIUS + 1)]
WINDOW = tuple(weight / sum(_BELL) for weight in _BELL)
BACKGROUND = 12  # in `color`, which is a (3, 4) affine matrix followed by the background
C1, C2 = 0.01**2, 0.03**2


def develop(rgb: Vec3, transmittance: Value, color: Any, channel: int) -> Value:
    """One channel as the camera would record it: an affine change of the scene's colour, over the background."""
    bias, alpha = uniform(color, 4 * channel + 3), 1.0 - transmittance
    return over_background(dot(uniform3(color, 4 * channel, 1), rgb) + alpha * bias, alpha, color, channel)


def develop_backward(rgb: Vec3, transmittance: Value, color: Any, d_developed: Vec3) -> tuple[Vec4, Values]:
    """Gradients of (red, green, blue, transmittance), and the twelve of the colour matrix."""
    gains = uniform3(color, 0, 1), uniform3(color, 4, 1), uniform3(color, 8, 1)
    d_r, d_g, d_b = apply_transposed(gains, d_developed)
    d_transmittance = dot(d_developed, uniform3(color, BACKGROUND, 1)) - dot(d_developed, uniform3(color, 3, 4))
    d_gains, d_bias = outer(d_developed, rgb), scale(1.0 - transmittance, d_developed)
    d_matrix = d_gains[0] + (d_bias[0],) + d_gains[1] + (d_bias[1],) + d_gains[2] + (d_bias[2],)
    return (d_r, d_g, d_b, d_transmittance), d_matrix


def over_background(premultiplied: Value, alpha: Value, color: Any, channel: int) -> Value:
    return premultiplied + (1.0 - alpha) * uniform(color, BACKGROUND + channel)


def ssim(x: Value, y: Value, squares: Value, product: Value) -> Vec4:
    """SSIM from the windowed means of x, y, xx + yy and xy, then its derivatives by the first, third and fourth."""
    mean_squares = x * x + y * y
    light, light_norm = 2.0 * x * y + C1, mean_squares + C1
    structure, structure_norm = 2.0 * (product - x * y) + C2, squares - mean_squares + C2
    inverse = 1.0 / (light_norm * structure_norm)
    value = light * structure * inverse
    d_x = 2.0 * inverse * (y * (structure - light) - x * value * (structure_norm - light_norm))
    return value, d_x, -value * light_norm * inverse, 2.0 * light * inverse


def loss_backward(x: Value, y: Value, windowed: Vec3, l1_weight: Value, ssim_weight: Value) -> Value:
    """The gradient of l1_weight |x - y| - ssim_weight SSIM at a pixel, from the windowed derivatives of `ssim`."""
    d_l1 = where(x > y, l1_weight, where(x < y, -l1_weight, 0.0))
    return d_l1 - ssim_weight * (windowed[0] + 2.0 * x * windowed[1] + y * windowed[2])
