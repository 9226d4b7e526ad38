"""The formulas as Triton functions.

`lanes` holds a tuple of some splats' fields, which are all read beforehand so that the loads overlap. Where they are
written too, pointers to their first field in a table follow, and the mask of active splats.
"""

from typing import Any

import triton
import triton.language as tl

from splatworks.kernels import formulas, layout

INTERPRETED = bool(triton.knobs.runtime.interpret)
GROUP, _COMPILED = tl.constexpr(layout.GROUP), tl.constexpr(not INTERPRETED)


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
    return lanes[0][field]


@device_function
def get_if(wanted, lanes, field):
    if field < len(lanes[0]):  # noqa: SIM108, since Triton would compile both sides of an expression
        value = tl.where(wanted, lanes[0][field], 0.0)
    else:
        value = tl.zeros_like(lanes[0][0])
    return value


@device_function
def put(lanes, field, value):
    _store(lanes[1] + field * GROUP, value, lanes[2])


@device_function
def put_if(wanted, lanes, field, value):
    put((lanes[0], lanes[1], only_if(wanted, lanes[2])), field, value)


@device_function
def read_fields(first, mask, START: tl.constexpr, STOP: tl.constexpr, wanted):
    """A tuple of a table's fields, given pointers to the splats' first. Those from `wanted` on are zeros."""
    values = ()
    for field in tl.static_range(START, STOP):
        values = values + (_load(first + field * GROUP, only_if(field < wanted, mask)),)
    return values


# Triton takes a minute to look for wider accesses among a table's hundreds of loads and stores, and there are none.
@device_function
def _load(pointers, mask):
    if _COMPILED:
        code: tl.constexpr = "{.reg .pred p; setp.ne.b32 p, $2, 0; mov.b32 $0, 0; @p ld.global.f32 $0, [$1];}"
        value = tl.inline_asm_elementwise(code, "=&f,l,r", [pointers, mask.to(tl.int32)], tl.float32, False, 1)
    else:
        value = tl.load(pointers, mask=mask, other=0.0)
    return value


@device_function
def _store(pointers, value, mask):
    if _COMPILED:
        code: tl.constexpr = "{.reg .pred p; setp.ne.b32 p, $3, 0; @p st.global.f32 [$1], $2; mov.b32 $0, 0;}"
        operands = pointers.to(tl.int64), value, mask.to(tl.int32)  # Triton 3.6 refuses a pointer beside a float
        tl.inline_asm_elementwise(code, "=r,l,f,r", operands, tl.int32, False, 1)
    else:
        tl.store(pointers, value, mask=mask)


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
