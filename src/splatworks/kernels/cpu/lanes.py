"""Explicit SIMD for Numba: LLVM vectors as Numba types, and the operations that kernels need on them.

Arithmetic between lanes and a scalar spreads the scalar as float32. No operation assumes that values are finite.
Only the compiler's process imports this module.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, overload, register_jitable, register_model

from splatworks.kernels.cpu.target import host
from splatworks.kernels.formulas import primitives
from splatworks.kernels.formulas.primitives import Value, floor, maximum, where

LANES = host().lanes
I32, I64, F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
Emit = Callable[..., Any]


class Vector(types.Type):
    """LANES values of one scalar type."""

    def __init__(self, scalar: Any, element: ir.Type) -> None:
        super().__init__(f"{scalar}x{LANES}")
        self.scalar, self.llvm = scalar, ir.VectorType(element, LANES)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


floats, ints, bools = Vector(types.float32, F32), Vector(types.int32, I32), Vector(types.boolean, ir.IntType(1))


def shuffle(builder: Any, a: Any, b: Any, order: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(order)), list(order)))


def call(builder: Any, name: str, result: ir.Type, *args: Any, **options: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [a.type for a in args]), name)
    return builder.call(function, args, **options)


def _convert(context: Any, builder: Any, value: Any, source: Any, wanted: Any) -> Any:
    if wanted is None or source == wanted:
        return value
    if not isinstance(wanted, Vector):
        return context.cast(builder, value, source, wanted)
    scalar = context.cast(builder, value, source, wanted.scalar)
    first = builder.insert_element(ir.Constant(wanted.llvm, ir.Undefined), scalar, I32(0))
    return shuffle(builder, first, first, [0] * LANES)


def define(function: Any, resolve: Callable[..., Any], patterns: Sequence[tuple[Any, ...]] = ()) -> None:
    """Teach Numba `function`. `resolve(*argument types)` gives (result type, types to convert to, emitter) or None."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            found = resolve(*args)
            return found and found[0](*args)

    infer_global(function, types.Function(Template))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, wanted, emit = resolve(*signature.args)
        value = emit(builder, *(_convert(context, builder, *a) for a in zip(args, signature.args, wanted, strict=True)))
        return context.get_dummy_value() if signature.return_type == types.none else value

    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def instruction(result: Any, *wanted: Any) -> Callable[[Emit], Callable[..., Value]]:
    """Turn `emit(builder, *values)` into a function for kernels.

    An argument whose wanted type is None passes as it is; a result of None has the type of the first argument.
    """

    def decorate(emit: Emit) -> Callable[..., Value]:
        define(emit, lambda *args: (result or args[0], wanted, emit))
        return emit

    return decorate


def _operator(function: Any, emitters: dict[Vector, Emit], result: Vector | None = None) -> None:
    def resolve(a: Any, b: Any) -> Any:
        vector = a if isinstance(a, Vector) else b
        return (result or vector, (vector, vector), emitters[vector]) if vector in emitters else None

    define(function, resolve, [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)])


def _float_operation(name: str) -> Emit:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract", "nsz"))


def _comparison(symbol: str) -> Emit:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name in "add", "sub", "mul":
    for _prefix in "", "i":
        _operator(
            getattr(operator, _prefix + _name),
            {floats: _float_operation("f" + _name), ints: getattr(ir.IRBuilder, _name)},
        )
for _name, _symbol in ("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="):
    _operator(getattr(operator, _name), {floats: _comparison(_symbol)}, bools)
_operator(operator.truediv, {floats: _float_operation("fdiv")})
_operator(operator.and_, {bools: ir.IRBuilder.and_, ints: ir.IRBuilder.and_})
_operator(operator.or_, {bools: ir.IRBuilder.or_, ints: ir.IRBuilder.or_})
_operator(operator.lshift, {ints: ir.IRBuilder.shl})
_operator(operator.rshift, {ints: ir.IRBuilder.ashr})
define(operator.neg, lambda a: (floats, (floats,), ir.IRBuilder.fneg) if a == floats else None, [(Vector,)])


def _math(name: str) -> Emit:
    return lambda builder, a: call(builder, f"llvm.{name}.v{LANES}f32", floats.llvm, a)


def _pick(symbol: str) -> Emit:
    # One instruction on x86. Where either value is NaN, the second is returned.
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


define(primitives.where, lambda *_: (floats, (bools, floats, floats), ir.IRBuilder.select))
define(primitives.minimum, lambda *_: (floats, (floats, floats), _pick("<")))
define(primitives.maximum, lambda *_: (floats, (floats, floats), _pick(">")))
define(primitives.sqrt, lambda *_: (floats, (floats,), _math("sqrt")))
define(primitives.floor, lambda *_: (floats, (floats,), _math("floor")))

absolute = instruction(floats, floats)(_math("fabs"))
spread = instruction(floats, floats)(lambda builder, x: x)
lane_numbers = instruction(floats)(lambda builder: ir.Constant(floats.llvm, [float(i) for i in range(LANES)]))
to_ints = instruction(ints, floats)(lambda builder, x: builder.fptosi(x, ints.llvm))
to_floats = instruction(floats, ints)(lambda builder, x: builder.sitofp(x, floats.llvm))
bits_of = instruction(ints, floats)(lambda builder, x: builder.bitcast(x, ints.llvm))
from_bits = instruction(floats, ints)(lambda builder, x: builder.bitcast(x, floats.llvm))


@instruction(types.int64, bools)
def true_lanes(builder: Any, condition: Any) -> Any:
    """An integer with bit i set where lane i is true."""
    return builder.zext(builder.bitcast(condition, ir.IntType(LANES)), I64)


@instruction(types.int64, types.int64)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return call(builder, "llvm.cttz.i64", I64, bits, ir.IntType(1)(1))


@instruction(types.int64, types.int64)
def leading_zeros(builder: Any, bits: Any) -> Any:
    return builder.ctlz(bits, ir.IntType(1)(0))


@instruction(types.int64, types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@instruction(types.int64, types.int64)
def without_lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.and_(bits, builder.sub(bits, I64(1)))


if host().has_avx512:
    _ALL, _CURRENT_ROUNDING = ir.IntType(16)(-1), I32(4)

    @instruction(floats, floats)
    def _fraction(builder: Any, x: Any) -> Any:
        round_down = I32(9)
        return call(builder, "llvm.x86.avx512.mask.reduce.ps.512", x.type, x, round_down, x, _ALL, _CURRENT_ROUNDING)

    @instruction(floats, floats, floats)
    def _times_whole_power(builder: Any, value: Any, x: Any) -> Any:
        return call(builder, "llvm.x86.avx512.mask.scalef.ps.512", x.type, value, x, x, _ALL, _CURRENT_ROUNDING)

else:

    @register_jitable
    def _fraction(x: Value) -> Value:
        return x - floor(x)

    @register_jitable
    def _times_whole_power(value: Value, x: Value) -> Value:
        return from_bits(bits_of(value) + (to_ints(floor(x)) << 23))


def _exp2(x):  # type: ignore[no-untyped-def]  # Numba compares this signature with the overload's
    x = maximum(x, -60.0)  # keeps products of the result clear of subnormal numbers, which are slow
    f = _fraction(x)
    # Relative error 3e-6.
    return _times_whole_power(1.0000026 + f * (0.6930038 + f * (0.2414427 + f * (0.05201146 + f * 0.01353417))), x)


def _log2(x):  # type: ignore[no-untyped-def]
    exponent = (bits_of(x * 1.4142135623730951) >> 23) - 127
    mantissa = from_bits(bits_of(x) - (exponent << 23))  # within a factor of root 2 of one
    t = (mantissa - 1.0) / (mantissa + 1.0)
    tt = t * t
    series = 2.885390081777927 * t * (1.0 + tt * (1 / 3 + tt * (1 / 5 + tt * (1 / 7))))
    return to_floats(exponent) + series


overload(primitives.exp2)(lambda x: _exp2)
overload(primitives.log2)(lambda x: _log2)
register_jitable(primitives.unrolled)


@register_jitable
def keep(condition: Value, x: Value) -> Value:
    return where(condition, x, 0.0)
