"""Turning a fitted spin into the result."""

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.capture.turntable.looking import Look
from splatworks.capture.turntable.points import Cloud
from splatworks.capture.turntable.spin import Spin, shake_of
from splatworks.capture.types import Points, Tracks


def points_of(cloud: Cloud, seen: Look, numbers: np.ndarray) -> Points:
    """The cloud with colours, and tracks in full-size pixels whose photos have these `numbers` (N,)."""
    tracks, count = cloud.tracks(seen.matches), len(cloud.xyz)
    sums = np.stack([np.bincount(cloud.point, channel, count) for channel in seen.matches.rgb[cloud.feature].T], 1)
    rgb = (sums / np.bincount(cloud.point, minlength=count)[:, None]).round().astype(np.uint8)
    scales = np.array([device.scale for device in seen.devices])[tracks.photo, None]
    return Points(cloud.xyz, rgb, Tracks(tracks.point, numbers[tracks.photo], tracks.xy / scales))


def by_stand(spin: Spin, seen: Look) -> tuple[dict[str, np.ndarray], dict[str, int], dict[str, float]]:
    """`cam_from_room`, the stands and the angles, as `Turntable` has them."""
    steady, placed = spin.copy(), np.flatnonzero(spin.placed)
    steady.shake[:] = 0
    measured = shake_of(seen.stillness.drift, spin.lenses[spin.lens], seen.sizes)
    stands = {stand: k for k, stand in enumerate(dict.fromkeys(spin.stand[placed].tolist()))}
    for own in (np.flatnonzero(spin.stand == stand) for stand in stands):
        steady.angle[own] = np.unwrap(np.append(0, spin.angle[own]))[1:]
        # The background tells best how the camera shook. Its reference photo need not be the stand's middle.
        shake = Rotation.from_rotvec(measured[own])
        steady.shake[own] = (shake * shake.mean().inv()).as_rotvec()
    rooms, names = steady.cam_from_room(), seen.names
    return (
        {names[i]: rooms[i] for i in placed},
        {names[i]: stands[spin.stand[i]] for i in placed},
        {names[i]: float(steady.angle[i]) for i in placed},
    )
