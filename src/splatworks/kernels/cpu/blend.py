"""Kernels over tiles, one pixel to a lane: blending and its backward pass.

A tile's pixels are kept block by block. Each splat has a 64-bit mask of the blocks that its ellipse reaches and that
still let light through, and the only loop with an unpredictable length is the one over that mask's bits. The forward
pass leaves a list of *visits* for the backward pass, which also runs front to back: a slot, and a mask of only those
blocks in which a pixel was drawn.

Images are planes padded to whole tiles: for surfels their median and shape, then the channels and the transmittance.
"""

from collections.abc import Callable

from numba.extending import register_jitable

from splatworks.kernels.cpu.binning import SLOT_MASK
from splatworks.kernels.cpu.lanes import (
    LANES,
    count_bits,
    keep,
    lane_numbers,
    lowest_bit,
    spread,
    to_ints,
    true_lanes,
    without_lowest_bit,
)
from splatworks.kernels.cpu.memory import (
    Bytes,
    Floats,
    Ints,
    Longs,
    copy4,
    load,
    load3,
    prefetch,
    scratch,
    scratch_ints,
    shifted,
    store,
    store_ints,
    store_totals,
    transpose,
)
from splatworks.kernels.cpu.tiling import BLOCK, TILE
from splatworks.kernels.formulas.compositing import alpha_of, blend, blend_backward, is_drawn
from splatworks.kernels.formulas.coverage import cells_between, cells_in_row
from splatworks.kernels.formulas.gaussian import add_moments, anchor, half_extents, sample
from splatworks.kernels.formulas.primitives import Values, floor
from splatworks.kernels.formulas.splatwise import get3
from splatworks.kernels.formulas.surfel import (
    add_shape,
    add_shape_sums,
    add_stretched_moments,
    meet,
    next_median,
    own_footprint,
    read_disc,
    shape_gains,
)
from splatworks.kernels.formulas.vectors import uniform3
from splatworks.kernels.layout import (
    CHANNELS,
    COLOR,
    DEPTH,
    GROUP,
    MEDIAN,
    MOMENTS,
    RECORD,
    SCREEN_FIELDS,
    SHAPE_SUMS,
    SPARE,
    WEIGHT,
)

PIXELS = TILE * TILE
PLANE = PIXELS + 16  # floats; without the gap, a pixel's values would all fall in one set of the cache
BLOCK_PIXELS = BLOCK * BLOCK
ACROSS = TILE // BLOCK
RECHECK = 128  # blocks drawn between looks at which are covered; a look costs about as much as eight
AHEAD = 8  # visits between asking for a record and using it


@register_jitable
def _start_tile(positions: Floats, transmittance: Floats, width: int, height: int) -> None:
    """Write pixel centres, x then y. Pixels past the picture's edge start covered, so that nothing is drawn there."""
    for block in range(ACROSS * ACROSS):
        for part in range(BLOCK_PIXELS // LANES):
            number = lane_numbers() + part * LANES
            row = floor(number * (1 / BLOCK))
            x, y = number - BLOCK * row + (block % ACROSS * BLOCK + 0.5), row + (block // ACROSS * BLOCK + 0.5)
            i = block * BLOCK_PIXELS + part * LANES
            store(positions, i, x)
            store(positions, PLANE + i, y)
            store(transmittance, i, keep((x < width) & (y < height), 1.0))


@register_jitable
def _exchange(blocks: Floats, corner: Floats, planes: int, columns: int, rows: int, into_image: bool) -> None:
    """Copy planes of one tile between block order and an image of so many tiles, from the tile's `corner` on."""
    for plane in range(planes):
        for y in range(TILE):
            in_image = (plane * rows * TILE + y) * columns * TILE
            in_blocks = plane * PLANE + y // BLOCK * ACROSS * BLOCK_PIXELS + y % BLOCK * BLOCK
            for x in range(ACROSS):
                if into_image:
                    copy4(corner, in_image + x * BLOCK, blocks, in_blocks + x * BLOCK_PIXELS)
                else:
                    copy4(blocks, in_blocks + x * BLOCK_PIXELS, corner, in_image + x * BLOCK)


@register_jitable
def _block_masks(footprints: Floats, x0: int, y0: int, halves: Ints) -> None:
    """For a table of one group's footprints, the low and then the high 32 bits of their masks."""
    for part in range(GROUP // LANES):
        lanes = shifted(footprints, part * LANES), None
        x, y, p = get3(lanes, 0)
        footprint = (x - x0, y - y0, p, *get3(lanes, 3))
        extents = half_extents(footprint)
        top, bottom = cells_between(footprint[1] - extents[1], footprint[1] + extents[1], BLOCK, TILE)
        for half in range(2):
            bits = to_ints(0.0)
            for i in range(ACROSS // 2):
                row = spread(half * ACROSS // 2 + i)
                first, end = cells_in_row(footprint, extents, row, (BLOCK, BLOCK), TILE)
                reached = to_ints(keep((top <= row) & (row < bottom), 1.0))
                bits = bits | ((reached << to_ints(end)) - (reached << to_ints(first))) << i * ACROSS
            store_ints(halves, half * GROUP + part * LANES, bits)


@register_jitable
def _open_blocks(transmittance: Floats, min_transmittance: float) -> int:
    blocks = 0
    for block in range(ACROSS * ACROSS):
        lanes = 0
        for part in range(BLOCK_PIXELS // LANES):
            lanes |= true_lanes(load(transmittance, block * BLOCK_PIXELS + part * LANES) > min_transmittance)
        blocks |= (lanes != 0) << block
    return blocks


@register_jitable
def _anchored(record: Floats, camera: Floats, surfels: int, x0: int, y0: int) -> Values:
    footprint = uniform3(record, 0, 1) + uniform3(record, 3, 1)
    if surfels:
        footprint = own_footprint(footprint, read_disc(record, camera))
    return anchor(footprint, spread(x0), spread(y0))


@register_jitable
def _shape(pixels: Floats, i: int) -> Values:
    return load3(pixels, DEPTH * PLANE + i, PLANE) + load3(pixels, (DEPTH + 3) * PLANE + i, PLANE)


def forward(channels: int, surfels: int = 0) -> Callable[..., None]:
    first = COLOR * surfels
    last = first + channels

    def kernel(
        item: int,
        tile_order: Ints,
        width: int,
        height: int,
        min_transmittance: float,
        tile_starts: Longs,
        entries: Longs,
        owners: Ints,
        records: Floats,
        features: Floats,
        feature_stride: int,
        camera: Floats,
        image: Floats,
        visit_slots: Ints,
        visit_masks: Longs,
        visit_ends: Longs,
    ) -> None:
        positions, pixels, color = scratch(2 * PLANE), scratch((last + 1) * PLANE), scratch(channels * LANES)
        gathered, table, halves = scratch(GROUP * RECORD), scratch(RECORD * GROUP), scratch_ints(2 * GROUP)
        tile, columns, rows = tile_order[item], (width + TILE - 1) // TILE, (height + TILE - 1) // TILE
        x0, y0 = tile % columns * TILE, tile // columns * TILE
        colors, transmittance = shifted(pixels, first * PLANE), shifted(pixels, last * PLANE)
        _start_tile(positions, transmittance, width - x0, height - y0)
        for i in range(last * PLANE // LANES):
            store(pixels, i * LANES, 0.0)

        batch, end = tile_starts[tile], tile_starts[tile + 1]
        visits, open_blocks, unchecked = batch, -1, RECHECK
        while batch < end:
            if unchecked >= RECHECK:
                open_blocks, unchecked = _open_blocks(transmittance, min_transmittance), 0
                if open_blocks == 0:
                    break
            for j in range(GROUP):
                record = shifted(records, owners[entries[min(batch + j, end - 1)] & SLOT_MASK] * RECORD)
                prefetch(records, owners[entries[min(batch + GROUP + j, end - 1)] & SLOT_MASK] * RECORD)
                for part in range(RECORD // LANES):
                    store(gathered, j * RECORD + part * LANES, load(record, part * LANES))
            transpose(table, gathered)
            _block_masks(table, x0, y0, halves)
            first_visit = visits
            for j in range(min(GROUP, end - batch)):
                mask = (halves[GROUP + j] << 32 | halves[j] & 0xFFFFFFFF) & open_blocks
                visit_slots[visits], visit_masks[visits] = entries[batch + j] & SLOT_MASK, mask
                visits, unchecked = visits + (mask != 0), unchecked + count_bits(mask)
            batch += GROUP

            for visit in range(first_visit, visits):
                splat, mask = owners[visit_slots[visit]], visit_masks[visit]
                anchored = _anchored(shifted(records, splat * RECORD), camera, surfels, x0, y0)
                if surfels:
                    disc = read_disc(shifted(records, splat * RECORD), camera)
                for c in range(channels):
                    store(color, c * LANES, features[splat * feature_stride + c])
                drawn = 0
                while mask:
                    for part in range(BLOCK_PIXELS // LANES):
                        i = lowest_bit(mask) * BLOCK_PIXELS + part * LANES
                        log2_alpha, u, v = sample(anchored, load(positions, i), load(positions, PLANE + i))
                        if surfels:
                            log2_alpha, stretch = meet(disc, anchored[5], u, v)
                        ahead = load(transmittance, i)
                        weight, behind = blend(alpha_of(log2_alpha, ahead, min_transmittance), ahead)
                        store(transmittance, i, behind)
                        drawn |= (true_lanes(is_drawn(log2_alpha, ahead, min_transmittance)) != 0) << lowest_bit(mask)
                        for c in range(channels):
                            store(colors, c * PLANE + i, load(colors, c * PLANE + i) + weight * load(color, c * LANES))
                        if surfels:
                            at = MEDIAN * PLANE + i
                            store(pixels, at, next_median(load(pixels, at), disc, stretch, weight, ahead))
                            shape = add_shape(_shape(pixels, i), disc, stretch, weight)
                            for c in range(len(shape)):
                                store(pixels, (DEPTH + c) * PLANE + i, shape[c])
                    mask = without_lowest_bit(mask)
                visit_masks[visit] = drawn
        visit_ends[tile] = visits
        _exchange(pixels, shifted(image, y0 * columns * TILE + x0), last + 1, columns, rows, True)

    return kernel


def backward(channels: int, surfels: int = 0) -> Callable[..., None]:
    first = COLOR * surfels
    last = first + channels

    def kernel(
        item: int,
        tile_order: Ints,
        width: int,
        height: int,
        min_transmittance: float,
        tile_starts: Longs,
        owners: Ints,
        records: Floats,
        features: Floats,
        feature_stride: int,
        camera: Floats,
        image: Floats,
        visit_slots: Ints,
        visit_masks: Longs,
        visit_ends: Longs,
        d_image: Floats,
        slot_gradients: Floats,
        touched: Bytes,
    ) -> None:
        positions, pixels = scratch(2 * PLANE), scratch((last + 1) * PLANE)
        d_pixels, color, sums = scratch((last + 1) * PLANE), scratch(channels * LANES), scratch(GROUP * LANES)
        tile = tile_order[item]
        start, end = tile_starts[tile], visit_ends[tile]
        if start == end:
            return
        columns, rows = (width + TILE - 1) // TILE, (height + TILE - 1) // TILE
        x0, y0 = tile % columns * TILE, tile // columns * TILE
        _exchange(pixels, shifted(image, y0 * columns * TILE + x0), last + 1, columns, rows, False)
        _exchange(d_pixels, shifted(d_image, y0 * columns * TILE + x0), last + 1, columns, rows, False)
        # The outputs are not needed again, so two of their planes are reused.
        remaining, transmittance = pixels, shifted(pixels, PLANE)
        for vector in range(PIXELS // LANES):
            total = spread(0.0)
            for c in range(DEPTH * surfels, last + 1):  # the median has no gradient
                total += load(pixels, c * PLANE + vector * LANES) * load(d_pixels, c * PLANE + vector * LANES)
            store(remaining, vector * LANES, total)
        _start_tile(positions, transmittance, width - x0, height - y0)

        for visit in range(start, end):
            upcoming = visit_slots[min(visit + AHEAD, end - 1)]
            prefetch(records, owners[upcoming] * RECORD)
            prefetch(slot_gradients, upcoming * SCREEN_FIELDS)
            slot, mask = visit_slots[visit], visit_masks[visit]
            splat = owners[slot]
            anchored = _anchored(shifted(records, splat * RECORD), camera, surfels, x0, y0)
            if surfels:
                disc = read_disc(shifted(records, splat * RECORD), camera)
            for c in range(channels):
                store(color, c * LANES, features[splat * feature_stride + c])
            for field in range(SCREEN_FIELDS):
                store(sums, field * LANES, 0.0)
            zero = spread(0.0)
            moments = shape_sums = zero, zero, zero, zero, zero, zero
            while mask:
                for part in range(BLOCK_PIXELS // LANES):
                    i = lowest_bit(mask) * BLOCK_PIXELS + part * LANES
                    log2_alpha, u, v = sample(anchored, load(positions, i), load(positions, PLANE + i))
                    own = zero
                    if surfels:
                        log2_alpha, stretch = meet(disc, anchored[5], u, v)
                        gains = shape_gains(disc, stretch, _shape(d_pixels, i))
                        own = gains[0]
                    ahead = load(transmittance, i)
                    alpha = alpha_of(log2_alpha, ahead, min_transmittance)
                    weight, behind = blend(alpha, ahead)
                    for c in range(channels):
                        d_pixel = load(d_pixels, (first + c) * PLANE + i)
                        own += d_pixel * load(color, c * LANES)
                        store(sums, (CHANNELS + c) * LANES, load(sums, (CHANNELS + c) * LANES) + weight * d_pixel)
                    d_ln_alpha, rest = blend_backward(log2_alpha, alpha, own * weight, load(remaining, i))
                    store(remaining, i, rest)
                    store(transmittance, i, behind)
                    if surfels:
                        moments = add_stretched_moments(moments, d_ln_alpha, u, v, stretch)
                        met = u, v, stretch, weight
                        shape_sums = add_shape_sums(shape_sums, disc, met, gains, _shape(d_pixels, i), d_ln_alpha)
                    else:
                        moments = add_moments(moments, d_ln_alpha, u, v)
                    store(sums, WEIGHT * LANES, load(sums, WEIGHT * LANES) + weight)
                mask = without_lowest_bit(mask)
            for m in range(len(moments)):
                store(sums, (MOMENTS + m) * LANES, moments[m])
            if surfels:
                for m in range(SCREEN_FIELDS - SHAPE_SUMS):
                    store(sums, (SHAPE_SUMS + m) * LANES, shape_sums[m])
                store(sums, SPARE * LANES, shape_sums[-1])
            store_totals(shifted(slot_gradients, slot * SCREEN_FIELDS), sums)
            touched[slot] = 1

    return kernel
