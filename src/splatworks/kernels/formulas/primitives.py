"""The operations that a back end supplies to the formulas. As they stand here, they work on NumPy arrays."""

from typing import Any

import numpy as np

type Value = Any  # one number for each lane
type Vec2 = tuple[Value, Value]
type Vec3 = tuple[Value, Value, Value]
type Vec4 = tuple[Value, Value, Value, Value]
type Mat3 = tuple[Vec3, Vec3, Vec3]  # by rows
type Values = tuple[Any, ...]
type Lanes = tuple[Any, ...]  # where some splats are in a table, and which of them are active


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


def floor(x: Value) -> Value:
    return np.floor(x)


def unrolled(count: int) -> range:
    """For a loop whose constant length lets its counter index tuples."""
    return range(count)


def uniform(values: Any, index: int) -> Value:
    """One element of an array, in every lane."""
    return values[index]


def get(lanes: Lanes, field: int) -> Value:
    """One field of the splats. What an inactive lane gets is undefined."""
    return lanes[0][field]


def get_if(wanted: bool, lanes: Lanes, field: int) -> Value:
    """`get`, or else zeros without a look at the field, which then need not exist."""
    return get(lanes, field) if wanted else 0.0


def put(lanes: Lanes, field: int, value: Value) -> None:
    """Set one field of the active splats. A later `get` may still give the old value."""
    np.copyto(lanes[0][field], value, where=lanes[1])


def put_if(wanted: bool, lanes: Lanes, field: int, value: Value) -> None:
    if wanted:
        put(lanes, field, value)
