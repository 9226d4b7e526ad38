"""Surfels that move with an object, stand still in the room, or are undecided, on fields of tables.

The camera vector holds two poses: its usual one, from the object's frame, and one from the room's. A surfel's *share*
is its object probability, stretched so that it is exactly 0 or 1 once the surfel is SURE. Its centre moves by that
share of the object's motion. Its axes and harmonics turn with the object if the share is over a half.
"""

from typing import Any

from splatworks.kernels.formulas.gaussian import half_extents
from splatworks.kernels.formulas.primitives import Lanes, Mat3, Value, Values, Vec2, Vec3, get, where
from splatworks.kernels.formulas.projection import sigmoid
from splatworks.kernels.formulas.splatwise import as_fields, get3, is_drawable, read_pose, read_splat, with_color
from splatworks.kernels.formulas.surfel import project_surfel, project_surfel_backward
from splatworks.kernels.formulas.vectors import (
    add,
    add_matrices,
    apply,
    apply_transposed,
    clamp,
    dot,
    mix,
    outer,
    scale,
)
from splatworks.kernels.layout import MEANS, MOMENTS, OBJECT_LOGIT, ROOM_POSE, SHAPE_SUMS, SPARE

SURE = 0.8
SHARE_SLOPE = 1.0 / (2.0 * SURE - 1.0)


def share_of(lanes: Lanes) -> Value:
    return clamp(0.5 + SHARE_SLOPE * (sigmoid(get(lanes, OBJECT_LOGIT)) - 0.5), 0.0, 1.0)


def pick(condition: Value, yes: Vec3, no: Vec3) -> Vec3:
    return where(condition, yes[0], no[0]), where(condition, yes[1], no[1]), where(condition, yes[2], no[2])


def pick_rows(condition: Value, yes: Mat3, no: Mat3) -> Mat3:
    return pick(condition, yes[0], no[0]), pick(condition, yes[1], no[1]), pick(condition, yes[2], no[2])


def travel(mean: Vec3, moving: Values, still: Values) -> Vec3:
    """How far the object's motion takes a point, in the camera's axes."""
    return mix(1.0, add(apply(moving[0], mean), moving[1]), -1.0, add(apply(still[0], mean), still[1]))


def lag(share: Value) -> Value:
    """The share of the travel that the nearer of the two poses leaves out."""
    return where(share > 0.5, share - 1.0, share)


def moved_view(lanes: Lanes, view: Values, camera: Any) -> Values:
    """`read_camera`'s result with each surfel's own pose."""
    moving, still, share = view[0], read_pose(camera, ROOM_POSE), share_of(lanes)
    shift = mix(1.0, pick(share > 0.5, moving[1], still[1]), lag(share), travel(get3(lanes, MEANS), moving, still))
    return (pick_rows(share > 0.5, moving[0], still[0]), shift), view[1], view[2], view[3]


def place_surfel(lanes: Lanes, own_view: Values) -> tuple[Values, Vec2, Value, Value, Vec2, Values]:
    """As `place`, and then the record's slopes, and its normal and share."""
    pose, pinhole, spread, near = own_view
    splat = read_splat(lanes)
    footprint, depth, slopes, normal, in_view = project_surfel(splat, pose, pinhole, spread)
    extents = half_extents(footprint)
    drawable = in_view & is_drawable(splat, footprint, extents, depth, near)
    return footprint, extents, depth, drawable, slopes, normal + (share_of(lanes),)


def differentiate_surfel(lanes: Lanes, screen: Lanes, view: Values, camera: Any, bases: int) -> Values:
    """As `differentiate`, for the pose from the object's frame.

    The logit's gradient ignores the limits of the share, so that the pictures can still change a sure surfel's mind.
    """
    moving, still, share = view[0], read_pose(camera, ROOM_POSE), share_of(lanes)
    pose, pinhole, spread, _ = moved_view(lanes, view, camera)
    splat = read_splat(lanes)
    moments = get3(screen, MOMENTS) + get3(screen, MOMENTS + 3)
    sums = get3(screen, SHAPE_SUMS) + (get(screen, SHAPE_SUMS + 3), get(screen, SHAPE_SUMS + 4), get(screen, SPARE))
    d_shape = project_surfel_backward(splat, pose, pinhole, spread, moments, sums, share)
    mean = splat[0]
    d_splat, d_color, basis, d_pose, distance_and_pull = with_color(lanes, screen, pose, bases, d_shape)

    d_travel, turns = scale(lag(share), d_pose[1]), where(share > 0.5, 1.0, 0.0)
    d_mean = mix(1.0, apply_transposed(moving[0], d_travel), -1.0, apply_transposed(still[0], d_travel))
    d_share = d_splat[2][2] + dot(d_pose[1], travel(mean, moving, still))
    probability = sigmoid(splat[2][2])
    d_sizes = d_splat[2][0], d_splat[2][1], d_share * SHARE_SLOPE * probability * (1.0 - probability)
    d_turn = scale(turns, d_pose[0][0]), scale(turns, d_pose[0][1]), scale(turns, d_pose[0][2])
    d_moving = add_matrices(d_turn, outer(d_travel, mean)), scale(share, d_pose[1])
    return as_fields(
        ((add(d_splat[0], d_mean), d_splat[1], d_sizes, d_splat[3]), d_color, basis, d_moving, distance_and_pull)
    )
