"""The loss kernel: colour correction, background, mask, L1 and SSIM, with the gradient of the rendered image.

A work item is a rectangle of pixels. It also reads a margin around them, so that everything in between stays in the
cache. Past the picture's edge, and under the mask, both images count as zero.
"""

from collections.abc import Callable

from numba.extending import register_jitable

from splatworks.kernels.cpu.lanes import LANES, absolute, keep, lane_numbers, spread
from splatworks.kernels.cpu.memory import (
    Bytes,
    Floats,
    load,
    load3,
    load_bytes,
    load_some_bytes,
    prefetch,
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

# Scratch planes share one geometry: the rectangle starts at column MARGIN and row 2 * WINDOW_RADIUS. A filter across
# leaves its result half a margin to the left, which covers the window with one vector fewer and keeps stores aligned.
MARGIN = 16
STRIDE = LOSS_WIDTH + 2 * MARGIN
BAND = 4  # rows that `_down` filters together, to share their loads and products
SPARE_ROWS = -2 * WINDOW_RADIUS % BAND  # round the rows that have an SSIM up to whole bands
PLANE = (LOSS_HEIGHT + 4 * WINDOW_RADIUS + SPARE_ROWS) * STRIDE
LINES = BAND * STRIDE
AHEAD = 3  # rows between asking for pixels and using them


@register_jitable
def _across(row: Floats, at: int) -> Value:
    """The window's mean around the pixels half a margin to the right of `at`."""
    center = at + MARGIN // 2
    total = WINDOW[WINDOW_RADIUS] * load(row, center)
    for i in range(WINDOW_RADIUS):
        total += WINDOW[i] * (load(row, center - WINDOW_RADIUS + i) + load(row, center + WINDOW_RADIUS - i))
    return total


def _down(value: Callable[[Floats, int], Value]) -> Callable[[Floats, Floats, int], None]:
    """Make a filter down the columns of `value(plane, index)`, for the band of rows that `plane` points at."""

    @register_jitable
    def mean(plane: Floats, center: int) -> Value:
        total = WINDOW[WINDOW_RADIUS] * value(plane, center)
        for i in range(WINDOW_RADIUS):
            reach = (WINDOW_RADIUS - i) * STRIDE
            total += WINDOW[i] * (value(plane, center - reach) + value(plane, center + reach))
        return total

    @register_jitable
    def band(lines: Floats, plane: Floats, columns: int) -> None:
        for vector in range(columns // LANES):
            top = shifted(plane, vector * LANES)
            means = mean(top, 0), mean(top, STRIDE), mean(top, 2 * STRIDE), mean(top, 3 * STRIDE)
            for row in range(BAND):
                store(lines, row * STRIDE + vector * LANES, means[row])

    return band


@register_jitable
def _squares(planes: Floats, i: int) -> Value:
    x, y = load(planes, i), load(planes, PLANE + i)
    return x * x + y * y


@register_jitable
def _product(planes: Floats, i: int) -> Value:
    return load(planes, i) * load(planes, PLANE + i)


_values_down, _squares_down, _products_down = _down(load), _down(_squares), _down(_product)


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
    for row in range(rows + 4 * WINDOW_RADIUS + SPARE_ROWS):
        y = y0 + row - 2 * WINDOW_RADIUS
        for vector in range((columns + 2 * MARGIN) // LANES):
            x = x0 + vector * LANES - MARGIN
            rendered = photographed = counts = spread(0.0)
            if 0 <= y < height and 0 <= x < width:
                counts = _counts(target, x, y)
                prefetch(rgb, (c * height + y + AHEAD) * width + x)
                if c == 0:
                    for j in range(4):
                        prefetch(pixels, j * image_plane + (y + AHEAD) * pitch + x)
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
    similarity = spread(0.0)
    for band in range((rows + 2 * WINDOW_RADIUS + SPARE_ROWS) // BAND):
        top = WINDOW_RADIUS + band * BAND
        for j in range(2):
            _values_down(shifted(lines, j * LINES), shifted(planes, j * PLANE + top * STRIDE), columns + 2 * MARGIN)
        _squares_down(shifted(lines, 2 * LINES), shifted(planes, top * STRIDE), columns + 2 * MARGIN)
        _products_down(shifted(lines, 3 * LINES), shifted(planes, top * STRIDE), columns + 2 * MARGIN)
        for row in range(BAND):
            own_row = spread(2 * WINDOW_RADIUS <= top + row < rows + 2 * WINDOW_RADIUS)
            for vector in range((columns + MARGIN) // LANES):
                at = row * STRIDE + vector * LANES
                x, y = _across(lines, at), _across(lines, LINES + at)
                value, d_mean, d_squares, d_product = ssim(
                    x, y, _across(lines, 2 * LINES + at), _across(lines, 3 * LINES + at)
                )
                i, position = top * STRIDE + at, lane_numbers() + (vector * LANES - MARGIN // 2)
                counts = load(planes, 2 * PLANE + i + MARGIN // 2)
                similarity += keep((position >= 0.0) & (position < columns), own_row * counts * value)
                store(planes, 3 * PLANE + i, counts * d_mean)
                store(planes, 4 * PLANE + i, counts * d_squares)
                store(planes, 5 * PLANE + i, counts * d_product)
    _add(sums, SIMILARITY, similarity)


@register_jitable
def _differentiate(
    planes: Floats, lines: Floats, d_plane: Floats, pitch: int, box: Values, weights: Values, sums: Floats
) -> None:
    """Sum one channel's errors over the rectangle, and write its gradient there."""
    x0, y0, columns, rows = box
    for band in range(rows // BAND):
        start = (band * BAND + 2 * WINDOW_RADIUS) * STRIDE
        for j in range(3):
            _values_down(shifted(lines, j * LINES), shifted(planes, (3 + j) * PLANE + start), columns + MARGIN)
        for row in range(BAND):
            for vector in range(columns // LANES):
                at = row * STRIDE + vector * LANES
                rendered, photographed, counts = load3(planes, start + at + MARGIN, PLANE)
                windowed = _across(lines, at), _across(lines, LINES + at), _across(lines, 2 * LINES + at)
                difference = absolute(rendered - photographed)
                _add(sums, ABSOLUTE_ERROR, difference)
                _add(sums, SQUARED_ERROR, difference * difference)
                _add(sums, COUNTED, counts)
                gradient = loss_backward(rendered, photographed, windowed, *weights)
                store(d_plane, (y0 + band * BAND + row) * pitch + x0 + vector * LANES, counts * gradient)


@register_jitable
def _clear_padding(d_pixels: Floats, pitch: int, padded_height: int, box: Values) -> None:
    """Zero what a work item has to the right of its rectangle and below it."""
    x0, y0, columns, rows = box
    for plane in range(4):
        for y in range(y0, min(y0 + LOSS_HEIGHT, padded_height)):
            for vector in range(columns // LANES if y < y0 + rows else 0, min(LOSS_WIDTH, pitch - x0) // LANES):
                store(d_pixels, (plane * padded_height + y) * pitch + x0 + vector * LANES, 0.0)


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
    planes, lines, sums = scratch(6 * PLANE), scratch(4 * LINES), scratch(LOSS_FIELDS * LANES)
    pitch, padded_height = (width + TILE - 1) // TILE * TILE, (height + TILE - 1) // TILE * TILE
    across = (pitch + LOSS_WIDTH - 1) // LOSS_WIDTH
    x0, y0 = item % across * LOSS_WIDTH, item // across * LOSS_HEIGHT
    columns, rows = min(LOSS_WIDTH, width + -width % MARGIN - x0), min(LOSS_HEIGHT, height + -height % BAND - y0)
    box, plane = (x0, y0, columns, rows), pitch * padded_height
    image, target = (pixels, pitch, plane), (rgb, alpha, has_alpha, mask, has_mask, width, height)
    for field in range(LOSS_FIELDS):
        store(sums, field * LANES, 0.0)
    for c in range(3):
        _gather(planes, c, image, target, color, box)
        _similarity(planes, lines, columns, rows, sums)
        weights = spread(l1_weight), spread(ssim_weight)
        _differentiate(planes, lines, shifted(d_pixels, c * plane), pitch, box, weights, sums)
    _undevelop(image, d_pixels, color, box, sums)
    _clear_padding(d_pixels, pitch, padded_height, box)
    store_totals(shifted(totals, item * LOSS_FIELDS), sums)
