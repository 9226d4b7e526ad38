"""The formulas as Triton functions.

`lanes` is a vector of pointers to some splats' first field, the mask of active ones, and the floats between fields.
"""

from typing import Any

import triton
import triton.language as tl

from splatworks.kernels import formulas, layout

INTERPRETED = bool(triton.knobs.runtime.interpret)
GROUP = tl.constexpr(layout.GROUP)


def device_function(function: Any) -> Any:
    """`triton.jit` for what only kernels call. The interpreter runs plain functions many times faster."""
    return function if INTERPRETED else triton.jit(function)


def constant(value: Any) -> Any:
    return value if INTERPRETED else tl.constexpr(value)


@device_function
def where(condition, yes, no):
    return tl.where(condition, yes, no)


@device_function
def minimum(x, y):
    return tl.minimum(x, y)


@device_function
def maximum(x, y):
    return tl.maximum(x, y)


@device_function
def sqrt(x):
    return tl.sqrt(x)


@device_function
def exp2(x):
    return tl.exp2(x)


@device_function
def log2(x):
    return tl.log2(x)


@device_function
def floor(x):
    return tl.floor(x)


@device_function
def uniform(values, index):
    return tl.load(values + index)


@device_function
def only_if(flag, mask):
    """`mask & flag` for a scalar flag, which the interpreter would leave as integers that it then refuses."""
    return (mask & flag) != 0


@device_function
def get(lanes, field):
    return tl.load(lanes[0] + field * lanes[2], mask=lanes[1], other=0.0)


@device_function
def get_if(wanted, lanes, field):
    return get((lanes[0], only_if(wanted, lanes[1]), lanes[2]), field)


@device_function
def put(lanes, field, value):
    tl.store(lanes[0] + field * lanes[2], value, mask=lanes[1])


@device_function
def put_if(wanted, lanes, field, value):
    put((lanes[0], only_if(wanted, lanes[1]), lanes[2]), field, value)


@device_function
def in_table(table, fields, splats):
    """Pointers to the first field of these splats."""
    return table + (splats // GROUP).to(tl.int64) * fields * GROUP + splats % GROUP


@device_function
def as_vector(scalars, length: tl.constexpr):
    """A tuple of scalars as one vector, padded with zeros, so that a single instruction can write them."""
    index = tl.arange(0, length)
    vector = tl.zeros([length], tl.float32)
    for i in tl.static_range(len(scalars)):
        vector = tl.where(index == i, scalars[i], vector)
    return vector


@device_function
def totals(values):
    """The sum of each tensor of a tuple."""
    sums = ()
    for i in tl.static_range(len(values)):
        sums = sums + (tl.sum(values[i]),)
    return sums


_PRIMITIVES = where, minimum, maximum, sqrt, exp2, log2, floor, uniform, get, get_if, put, put_if
bound = formulas.bind(
    {primitive.__name__: primitive for primitive in _PRIMITIVES}
    | {"tl": tl, "unrolled": range if INTERPRETED else tl.static_range},
    device_function,
    constant,
)
