"""Front-to-back alpha blending at one pixel, for any primitive."""

import math

from splatworks.kernels.formulas.primitives import Value, Vec2, exp2, minimum, where

LOG2_MIN_ALPHA = math.log2(1 / 255)
LOG2_MAX_ALPHA = math.log2(0.99)


def is_drawn(log2_alpha: Value, transmittance: Value, min_transmittance: Value) -> Value:
    """Not where the splat is too faint or the pixel is already covered."""
    return (log2_alpha > LOG2_MIN_ALPHA) & (transmittance > min_transmittance)


def alpha_of(log2_alpha: Value, transmittance: Value, min_transmittance: Value) -> Value:
    """Alpha within its limits; zero where the splat is not drawn."""
    return where(is_drawn(log2_alpha, transmittance, min_transmittance), exp2(minimum(log2_alpha, LOG2_MAX_ALPHA)), 0.0)


def blend(alpha: Value, transmittance: Value) -> Vec2:
    """The splat's weight in the pixel, and the transmittance behind it."""
    return alpha * transmittance, transmittance - alpha * transmittance


def blend_backward(log2_alpha: Value, alpha: Value, own: Value, remaining: Value) -> Vec2:
    """The gradient of ln(alpha), and `remaining` for the next splat.

    `own` is this splat's part of the dot product of the pixel's outputs with their gradients, and `remaining` is the
    part from this splat and all behind it, the final transmittance included.
    """
    behind = remaining - own
    return where(log2_alpha < LOG2_MAX_ALPHA, own - behind * (alpha / (1.0 - alpha)), 0.0), behind
