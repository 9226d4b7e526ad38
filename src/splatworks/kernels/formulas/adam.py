"""Adam, for parameters that are updated only in the steps that see them."""

from splatworks.kernels.formulas.primitives import Value, Vec2, sqrt

BETA1, BETA2 = 0.9, 0.995
EPSILON = 1e-30  # under the root


def next_variance_weight(variance_weight: Value) -> Value:
    """1 - BETA2 ** steps, one step on. Each splat keeps its own, because each is seen a different number of times."""
    return BETA2 * variance_weight + (1.0 - BETA2)


def next_moments(gradient: Value, momentum: Value, variance: Value) -> Vec2:
    return BETA1 * momentum + (1.0 - BETA1) * gradient, BETA2 * variance + (1.0 - BETA2) * gradient * gradient


def step_size(variance: Value, variance_weight: Value) -> Value:
    """What multiplies the momentum and the learning rate. Momentum is left uncorrected, which acts as a warm-up."""
    return sqrt(variance_weight / (variance + EPSILON))
