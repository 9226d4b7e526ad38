"""The SAGS decoders, forward and backward: a block of points to a program, and a matrix product to a layer."""

import triton
import triton.language as tl

from splatworks.kernels import anchor_layout as al
from splatworks.kernels import layout
from splatworks.kernels.formulas import anchors
from splatworks.kernels.gpu.bound import GROUP, bound, constant, device_function, in_table, read_fields

FEATURES, INPUTS, FAN_IN, HIDDEN, OUTPUTS = map(constant, (al.FEATURES, al.INPUTS, al.FAN_IN, al.HIDDEN, al.OUTPUTS))
ENCODED, FIELDS, TALLY = map(constant, (al.FAN_IN - al.VIEW, al.USED_OUTPUTS, al.TALLY))
STRAIGHT, LAST, WEIGHTS = map(constant, (al.STRAIGHT, al.LAST, al.WEIGHTS))
SECOND_0, SECOND_1, SECOND_2 = map(constant, (al.SECOND_0, al.SECOND_1, al.SECOND_2))
HEAD_0, HEAD_1, HEAD_2 = map(constant, al.HEADS)
CACHED, CACHED_HIDDEN, CACHED_STRAIGHT = map(constant, (al.CACHED, al.CACHED_HIDDEN, al.CACHED_STRAIGHT))
REACH, GAP, SPHERE_FIELDS = map(constant, (al.REACH, al.GAP, al.SPHERE_FIELDS))
OPACITY_LOGIT, SCREEN_FIELDS, WEIGHT = map(constant, (layout.OPACITY_LOGIT, layout.SCREEN_FIELDS, layout.WEIGHT))
UNDECODED_LOGIT = constant(anchors.UNDECODED_LOGIT)

read_camera, sight, activate, field_of, tally_of = (
    bound.read_camera, bound.sight, bound.activate, bound.field_of, bound.tally_of
)  # fmt: skip


@device_function
def _times(left, right):
    return tl.dot(left, right, input_precision="tf32x3")  # plain tf32 would move splats by a visible amount


@device_function
def _cells(rows: tl.constexpr, columns: tl.constexpr):
    return tl.arange(0, rows)[:, None] * columns + tl.arange(0, columns)[None, :]


@device_function
def _second_cells():
    """Where the heads' second layers are among the weights, as one block-diagonal matrix, and where it is not zero."""
    row, column = tl.arange(0, HIDDEN)[:, None], tl.arange(0, HIDDEN)[None, :]
    is_0, is_1 = row < HEAD_0, row < HEAD_0 + HEAD_1
    start = tl.where(is_0, 0, tl.where(is_1, HEAD_0, HEAD_0 + HEAD_1))
    width = tl.where(is_0, HEAD_0, tl.where(is_1, HEAD_1, HEAD_2))
    first = tl.where(is_0, SECOND_0, tl.where(is_1, SECOND_1, SECOND_2))
    return first + (row - start) * width + column - start, (column >= start) & (column < start + width)


@device_function
def _second(weights):
    cells, inside = _second_cells()
    return tl.load(weights + cells, mask=inside, other=0.0)


@device_function
def _mean(rows, columns, wanted):
    return 0.5 * (
        tl.load(rows[0] + columns, mask=wanted, other=0.0) + tl.load(rows[1] + columns, mask=wanted, other=0.0)
    )


@device_function
def _rows(inputs, pairs, points, wanted):
    first, second = (
        tl.load(pairs + 2 * points, mask=wanted, other=0),
        tl.load(pairs + 2 * points + 1, mask=wanted, other=0),
    )
    return inputs + first.to(tl.int64) * INPUTS, inputs + second.to(tl.int64) * INPUTS


@device_function
def _in_columns(values, first, columns, others):
    """`others` with these columns of one value for each point put in, from `first` on."""
    for i in tl.static_range(len(values)):
        others = tl.where(columns == first + i, values[i], others)
    return others


@device_function
def _with_view(encoded, view, sphere, wanted):
    gap = tl.load(sphere + GAP * GROUP, mask=wanted, other=0.0)
    rest = view + (tl.zeros_like(gap) + 1.0, gap)  # Triton 3.6 cannot pass on a tuple that holds a literal
    return tl.where(wanted, _in_columns(rest, ENCODED, tl.arange(0, FAN_IN)[None, :], encoded), 0.0)


@device_function
def _layers(x, weights, cached_hidden, cached_straight):
    first = tl.maximum(cached_hidden + _times(x, tl.load(weights + _cells(FAN_IN, HIDDEN))), 0.0)
    second = tl.maximum(_times(first, _second(weights)), 0.0)
    straight = cached_straight + _times(x, tl.load(weights + STRAIGHT + _cells(FAN_IN, OUTPUTS)))
    return first, second, straight + _times(second, tl.load(weights + LAST + _cells(HIDDEN, OUTPUTS)))


@triton.jit(do_not_specialize=["count"])
def forward(count, inputs, pairs, spheres, weights, unit, camera, table, IS_CACHED: tl.constexpr, BLOCK: tl.constexpr):
    points = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    sphere, splat = in_table(spheres, SPHERE_FIELDS, points), in_table(table, FIELDS, points)
    visible, view, _ = sight((read_fields(sphere, points < count, 0, GAP, GAP),), read_camera(camera), unit)
    visible = visible & (points < count)
    tl.store(splat + OPACITY_LOGIT * GROUP, UNDECODED_LOGIT, mask=(points < count) & (visible == 0))
    if tl.max(visible.to(tl.int32)) > 0:
        column, fan = tl.arange(0, OUTPUTS)[None, :], tl.arange(0, FAN_IN)[None, :]
        if IS_CACHED:
            row = inputs + points.to(tl.int64) * CACHED
            own, encoded = tl.load(row + column, mask=visible, other=0.0), tl.zeros([BLOCK, FAN_IN], tl.float32)
            hidden = tl.load(row + CACHED_HIDDEN + tl.arange(0, HIDDEN)[None, :], mask=visible, other=0.0)
            straight = tl.load(row + CACHED_STRAIGHT + column, mask=visible, other=0.0)
        else:
            rows = _rows(inputs, pairs, points, visible)
            own, encoded = _mean(rows, column, visible), _mean(rows, FEATURES + fan, visible & (fan < ENCODED))
            hidden, straight = 0.0, 0.0
        outputs = _layers(_with_view(encoded, view, sphere, visible), weights, hidden, straight)[2]
        value = activate(outputs, own, tl.load(sphere + REACH * GROUP, mask=visible, other=0.0), column)[0]
        tl.store(splat + field_of(column) * GROUP, value, mask=visible & (column < FIELDS))


@triton.jit(do_not_specialize=["count"])
def backward(
    count, inputs, pairs, spheres, weights, unit, camera, table, screen_rows, d_table, seen_flags, d_points,
    all_d_weights, BLOCK: tl.constexpr,
):  # fmt: skip
    """Programs take blocks in turn, and each sums the weights' gradient over its own. The layers are computed again."""
    column, fan = tl.arange(0, OUTPUTS)[None, :], tl.arange(0, FAN_IN)[None, :]
    d_to_first, d_straight = tl.zeros([FAN_IN, HIDDEN], tl.float32), tl.zeros([FAN_IN, OUTPUTS], tl.float32)
    d_to_second, d_last = tl.zeros([HIDDEN, HIDDEN], tl.float32), tl.zeros([HIDDEN, OUTPUTS], tl.float32)
    start = tl.program_id(0) * BLOCK
    while start < count:
        points = start + tl.arange(0, BLOCK)[:, None]
        weight = tl.load(screen_rows + points.to(tl.int64) * SCREEN_FIELDS + WEIGHT, mask=points < count, other=0.0)
        seen = weight > 0.0
        tl.store(seen_flags + points, seen.to(tl.uint8), mask=points < count)
        if tl.max(seen.to(tl.int32)) > 0:
            sphere, d_splat = in_table(spheres, SPHERE_FIELDS, points), in_table(d_table, FIELDS, points)
            _, view, distance = sight((read_fields(sphere, seen, 0, GAP, GAP),), read_camera(camera), unit)
            rows = _rows(inputs, pairs, points, seen)
            x = _with_view(_mean(rows, FEATURES + fan, seen & (fan < ENCODED)), view, sphere, seen)
            first, second, outputs = _layers(x, weights, 0.0, 0.0)
            reach = tl.load(sphere + REACH * GROUP, mask=seen, other=0.0)
            d_values = tl.load(d_splat + field_of(column) * GROUP, mask=seen & (column < FIELDS), other=0.0)
            d_outputs = d_values * activate(outputs, 0.0, reach, column)[1]

            last = tl.load(weights + LAST + _cells(HIDDEN, OUTPUTS))
            d_second = tl.where(second > 0.0, _times(d_outputs, tl.trans(last)), 0.0)
            d_last += _times(tl.trans(second), d_outputs)
            d_first = tl.where(first > 0.0, _times(d_second, tl.trans(_second(weights))), 0.0)
            d_to_second += _times(tl.trans(first), d_second)
            d_x = _times(d_first, tl.trans(tl.load(weights + _cells(FAN_IN, HIDDEN))))
            d_x += _times(d_outputs, tl.trans(tl.load(weights + STRAIGHT + _cells(FAN_IN, OUTPUTS))))
            d_to_first += _times(tl.trans(x), d_first)
            d_straight += _times(tl.trans(x), d_outputs)

            row = d_points + points.to(tl.int64) * (INPUTS + TALLY)
            tl.store(row + column, d_values, mask=seen & (column < FEATURES))
            tl.store(row + FEATURES + fan, d_x, mask=seen & (fan < ENCODED))
            logit = tl.load(in_table(table, FIELDS, points) + OPACITY_LOGIT * GROUP, mask=seen, other=0.0)
            tally = tally_of(weight, read_fields(d_splat, seen, 0, 3, 3), logit, view, distance)
            tl.store(
                row + INPUTS + column, _in_columns(tally, 0, column, tl.zeros([BLOCK, TALLY], tl.float32)), mask=seen
            )
        start += tl.num_programs(0) * BLOCK
    d_weights = all_d_weights + tl.program_id(0) * WEIGHTS
    cells, inside = _second_cells()
    tl.store(d_weights + _cells(FAN_IN, HIDDEN), d_to_first)
    tl.store(d_weights + STRAIGHT + _cells(FAN_IN, OUTPUTS), d_straight)
    tl.store(d_weights + cells, d_to_second, mask=inside)
    tl.store(d_weights + LAST + _cells(HIDDEN, OUTPUTS), d_last)
