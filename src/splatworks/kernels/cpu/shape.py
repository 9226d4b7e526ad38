"""The two kernels of the losses on shape, one pixel to a lane and a band of rows to a work item.

Loads of neighbours may run a row past a plane, so only planes between others are read that way. `d_steps` has its two
in the middle of four.
"""

from numba.extending import register_jitable

from splatworks.kernels.cpu.lanes import LANES, keep, lane_numbers, spread
from splatworks.kernels.cpu.memory import Floats, load, load3, store
from splatworks.kernels.cpu.tiling import SHAPE_ROWS
from splatworks.kernels.formulas.primitives import Value, Vec4
from splatworks.kernels.formulas.shape import shape_backward, steps_backward
from splatworks.kernels.layout import COLOR, DEPTH, MEDIAN, SHARE, SURFEL_PLANES


@register_jitable
def _around(values: Floats, across: int, down: int, x: Value, y: Value, width: int, height: int, pitch: int) -> Vec4:
    """Left and right of `across`, and above and below `down`."""
    return (
        keep(x > 1.0, load(values, across - 1)),
        keep(x < width - 1, load(values, across + 1)),
        keep(y > 1.0, load(values, down - pitch)),
        keep(y < height - 1, load(values, down + pitch)),
    )


def local(
    band: int,
    width: int,
    height: int,
    pitch: int,
    plane: int,
    image: Floats,
    camera: Floats,
    weights: Floats,
    d_image: Floats,
    d_steps: Floats,
) -> None:
    for row in range(band * SHAPE_ROWS, (band + 1) * SHAPE_ROWS):
        for vector in range(pitch // LANES):
            i, x, y = row * pitch + vector * LANES, lane_numbers() + (vector * LANES + 0.5), spread(row + 0.5)
            depth, share = DEPTH * plane + i, SHARE * plane + i
            shape = load3(image, depth, plane) + load3(image, depth + 3 * plane, plane)
            depths = _around(image, depth, depth, x, y, width, height, pitch)
            shares = _around(image, share, share, x, y, width, height, pitch)
            d_shape, d_step = shape_backward(shape, (depths, shares), (x, y), camera, weights)
            for c in range(len(d_shape)):
                store(d_image, depth + c * plane, d_shape[c])
            store(d_steps, plane + i, d_step[0])
            store(d_steps, 2 * plane + i, d_step[1])


def gather(
    band: int,
    width: int,
    height: int,
    pitch: int,
    plane: int,
    image: Floats,
    d_steps: Floats,
    d_color: Floats,
    d_image: Floats,
) -> None:
    for row in range(band * SHAPE_ROWS, (band + 1) * SHAPE_ROWS):
        for vector in range(pitch // LANES):
            i, x, y = row * pitch + vector * LANES, lane_numbers() + (vector * LANES + 0.5), spread(row + 0.5)
            depth, share = DEPTH * plane + i, SHARE * plane + i
            steps = _around(d_steps, plane + i, 2 * plane + i, x, y, width, height, pitch)
            d_depth, d_share = steps_backward(load(image, depth), load(image, share), steps)
            store(d_image, depth, load(d_image, depth) + d_depth)
            store(d_image, share, load(d_image, share) + d_share)
            store(d_image, MEDIAN * plane + i, 0.0)
            for c in range(SURFEL_PLANES - COLOR):
                store(d_image, (COLOR + c) * plane + i, load(d_color, c * plane + i))
