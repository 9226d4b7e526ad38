"""Kernels that move splats into, out of and between tables (see `layout`)."""

from splatworks.kernels.cpu.memory import Floats, Longs, shifted
from splatworks.kernels.layout import GROUP


def copy(
    chunk: int,
    chunk_groups: int,
    rows: Floats,
    count: int,
    width: int,
    table: Floats,
    fields: int,
    first_field: int,
    into_table: int,
) -> None:
    """Copy between `rows`, (count, width), and as many fields of a table."""
    for splat in range(chunk * chunk_groups * GROUP, min((chunk + 1) * chunk_groups * GROUP, count)):
        row = shifted(rows, splat * width)
        column = shifted(table, (splat // GROUP * fields + first_field) * GROUP + splat % GROUP)
        if into_table:
            for i in range(width):
                column[i * GROUP] = row[i]
        else:
            for i in range(width):
                row[i] = column[i * GROUP]


def take(
    chunk: int, chunk_groups: int, count: int, indices: Longs, source: Floats, target: Floats, fields: int
) -> None:
    """Make splat i of `target` a copy of splat `indices[i]` of `source`."""
    for splat in range(chunk * chunk_groups * GROUP, min((chunk + 1) * chunk_groups * GROUP, count)):
        index = indices[splat]
        origin = shifted(source, index // GROUP * fields * GROUP + index % GROUP)
        column = shifted(target, splat // GROUP * fields * GROUP + splat % GROUP)
        for field in range(fields):
            column[field * GROUP] = origin[field * GROUP]
