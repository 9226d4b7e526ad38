"""The loss in four passes: develop both pictures, SSIM, its gradient, and back through the development.

In the two middle passes a thread walks down one column of a strip. It filters each row across from cached loads,
and keeps the partial sums of the filter's other direction in registers.
"""

import triton
import triton.language as tl

from splatworks.kernels import layout
from splatworks.kernels.formulas import similarity
from splatworks.kernels.gpu.bound import as_vector, bound, constant, device_function, only_if, totals

WINDOW, RADIUS = constant(similarity.WINDOW), constant(similarity.WINDOW_RADIUS)
TAPS = constant(len(similarity.WINDOW))
ABSOLUTE_ERROR, SQUARED_ERROR = constant(layout.ABSOLUTE_ERROR), constant(layout.SQUARED_ERROR)
SIMILARITY, COUNTED = constant(layout.SIMILARITY), constant(layout.COUNTED)
COLOR_GRADIENT = constant(layout.COLOR_GRADIENT)

develop, develop_backward, over_background = bound.develop, bound.develop_backward, bound.over_background
ssim, loss_backward = bound.ssim, bound.loss_backward


@device_function
def _fraction(plane, i, inside, PRESENT: tl.constexpr):
    """Bytes as values from 0 to 1, with an absent plane all ones, and 0 outside."""
    if PRESENT:  # Triton would compile both sides of an expression
        value = tl.load(plane + i, mask=inside, other=0).to(tl.float32) * (1 / 255)
    else:
        value = tl.where(inside, 1.0, 0.0)
    return value


@device_function
def _three(planes, plane, i, inside):
    return (
        tl.load(planes + i, mask=inside, other=0.0),
        tl.load(planes + plane + i, mask=inside, other=0.0),
        tl.load(planes + 2 * plane + i, mask=inside, other=0.0),
    )


@device_function
def _add(sums, field, values):
    tl.atomic_add(sums + field, tl.sum(values).to(tl.float64), sem="relaxed")


@triton.jit(do_not_specialize=["pixels"])
def compare(
    pixels, image, rgb, alpha, mask, color, both, sums,
    HAS_ALPHA: tl.constexpr, HAS_MASK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Write `both`, (2, 3, H, W): the rendered and the photographed picture, masked."""
    plane = pixels.to(tl.int64)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < pixels
    counts = _fraction(mask, i, inside, HAS_MASK)
    opacity = _fraction(alpha, i, inside, HAS_ALPHA)
    rendered = _three(image, plane, i, inside)
    transmittance = tl.load(image + 3 * plane + i, mask=inside, other=0.0)
    absolute = tl.zeros_like(counts)
    squared = tl.zeros_like(counts)
    for c in tl.static_range(3):
        x = counts * develop(rendered, transmittance, color, c)
        y = counts * over_background(_fraction(rgb + c * plane, i, inside, True), opacity, color, c)
        tl.store(both + c * plane + i, x, mask=inside)
        tl.store(both + (3 + c) * plane + i, y, mask=inside)
        absolute += tl.abs(x - y)
        squared += (x - y) * (x - y)
    _add(sums, ABSOLUTE_ERROR, absolute)
    _add(sums, SQUARED_ERROR, squared)
    _add(sums, COUNTED, 3.0 * counts)


@device_function
def _no_rows(like):
    pending = ()
    for _ in tl.static_range(TAPS - 1):
        pending = pending + (tl.zeros_like(like),)
    return pending


@device_function
def _push(pending, row):
    """Take one more row into the vertical filter: its output for RADIUS rows back, and the new partial sums."""
    later = ()
    for tap in tl.static_range(1, TAPS - 1):
        later = later + (pending[tap] + WINDOW[tap] * row,)
    return pending[0] + WINDOW[0] * row, later + (WINDOW[TAPS - 1] * row,)


@triton.jit(do_not_specialize=["width", "height"])
def similarity_forward(
    width, height, both, mask, derivatives, sums, HAS_MASK: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr
):
    """Write SSIM's three derivatives for each channel to `derivatives`, (3, 3, H, W)."""
    plane = width.to(tl.int64) * height
    rendered = both + tl.program_id(2) * plane
    out = derivatives + tl.program_id(2) * 3 * plane
    x = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    top = tl.program_id(1) * ROWS
    zero = tl.zeros([COLUMNS], tl.float32)
    total = zero
    pending_a, pending_b, pending_squares, pending_product = (
        _no_rows(zero),
        _no_rows(zero),
        _no_rows(zero),
        _no_rows(zero),
    )
    y = top - RADIUS
    while y < tl.minimum(top + ROWS, height) + RADIUS:
        row_a, row_b, row_squares, row_product = zero, zero, zero, zero
        for tap in tl.static_range(TAPS):
            column = x + (tap - RADIUS)
            there = only_if((y >= 0) & (y < height), (column >= 0) & (column < width))
            a = tl.load(rendered + y * width + column, mask=there, other=0.0)
            b = tl.load(rendered + 3 * plane + y * width + column, mask=there, other=0.0)
            row_a += WINDOW[tap] * a
            row_b += WINDOW[tap] * b
            row_squares += WINDOW[tap] * a * a + WINDOW[tap] * b * b
            row_product += WINDOW[tap] * a * b
        mean_a, pending_a = _push(pending_a, row_a)
        mean_b, pending_b = _push(pending_b, row_b)
        squares, pending_squares = _push(pending_squares, row_squares)
        product, pending_product = _push(pending_product, row_product)
        if y - RADIUS >= top:
            i = (y - RADIUS) * width + x
            counts = _fraction(mask, i, x < width, HAS_MASK)
            found = ssim(mean_a, mean_b, squares, product)
            total += counts * found[0]
            for j in tl.static_range(3):
                tl.store(out + j * plane + i, counts * found[j + 1], mask=x < width)
        y += 1
    _add(sums, SIMILARITY, total)


@triton.jit(do_not_specialize=["width", "height"])
def similarity_backward(
    width, height, both, mask, derivatives, l1_weight, ssim_weight, d_image,
    HAS_MASK: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Write the gradient of the developed picture to the first three planes of `d_image`."""
    plane = width.to(tl.int64) * height
    channel = tl.program_id(2) * plane
    x = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    top = tl.program_id(1) * ROWS
    zero = tl.zeros([COLUMNS], tl.float32)
    pending_mean, pending_squares, pending_product = _no_rows(zero), _no_rows(zero), _no_rows(zero)
    y = top - RADIUS
    while y < tl.minimum(top + ROWS, height) + RADIUS:
        row_mean, row_squares, row_product = zero, zero, zero
        for tap in tl.static_range(TAPS):
            column = x + (tap - RADIUS)
            there = only_if((y >= 0) & (y < height), (column >= 0) & (column < width))
            values = _three(derivatives + 3 * channel, plane, y * width + column, there)
            row_mean += WINDOW[tap] * values[0]
            row_squares += WINDOW[tap] * values[1]
            row_product += WINDOW[tap] * values[2]
        d_mean, pending_mean = _push(pending_mean, row_mean)
        d_squares, pending_squares = _push(pending_squares, row_squares)
        d_product, pending_product = _push(pending_product, row_product)
        if y - RADIUS >= top:
            i = (y - RADIUS) * width + x
            rendered = tl.load(both + channel + i, mask=x < width, other=0.0)
            photographed = tl.load(both + 3 * plane + channel + i, mask=x < width, other=0.0)
            gradient = loss_backward(rendered, photographed, (d_mean, d_squares, d_product), l1_weight, ssim_weight)
            tl.store(d_image + channel + i, _fraction(mask, i, x < width, HAS_MASK) * gradient, mask=x < width)
        y += 1


@triton.jit(do_not_specialize=["pixels"])
def undevelop(pixels, image, color, d_image, sums, BLOCK: tl.constexpr):
    plane = pixels.to(tl.int64)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < pixels
    transmittance = tl.load(image + 3 * plane + i, mask=inside, other=0.0)
    d_pixel, d_matrix = develop_backward(
        _three(image, plane, i, inside), transmittance, color, _three(d_image, plane, i, inside)
    )
    for c in tl.static_range(4):
        tl.store(d_image + c * plane + i, d_pixel[c], mask=inside)
    entry = tl.arange(0, 16)
    vector = as_vector(totals(d_matrix), 16).to(tl.float64)
    tl.atomic_add(sums + COLOR_GRADIENT + entry, vector, mask=entry < 12, sem="relaxed")
