"""Comparing a rendered pixel with a photographed one."""

import math

from splatworks.kernels.formulas.primitives import Value, Vec3, Vec4, where
from splatworks.kernels.formulas.vectors import dot

# SSIM's usual window: 11 taps of a Gaussian with a standard deviation of 1.5 pixels.
WINDOW_RADIUS = 5
_BELL = [math.exp(-(i**2) / (2 * 1.5**2)) for i in range(-WINDOW_RADIUS, WINDOW_RADIUS + 1)]
WINDOW = tuple(weight / sum(_BELL) for weight in _BELL)
C1, C2 = 0.01**2, 0.03**2


def develop(rgb: Vec3, transmittance: Value, gains: Vec3, bias: Value, background: Value) -> Value:
    """One channel as the camera would record it: an affine change of the scene's colour, over the background."""
    return dot(gains, rgb) + bias + transmittance * (background - bias)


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
