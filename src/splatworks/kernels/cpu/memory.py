"""Loads, stores and scratch space for kernels. Indices count elements, and nothing is bounds-checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import overload, register_jitable

from splatworks.kernels.cpu.lanes import F32, I32, I64, LANES, bools, call, floats, instruction, ints, shuffle, spread
from splatworks.kernels.formulas import primitives
from splatworks.kernels.formulas.primitives import Vec3, get, where
from splatworks.kernels.layout import GROUP

_BYTE = ir.IntType(8)


class _Pointer:
    """The base of the annotations that give a kernel's parameters their machine types."""

    def __getitem__(self, index: Any) -> Any: ...
    def __setitem__(self, index: Any, value: Any) -> None: ...


class Floats(_Pointer):
    dtype = "float32"


class Ints(_Pointer):
    dtype = "int32"


class Longs(_Pointer):
    dtype = "int64"


class Bytes(_Pointer):
    dtype = "uint8"


def _at(builder: Any, pointer: Any, index: Any, kind: ir.Type) -> Any:
    return builder.bitcast(builder.gep(pointer, [index], inbounds=True), kind.as_pointer())


def _load(builder: Any, pointer: Any, index: Any, kind: ir.Type, align: int = 4) -> Any:
    return builder.load(_at(builder, pointer, index, kind), align=align, typ=kind)


def _store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    builder.store(value, _at(builder, pointer, index, value.type), align=4)


def _scratch(element: ir.Type, dtype: Any) -> Any:
    def emit(builder: Any, count: Any) -> Any:
        pointer = builder.alloca(element, count)
        pointer.align = 64
        return pointer

    return instruction(types.CPointer(dtype), types.int64)(emit)


# Uninitialised stack space. Ask at the top of a function and for a constant count: small arrays then become registers.
scratch = _scratch(F32, types.float32)
scratch_ints = _scratch(I32, types.int32)

shifted = instruction(None, None, types.int64)(lambda builder, pointer, index: builder.gep(pointer, [index]))
load = instruction(floats, None, types.int64)(lambda builder, pointer, i: _load(builder, pointer, i, floats.llvm))
store = instruction(types.none, None, types.int64, floats)(lambda builder, *args: _store(builder, *args))
store_ints = instruction(types.none, None, types.int64, ints)(lambda builder, *args: _store(builder, *args))


overload(primitives.uniform)(lambda values, index: lambda values, index: spread(values[index]))
overload(primitives.get)(lambda lanes, field: lambda lanes, field: load(lanes[0], field * GROUP))
overload(primitives.get_if)(
    lambda wanted, lanes, field: lambda wanted, lanes, field: get(lanes, field) if wanted else spread(0.0)
)
overload(primitives.put)(
    lambda lanes, field, value: (
        lambda lanes, field, value: store(lanes[0], field * GROUP, where(lanes[1], value, get(lanes, field)))
    )
)
register_jitable(primitives.put_if)


@register_jitable
def load3(values: Floats, first: int, step: int) -> Vec3:
    return load(values, first), load(values, first + step), load(values, first + 2 * step)


@instruction(floats, None, types.int64)
def load_bytes(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.uitofp(_load(builder, pointer, index, ir.VectorType(_BYTE, LANES), 1), floats.llvm)


@instruction(floats, None, types.int64, bools)
def load_some_bytes(builder: Any, pointer: Any, index: Any, wanted: Any) -> Any:
    """Lanes that are not wanted are zero, and their memory is not touched."""
    kind = ir.VectorType(_BYTE, LANES)
    address = builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())
    values = call(builder, f"llvm.masked.load.v{LANES}i8.p0", kind, address, I32(1), wanted, ir.Constant(kind, None))
    return builder.uitofp(values, floats.llvm)


@instruction(types.none, None, types.int64, None, types.int64)
def copy4(builder: Any, target: Any, to: Any, source: Any, start: Any) -> None:
    _store(builder, target, to, _load(builder, source, start, ir.VectorType(F32, 4)))


@instruction(types.none, None, types.int64)
def prefetch(builder: Any, pointer: Any, index: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), _at(builder, pointer, index, _BYTE), I32(0), I32(3), I32(1))


def _unzip(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return shuffle(builder, a, b, range(0, 2 * LANES, 2)), shuffle(builder, a, b, range(1, 2 * LANES, 2))


@instruction(types.none, None, None)
def transpose(builder: Any, target: Any, source: Any) -> None:
    """Copy a (GROUP, GROUP) matrix, swapping its axes."""
    for top in range(0, GROUP, LANES):
        for left in range(0, GROUP, LANES):
            rows = [_load(builder, source, I64((top + i) * GROUP + left), floats.llvm) for i in range(LANES)]
            for _ in range(LANES.bit_length() - 1):
                evens, odds = zip(*(_unzip(builder, *rows[i : i + 2]) for i in range(0, LANES, 2)), strict=True)
                rows = [*evens, *odds]
            for i, row in enumerate(rows):
                _store(builder, target, I64((left + i) * GROUP + top), row)


@instruction(types.none, None, None)
def store_totals(builder: Any, target: Any, source: Any) -> None:
    """Add up the lanes of each of GROUP vectors, and store the GROUP totals. Vectors of constant zeros cost nothing."""
    for first in range(0, GROUP, LANES):
        rows = [_load(builder, source, I64((first + i) * LANES), floats.llvm) for i in range(LANES)]
        while len(rows) > 1:
            rows = [builder.fadd(*_unzip(builder, *rows[i : i + 2])) for i in range(0, len(rows), 2)]
        _store(builder, target, I64(first), rows[0])


@instruction(types.int32, None, types.int64, types.int32)
def counts_to_offsets(builder: Any, counts: Any, index: Any, start: Any) -> Any:
    """Replace each of LANES int32 by `start` plus those before it, and return `start` plus all of them."""
    own = totals = _load(builder, counts, index, ints.llvm)
    for step in (1 << i for i in range(LANES.bit_length() - 1)):
        totals = builder.add(totals, shuffle(builder, ints.llvm(None), totals, range(LANES - step, 2 * LANES - step)))
    first = builder.insert_element(ints.llvm(None), start, I32(0))
    _store(builder, counts, index, builder.add(builder.sub(totals, own), shuffle(builder, first, first, [0] * LANES)))
    return builder.add(start, builder.extract_element(totals, I32(LANES - 1)))


@instruction(types.int64, None)
def take_ticket(builder: Any, counter: Any) -> Any:
    """Atomically add one to the counter, and return its value from before."""
    return builder.atomic_rmw("add", counter, I64(1), "monotonic")
