"""Which tiles or blocks of pixels a splat reaches."""

from splatworks.kernels.formulas.gaussian import span
from splatworks.kernels.formulas.primitives import Value, Values, Vec2, floor, where
from splatworks.kernels.formulas.vectors import clamp

SLACK = 0.01  # pixels; rounding must not drop a cell that a splat reaches


def cells_between(low: Value, high: Value, cell: Value, size: Value) -> Vec2:
    """The first and one past the last cell, of `cell` pixels each, with any of `size` pixel centres in an interval."""
    first = clamp(-floor(0.5 + SLACK - low), 0.0, size)
    last = clamp(floor(high + (SLACK - 0.5)), -1.0, size - 1.0)
    start = floor(first * (1.0 / cell))
    return start, where(first <= last, floor(last * (1.0 / cell)) + 1.0, start)


def cells_in_row(footprint: Values, extents: Vec2, row: Value, cell: Vec2, width: Value) -> Vec2:
    """`cells_between` for the part of an ellipse in one row of cells, each (width, height) pixels, that it reaches."""
    top = row * cell[1] + 0.5
    left, right = span(footprint, extents[0], extents[1], top, top + (cell[1] - 1.0))
    return cells_between(left, right, cell[0], width)
