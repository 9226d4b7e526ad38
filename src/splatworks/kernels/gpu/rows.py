"""Parameters in the user's own tensors, a row to a splat, so that `rasterize` needs no table beside them.

`columns` is a tuple of the five tensors of `Splats`. A thread moves its row in pieces of 16 bytes where it can.
"""

import triton.language as tl

from splatworks.kernels import layout
from splatworks.kernels.gpu.bound import bound, constant, device_function

SH, ADAM_FIELDS = constant(layout.SH), constant(layout.ADAM_FIELDS)
_FIRST_FIELDS = constant(layout.FIRST_FIELDS)

changed_harmonic = bound.changed_harmonic


@device_function
def _fours(tensor, splats, WIDTH: tl.constexpr):
    return tensor + splats.to(tl.int64)[:, None] * WIDTH + tl.arange(0, 4)[None, :]


@device_function
def read_rows(tensor, splats, mask, WIDTH: tl.constexpr):
    """A tuple of WIDTH vectors."""
    values = ()
    if WIDTH % 4 == 0:
        for i in tl.static_range(WIDTH // 4):
            four = tl.load(_fours(tensor, splats, WIDTH) + 4 * i, mask=mask[:, None], other=0.0)
            even, odd = tl.split(tl.reshape(four, (splats.shape[0], 2, 2)))
            first, third = tl.split(even)
            second, fourth = tl.split(odd)
            values = values + (first, second, third, fourth)
    else:
        for i in tl.static_range(WIDTH):
            values = values + (tl.load(tensor + splats.to(tl.int64) * WIDTH + i, mask=mask, other=0.0),)
    return values


@device_function
def write_rows(tensor, splats, mask, values, FIRST: tl.constexpr, WIDTH: tl.constexpr):
    """WIDTH of the `values`, from FIRST on."""
    if WIDTH % 4 == 0:
        for i in tl.static_range(WIDTH // 4):
            even = tl.join(values[FIRST + 4 * i], values[FIRST + 4 * i + 2])
            odd = tl.join(values[FIRST + 4 * i + 1], values[FIRST + 4 * i + 3])
            four = tl.reshape(tl.join(even, odd), (splats.shape[0], 4))
            tl.store(_fours(tensor, splats, WIDTH) + 4 * i, four, mask=mask[:, None])
    else:
        for i in tl.static_range(WIDTH):
            tl.store(tensor + splats.to(tl.int64) * WIDTH + i, values[FIRST + i], mask=mask)


@device_function
def read_shape(columns, splats, mask):
    """The fields before the harmonics."""
    values = ()
    for i in tl.static_range(4):
        values = values + read_rows(columns[i], splats, mask, _FIRST_FIELDS[i + 1] - _FIRST_FIELDS[i])
    return values


@device_function
def write_gradient_rows(columns, splats, masks, found, bases, SH_WIDTH: tl.constexpr):
    """From what `differentiate` found. `masks` are those of the splats that exist, and of those that were seen."""
    gradients, basis = (), found[1]
    for i in tl.static_range(ADAM_FIELDS):
        gradients = gradients + (tl.where(masks[1], found[0][i], 0.0),)
    d_color = gradients[SH], gradients[SH + 1], gradients[SH + 2]
    for k in tl.static_range(1, SH_WIDTH // 3):
        function = tl.where(masks[1], tl.where(k < bases, basis[k], 0.0), 0.0)
        gradients = gradients + changed_harmonic((0.0, 0.0, 0.0), function, d_color)
    for i in tl.static_range(4):
        write_rows(columns[i], splats, masks[0], gradients, _FIRST_FIELDS[i], _FIRST_FIELDS[i + 1] - _FIRST_FIELDS[i])
    write_rows(columns[4], splats, masks[0], gradients, SH, SH_WIDTH)
