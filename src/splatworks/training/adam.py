"""Adam for the few parameters that no kernel steps."""

from typing import Any

from splatworks.kernels.formulas import adam
from splatworks.kernels.formulas.primitives import Value


def adam_step(state: Value, gradient: Value, rate: Value, formulas: Any = adam) -> Value:
    """Step in place and return the change. `state` stacks the values, their momentum, their variance and its weight.

    For tensors in place of NumPy arrays, give `torch_formulas()`.
    """
    state[1], state[2] = formulas.next_moments(gradient, state[1], state[2])
    state[3] = formulas.next_variance_weight(state[3])
    change = -rate * formulas.step_size(state[2], state[3]) * state[1]
    state[0] += change
    return change
