"""SAGS anchors before and after their decoders' matrices, and their training step (see `anchor_layout`).

`sight` takes a point to a lane. The others take a value to a lane, and `column` says which value of its row that is.
"""

from splatworks.kernels.anchor_layout import (
    CENTER,
    COLOR,
    FEATURES,
    LOG_BOUNDS,
    OPACITY,
    RADIUS,
    ROTATION,
    SCALES,
    SEEN_TALLY,
)
from splatworks.kernels.formulas.adam import next_moments, step_size
from splatworks.kernels.formulas.harmonics import K0
from splatworks.kernels.formulas.primitives import (
    Lanes,
    Value,
    Values,
    Vec2,
    Vec3,
    Vec4,
    get,
    log2,
    maximum,
    sqrt,
    where,
)
from splatworks.kernels.formulas.projection import LOG2_E, limited_size, sight_line, sigmoid
from splatworks.kernels.formulas.splatwise import get3
from splatworks.kernels.formulas.vectors import clamp, dot, scale

VIEW_MARGIN = 3.0  # pixels, for the screen filter
UNDECODED_LOGIT = -1e30
BOUND_SLACK = 1.5  # a splat starts at half its bounds


def _beyond(across: Value, depth: Value, radius: Value, slope: Value) -> Value:
    """Positive where a sphere lies wholly past the plane across = slope * depth."""
    return across - slope * depth - radius * sqrt(1.0 + slope * slope)


def sight(spheres: Lanes, view: Values, unit: Value) -> tuple[Value, Vec4, Value]:
    """Whether the sphere reaches into the view, the decoders' four inputs of the view, and the distance."""
    pose, pinhole, _, near = view
    fx, fy, cx, cy, width, height = pinhole
    line, radius = sight_line(get3(spheres, CENTER), pose), get(spheres, RADIUS)
    x, y, z = dot(pose[0][0], line), dot(pose[0][1], line), dot(pose[0][2], line)
    sideways = maximum(
        _beyond(x, z, radius, (width + VIEW_MARGIN - cx) / fx), _beyond(-x, z, radius, (cx + VIEW_MARGIN) / fx)
    )
    upright = maximum(
        _beyond(y, z, radius, (height + VIEW_MARGIN - cy) / fy), _beyond(-y, z, radius, (cy + VIEW_MARGIN) / fy)
    )
    distance = sqrt(dot(line, line) + 1e-30)
    direction = scale(1.0 / distance, line)
    inputs = direction[0], direction[1], direction[2], (distance - unit) / (distance + unit)
    return (maximum(sideways, upright) < 0.0) & (z + radius > near), inputs, distance


def activate(output: Value, own: Value, reach: Value, column: Value) -> Vec2:
    """A splat's field from the decoders' output and the point's own value in that column, and its slope by output."""
    s = sigmoid(clamp(output, -30.0, 30.0))
    bell = s * (1.0 - s)
    is_place, is_scale, is_color = column < SCALES, column < ROTATION, column >= COLOR
    value = where(is_color, (s - 0.5) * (1.0 / K0), output)
    value = where(is_place, own + reach * (2.0 * s - 1.0), where(is_scale, own + log2(s) * (1.0 / LOG2_E), value))
    slope = where(is_place, 2.0 * reach * bell, where(is_scale, 1.0 - s, where(is_color, bell * (1.0 / K0), 1.0)))
    return value, slope


def field_of(column: Value) -> Value:
    """The field of a table of splats that a column of outputs becomes."""
    return column + 4 * ((column >= SCALES) & (column < ROTATION)) - 3 * ((column >= ROTATION) & (column < OPACITY))


def tally_of(weight: Value, d_mean: Vec3, opacity_logit: Value, view: Vec4, distance: Value) -> Values:
    """What a view says of a point. The pull is on the direction in which the camera sees it."""
    pull = distance * sqrt(dot(d_mean, d_mean))
    return weight, pull, 0.0 * weight + 1.0, sigmoid(opacity_logit), distance, view[0], view[1], view[2]


def anchor_tally(tally: Value, seen: Value, column: Value) -> Value:
    """From the sum over an anchor's points: weight and pull stay sums, and the rest become means."""
    return where(column < SEEN_TALLY, tally, tally / seen)


def step_value(
    gradient: Value, last_input: Value, planes: Values, settings: Values, anchor: Vec3, column: Value
) -> Values:
    """Adam's step on a value, against the loss and the price of its code.

    The decoders see the value with noise as wide as its quantiser's step. The entropy model is a Cauchy distribution.
    `anchor` is its distance, variance weight and rarity. Returns the new value, momentum, variance and input, and the
    gradient by the logarithm of the step.
    """
    value, momentum, variance, graph, prior, step = planes
    rate, squared_width, price, noise = settings
    distance, variance_weight, rarity = anchor
    is_free, is_place = step > 0.0, column < LOG_BOUNDS
    per_step = 1.0 / where(is_free, step, 1.0)
    code = (value - prior) * per_step
    d_code = where(is_place, 0.0, 2.0 * code / (squared_width + code * code))
    d_log_step = gradient * (last_input - graph - value) - price * rarity * where(is_place, 1.0, code * d_code)
    momentum, variance = next_moments(gradient + price * rarity * d_code * per_step, momentum, variance)
    change = rate * where(is_place, distance, 1.0) * step_size(variance, variance_weight) * momentum
    moved = value - change
    moved = where((column >= LOG_BOUNDS) & (column < FEATURES), limited_size(moved, BOUND_SLACK * distance), moved)
    value = where(is_free, moved, value)
    return value, momentum, variance, value + graph + step * noise, where(is_free, d_log_step, 0.0)
