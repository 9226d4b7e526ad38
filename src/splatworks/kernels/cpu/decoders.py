"""The SAGS decoders, forward and backward: batches of the points that matter, with a layer's outputs across lanes."""

from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable

from splatworks.kernels import anchor_layout as al
from splatworks.kernels.anchor_layout import FAN_IN, HIDDEN, INPUTS, OUTPUTS, VIEW
from splatworks.kernels.cpu.lanes import LANES, lane_numbers, lowest_bit, spread, true_lanes, without_lowest_bit
from splatworks.kernels.cpu.matrices import ROW_MULTIPLE, Matrix, product
from splatworks.kernels.cpu.memory import Bytes, Floats, Ints, load, scratch, scratch_ints, shifted, store, transpose
from splatworks.kernels.formulas.anchors import UNDECODED_LOGIT, activate, field_of, sight, tally_of
from splatworks.kernels.formulas.splatwise import get3, read_camera
from splatworks.kernels.layout import GROUP, MEANS, OPACITY_LOGIT, SCREEN_FIELDS, WEIGHT

_BATCH = 64
_FIELDS = al.USED_OUTPUTS
_HEAD_0, _HEAD_1, _HEAD_2 = al.HEADS
_, _START_1, _START_2 = al.HEAD_STARTS
_POINT = INPUTS + al.TALLY


def _heads(ending: str) -> Callable[..., None]:
    """Each head's part of `left` times its second layer."""
    first, second, third = (product(width, ending) for width in al.HEADS)

    @register_jitable
    def multiply(out: Any, other: Any, left: Any, weights: Any, rows: int) -> None:
        right = shifted(weights, al.SECOND_0), _HEAD_0
        first(_from(out, 0), _from(other, 0), _from(left, 0), right, rows, _HEAD_0)
        right = shifted(weights, al.SECOND_1), _HEAD_1
        second(_from(out, _START_1), _from(other, _START_1), _from(left, _START_1), right, rows, _HEAD_1)
        right = shifted(weights, al.SECOND_2), _HEAD_2
        third(_from(out, _START_2), _from(other, _START_2), _from(left, _START_2), right, rows, _HEAD_2)

    return multiply


@register_jitable
def _from(hidden: Any, column: int) -> Matrix:
    return shifted(hidden, column), HIDDEN


def _layers(cached: bool) -> Callable[..., None]:
    """From a batch of rows, each followed by its view, to both hidden layers and the outputs."""
    width = al.CACHED if cached else INPUTS
    stride, first_input, depth = width + GROUP, *((width, VIEW) if cached else (al.FEATURES, FAN_IN))
    to_hidden = product(HIDDEN, "add, rectify" if cached else "rectify")
    straight, last, heads = product(OUTPUTS, "add" if cached else ""), product(OUTPUTS, "add"), _heads("rectify")

    @register_jitable
    def run(batch: Any, weights: Any, first: Any, second: Any, outputs: Any, rows: int) -> None:
        inputs, out = (shifted(batch, first_input), stride), (outputs, OUTPUTS)
        right = shifted(weights, al.FIRST + (FAN_IN - depth) * HIDDEN), HIDDEN
        to_hidden((first, HIDDEN), (shifted(batch, al.CACHED_HIDDEN), stride), inputs, right, rows, depth)
        right = shifted(weights, al.STRAIGHT + (FAN_IN - depth) * OUTPUTS), OUTPUTS
        straight(out, (shifted(batch, al.CACHED_STRAIGHT), stride), inputs, right, rows, depth)
        heads(second, second, first, weights, rows)
        last(out, out, (second, HIDDEN), (shifted(weights, al.LAST), OUTPUTS), rows, HIDDEN)

    return run


@register_jitable
def _clear(values: Any, count: int) -> None:
    for i in range(0, count, LANES):
        store(values, i, 0.0)


@register_jitable
def _look(views: Any, spheres: Any, group: int, part: int, view: Any, unit: float) -> Any:
    """Put the views of some of a group's points in the first rows of a (GROUP, GROUP) matrix, then their reach."""
    sphere = shifted(spheres, group * al.SPHERE_FIELDS * GROUP + part)
    found = sight((sphere, lane_numbers() >= 0.0), view, spread(unit))
    for i in range(4):
        store(views, i * GROUP + part, found[1][i])
    store(views, 4 * GROUP + part, 1.0)
    store(views, 5 * GROUP + part, load(sphere, al.GAP * GROUP))
    store(views, VIEW * GROUP + part, load(sphere, al.REACH * GROUP))
    return found


@register_jitable
def _gather(row: Any, inputs: Any, width: int, first: int, second: int, view: Any) -> None:
    for i in range(0, width, LANES):
        store(row, i, 0.5 * (load(inputs, first * width + i) + load(inputs, second * width + i)))
    for i in range(0, GROUP, LANES):
        store(row, width + i, load(view, i))


def forward(cached: int) -> Callable[..., None]:
    width, layers = al.CACHED if cached else INPUTS, _layers(bool(cached))
    stride = width + GROUP

    def kernel(
        chunk: int, chunk_groups: int, count: int, inputs: Floats, pairs: Ints, spheres: Floats, weights: Floats,
        unit: float, camera: Floats, table: Floats,
    ) -> None:  # fmt: skip
        batch, points, outputs = scratch(_BATCH * stride), scratch_ints(_BATCH), scratch(_BATCH * OUTPUTS)
        first, second = scratch(_BATCH * HIDDEN), scratch(_BATCH * HIDDEN)
        views, view_rows = scratch(GROUP * GROUP), scratch(GROUP * GROUP)
        _clear(batch, _BATCH * stride)
        _clear(views, GROUP * GROUP)
        view = read_camera(camera)
        group, end = chunk * chunk_groups, min((chunk + 1) * chunk_groups, (count + GROUP - 1) // GROUP)
        while group < end:
            size = 0
            while group < end and size <= _BATCH - GROUP:
                wanted = 0
                for part in range(0, GROUP, LANES):
                    visible = _look(views, spheres, group, part, view, unit)[0]
                    wanted |= true_lanes(visible & (lane_numbers() < count - group * GROUP - part)) << part
                    store(table, (group * _FIELDS + OPACITY_LOGIT) * GROUP + part, UNDECODED_LOGIT)
                if wanted:
                    transpose(view_rows, views)
                while wanted:
                    lane, wanted = lowest_bit(wanted), without_lowest_bit(wanted)
                    point = points[size] = group * GROUP + lane
                    a, b = (point, point) if cached else (pairs[2 * point], pairs[2 * point + 1])
                    _gather(shifted(batch, size * stride), inputs, width, a, b, shifted(view_rows, lane * GROUP))
                    size += 1
                group += 1
            layers(batch, weights, first, second, outputs, size + -size % ROW_MULTIPLE)
            for n in range(size):
                row, output = shifted(batch, n * stride), shifted(outputs, n * OUTPUTS)
                for i in range(0, OUTPUTS, LANES):
                    store(
                        output,
                        i,
                        activate(load(output, i), load(row, i), spread(row[width + VIEW]), lane_numbers() + i)[0],
                    )
            for n in range(size):
                column = shifted(table, (points[n] >> 4) * _FIELDS * GROUP + (points[n] & 15))
                for i in range(_FIELDS):
                    column[field_of(i) * GROUP] = outputs[n * OUTPUTS + i]

    return kernel


_training_layers, _heads_backward = _layers(False), _heads("gate")
_to_second, _to_inputs, _add_to_inputs = product(HIDDEN, "gate"), product(FAN_IN, ""), product(FAN_IN, "add")
_wide_outer, _narrow_outer, _outer_0, _outer_1, _outer_2 = (
    product(width, "add", transposed=True) for width in (HIDDEN, OUTPUTS, *al.HEADS)
)


@register_jitable
def _add_weight_gradients(
    d_weights: Any, inputs: Matrix, first: Any, second: Any, d_first: Any, d_second: Any, d_out: Matrix, size: int
) -> None:
    out = shifted(d_weights, al.FIRST), HIDDEN
    _wide_outer(out, out, inputs, (d_first, HIDDEN), FAN_IN, size)
    out = shifted(d_weights, al.STRAIGHT), OUTPUTS
    _narrow_outer(out, out, inputs, d_out, FAN_IN, size)
    out = shifted(d_weights, al.SECOND_0), _HEAD_0
    _outer_0(out, out, _from(first, 0), _from(d_second, 0), _HEAD_0, size)
    out = shifted(d_weights, al.SECOND_1), _HEAD_1
    _outer_1(out, out, _from(first, _START_1), _from(d_second, _START_1), _HEAD_1, size)
    out = shifted(d_weights, al.SECOND_2), _HEAD_2
    _outer_2(out, out, _from(first, _START_2), _from(d_second, _START_2), _HEAD_2, size)
    out = shifted(d_weights, al.LAST), OUTPUTS
    _narrow_outer(out, out, (second, HIDDEN), d_out, HIDDEN, size)


def backward(
    chunk: int, chunk_groups: int, groups: int, inputs: Floats, pairs: Ints, spheres: Floats, weights: Floats,
    transposes: Floats, unit: float, camera: Floats, table: Floats, screen: Floats, d_table: Floats, seen: Bytes,
    d_points: Floats, all_d_weights: Floats,
) -> None:  # fmt: skip
    """For each point that was seen, write the gradient of its inputs and its tally. The layers are computed again."""
    stride = INPUTS + GROUP
    batch, points, d_batch = scratch(_BATCH * stride), scratch_ints(_BATCH), scratch(_BATCH * stride)
    outputs, d_outputs = scratch(_BATCH * OUTPUTS), scratch(_BATCH * OUTPUTS)
    first, second = scratch(_BATCH * HIDDEN), scratch(_BATCH * HIDDEN)
    d_first, d_second = scratch(_BATCH * HIDDEN), scratch(_BATCH * HIDDEN)
    views, view_rows, tallies, tally_rows = scratch(GROUP**2), scratch(GROUP**2), scratch(GROUP**2), scratch(GROUP**2)
    gradients, gradient_rows = scratch(GROUP**2), scratch(GROUP**2)
    d_weights = shifted(all_d_weights, chunk * al.WEIGHTS)
    _clear(d_weights, al.WEIGHTS)
    _clear(batch, _BATCH * stride)
    _clear(d_outputs, _BATCH * OUTPUTS)
    for matrix in views, tallies, gradients:
        _clear(matrix, GROUP**2)
    view = read_camera(camera)
    group, end = chunk * chunk_groups, min((chunk + 1) * chunk_groups, groups)
    while group < end:
        size = 0
        while group < end and size <= _BATCH - GROUP:
            wanted = 0
            for lane in range(GROUP):
                seen[group * GROUP + lane] = 0
            for part in range(0, GROUP, LANES):
                weight = load(screen, (group * SCREEN_FIELDS + WEIGHT) * GROUP + part)
                if not true_lanes(weight > 0.0):
                    continue
                wanted |= true_lanes(weight > 0.0) << part
                d_splats = shifted(d_table, group * _FIELDS * GROUP + part), weight > 0.0
                _, direction, distance = _look(views, spheres, group, part, view, unit)
                logit = load(table, (group * _FIELDS + OPACITY_LOGIT) * GROUP + part)
                tally = tally_of(weight, get3(d_splats, MEANS), logit, direction, distance)
                for i in range(len(tally)):
                    store(tallies, i * GROUP + part, tally[i])
                for i in range(_FIELDS):
                    store(gradients, i * GROUP + part, load(d_splats[0], field_of(i) * GROUP))
            if wanted:
                transpose(view_rows, views)
                transpose(tally_rows, tallies)
                transpose(gradient_rows, gradients)
            while wanted:
                lane, wanted = lowest_bit(wanted), without_lowest_bit(wanted)
                point = points[size] = group * GROUP + lane
                a, b = pairs[2 * point], pairs[2 * point + 1]
                _gather(shifted(batch, size * stride), inputs, INPUTS, a, b, shifted(view_rows, lane * GROUP))
                for i in range(0, GROUP, LANES):
                    store(d_outputs, size * OUTPUTS + i, load(gradient_rows, lane * GROUP + i))
                    store(d_points, point * _POINT + INPUTS + i, load(tally_rows, lane * GROUP + i))
                seen[point] = 1
                size += 1
            group += 1

        rows = size + -size % ROW_MULTIPLE
        _training_layers(batch, weights, first, second, outputs, rows)
        for n in range(size):
            row = shifted(batch, n * stride)
            for i in range(0, OUTPUTS, LANES):
                at, column = n * OUTPUTS + i, lane_numbers() + i
                slope = activate(load(outputs, at), load(row, i), spread(row[INPUTS + VIEW]), column)[1]
                store(d_batch, n * stride + i, load(d_outputs, at))  # position and bounds pass straight through
                store(d_outputs, at, slope * load(d_outputs, at))
        d_out, d_features = (d_outputs, OUTPUTS), (shifted(d_batch, al.FEATURES), stride)
        _to_second((d_second, HIDDEN), (second, HIDDEN), d_out, (shifted(transposes, al.LAST), HIDDEN), rows, OUTPUTS)
        _heads_backward(d_first, first, d_second, transposes, rows)
        _to_inputs(d_features, d_features, (d_first, HIDDEN), (shifted(transposes, al.FIRST), FAN_IN), rows, HIDDEN)
        _add_to_inputs(d_features, d_features, d_out, (shifted(transposes, al.STRAIGHT), FAN_IN), rows, OUTPUTS)
        _add_weight_gradients(
            d_weights, (shifted(batch, al.FEATURES), stride), first, second, d_first, d_second, d_out, size
        )
        for n in range(size):
            for i in range(0, INPUTS, LANES):
                store(d_points, points[n] * _POINT + i, load(d_batch, n * stride + i))
