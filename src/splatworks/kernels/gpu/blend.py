"""Blending and its backward pass, with one warp to a tile.

The tile's pixels live in the warp's registers, so sums over them are shuffles and need no shared memory. The next
splat is loaded while the present one is blended.
"""

import triton
import triton.language as tl

from splatworks.kernels import layout
from splatworks.kernels.gpu.bound import as_vector, bound, constant, device_function, totals
from splatworks.kernels.gpu.splats import CHANNELS, RECORD, SCREEN_FIELDS, TILE_HEIGHT, TILE_WIDTH

BATCH = constant(16)  # splats between checks of whether the tile is covered
WARP = constant(32)
assert (layout.MOMENTS, layout.WEIGHT, layout.CHANNELS) == (0, 6, 8)  # the order in which `backward` lists its sums

anchor, sample, add_moments = bound.anchor, bound.sample, bound.add_moments
alpha_of, blend, blend_backward = bound.alpha_of, bound.blend, bound.blend_backward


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
def _splat(splat, records, features, feature_stride, COUNT: tl.constexpr):
    footprint = ()
    for i in tl.static_range(6):
        footprint = footprint + (tl.load(records + splat * RECORD + i),)
    color = ()
    for c in tl.static_range(COUNT):
        color = color + (tl.load(features + splat * feature_stride + c),)
    return footprint, color


@triton.jit(do_not_specialize=["width", "height"])
def forward(
    width, height, min_transmittance, tile_starts, owners, records, features, feature_stride, image, visit_ends,
    COUNT: tl.constexpr,
):  # fmt: skip
    corner, x, y, offset, inside = _pixels(width, height)
    entry = tl.load(tile_starts + tl.program_id(0))
    end = tl.load(tile_starts + tl.program_id(0) + 1)
    transmittance = tl.where(inside, 1.0, 0.0)
    pixel = ()
    for _ in tl.static_range(COUNT):
        pixel = pixel + (tl.zeros_like(transmittance),)
    if entry < end:
        footprint, color = _splat(_owner(owners, entry, end), records, features, feature_stride, COUNT)
        upcoming = _owner(owners, entry + 1, end)
        while (entry < end) & (tl.max(transmittance) > min_transmittance):
            stop = tl.minimum(entry + BATCH, end)
            while entry < stop:
                next_footprint, next_color = _splat(upcoming, records, features, feature_stride, COUNT)
                upcoming = _owner(owners, entry + 2, end)
                log2_alpha, _u, _v = sample(anchor(footprint, corner[0], corner[1]), x, y)
                weight, transmittance = blend(alpha_of(log2_alpha, transmittance, min_transmittance), transmittance)
                blended = ()
                for c in tl.static_range(COUNT):
                    blended = blended + (pixel[c] + weight * color[c],)
                pixel, footprint, color = blended, next_footprint, next_color
                entry += 1
    tl.store(visit_ends + tl.program_id(0), entry)
    plane = width.to(tl.int64) * height
    for c in tl.static_range(COUNT):
        tl.store(image + c * plane + offset, pixel[c], mask=inside)
    tl.store(image + COUNT * plane + offset, transmittance, mask=inside)


@triton.jit(do_not_specialize=["width", "height"])
def backward(
    width, height, min_transmittance, tile_starts, owners, records, features, feature_stride, image, visit_ends,
    d_image, screen, COUNT: tl.constexpr,
):  # fmt: skip
    """Add each splat's sums over the tile to its row of `screen`, (N, SCREEN_FIELDS), with one atomic instruction."""
    entry = tl.load(tile_starts + tl.program_id(0))
    end = tl.load(visit_ends + tl.program_id(0))
    if entry < end:
        corner, x, y, offset, inside = _pixels(width, height)
        plane = width.to(tl.int64) * height
        transmittance = tl.where(inside, 1.0, 0.0)
        remaining = tl.zeros_like(transmittance)
        d_pixel = ()
        for c in tl.static_range(COUNT + 1):
            d_pixel = d_pixel + (tl.load(d_image + c * plane + offset, mask=inside, other=0.0),)
            remaining += d_pixel[c] * tl.load(image + c * plane + offset, mask=inside, other=0.0)
        splat = _owner(owners, entry, end)
        footprint, color = _splat(splat, records, features, feature_stride, COUNT)
        upcoming = _owner(owners, entry + 1, end)
        field = tl.arange(0, WARP)
        while entry < end:
            next_footprint, next_color = _splat(upcoming, records, features, feature_stride, COUNT)
            later = _owner(owners, entry + 2, end)
            log2_alpha, u, v = sample(anchor(footprint, corner[0], corner[1]), x, y)
            alpha = alpha_of(log2_alpha, transmittance, min_transmittance)
            weight, transmittance = blend(alpha, transmittance)
            total_weight = tl.sum(weight)
            if total_weight > 0.0:
                own = d_pixel[0] * color[0]
                for c in tl.static_range(1, COUNT):
                    own += d_pixel[c] * color[c]
                d_ln_alpha, remaining = blend_backward(log2_alpha, alpha, own * weight, remaining)
                # Adding to -0.0 changes nothing, so it compiles to nothing.
                sums = totals(add_moments((-0.0, -0.0, -0.0, -0.0, -0.0, -0.0), d_ln_alpha, u, v))
                sums = sums + (total_weight, 0.0)
                for c in tl.static_range(COUNT):
                    sums = sums + (tl.sum(weight * d_pixel[c]),)
                row = screen + splat * SCREEN_FIELDS + field
                tl.atomic_add(row, as_vector(sums, WARP), mask=field < CHANNELS + COUNT, sem="relaxed")
            splat, upcoming, footprint, color = upcoming, later, next_footprint, next_color
            entry += 1
