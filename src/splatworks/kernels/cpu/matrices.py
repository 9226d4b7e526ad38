"""Products of small matrices inside kernels, a tile of the result at a time, which stays in registers."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import register_jitable

from splatworks.kernels.cpu.lanes import I32, I64, LANES, call, floats, instruction, shuffle
from splatworks.kernels.cpu.memory import shifted

ROW_MULTIPLE = 8
Matrix = tuple[Any, int]  # a pointer, and the floats between rows

_INDEX = types.int64


def _tile(rows: int, vectors: int, ending: str) -> Callable[..., Any]:
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]

    def emit(
        builder: Any, out: Any, out_stride: Any, other: Any, other_stride: Any, left: Any, left_stride: Any,
        left_step: Any, right: Any, right_stride: Any, depth: Any,
    ) -> None:  # fmt: skip
        def at(pointer: Any, stride: Any, row: Any, vector: int) -> Any:
            index = builder.add(builder.mul(row, stride), I64(vector * LANES))
            return builder.bitcast(builder.gep(pointer, [index]), floats.llvm.as_pointer())

        def get(*place: Any) -> Any:
            return builder.load(at(*place), align=4, typ=floats.llvm)

        zero, sums = floats.llvm(None), {}
        for row, vector in cells:
            start = get(other, other_stride, I64(row), vector) if "add" in ending else zero
            sums[row, vector] = cgutils.alloca_once_value(builder, start)
        with cgutils.for_range(builder, depth) as loop:
            factors = [get(right, right_stride, loop.index, vector) for vector in range(vectors)]
            for row in range(rows):
                index = builder.add(builder.mul(I64(row), left_stride), builder.mul(loop.index, left_step))
                first = builder.insert_element(zero, builder.load(builder.gep(left, [index])), I32(0))
                spread = shuffle(builder, first, first, [0] * LANES)
                for vector, factor in enumerate(factors):
                    total = builder.load(sums[row, vector])
                    total = call(builder, f"llvm.fmuladd.v{LANES}f32", floats.llvm, spread, factor, total)
                    builder.store(total, sums[row, vector])
        for row, vector in cells:
            total = builder.load(sums[row, vector])
            if "rectify" in ending or "gate" in ending:
                test = total if "rectify" in ending else get(other, other_stride, I64(row), vector)
                total = builder.select(builder.fcmp_ordered(">", test, zero), total, zero)
            builder.store(total, at(out, out_stride, I64(row), vector), align=4)

    return instruction(types.none, None, _INDEX, None, _INDEX, None, _INDEX, _INDEX, None, _INDEX, _INDEX)(emit)


@functools.cache
def product(columns: int, ending: str, transposed: bool = False) -> Callable[..., None]:
    """A function of (out, other, left, right, rows, depth) that multiplies `left`, or its transpose, by `right`.

    `right` is (depth, columns), and `rows` a multiple of ROW_MULTIPLE. `ending` names what else is done before the
    result goes to `out`: "add" `other`; "rectify" it; or "gate" it, keeping it only where `other` is positive.
    """
    registers = 16 if LANES == 16 else 8  # for sums; half of all
    vectors = max(n for n in range(1, registers // 4 + 1) if columns % (n * LANES) == 0)
    tile_rows = ROW_MULTIPLE if vectors * ROW_MULTIPLE <= registers else ROW_MULTIPLE // 2
    tile = _tile(tile_rows, vectors, ending)

    @register_jitable
    def multiply(out: Matrix, other: Matrix, left: Matrix, right: Matrix, rows: int, depth: int) -> None:
        stride, step = (1, left[1]) if transposed else (left[1], 1)
        for column in range(0, columns, vectors * LANES):
            for row in range(0, rows, tile_rows):
                tile(
                    shifted(out[0], row * out[1] + column), out[1],
                    shifted(other[0], row * other[1] + column), other[1],
                    shifted(left[0], row * stride), stride, step, shifted(right[0], column), right[1], depth,
                )  # fmt: skip

    return multiply
