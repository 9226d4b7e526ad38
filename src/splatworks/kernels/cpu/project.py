"""Kernels over splats, one to a lane: projection with colour, and its backward pass with or without Adam."""

from collections.abc import Callable

from numba.extending import register_jitable

from splatworks.kernels import layout as at
from splatworks.kernels.cpu.binning import count_box, sum_corners
from splatworks.kernels.cpu.lanes import (
    LANES,
    bits_of,
    ceil,
    floor,
    is_finite,
    keep,
    lane_numbers,
    lowest_bit,
    spread,
    to_ints,
    true_lanes,
    without_lowest_bit,
)
from splatworks.kernels.cpu.memory import (
    Floats,
    Ints,
    Longs,
    load,
    scratch,
    shifted,
    store,
    store_ints,
    store_totals,
    transpose,
)
from splatworks.kernels.cpu.tables import get, get3, put, put3
from splatworks.kernels.cpu.tiling import BOTTOM, BOX_FIELDS, DEPTH_BITS, LEFT, RECORD, RIGHT, TILE, TOP
from splatworks.kernels.formulas import gaussian
from splatworks.kernels.formulas.adam import next_moments, next_variance_weight, step_size
from splatworks.kernels.formulas.compositing import LOG2_MIN_ALPHA
from splatworks.kernels.formulas.harmonics import K0, sh_basis, sh_basis_backward
from splatworks.kernels.formulas.primitives import Value, Values, Vec2, Vec3, maximum, sqrt, where
from splatworks.kernels.formulas.projection import sight_line, sight_line_backward
from splatworks.kernels.formulas.vectors import add, add_matrices, clamp, dot, mix, normalize, normalize_backward, scale
from splatworks.kernels.layout import GROUP

SH_BASES = 16


@register_jitable
def _spread3(values: Floats, first: int, step: int) -> Vec3:
    return spread(values[first]), spread(values[first + step]), spread(values[first + 2 * step])


@register_jitable
def _read_camera(camera: Floats) -> Values:
    """(pose, pinhole, spread) as the formulas take them."""
    pose = (_spread3(camera, 0, 1), _spread3(camera, 4, 1), _spread3(camera, 8, 1)), _spread3(camera, 3, 4)
    pinhole = _spread3(camera, at.FX, 1) + _spread3(camera, at.CY, 1)
    return pose, pinhole, (spread(camera[at.DILATION]), spread(camera[at.BLUR]))


@register_jitable
def _read_splat(lanes: Floats) -> Values:
    wxyz = get(lanes, at.WXYZ), get(lanes, at.WXYZ + 1), get(lanes, at.WXYZ + 2), get(lanes, at.WXYZ + 3)
    return get3(lanes, at.MEANS), wxyz, get3(lanes, at.LOG_SCALES), get(lanes, at.OPACITY_LOGIT)


@register_jitable
def _color(lanes: Floats, direction: Vec3, bases: int, basis: Floats) -> Vec3:
    """RGB before it is clamped at zero. Leaves the basis functions in the table `basis`."""
    values = sh_basis(direction)
    for k in range(SH_BASES):
        put(basis, k, values[k])
    rgb = spread(0.5), spread(0.5), spread(0.5)
    for k in range(bases):
        rgb = mix(1.0, rgb, get(basis, k), get3(lanes, at.SH + 3 * k))
    return rgb


@register_jitable
def _tile_range(center: Value, half: Value, size: Value) -> Values:
    """Whether any pixel centre lies within the interval, and the tiles that hold those that do."""
    first = clamp(ceil(center - half - 0.5), 0.0, size)
    last = clamp(floor(center + half - 0.5), -1.0, size - 1.0)
    return first <= last, floor(first * (1 / TILE)), floor(last * (1 / TILE)) + 1.0


def forward(
    chunk: int,
    chunk_groups: int,
    count: int,
    table: Floats,
    fields: int,
    bases: int,
    camera: Floats,
    columns: int,
    rows: int,
    records: Floats,
    boxes: Ints,
    counts: Ints,
    group_slots: Longs,
) -> None:
    """Write the record and the box of every visible splat, and count the chunk's splats over each tile."""
    record_table, basis = scratch(RECORD * GROUP), scratch(SH_BASES * GROUP)
    pose, pinhole, widening = _read_camera(camera)
    corners = shifted(counts, chunk * (rows + 1) * (columns + 1))
    for i in range((rows + 1) * (columns + 1)):
        corners[i] = 0
    for i in range(RECORD * GROUP // LANES):
        store(record_table, i * LANES, 0.0)
    for group in range(chunk * chunk_groups, min((chunk + 1) * chunk_groups, (count + GROUP - 1) // GROUP)):
        visible_lanes = 0
        for part in range(GROUP // LANES):
            first = part * LANES
            lanes, record = shifted(table, group * fields * GROUP + first), shifted(record_table, first)
            splat = _read_splat(lanes)
            footprint, depth = gaussian.project(splat, pose, pinhole, widening)
            half_width, half_height = gaussian.half_extents(footprint)
            in_x, left, right = _tile_range(footprint[0], half_width, pinhole[4])
            in_y, top, bottom = _tile_range(footprint[1], half_height, pinhole[5])
            # A sum is finite only if all its terms are. The raw parameters are in it because clamps hide NaN.
            total = footprint[0] + footprint[1] + half_width + half_height + dot(splat[2], splat[2]) + splat[3]
            visible = in_x & in_y & is_finite(total + depth) & (footprint[5] > LOG2_MIN_ALPHA)
            visible = visible & (depth > camera[at.NEAR]) & (lane_numbers() < count - group * GROUP - first)
            if true_lanes(visible):
                rgb = _color(lanes, normalize(sight_line(splat[0], pose)), bases, basis)
                visible = visible & is_finite(rgb[0] + rgb[1] + rgb[2])
                put3(record, 0, footprint[:3])
                put3(record, 3, footprint[3:])
                put3(record, at.CHANNELS, (maximum(rgb[0], 0.0), maximum(rgb[1], 0.0), maximum(rgb[2], 0.0)))
                put(record, at.CHANNELS + 3, depth)
                visible_lanes |= true_lanes(visible) << first
            box = shifted(boxes, group * BOX_FIELDS * GROUP + first)
            store_ints(box, LEFT * GROUP, to_ints(keep(visible, left)))
            store_ints(box, RIGHT * GROUP, to_ints(keep(visible, right)))
            store_ints(box, TOP * GROUP, to_ints(keep(visible, top)))
            store_ints(box, BOTTOM * GROUP, to_ints(keep(visible, bottom)))
            store_ints(box, DEPTH_BITS * GROUP, bits_of(depth))
        if visible_lanes:
            transpose(shifted(records, group * GROUP * RECORD), record_table)
        slots = 0
        while visible_lanes:
            slots += count_box(corners, boxes, group * BOX_FIELDS * GROUP + lowest_bit(visible_lanes), columns)
            visible_lanes = without_lowest_bit(visible_lanes)
        group_slots[group] = slots
    sum_corners(corners, columns, rows)


@register_jitable
def _color_backward(lanes: Floats, line: Vec3, bases: int, basis: Floats, d_clamped: Vec3) -> tuple[Vec3, Vec3]:
    """Gradients of the unclamped colour and of the sight line. `basis` has room for twice SH_BASES fields."""
    direction = normalize(line)
    rgb = _color(lanes, direction, bases, basis)
    d_rgb = keep(rgb[0] > 0.0, d_clamped[0]), keep(rgb[1] > 0.0, d_clamped[1]), keep(rgb[2] > 0.0, d_clamped[2])
    d = shifted(basis, SH_BASES * GROUP)
    for k in range(bases):
        put(d, k, dot(d_rgb, get3(lanes, at.SH + 3 * k)))
    d_basis = (get(d, 0), *get3(d, 1), *get3(d, 4), *get3(d, 7), *get3(d, 10), *get3(d, 13))
    return d_rgb, normalize_backward(line, sh_basis_backward(direction, d_basis))


@register_jitable
def _write_gradients(out: Floats, seen: Value, gradients: Floats, basis: Floats, bases: int) -> None:
    for field in range(at.ADAM_FIELDS):
        put(out, field, keep(seen, get(gradients, field)))
    for k in range(1, bases):
        for c in range(3):
            put(out, at.SH + 3 * k + c, keep(seen, get(gradients, at.SH + c) * get(basis, k) * (1 / K0)))


@register_jitable
def _adam_step(
    lanes: Floats, state: Floats, rates: Floats, seen: Value, gradients: Floats, basis: Floats, bases: int
) -> None:
    """`rates` is a table: a learning rate for each of Adam's fields, and then one for the higher harmonics."""
    variance_weight = next_variance_weight(get(state, at.VARIANCE_WEIGHT))
    put(state, at.VARIANCE_WEIGHT, where(seen, variance_weight, get(state, at.VARIANCE_WEIGHT)))
    for field in range(at.ADAM_FIELDS):
        gradient = get(gradients, field)
        old_momentum, old_variance = get(state, at.MOMENTUM + field), get(state, at.VARIANCE + field)
        momentum, variance = next_moments(gradient, old_momentum, old_variance)
        size = step_size(variance, variance_weight)
        put(state, at.MOMENTUM + field, where(seen, momentum, old_momentum))
        put(state, at.VARIANCE + field, where(seen, variance, old_variance))
        put(lanes, field, get(lanes, field) - keep(seen, get(rates, field) * size * momentum))
        put(gradients, field, size * gradient)
    # The higher harmonics borrow the base colour's variance and keep no momentum, which halves the memory traffic.
    step = scale(get(rates, at.ADAM_FIELDS) * (1 / K0), get3(gradients, at.SH))
    for k in range(1, bases):
        for c in range(3):
            put(lanes, at.SH + 3 * k + c, get(lanes, at.SH + 3 * k + c) - keep(seen, step[c] * get(basis, k)))


@register_jitable
def _add_statistics(state: Floats, seen: Value, screen: Floats, d_center: Vec2) -> None:
    put(state, at.SEEN, get(state, at.SEEN) + keep(seen, 1.0))
    put(state, at.WEIGHT_SUM, get(state, at.WEIGHT_SUM) + get(screen, at.WEIGHT))
    pull = sqrt(d_center[0] * d_center[0] + d_center[1] * d_center[1])
    put(state, at.PULL_SUM, get(state, at.PULL_SUM) + keep(seen, pull))


def backward(with_adam: int) -> Callable[..., None]:
    """With Adam, `out` is the optimiser's state and the table is updated in place; without, it takes the gradients."""

    def kernel(
        chunk: int,
        chunk_groups: int,
        groups: int,
        table: Floats,
        fields: int,
        bases: int,
        camera: Floats,
        screen_table: Floats,
        out: Floats,
        out_fields: int,
        rates: Floats,
        pose_gradients: Floats,
    ) -> None:
        basis, gradients = scratch(2 * SH_BASES * GROUP), scratch(at.ADAM_FIELDS * GROUP)
        d_pose, lane_rates = scratch(GROUP * LANES), scratch((at.ADAM_FIELDS + 1) * GROUP)
        pose, pinhole, widening = _read_camera(camera)
        for i in range(GROUP):
            store(d_pose, i * LANES, 0.0)
        for k in range(SH_BASES):
            put(basis, SH_BASES + k, 0.0)
        if with_adam:
            for field in range(at.ADAM_FIELDS + 1):
                put(lane_rates, field, rates[field])
        for group in range(chunk * chunk_groups, min((chunk + 1) * chunk_groups, groups)):
            for part in range(GROUP // LANES):
                screen = shifted(screen_table, group * at.SCREEN_FIELDS * GROUP + part * LANES)
                seen = get(screen, at.WEIGHT) > 0.0
                if not true_lanes(seen):
                    continue
                lanes = shifted(table, group * fields * GROUP + part * LANES)
                splat = _read_splat(lanes)
                moments = get3(screen, at.MOMENTS) + get3(screen, at.MOMENTS + 3)
                d_splat, d_rotation, d_translation, d_center = gaussian.project_backward(
                    splat, pose, pinhole, widening, moments, get(screen, at.CHANNELS + 3)
                )
                line = sight_line(splat[0], pose)
                d_rgb, d_line = _color_backward(lanes, line, bases, basis, get3(screen, at.CHANNELS))
                line_rotation, line_translation = sight_line_backward(pose, d_line)
                d_rotation, d_translation = (
                    add_matrices(d_rotation, line_rotation),
                    add(d_translation, line_translation),
                )
                for row in range(3):
                    d_row = (*d_rotation[row], d_translation[row])
                    for column in range(4):
                        i = (4 * row + column) * LANES
                        store(d_pose, i, load(d_pose, i) + keep(seen, d_row[column]))

                put3(gradients, at.MEANS, add(d_splat[0], d_line))
                put(gradients, at.WXYZ, d_splat[1][0])
                put3(gradients, at.WXYZ + 1, d_splat[1][1:])
                put3(gradients, at.LOG_SCALES, d_splat[2])
                put(gradients, at.OPACITY_LOGIT, d_splat[3])
                put3(gradients, at.SH, scale(K0, d_rgb))
                target = shifted(out, group * out_fields * GROUP + part * LANES)
                if with_adam:
                    # Positions move by an angle as the camera sees them, so near and far splats settle equally fast.
                    put3(lane_rates, at.MEANS, scale(sqrt(dot(line, line)), _spread3(rates, at.MEANS, 1)))
                    _adam_step(lanes, target, lane_rates, seen, gradients, basis, bases)
                    _add_statistics(target, seen, screen, d_center)
                else:
                    _write_gradients(target, seen, gradients, basis, bases)
        store_totals(shifted(pose_gradients, chunk * GROUP), d_pose)

    return kernel
