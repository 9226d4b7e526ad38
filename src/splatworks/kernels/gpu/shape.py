"""The two kernels of the losses on shape, one pixel to a thread."""

import triton
import triton.language as tl

from splatworks.kernels import layout
from splatworks.kernels.gpu.blend import COLOR, DEPTH, MEDIAN
from splatworks.kernels.gpu.bound import bound, constant, device_function

SHARE = constant(layout.SHARE)

shape_backward, steps_backward = bound.shape_backward, bound.steps_backward


@device_function
def _pixels(width, height, BLOCK: tl.constexpr):
    """Their offsets, the size of a plane, and which are inside it."""
    i, plane = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), width.to(tl.int64) * height
    return i, plane, i < plane


@device_function
def _around(across, down, i, width, plane):
    """Left and right in the plane `across`, and above and below in `down`."""
    return (
        tl.load(across + i - 1, mask=(i < plane) & (i % width > 0), other=0.0),
        tl.load(across + i + 1, mask=(i < plane) & (i % width < width - 1), other=0.0),
        tl.load(down + i - width, mask=(i < plane) & (i >= width), other=0.0),
        tl.load(down + i + width, mask=i < plane - width, other=0.0),
    )


@triton.jit(do_not_specialize=["width", "height"])
def local(width, height, image, camera, weights, d_image, d_steps, BLOCK: tl.constexpr):
    i, plane, inside = _pixels(width, height, BLOCK)
    depths, shares, shape = image + DEPTH * plane, image + SHARE * plane, ()
    for c in tl.static_range(6):
        shape = shape + (tl.load(depths + c * plane + i, mask=inside, other=0.0),)
    around = _around(depths, depths, i, width, plane), _around(shares, shares, i, width, plane)
    d_shape, d_step = shape_backward(shape, around, (i % width + 0.5, i // width + 0.5), camera, weights)
    for c in tl.static_range(6):
        tl.store(d_image + (DEPTH + c) * plane + i, d_shape[c], mask=inside)
    for c in tl.static_range(2):
        tl.store(d_steps + c * plane + i, d_step[c], mask=inside)


@triton.jit(do_not_specialize=["width", "height"])
def gather(width, height, image, d_steps, d_color, d_image, BLOCK: tl.constexpr):
    i, plane, inside = _pixels(width, height, BLOCK)
    depth, share = DEPTH * plane + i, SHARE * plane + i
    steps = _around(d_steps, d_steps + plane, i, width, plane)
    d_depth, d_share = steps_backward(tl.load(image + depth, mask=inside), tl.load(image + share, mask=inside), steps)
    tl.store(d_image + depth, tl.load(d_image + depth, mask=inside) + d_depth, mask=inside)
    tl.store(d_image + share, tl.load(d_image + share, mask=inside) + d_share, mask=inside)
    tl.store(d_image + MEDIAN * plane + i, 0.0, mask=inside)
    for c in tl.static_range(4):
        tl.store(d_image + (COLOR + c) * plane + i, tl.load(d_color + c * plane + i, mask=inside), mask=inside)
