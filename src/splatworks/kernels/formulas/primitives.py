"""The operations that a back end supplies to the formulas. As they stand here, they work on NumPy arrays."""

from typing import Any, TypeAlias

import numpy as np

Value: TypeAlias = Any  # one number for each lane
Vec2: TypeAlias = tuple[Value, Value]
Vec3: TypeAlias = tuple[Value, Value, Value]
Vec4: TypeAlias = tuple[Value, Value, Value, Value]
Mat3: TypeAlias = tuple[Vec3, Vec3, Vec3]  # by rows
Values: TypeAlias = tuple[Any, ...]


def where(condition: Value, yes: Value, no: Value) -> Value:
    return np.where(condition, yes, no)


def minimum(x: Value, y: Value) -> Value:
    return np.minimum(x, y)


def maximum(x: Value, y: Value) -> Value:
    return np.maximum(x, y)


def sqrt(x: Value) -> Value:
    return np.sqrt(x)


def exp2(x: Value) -> Value:
    """2 ** x, for x within +-125."""
    return np.exp2(x)


def log2(x: Value) -> Value:
    """The base-2 logarithm, for positive, normal x."""
    return np.log2(x)
