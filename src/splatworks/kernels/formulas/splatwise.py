"""Everything that happens to one splat before and after blending, on fields of tables (see `layout`)."""

from typing import Any

from splatworks.kernels.formulas.adam import next_moments, next_variance_weight, step_size
from splatworks.kernels.formulas.compositing import LOG2_MIN_ALPHA
from splatworks.kernels.formulas.gaussian import half_extents, project, project_backward
from splatworks.kernels.formulas.harmonics import K0, sh_basis, sh_basis_backward
from splatworks.kernels.formulas.primitives import (
    Lanes,
    Value,
    Values,
    Vec2,
    Vec3,
    Vec4,
    get,
    get_if,
    maximum,
    put,
    put_if,
    sqrt,
    uniform,
    unrolled,
    where,
)
from splatworks.kernels.formulas.projection import limited_size, sight_line, sight_line_backward
from splatworks.kernels.formulas.vectors import (
    add,
    add_matrices,
    dot,
    mix,
    normalize,
    normalize_backward,
    scale,
    uniform3,
)
from splatworks.kernels.layout import (
    ADAM_FIELDS,
    BLUR,
    CHANNELS,
    CY,
    DILATION,
    FX,
    LOG_SCALES,
    MEANS,
    MOMENTS,
    MOMENTUM,
    NEAR,
    OPACITY_LOGIT,
    OWN_DEPTH,
    POSE,
    PULL_SUM,
    SEEN,
    SH,
    VARIANCE,
    VARIANCE_WEIGHT,
    WEIGHT,
    WEIGHT_SUM,
    WXYZ,
)

SH_BASES = 16


def get3(lanes: Lanes, field: int) -> Vec3:
    return get(lanes, field), get(lanes, field + 1), get(lanes, field + 2)


def get3_if(wanted: bool, lanes: Lanes, field: int) -> Vec3:
    return get_if(wanted, lanes, field), get_if(wanted, lanes, field + 1), get_if(wanted, lanes, field + 2)


def is_finite(x: Value) -> Value:
    return (x < 3e38) & (x > -3e38)


def read_pose(camera: Any, first: int) -> Values:
    rotation = uniform3(camera, first, 1), uniform3(camera, first + 4, 1), uniform3(camera, first + 8, 1)
    return rotation, uniform3(camera, first + 3, 4)


def read_camera(camera: Any) -> Values:
    """(pose, pinhole, spread, near) from a camera vector."""
    spread = uniform(camera, DILATION), uniform(camera, BLUR)
    return read_pose(camera, POSE), uniform3(camera, FX, 1) + uniform3(camera, CY, 1), spread, uniform(camera, NEAR)


def read_splat(lanes: Lanes) -> Values:
    wxyz = get(lanes, WXYZ), get(lanes, WXYZ + 1), get(lanes, WXYZ + 2), get(lanes, WXYZ + 3)
    return get3(lanes, MEANS), wxyz, get3(lanes, LOG_SCALES), get(lanes, OPACITY_LOGIT)


def harmonic(lanes: Lanes, k: int, bases: int) -> Vec3:
    """RGB coefficient `k`, or zeros if only fewer `bases` are in use."""
    return get3_if(k < bases, lanes, SH + 3 * k)


def base_color(lanes: Lanes) -> Vec3:
    return mix(0.5, (1.0, 1.0, 1.0), K0, get3(lanes, SH))


def raw_color(lanes: Lanes, basis: Values, bases: int) -> Vec3:
    rgb = base_color(lanes)
    for k in unrolled(SH_BASES - 1):
        rgb = add(rgb, scale(basis[k + 1], harmonic(lanes, k + 1, bases)))
    return rgb


def is_drawable(splat: Values, footprint: Values, extents: Vec2, depth: Value, near: Value) -> Value:
    # A sum is finite only if all its terms are. The raw parameters are in it because clamps hide NaN.
    total = footprint[0] + footprint[1] + extents[0] + extents[1] + depth + dot(splat[2], splat[2]) + splat[3]
    return is_finite(total) & (footprint[5] > LOG2_MIN_ALPHA) & (depth > near)


def place(lanes: Lanes, view: Values) -> tuple[Values, Vec2, Value, Value]:
    """The footprint, its half extents, the depth, and whether the splat may be drawn. `view` is `read_camera`'s."""
    pose, pinhole, spread, near = view
    splat = read_splat(lanes)
    footprint, depth = project(splat, pose, pinhole, spread)
    extents = half_extents(footprint)
    return footprint, extents, depth, is_drawable(splat, footprint, extents, depth, near)


def clamped(rgb: Vec3) -> tuple[Vec3, Value]:
    """A raw colour as it is drawn, and whether it may be."""
    r, g, b = rgb
    return (maximum(r, 0.0), maximum(g, 0.0), maximum(b, 0.0)), is_finite(r + g + b)


def shade(lanes: Lanes, view: Values, bases: int) -> tuple[Vec3, Value]:
    """The colour that the camera sees, and whether it may be drawn."""
    return clamped(raw_color(lanes, sh_basis(normalize(sight_line(get3(lanes, MEANS), view[0]))), bases))


def four_bases_backward(lanes: Lanes, k: int, bases: int, d_rgb: Vec3) -> Vec4:
    return (
        dot(d_rgb, harmonic(lanes, k, bases)),
        dot(d_rgb, harmonic(lanes, k + 1, bases)),
        dot(d_rgb, harmonic(lanes, k + 2, bases)),
        dot(d_rgb, harmonic(lanes, k + 3, bases)),
    )


def shade_backward(lanes: Lanes, line: Vec3, bases: int, d_color: Vec3) -> tuple[Vec3, Vec3, Values]:
    """Gradients of the unclamped colour and of the sight line, and the basis functions."""
    direction = normalize(line)
    basis = sh_basis(direction)
    r, g, b = raw_color(lanes, basis, bases)
    d_rgb = where(r > 0.0, d_color[0], 0.0), where(g > 0.0, d_color[1], 0.0), where(b > 0.0, d_color[2], 0.0)
    low = four_bases_backward(lanes, 0, bases, d_rgb) + four_bases_backward(lanes, 4, bases, d_rgb)
    high = four_bases_backward(lanes, 8, bases, d_rgb) + four_bases_backward(lanes, 12, bases, d_rgb)
    return d_rgb, normalize_backward(line, sh_basis_backward(direction, low + high)), basis


def with_color(lanes: Lanes, screen: Lanes, pose: Values, bases: int, d_shape: Values) -> Values:
    """Add shading to what `project_backward` found: (d_splat, d_color, basis, d_pose, (distance, pull))."""
    d_splat, d_turn, d_shift, d_xy = d_shape
    line = sight_line(get3(lanes, MEANS), pose)
    d_rgb, d_line, basis = shade_backward(lanes, line, bases, get3(screen, CHANNELS))
    line_turn, line_shift = sight_line_backward(pose, d_line)
    d_pose = add_matrices(d_turn, line_turn), add(d_shift, line_shift)
    distance_and_pull = sqrt(dot(line, line)), sqrt(d_xy[0] * d_xy[0] + d_xy[1] * d_xy[1])
    d_whole = add(d_splat[0], d_line), d_splat[1], d_splat[2], d_splat[3]
    return d_whole, scale(K0, d_rgb), basis, d_pose, distance_and_pull


def as_fields(found: Values) -> tuple[Values, Values, Values, Vec2]:
    """What `with_color` gives, flattened as `differentiate` describes."""
    d_splat, d_color, basis, d_pose, distance_and_pull = found
    d_r, d_t = d_pose
    gradients = d_splat[0] + d_splat[1] + d_splat[2] + (d_splat[3],) + d_color
    return gradients, basis, d_r[0] + (d_t[0],) + d_r[1] + (d_t[1],) + d_r[2] + (d_t[2],), distance_and_pull


def differentiate(lanes: Lanes, screen: Lanes, view: Values, bases: int) -> tuple[Values, Values, Values, Vec2]:
    """From screen gradients to four things.

    They are the gradients of the first ADAM_FIELDS fields; the basis functions, which carry the base colour's
    gradient to the higher harmonics; the twelve gradients of the pose; and (distance, pull on the screen).
    """
    pose, pinhole, spread, _ = view
    moments = get3(screen, MOMENTS) + get3(screen, MOMENTS + 3)
    d_shape = project_backward(read_splat(lanes), pose, pinhole, spread, moments, get(screen, OWN_DEPTH))
    return as_fields(with_color(lanes, screen, pose, bases, d_shape))


def changed_harmonic(rgb: Vec3, function: Value, base_change: Vec3) -> Vec3:
    """A higher coefficient, changed as `base_change` does the base colour's, in proportion to its basis function."""
    return mix(1.0, rgb, function * (1.0 / K0), base_change)


def add_to_higher_harmonics(lanes: Lanes, basis: Values, bases: int, base_change: Vec3) -> None:
    for k in unrolled(SH_BASES - 1):
        rgb = changed_harmonic(harmonic(lanes, k + 1, bases), basis[k + 1], base_change)
        for c in unrolled(3):
            put_if(k + 1 < bases, lanes, SH + 3 * (k + 1) + c, rgb[c])


def write_gradients(out: Lanes, gradients: Values, basis: Values, bases: int) -> None:
    """Into a table of zeros."""
    for field in unrolled(ADAM_FIELDS):
        put(out, field, gradients[field])
    add_to_higher_harmonics(out, basis, bases, (gradients[SH], gradients[SH + 1], gradients[SH + 2]))


def next_value(lanes: Lanes, state: Lanes, field: int, gradient: Value, rate: Value, variance_weight: Value) -> Vec2:
    """Renew Adam's state for one field. Returns its value after the step, and the gradient over its typical size."""
    momentum, variance = next_moments(gradient, get(state, MOMENTUM + field), get(state, VARIANCE + field))
    size = step_size(variance, variance_weight)
    put(state, MOMENTUM + field, momentum)
    put(state, VARIANCE + field, variance)
    return get(lanes, field) - rate * size * momentum, size * gradient


def step_field(lanes: Lanes, state: Lanes, field: int, gradient: Value, rate: Value, variance_weight: Value) -> Value:
    """Take Adam's step on one field, and return the gradient over its typical size."""
    value, relative = next_value(lanes, state, field, gradient, rate, variance_weight)
    put(lanes, field, value)
    return relative


def take_step(lanes: Lanes, state: Lanes, screen: Lanes, rates: Any, bases: int, scales: int, found: Values) -> None:
    """Update parameters and state from what `differentiate` found.

    `rates` has a learning rate for each of Adam's fields, and then one for the higher harmonics. The splats have
    this many `scales`.
    """
    gradients, basis, _, distance_and_pull = found
    weight = next_variance_weight(get(state, VARIANCE_WEIGHT))
    put(state, VARIANCE_WEIGHT, weight)
    # Positions move by an angle as the camera sees them, so near and far splats settle equally fast.
    for field in unrolled(WXYZ):
        step_field(lanes, state, field, gradients[field], uniform(rates, field) * distance_and_pull[0], weight)
    for i in unrolled(LOG_SCALES - WXYZ):
        step_field(lanes, state, WXYZ + i, gradients[WXYZ + i], uniform(rates, WXYZ + i), weight)
    for i in unrolled(3):
        rate = uniform(rates, LOG_SCALES + i)
        log_scale = next_value(lanes, state, LOG_SCALES + i, gradients[LOG_SCALES + i], rate, weight)[0]
        put_if(i < scales, lanes, LOG_SCALES + i, limited_size(log_scale, distance_and_pull[0]))
        put_if(i >= scales, lanes, LOG_SCALES + i, log_scale)
    step_field(lanes, state, OPACITY_LOGIT, gradients[OPACITY_LOGIT], uniform(rates, OPACITY_LOGIT), weight)
    color_step = (
        step_field(lanes, state, SH, gradients[SH], uniform(rates, SH), weight),
        step_field(lanes, state, SH + 1, gradients[SH + 1], uniform(rates, SH + 1), weight),
        step_field(lanes, state, SH + 2, gradients[SH + 2], uniform(rates, SH + 2), weight),
    )
    # The higher harmonics borrow the base colour's variance and keep no momentum, which halves the memory traffic.
    add_to_higher_harmonics(lanes, basis, bases, scale(-uniform(rates, ADAM_FIELDS), color_step))
    put(state, SEEN, get(state, SEEN) + 1.0)
    put(state, WEIGHT_SUM, get(state, WEIGHT_SUM) + get(screen, WEIGHT))
    put(state, PULL_SUM, get(state, PULL_SUM) + distance_and_pull[1])
