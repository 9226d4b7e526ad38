"""The loss kernel: colour correction, background, mask, L1 and SSIM, with the gradient of the rendered image.

A work item is a rectangle of pixels. It also reads a margin around them, so that everything in between stays in the
cache. Past the picture's edge, and under the mask, both images count as zero.
"""

from numba.extending import register_jitable

from splatworks.kernels.cpu.lanes import LANES, absolute, keep, lane_numbers, spread
from splatworks.kernels.cpu.memory import (
    Bytes,
    Floats,
    load,
    load3,
    load_bytes,
    load_some_bytes,
    scratch,
    shifted,
    store,
    store_totals,
)
from splatworks.kernels.cpu.tiling import LOSS_HEIGHT, LOSS_WIDTH, TILE
from splatworks.kernels.formulas.primitives import Value, Values
from splatworks.kernels.formulas.similarity import (
    WINDOW,
    WINDOW_RADIUS,
    develop,
    develop_backward,
    loss_backward,
    over_background,
    ssim,
)
from splatworks.kernels.layout import ABSOLUTE_ERROR, COLOR_GRADIENT, COUNTED, LOSS_FIELDS, SIMILARITY, SQUARED_ERROR

TAPS = len(WINDOW)
# Scratch planes share one geometry: the rectangle starts at column MARGIN and row 2 * WINDOW_RADIUS.
MARGIN = 16
STRIDE = LOSS_WIDTH + 2 * MARGIN
PLANE = (LOSS_HEIGHT + 4 * WINDOW_RADIUS) * STRIDE


@register_jitable
def _across(row: Floats, center: int) -> Value:
    total = WINDOW[WINDOW_RADIUS] * load(row, center)
    for i in range(WINDOW_RADIUS):
        total += WINDOW[i] * (load(row, center - WINDOW_RADIUS + i) + load(row, center + WINDOW_RADIUS - i))
    return total


@register_jitable
def _down(plane: Floats, center: int) -> Value:
    total = WINDOW[WINDOW_RADIUS] * load(plane, center)
    for i in range(WINDOW_RADIUS):
        reach = (WINDOW_RADIUS - i) * STRIDE
        total += WINDOW[i] * (load(plane, center - reach) + load(plane, center + reach))
    return total


@register_jitable
def _fraction(plane: Bytes, x: int, y: int, width: int) -> Value:
    """Bytes as values from 0 to 1, and 0 past the end of the row."""
    if x + LANES <= width:
        return load_bytes(plane, y * width + x) * (1 / 255)
    return load_some_bytes(plane, y * width + x, lane_numbers() < width - x) * (1 / 255)


@register_jitable
def _counts(target: Values, x: int, y: int) -> Value:
    _, _, _, mask, has_mask, width, _ = target
    return _fraction(mask, x, y, width) if has_mask else keep(lane_numbers() < width - x, 1.0)


@register_jitable
def _add(sums: Floats, field: int, value: Value) -> None:
    store(sums, field * LANES, load(sums, field * LANES) + value)


@register_jitable
def _gather(planes: Floats, c: int, image: Values, target: Values, color: Floats, box: Values) -> None:
    """Fill three planes: channel `c` as rendered, as photographed, and how much each pixel counts."""
    pixels, pitch, image_plane = image
    rgb, alpha, has_alpha, _, _, width, height = target
    x0, y0, columns, rows = box
    for row in range(rows + 4 * WINDOW_RADIUS):
        y = y0 + row - 2 * WINDOW_RADIUS
        for vector in range((columns + 2 * MARGIN) // LANES):
            x = x0 + vector * LANES - MARGIN
            rendered = photographed = counts = spread(0.0)
            if 0 <= y < height and 0 <= x < width:
                counts = _counts(target, x, y)
                transmittance = load(pixels, 3 * image_plane + y * pitch + x)
                rendered = develop(load3(pixels, y * pitch + x, image_plane), transmittance, color, c)
                photographed = _fraction(rgb, x, c * height + y, width)
                if has_alpha:
                    photographed = over_background(photographed, _fraction(alpha, x, y, width), color, c)
            i = row * STRIDE + vector * LANES
            store(planes, i, counts * rendered)
            store(planes, PLANE + i, counts * photographed)
            store(planes, 2 * PLANE + i, counts)


@register_jitable
def _similarity(planes: Floats, lines: Floats, columns: int, rows: int, sums: Floats) -> None:
    """Sum SSIM over the rectangle, and write its three derivatives, there and around it, to planes 3 to 5."""
    # Output vectors start half a margin out, which covers the window with one vector fewer than a whole margin would.
    for row in range(WINDOW_RADIUS, rows + 3 * WINDOW_RADIUS):
        for vector in range((columns + 2 * MARGIN) // LANES):
            x = y = squares = product = spread(0.0)
            for tap in range(TAPS):
                i = (row + tap - WINDOW_RADIUS) * STRIDE + vector * LANES
                a, b = load(planes, i), load(planes, PLANE + i)
                weighted_a, weighted_b = WINDOW[tap] * a, WINDOW[tap] * b
                x, y = x + weighted_a, y + weighted_b
                squares, product = squares + (weighted_a * a + weighted_b * b), product + weighted_a * b
            store(lines, vector * LANES, x)
            store(lines, STRIDE + vector * LANES, y)
            store(lines, 2 * STRIDE + vector * LANES, squares)
            store(lines, 3 * STRIDE + vector * LANES, product)
        own_row = spread(2 * WINDOW_RADIUS <= row < rows + 2 * WINDOW_RADIUS)
        for vector in range((columns + MARGIN) // LANES):
            column = MARGIN // 2 + vector * LANES
            value, d_mean, d_squares, d_product = ssim(
                _across(lines, column),
                _across(lines, STRIDE + column),
                _across(lines, 2 * STRIDE + column),
                _across(lines, 3 * STRIDE + column),
            )
            i = row * STRIDE + column
            counts, position = load(planes, 2 * PLANE + i), lane_numbers() + (column - MARGIN)
            _add(sums, SIMILARITY, keep((position >= 0.0) & (position < columns), own_row * counts * value))
            store(planes, 3 * PLANE + i, counts * d_mean)
            store(planes, 4 * PLANE + i, counts * d_squares)
            store(planes, 5 * PLANE + i, counts * d_product)


@register_jitable
def _undevelop(image: Values, d_pixels: Floats, color: Floats, box: Values, sums: Floats) -> None:
    """Carry the gradient, in place, from the developed colours back to the rendered colour and transmittance."""
    pixels, pitch, plane = image
    x0, y0, columns, rows = box
    for y in range(y0, y0 + rows):
        for vector in range(columns // LANES):
            i = y * pitch + x0 + vector * LANES
            rgb, transmittance = load3(pixels, i, plane), load(pixels, 3 * plane + i)
            d_pixel, d_matrix = develop_backward(rgb, transmittance, color, load3(d_pixels, i, plane))
            for c in range(len(d_pixel)):
                store(d_pixels, c * plane + i, d_pixel[c])
            for j in range(len(d_matrix)):
                _add(sums, COLOR_GRADIENT + j, d_matrix[j])


def photometric(
    item: int,
    width: int,
    height: int,
    pixels: Floats,
    rgb: Bytes,
    alpha: Bytes,
    has_alpha: int,
    mask: Bytes,
    has_mask: int,
    color: Floats,
    l1_weight: float,
    ssim_weight: float,
    d_pixels: Floats,
    totals: Floats,
) -> None:
    """`color` is a (3, 4) affine matrix followed by the background. `pixels` and `d_pixels` are as in `blend`."""
    planes, lines, sums = scratch(6 * PLANE), scratch(4 * STRIDE), scratch(LOSS_FIELDS * LANES)
    pitch, padded_height = (width + TILE - 1) // TILE * TILE, (height + TILE - 1) // TILE * TILE
    across = (pitch + LOSS_WIDTH - 1) // LOSS_WIDTH
    x0, y0 = item % across * LOSS_WIDTH, item // across * LOSS_HEIGHT
    columns, rows = min(LOSS_WIDTH, pitch - x0), min(LOSS_HEIGHT, padded_height - y0)
    box, plane = (x0, y0, columns, rows), pitch * padded_height
    image, target = (pixels, pitch, plane), (rgb, alpha, has_alpha, mask, has_mask, width, height)
    for field in range(LOSS_FIELDS):
        store(sums, field * LANES, 0.0)
    for c in range(3):
        _gather(planes, c, image, target, color, box)
        _similarity(planes, lines, columns, rows, sums)
        for row in range(rows):
            start = (row + 2 * WINDOW_RADIUS) * STRIDE
            for vector in range((columns + MARGIN) // LANES):
                column = MARGIN // 2 + vector * LANES
                for j in range(3):
                    store(lines, j * STRIDE + column, _down(planes, (3 + j) * PLANE + start + column))
            for vector in range(columns // LANES):
                column = MARGIN + vector * LANES
                rendered, photographed, counts = load3(planes, start + column, PLANE)
                windowed = _across(lines, column), _across(lines, STRIDE + column), _across(lines, 2 * STRIDE + column)
                difference = absolute(rendered - photographed)
                _add(sums, ABSOLUTE_ERROR, difference)
                _add(sums, SQUARED_ERROR, difference * difference)
                _add(sums, COUNTED, counts)
                i = (y0 + row) * pitch + x0 + vector * LANES
                gradient = loss_backward(rendered, photographed, windowed, spread(l1_weight), spread(ssim_weight))
                store(d_pixels, c * plane + i, counts * gradient)
    _undevelop(image, d_pixels, color, box, sums)
    store_totals(shifted(totals, item * LOSS_FIELDS), sums)
