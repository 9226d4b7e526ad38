"""The child process for a capture that comes with poses: its points, and its stands if it does not say what moves."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.child import child_threads
from splatworks.capture.lens_models import intrinsics
from splatworks.capture.lenses import prepare_lenses, rays
from splatworks.capture.turntable.glance import check_something_turns
from splatworks.capture.turntable.handover import save_turntable
from splatworks.capture.turntable.keys import choose_keys
from splatworks.capture.turntable.looking import Look, Shot, glance_at, look
from splatworks.capture.turntable.points import Cloud, misses, triangulate, world_rays
from splatworks.capture.turntable.result import by_stand, points_of
from splatworks.capture.turntable.spin import UP, looks_upright, turn
from splatworks.capture.turntable.stands import check_stands, common_axis, spin_of
from splatworks.capture.turntable.types import Turntable
from splatworks.capture.types import Capture, Lens, Photo
from splatworks.geometry.gravity import gravity
from splatworks.geometry.rigid import moved, rigid

_TOLERANCE = 3.0  # working pixels
_OFF_AXIS = 2e-3  # radians, and the same share of the cameras' distance


def solve(source: str, entries: list[dict[str, Any]], result: str) -> None:
    """Write `result` for photos given as the fields of `Shot`, `lens`, `pose` and perhaps `room_from_object`."""
    origin = Path(source)
    shots = [Shot(e["name"], Path(e["path"]), e["mask"] and Path(e["mask"]), e["upright"]) for e in entries]
    supplied = entries[0]["room_from_object"] is not None
    with child_threads() as pool:
        thumbnails = glance_at(shots, pool)
        if not supplied:
            check_something_turns(origin, list(thumbnails.values()))
        seen = look(origin, shots, thumbnails, Path(result).parent, pool)
        entries = [entry for entry in entries if entry["name"] not in seen.unreadable]
        cameras = np.array([entry["pose"] for entry in entries])
        motion = np.array([entry["room_from_object"] if supplied else np.eye(4) for entry in entries])
        photos = [
            Photo(entry["name"], Lens(**{**entry["lens"], "params": tuple(entry["lens"]["params"])}), pose)
            for entry, pose in zip(entries, cameras @ motion, strict=True)
        ]
        capture = Capture("transforms", photos, None, seen.unreadable)
        turntable = _as_supplied(capture, cameras, motion) if supplied else _with_stands(origin, capture, seen)
        keys = choose_keys(seen)
        seen = seen.of(keys)
        cloud = _moving_points([photos[i] for i in keys], seen, cameras[keys] if supplied else None)
    points = points_of(cloud, seen, keys)
    save_turntable(Path(result), replace(turntable, capture=replace(capture, points=points)))


def _as_supplied(capture: Capture, cameras: np.ndarray, motion: np.ndarray) -> Turntable:
    """`cameras` (N, 4, 4) are `cam_from_room`, and `motion` (N, 4, 4) `room_from_object`."""
    names, turns = [photo.name for photo in capture.photos], motion[:, :3, :3]
    rooms = dict(zip(names, cameras, strict=True))
    axis, level_up = common_axis(turns), -gravity(cameras[:, :3, :3]) @ turns[0]
    if np.ptp(turns @ axis, axis=0).max() > 0.05 or np.ptp(turns, axis=0).max() < 0.05 or abs(axis @ level_up) < 0.3:
        return Turntable(capture, "supplied", rooms, None, None, level_up, on_axis=False)

    up = axis if looks_upright(cameras[:, :3, :3] @ turns @ axis) else -axis
    steps = turns[0].T @ turns
    sines = np.stack(
        [steps[:, 2, 1] - steps[:, 1, 2], steps[:, 0, 2] - steps[:, 2, 0], steps[:, 1, 0] - steps[:, 0, 1]], 1
    )
    angles = np.unwrap(np.arctan2(sines @ up, np.trace(steps, axis1=1, axis2=2) - 1))
    change = (motion - motion.mean(0))[:, :3].reshape(-1, 4)
    pivot = np.linalg.lstsq(change[:, :3], -change[:, 3], rcond=0.02)[0]
    distance = np.median(np.linalg.norm(moved(cameras @ motion, pivot), axis=1))
    on_axis = max(np.abs(change @ (*pivot, 1)).max() / distance, np.ptp(turns @ axis, axis=0).max()) < _OFF_AXIS
    by_name = dict(zip(names, angles.tolist(), strict=True))
    return Turntable(capture, "supplied", rooms, None, by_name, up, bool(on_axis), pivot=pivot)


def _with_stands(source: Path, capture: Capture, seen: Look) -> Turntable:
    """For cameras that are given in the object's frame."""
    poses = np.array([photo.cam_from_world for photo in capture.photos])
    lenses = np.array([(*intrinsics(photo.lens)[1:], 0) for photo in capture.photos])
    lenses[:, :3] *= np.array([device.scale for device in seen.devices])[:, None]
    # Some tools give each photo its own lens, which is no reason to give each its own stand.
    spin, spin_from_given = spin_of(poses, seen.stillness.background, np.zeros(len(poses), int), lenses)
    spin.lens = np.arange(len(poses))
    check_stands(source, spin, seen.stillness.background)
    spin_from_given = rigid(turn(spin.angle[0]), np.zeros(3)) @ spin_from_given
    spin.reframe(1.0, angle=spin.angle[0])
    rooms, stands, angles = by_stand(spin, seen)
    rooms = {name: room @ spin_from_given for name, room in rooms.items()}
    given_from_spin = np.linalg.inv(spin_from_given)
    on_axis = bool(np.sqrt(np.mean(spin.slide**2)) < _OFF_AXIS * spin.distance)
    up, pivot = given_from_spin[:3, :3] @ UP, given_from_spin[:3, 3]
    return Turntable(capture, "supplied", rooms, stands, angles, up, on_axis, pivot=pivot)


def _moving_points(photos: list[Photo], seen: Look, cam_from_room: np.ndarray | None) -> Cloud:
    """Points that follow the photos' poses, and not `cam_from_room` (N, 4, 4) if that is known."""
    matches, poses = seen.matches, np.array([photo.cam_from_world for photo in photos])
    prepare_lenses(photos)
    shots = list(zip(photos, matches.features, seen.devices, strict=True))
    local = np.concatenate([rays(photo.lens, own.xy / device.scale) for photo, own, device in shots])
    tolerance = _TOLERANCE / np.median([intrinsics(photo.lens)[0] * device.scale for photo, _, device in shots])
    matches.add_nearest(poses, np.maximum(seen.stillness.background, 0))
    if cam_from_room is not None:  # a camera that moves as well leaves no feature in place
        in_room, on_object = (world_rays(frames, matches.photo, local) for frames in (cam_from_room, poses))
        for pair, (both, clear) in matches.found.items():
            kept = misses(*on_object, both) <= misses(*in_room, both)
            matches.found[pair] = both[kept], clear[kept]
    return triangulate(matches, poses, np.ones(len(photos), bool), local, tolerance)
