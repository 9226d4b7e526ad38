"""Kernels over splats, one to a lane: projection with colour, and its backward pass with or without Adam."""

from collections.abc import Callable

from splatworks.kernels.cpu.binning import count_box, sum_corners
from splatworks.kernels.cpu.lanes import (
    LANES,
    bits_of,
    keep,
    lane_numbers,
    lowest_bit,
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
from splatworks.kernels.cpu.tiling import BOTTOM, BOX_FIELDS, DEPTH_BITS, LEFT, RIGHT, TILE, TOP
from splatworks.kernels.formulas.coverage import cells_between
from splatworks.kernels.formulas.motion import differentiate_surfel, moved_view, place_surfel
from splatworks.kernels.formulas.splatwise import (
    base_color,
    clamped,
    differentiate,
    place,
    read_camera,
    shade,
    take_step,
    write_gradients,
)
from splatworks.kernels.layout import CHANNELS, GROUP, OWN_NORMAL, OWN_SLOPES, RECORD, SCREEN_FIELDS, WEIGHT


def forward(surfels: int) -> Callable[..., None]:
    def kernel(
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
        record_table = scratch(RECORD * GROUP)
        view = read_camera(camera)
        width, height = view[1][4:]
        corners = shifted(counts, chunk * (rows + 1) * (columns + 1))
        for i in range((rows + 1) * (columns + 1)):
            corners[i] = 0
        for i in range(RECORD * GROUP // LANES):
            store(record_table, i * LANES, 0.0)
        for group in range(chunk * chunk_groups, min((chunk + 1) * chunk_groups, (count + GROUP - 1) // GROUP)):
            visible_lanes = 0
            for part in range(GROUP // LANES):
                first = part * LANES
                lanes = shifted(table, group * fields * GROUP + first), lane_numbers() < count - group * GROUP - first
                if surfels:
                    own_view = moved_view(lanes, view, camera)
                    footprint, extents, depth, visible, slopes, facing = place_surfel(lanes, own_view)
                else:
                    own_view = view
                    footprint, extents, depth, visible = place(lanes, view)
                left, right = cells_between(footprint[0] - extents[0], footprint[0] + extents[0], TILE, width)
                top, bottom = cells_between(footprint[1] - extents[1], footprint[1] + extents[1], TILE, height)
                visible = visible & lanes[1] & (left < right) & (top < bottom)
                if true_lanes(visible):
                    rgb, has_color = shade(lanes, own_view, bases) if bases > 1 else clamped(base_color(lanes))
                    visible = visible & has_color
                    visible_lanes |= true_lanes(visible) << first
                    for field in range(len(footprint)):
                        store(record_table, field * GROUP + first, footprint[field])
                    for c in range(4):
                        store(record_table, (CHANNELS + c) * GROUP + first, (*rgb, depth)[c])
                    if surfels:
                        for c in range(len(slopes)):
                            store(record_table, (OWN_SLOPES + c) * GROUP + first, slopes[c])
                        for c in range(len(facing)):
                            store(record_table, (OWN_NORMAL + c) * GROUP + first, facing[c])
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

    return kernel


def backward(with_adam: int, surfels: int = 0) -> Callable[..., None]:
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
        d_pose = scratch(GROUP * LANES)
        view = read_camera(camera)
        for i in range(GROUP):
            store(d_pose, i * LANES, 0.0)
        for group in range(chunk * chunk_groups, min((chunk + 1) * chunk_groups, groups)):
            for part in range(GROUP // LANES):
                screen = shifted(screen_table, group * SCREEN_FIELDS * GROUP + part * LANES)
                seen = load(screen, WEIGHT * GROUP) > 0.0
                if not true_lanes(seen):
                    continue
                lanes = shifted(table, group * fields * GROUP + part * LANES), seen
                target = shifted(out, group * out_fields * GROUP + part * LANES), seen
                if surfels:
                    found = differentiate_surfel(lanes, (screen, seen), view, camera, bases)
                else:
                    found = differentiate(lanes, (screen, seen), view, bases)
                for i in range(len(found[2])):
                    store(d_pose, i * LANES, load(d_pose, i * LANES) + keep(seen, found[2][i]))
                if with_adam:
                    take_step(lanes, target, (screen, seen), rates, bases, 3 - surfels, found)
                else:
                    write_gradients(target, found[0], found[1], bases)
        store_totals(shifted(pose_gradients, chunk * GROUP), d_pose)

    return kernel
