"""Kernels with one splat to a thread: projection, tile lists, and the backward pass with or without Adam."""

import triton
import triton.language as tl

from splatworks.kernels import layout
from splatworks.kernels.formulas.splatwise import SH_BASES
from splatworks.kernels.gpu.bound import (
    GROUP,
    as_vector,
    bound,
    constant,
    device_function,
    in_table,
    only_if,
    read_fields,
    totals,
)
from splatworks.kernels.gpu.rows import read_rows, read_shape, write_gradient_rows, write_rows

TILE_WIDTH, TILE_HEIGHT = constant(16), constant(8)  # four pixels for each thread of a warp
RECORD, SH, STATE_FIELDS = constant(layout.RECORD), constant(layout.SH), constant(layout.STATE_FIELDS)
_MOST_FIELDS = constant(layout.SH + 3 * SH_BASES)
SCREEN_FIELDS, WEIGHT = constant(layout.SCREEN_FIELDS), constant(layout.WEIGHT)
HIDDEN = constant(float("inf"))  # the depth of a splat that is not drawn
FIRST_KEY = constant(-(2**15))  # tiles are numbered from here, so that those of a 4K picture fit 16 bits
# The order in which `project` lists a record.
assert (layout.OWN_SLOPES, layout.CHANNELS, layout.OWN_DEPTH, layout.OWN_NORMAL) == (6, 8, 11, 12)

cells_between, cells_in_row, half_extents = bound.cells_between, bound.cells_in_row, bound.half_extents
read_camera, place, shade = bound.read_camera, bound.place, bound.shade
differentiate, take_step, write_gradients = bound.differentiate, bound.take_step, bound.write_gradients
moved_view, place_surfel, differentiate_surfel = bound.moved_view, bound.place_surfel, bound.differentiate_surfel


@device_function
def _shape(source, fields, splats, mask, SH_WIDTH: tl.constexpr):
    """The fields before the harmonics. `source` is a table, or with an SH_WIDTH the tuple that `rows` reads."""
    if SH_WIDTH:
        values = read_shape(source, splats, mask)
    else:
        values = read_fields(in_table(source, fields, splats), mask, 0, SH, SH)
    return values


@device_function
def _harmonics(source, fields, splats, mask, bases, SH_WIDTH: tl.constexpr):
    if SH_WIDTH:
        values = read_rows(source[4], splats, mask, SH_WIDTH)
    else:
        values = read_fields(in_table(source, fields, splats), mask, SH, _MOST_FIELDS, SH + 3 * bases)
    return values


@triton.jit(do_not_specialize=["count", "bases"])
def project(
    source, count, fields, bases, camera, records, depths,
    SH_WIDTH: tl.constexpr, SURFELS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    splats = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    view = read_camera(camera)
    shape = (_shape(source, fields, splats, splats < count, SH_WIDTH),)
    if SURFELS:
        view = moved_view(shape, view, camera)
        footprint, extents, depth, visible, slopes, facing = place_surfel(shape, view)
    else:
        footprint, extents, depth, visible = place(shape, view)
        slopes, facing = (depth, depth), (depth, depth, depth, depth)  # unused, but whole sectors are quicker to write
    left, right = cells_between(footprint[0] - extents[0], footprint[0] + extents[0], TILE_WIDTH, view[1][4])
    top, bottom = cells_between(footprint[1] - extents[1], footprint[1] + extents[1], TILE_HEIGHT, view[1][5])
    visible = visible & (splats < count) & (left < right) & (top < bottom)
    rgb, has_color = shade((shape[0] + _harmonics(source, fields, splats, visible, bases, SH_WIDTH),), view, bases)
    visible = visible & has_color
    write_rows(records, splats, visible, footprint + slopes + rgb + (depth,) + facing, 0, RECORD)
    tl.store(depths + splats, tl.where(visible, depth, HIDDEN), mask=splats < count)


@triton.jit(do_not_specialize=["count", "width", "height", "fill"])
def list_tiles(
    order, depths, count, records, width, height, ends, keys, owners, fill, BLOCK: tl.constexpr, SPAN: tl.constexpr
):
    """Walk each splat's tiles row by row, nearest splat first, writing SPAN of them at a time.

    Without `fill`, their number goes to `ends`. With it, `ends` holds the running sums, and the pairs are written.
    One compiled kernel does both, so that both round alike.
    """
    rank = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    visible = tl.load(depths + rank, mask=rank < count, other=HIDDEN) < HIDDEN
    splat = tl.load(order + rank, mask=visible, other=0)
    footprint = ()
    for i in tl.static_range(6):
        footprint = footprint + (tl.load(records + splat * RECORD + i, mask=visible, other=1.0),)
    extents = half_extents(footprint)
    row, bottom = cells_between(footprint[1] - extents[1], footprint[1] + extents[1], TILE_HEIGHT, height * 1.0)
    bottom = tl.where(visible, bottom, row)
    slot = tl.load(ends + rank - 1, mask=only_if(fill != 0, visible & (rank > 0)), other=0)
    limit = tl.load(ends + rank, mask=only_if(fill != 0, visible), other=0)
    columns = (width + TILE_WIDTH - 1) // TILE_WIDTH
    rows_left = tl.max(bottom - row)
    while rows_left > 0:
        first, end = cells_in_row(footprint, extents, row, (TILE_WIDTH, TILE_HEIGHT), width * 1.0)
        length = tl.where(row < bottom, end - first, 0.0).to(tl.int32)
        if fill != 0:
            first_key = row.to(tl.int32) * columns + first.to(tl.int32) + FIRST_KEY
            longest = tl.max(length)
            done = longest * 0
            while done < longest:
                step = done + tl.arange(0, SPAN)[None, :]
                writes = (step < length) & (slot + step < limit)
                tl.store(keys + slot + step, first_key + step, mask=writes)
                tl.store(owners + slot + step, splat.to(tl.int32), mask=writes)
                done += SPAN
        slot += length
        row += 1.0
        rows_left -= 1.0
    tl.store(ends + rank, slot, mask=only_if(fill == 0, rank < count))


@triton.jit(do_not_specialize=["count", "bases"])
def backward(
    source, count, fields, bases, camera, screen_rows, out, out_fields, rates, pose_gradients,
    SH_WIDTH: tl.constexpr, WITH_ADAM: tl.constexpr, SURFELS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """`out` has the form of `source`. Rows are written for all splats, and a table only for those that were seen."""
    splats = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    seen = tl.load(screen_rows + splats.to(tl.int64) * SCREEN_FIELDS + WEIGHT, mask=splats < count, other=0.0) > 0.0
    d_pose = tl.zeros([GROUP], tl.float32)
    if tl.max(seen.to(tl.int32)) > (-1 if SH_WIDTH else 0):
        values = _shape(source, fields, splats, seen, SH_WIDTH)
        lanes = (values + _harmonics(source, fields, splats, seen, bases, SH_WIDTH),)
        screen = (read_rows(screen_rows, splats, seen, SCREEN_FIELDS),)
        if SURFELS:
            found = differentiate_surfel(lanes, screen, read_camera(camera), camera, bases)
        else:
            found = differentiate(lanes, screen, read_camera(camera), bases)
        d_pose = as_vector(totals(_only(seen, found[2])), GROUP)
        if SH_WIDTH:
            write_gradient_rows(out, splats, (splats < count, seen), found, bases, SH_WIDTH)
        elif WITH_ADAM:
            first = in_table(out, out_fields, splats)
            state = (read_fields(first, seen, 0, STATE_FIELDS, STATE_FIELDS), first, seen)
            parameters = (lanes[0], in_table(source, fields, splats), seen)
            take_step(parameters, state, screen, rates, bases, 2 if SURFELS else 3, found)
        else:
            zeros = (tl.zeros([BLOCK], tl.float32),)
            write_gradients((zeros, in_table(out, out_fields, splats), seen), found[0], found[1], bases)
    tl.store(pose_gradients + tl.program_id(0) * GROUP + tl.arange(0, GROUP), d_pose)


@device_function
def _only(seen, values):
    kept = ()
    for i in tl.static_range(len(values)):
        kept = kept + (tl.where(seen, values[i], 0.0),)
    return kept


@triton.jit(do_not_specialize=["count", "width", "fields", "first_field"])
def copy(rows, count, width, table, fields, first_field, INTO_TABLE: tl.constexpr, BLOCK: tl.constexpr):
    """Between `rows`, (count, width), and a table, in squares that both sides read and write in runs."""
    splat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, :]
    in_rows = rows + splat.to(tl.int64) * width + column
    there = in_table(table, fields, splat) + (first_field + column) * GROUP
    inside = (splat < count) & (column < width)
    if INTO_TABLE:
        tl.store(there, tl.load(in_rows, mask=inside), mask=inside)
    else:
        tl.store(in_rows, tl.load(there, mask=inside), mask=inside)


@triton.jit(do_not_specialize=["count", "fields"])
def take(indices, count, source, target, fields, BLOCK: tl.constexpr):
    splat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    field = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, :]
    inside = (splat < count) & (field < fields)
    origin = in_table(source, fields, tl.load(indices + splat, mask=splat < count, other=0))
    tl.store(in_table(target, fields, splat) + field * GROUP, tl.load(origin + field * GROUP, mask=inside), mask=inside)
