"""Reading and writing tables (see `layout`) inside kernels."""

from numba.extending import register_jitable

from splatworks.kernels.cpu.memory import Floats, Longs, load, shifted, store
from splatworks.kernels.formulas.primitives import Value, Vec3
from splatworks.kernels.layout import GROUP


@register_jitable
def get(lanes: Floats, field: int) -> Value:
    """One field of the splats whose first field starts at `lanes`."""
    return load(lanes, field * GROUP)


@register_jitable
def get3(lanes: Floats, field: int) -> Vec3:
    return get(lanes, field), get(lanes, field + 1), get(lanes, field + 2)


@register_jitable
def put(lanes: Floats, field: int, value: Value) -> None:
    store(lanes, field * GROUP, value)


@register_jitable
def put3(lanes: Floats, field: int, values: Vec3) -> None:
    put(lanes, field, values[0])
    put(lanes, field + 1, values[1])
    put(lanes, field + 2, values[2])


def copy(
    chunk: int,
    chunk_groups: int,
    count: int,
    rows: Floats,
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


def take(chunk: int, chunk_groups: int, count: int, indices: Longs, source: Floats, target: Floats, fields: int) -> None:
    """Make splat i of `target` a copy of splat `indices[i]` of `source`."""
    for splat in range(chunk * chunk_groups * GROUP, min((chunk + 1) * chunk_groups * GROUP, count)):
        index = indices[splat]
        origin = shifted(source, index // GROUP * fields * GROUP + index % GROUP)
        column = shifted(target, splat // GROUP * fields * GROUP + splat % GROUP)
        for field in range(fields):
            column[field * GROUP] = origin[field * GROUP]
