"""Blending and its backward pass, with one warp to a tile.

The tile's pixels live in the warp's registers, so sums over them are shuffles and need no shared memory. The next
splat is loaded while the present one is blended.
"""

import triton
import triton.language as tl

from splatworks.kernels import layout
from splatworks.kernels.gpu.bound import bound, constant, device_function
from splatworks.kernels.gpu.splats import RECORD, SCREEN_FIELDS, TILE_HEIGHT, TILE_WIDTH

BATCH = constant(16)  # splats between checks of whether the tile is covered
WARP = constant(32)
MEDIAN, DEPTH, COLOR = constant(layout.MEDIAN), constant(layout.DEPTH), constant(layout.COLOR)
# The order in which `backward` lists its sums.
assert (layout.MOMENTS, layout.WEIGHT, layout.SPARE, layout.CHANNELS, layout.SHAPE_SUMS) == (0, 6, 7, 8, 11)

anchor, sample, add_moments = bound.anchor, bound.sample, bound.add_moments
alpha_of, blend, blend_backward = bound.alpha_of, bound.blend, bound.blend_backward
read_disc, own_footprint, meet = bound.read_disc, bound.own_footprint, bound.meet
add_shape, next_median, shape_gains = bound.add_shape, bound.next_median, bound.shape_gains
add_stretched_moments, add_shape_sums = bound.add_stretched_moments, bound.add_shape_sums


@device_function
def _pixels(width, height):
    """The tile's corner, its pixel centres counted from there, their offsets in a plane, and which are inside."""
    columns = (width + TILE_WIDTH - 1) // TILE_WIDTH
    x0 = tl.program_id(0) % columns * TILE_WIDTH
    y0 = tl.program_id(0) // columns * TILE_HEIGHT
    number = tl.arange(0, TILE_WIDTH * TILE_HEIGHT)
    x = number % TILE_WIDTH
    y = number // TILE_WIDTH
    inside = (x0 + x < width) & (y0 + y < height)
    return (x0 * 1.0, y0 * 1.0), x + 0.5, y + 0.5, (y0 + y) * width + x0 + x, inside


@device_function
def _owner(owners, entry, end):
    return tl.load(owners + tl.minimum(entry, end - 1)).to(tl.int64)


@device_function
def _splat(splat, source, COUNT: tl.constexpr, SURFELS: tl.constexpr):
    """Its footprint, its channels, and its disc if it has one."""
    records, features, feature_stride, camera = source
    footprint = ()
    for i in tl.static_range(6):
        footprint = footprint + (tl.load(records + splat * RECORD + i),)
    color = ()
    for c in tl.static_range(COUNT):
        color = color + (tl.load(features + splat * feature_stride + c),)
    disc = ()
    if SURFELS:
        disc = read_disc(records + splat * RECORD, camera)
        footprint = own_footprint(footprint, disc)
    return footprint, color, disc


@device_function
def _in_lanes(values):
    """Lane i gets the sum of `values[i]` over the tile. Each round halves the values that a lane still carries, so all
    sums together take about as many shuffles as three would alone."""
    lane, carried = tl.arange(0, WARP), ()
    for i in tl.static_range(len(values)):
        carried = carried + (tl.sum(tl.reshape(values[i], (TILE_WIDTH * TILE_HEIGHT // WARP, WARP)), 0),)
    for bit in tl.static_range(5):
        is_upper, partner, fewer = (lane & (1 << bit)) != 0, lane ^ (1 << bit), ()
        for i in tl.static_range(0, len(carried), 2):
            if i + 1 < len(carried):
                kept, sent = (
                    tl.where(is_upper, carried[i + 1], carried[i]),
                    tl.where(is_upper, carried[i], carried[i + 1]),
                )
            else:
                kept, sent = carried[i], carried[i]
            fewer = fewer + (kept + tl.gather(sent, partner, 0),)
        carried = fewer
    return carried[0]


@triton.jit(do_not_specialize=["width", "height"])
def forward(
    width, height, min_transmittance, tile_starts, owners, records, features, feature_stride, camera, image, visit_ends,
    COUNT: tl.constexpr, SURFELS: tl.constexpr,
):  # fmt: skip
    source = records, features, feature_stride, camera
    corner, x, y, offset, inside = _pixels(width, height)
    entry = tl.load(tile_starts + tl.program_id(0))
    end = tl.load(tile_starts + tl.program_id(0) + 1)
    transmittance = tl.where(inside, 1.0, 0.0)
    median = tl.zeros_like(transmittance)
    pixel, shape = (), (median, median, median, median, median, median)
    for _ in tl.static_range(COUNT):
        pixel = pixel + (median,)
    if entry < end:
        footprint, color, disc = _splat(_owner(owners, entry, end), source, COUNT, SURFELS)
        upcoming = _owner(owners, entry + 1, end)
        while (entry < end) & (tl.max(transmittance) > min_transmittance):
            stop = tl.minimum(entry + BATCH, end)
            while entry < stop:
                next_footprint, next_color, next_disc = _splat(upcoming, source, COUNT, SURFELS)
                upcoming = _owner(owners, entry + 2, end)
                log2_alpha, u, v = sample(anchor(footprint, corner[0], corner[1]), x, y)
                if SURFELS:
                    log2_alpha, stretch = meet(disc, footprint[5], u, v)
                weight, behind = blend(alpha_of(log2_alpha, transmittance, min_transmittance), transmittance)
                if SURFELS:
                    median = next_median(median, disc, stretch, weight, transmittance)
                    shape = add_shape(shape, disc, stretch, weight)
                blended = ()
                for c in tl.static_range(COUNT):
                    blended = blended + (pixel[c] + weight * color[c],)
                pixel, transmittance, footprint, color, disc = blended, behind, next_footprint, next_color, next_disc
                entry += 1
    tl.store(visit_ends + tl.program_id(0), entry)
    plane = width.to(tl.int64) * height
    if SURFELS:
        tl.store(image + MEDIAN * plane + offset, median, mask=inside)
        for c in tl.static_range(6):
            tl.store(image + (DEPTH + c) * plane + offset, shape[c], mask=inside)
        image += COLOR * plane
    for c in tl.static_range(COUNT):
        tl.store(image + c * plane + offset, pixel[c], mask=inside)
    tl.store(image + COUNT * plane + offset, transmittance, mask=inside)


@triton.jit(do_not_specialize=["width", "height"])
def backward(
    width, height, min_transmittance, tile_starts, owners, records, features, feature_stride, camera, image, visit_ends,
    d_image, screen, COUNT: tl.constexpr, SURFELS: tl.constexpr,
):  # fmt: skip
    """Add each splat's sums over the tile to its row of `screen`, (N, SCREEN_FIELDS), with one atomic instruction."""
    entry = tl.load(tile_starts + tl.program_id(0))
    end = tl.load(visit_ends + tl.program_id(0))
    if entry < end:
        corner, x, y, offset, inside = _pixels(width, height)
        plane = width.to(tl.int64) * height
        transmittance = tl.where(inside, 1.0, 0.0)
        remaining = tl.zeros_like(transmittance)
        d_pixel, d_shape, source = (), (), (records, features, feature_stride, camera)
        if SURFELS:
            for c in tl.static_range(6):
                d_shape = d_shape + (tl.load(d_image + (DEPTH + c) * plane + offset, mask=inside, other=0.0),)
                remaining += d_shape[c] * tl.load(image + (DEPTH + c) * plane + offset, mask=inside, other=0.0)
            offset = offset + COLOR * plane
        for c in tl.static_range(COUNT + 1):
            d_pixel = d_pixel + (tl.load(d_image + c * plane + offset, mask=inside, other=0.0),)
            remaining += d_pixel[c] * tl.load(image + c * plane + offset, mask=inside, other=0.0)
        splat = _owner(owners, entry, end)
        footprint, color, disc = _splat(splat, source, COUNT, SURFELS)
        upcoming = _owner(owners, entry + 1, end)
        field = tl.arange(0, WARP)
        while entry < end:
            next_footprint, next_color, next_disc = _splat(upcoming, source, COUNT, SURFELS)
            later = _owner(owners, entry + 2, end)
            log2_alpha, u, v = sample(anchor(footprint, corner[0], corner[1]), x, y)
            if SURFELS:
                log2_alpha, stretch = meet(disc, footprint[5], u, v)
            alpha = alpha_of(log2_alpha, transmittance, min_transmittance)
            weight, transmittance = blend(alpha, transmittance)
            if tl.max(weight.to(tl.int32, bitcast=True)) > 0:  # one instruction, unlike a maximum of floats
                own = d_pixel[0] * color[0]
                for c in tl.static_range(1, COUNT):
                    own += d_pixel[c] * color[c]
                if SURFELS:
                    gains = shape_gains(disc, stretch, d_shape)
                    own += gains[0]
                d_ln_alpha, remaining = blend_backward(log2_alpha, alpha, own * weight, remaining)
                nothing = -0.0, -0.0, -0.0, -0.0, -0.0, -0.0  # adding to it compiles to nothing
                if SURFELS:
                    met = u, v, stretch, weight
                    more = add_shape_sums(nothing, disc, met, gains, d_shape, d_ln_alpha)
                    sums = add_stretched_moments(nothing, d_ln_alpha, u, v, stretch) + (weight, more[5])
                else:
                    sums = add_moments(nothing, d_ln_alpha, u, v) + (weight, tl.zeros_like(weight))
                for c in tl.static_range(COUNT):
                    sums = sums + (weight * d_pixel[c],)
                if SURFELS:
                    sums = sums + (more[0], more[1], more[2], more[3], more[4])
                row = screen + splat * SCREEN_FIELDS + field
                tl.atomic_add(row, _in_lanes(sums), mask=field < len(sums), sem="relaxed")
            splat, upcoming, footprint, color, disc = upcoming, later, next_footprint, next_color, next_disc
            entry += 1
