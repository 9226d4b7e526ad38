"""Placing by the points that photos share: a ring's steps, a whole ring in a spin, and a single photo."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.capture.start_points.triangulation import intersect
from splatworks.capture.turntable.matches import Matches
from splatworks.capture.turntable.points import Cloud, world_rays
from splatworks.capture.turntable.spin import Spin, project, turn
from splatworks.capture.turntable.stands import set_poses
from splatworks.geometry.rigid import moved, rigid, rotated

_LEAST = 6  # points that must agree
_CLOSE = 4.0  # pixels
_SLIDE = 0.06  # radians by which an object turned by hand may seem out of place


def join_ring(spin: Spin, cloud: Cloud, ring: Spin, ring_cloud: Cloud, matches: Matches) -> tuple[int, Spin]:
    """How many points agree on where the ring belongs, and the spin with it there.

    Both stand on the same axis, so one shared point tells the scale, the height and the angle between them.
    """
    both = _between(matches, spin.placed, ring.placed)
    shared = np.column_stack([cloud.point_of(matches)[both[:, 0]], ring_cloud.point_of(matches)[both[:, 1]]])
    shared = np.unique(shared[(shared >= 0).all(1)], axis=0)
    if len(shared) < _LEAST:
        return 0, spin
    here, there = cloud.xyz[shared[:, 0]], ring_cloud.xyz[shared[:, 1]]
    level_here, level_there = (xyz[:, 0] + 1j * xyz[:, 2] for xyz in (here, there))
    tolerance = 2 * _CLOSE * spin.distance / spin.focal

    def agree(factor: complex, shift: float) -> np.ndarray:
        apart = np.hypot(np.abs(factor * level_there - level_here), abs(factor) * there[:, 1] + shift - here[:, 1])
        return (apart < tolerance) & (0.2 < abs(factor) * ring.distance / spin.distance < 5)

    factors = level_here / level_there
    proposals = list(zip(factors, here[:, 1] - np.abs(factors) * there[:, 1], strict=True))
    factor, shift = max(proposals[:: len(proposals) // 500 + 1], key=lambda proposal: agree(*proposal).sum())
    for _ in range(3):
        if (fits := agree(factor, shift)).sum() < _LEAST:
            return 0, spin
        factor = np.vdot(level_there[fits], level_here[fits]) / np.vdot(level_there[fits], level_there[fits])
        shift = np.median(here[fits, 1] - abs(factor) * there[fits, 1])

    # A photo that sees none of the shared points may be wrong in its ring. Unless most agree, it is placed anew.
    sighted = np.isin(ring_cloud.point, shared[fits, 1])
    own = np.bincount(matches.photo[ring_cloud.feature[sighted]], minlength=matches.count) >= 2
    ring, joined, own = ring.copy(), spin.copy(), own if own.any() and fits.mean() < 0.5 else ring.placed
    ring.reframe(abs(factor), shift, float(np.angle(factor)))
    joined.stand[own], joined.lens[own] = joined.add_stand(ring.rotation[0], ring.center[0]), len(spin.lenses)
    joined.angle[own], joined.shake[own], joined.slide[own] = ring.angle[own], ring.shake[own], ring.slide[own]
    return int(fits.sum()), replace(joined, lenses=np.vstack([spin.lenses, ring.lenses[ring.lens[own][0]]]))


def reseat_ring(spin: Spin, matches: Matches) -> None:
    """Correct those steps of a ring that its neighbouring steps contradict.

    Seen from the side, two photos hardly tell a small step of near points from a large one of far points. A third
    photo of the same points does.
    """
    photos = np.flatnonzero(spin.placed)
    photos = photos[np.argsort(spin.angle[photos], kind="stable")].tolist()
    steps = np.diff(spin.angle[photos])
    # The unknowns are the logarithms of the steps' corrections. Rows hold each as measured, and each ratio of two.
    own, rays = np.eye(len(steps)), spin.rays(matches.photo, matches.xy)
    rows, values = list(0.3 * own), [0.0] * len(steps)
    for k in range(len(steps) - 1):
        (small, large), trio = (k + 1, k), photos[k : k + 3]
        if steps[k] < steps[k + 1]:
            small, large, trio = large, small, trio[::-1]
        if factor := _last_step(spin, matches, rays, trio):
            rows.append(own[small] - own[large])
            values.append(np.log(factor))
    matrix, weights = np.array(rows), np.ones(len(rows))
    for _ in range(10):
        change = np.linalg.lstsq(matrix * weights[:, None], weights * values)[0]
        weights = (1 + ((matrix @ change - values) / 0.03) ** 2) ** -0.25  # least absolute values
    change[np.abs(change) < 0.25] = 0
    spin.angle[photos[1:]] = spin.angle[photos[0]] + np.cumsum(steps * np.exp(change))


def _last_step(spin: Spin, matches: Matches, rays: np.ndarray, trio: list[int]) -> float | None:
    """By what factor the step to the third photo must change for it to see the points of the first two."""
    first, middle, last = trio
    back, forth = matches.between(middle, first), matches.between(middle, last)
    _, held, varied = np.intersect1d(back[:, 0], forth[:, 0], return_indices=True)
    step = spin.angle[last] - spin.angle[middle]
    if len(held) < 4 or abs(step) < 1e-3:
        return None
    poses, both, factors = spin.poses(), back[held].ravel(), np.geomspace(1 / 8, 8, 101)
    lines = world_rays(poses, matches.photo[both], rays[both])
    xyz = intersect(np.arange(len(both)) // 2, *lines, np.ones(len(both)), len(held))[0]
    tried = poses[last] @ rigid(turn(step * (factors - 1)), np.zeros(3))
    misses = project(spin.lenses[spin.lens[last]], moved(tried[:, None], xyz)) - matches.xy[forth[varied, 1]]
    votes = np.exp(-(misses**2).sum(2) / _CLOSE**2).sum(1)
    return float(factors[votes.argmax()]) if votes.max() >= 3 else None


def place_photo(spin: Spin, cloud: Cloud, matches: Matches, photo: int, models: list[int], *, slides: bool) -> bool:
    """Place a photo if it sees enough points, on the stand of one of the placed `models` or on a new one."""
    both = _between(matches, spin.placed, np.arange(matches.count) == photo)
    point = cloud.point_of(matches)[both[:, 0]]
    both, point = both[point >= 0], point[point >= 0]
    if len(np.unique(both[:, 1])) < _LEAST or not models:
        return False
    once = np.unique(np.column_stack([point, both[:, 1]]), return_index=True, axis=0)[1]
    once = once[:: len(once) // 250 + 1]
    xyz, xy, poses = cloud.xyz[point[once]], matches.xy[both[once, 1]], spin.poses()
    seen_along = poses[matches.photo[both[once, 0]], 2, :3]

    angles, best = np.radians(np.arange(0, 360, 1.5)), (0, models[0], np.eye(4))
    for model in models:
        tried = poses[model] @ rigid(turn(angles), np.zeros(3))
        local = moved(tried[:, None], xyz)
        offsets = (xy - project(spin.lenses[spin.lens[model]], local)) @ (1, 1j)
        reach = _SLIDE * spin.focal if slides else 2 * _CLOSE
        plausible = (np.abs(offsets) < reach) & (tried[:, 2, :3] @ seen_along.T > 0.4)
        for k in np.flatnonzero(plausible.sum(1) > best[0]):
            near = offsets[k, plausible[k]]
            together = np.abs(near[:, None] - near) < _CLOSE
            fits = together[together.sum(1).argmax()]
            if (count := len(np.unique(xy[plausible[k]][fits] @ (1, 1j)))) > best[0]:
                shift = (
                    near[fits].mean() * np.median(local[k, plausible[k], 2][fits]) / spin.lenses[spin.lens[model], 0]
                )
                best = count, model, rigid(np.eye(3), np.array([shift.real, shift.imag, 0]) * slides) @ tried[k]
    count, model, pose = best
    own_count, own_pose = _resect(xyz, xy, spin.lenses[spin.lens[model]])
    if own_count >= max(2.5 * _LEAST, 2 * count):
        center = -own_pose[:3, 3] @ own_pose[:3, :3]
        to_room = turn(np.arctan2(-center[0], -center[2]))
        stand, pose = spin.add_stand(own_pose[:3, :3] @ to_room.T, rotated(to_room, center) * (0, 1, 1)), own_pose
    elif count >= _LEAST:
        stand = spin.stand[model]
    else:
        return False
    spin.stand[photo], spin.lens[photo] = stand, spin.lens[model]
    set_poses(spin, np.array([photo]), pose[None])
    return True


def _resect(xyz: np.ndarray, xy: np.ndarray, lens: np.ndarray) -> tuple[int, np.ndarray]:
    """How many of the points (M, 3) one pose brings to their pixels (M, 2), and that `cam_from_object`."""
    matrix = np.array([[lens[0], 0, lens[1]], [0, lens[0], lens[2]], [0, 0, 1]])
    found, rotation, translation, fits = cv2.solvePnPRansac(
        xyz, xy, matrix, np.array([lens[3], 0, 0, 0]), iterationsCount=1000, reprojectionError=_CLOSE,
        flags=cv2.SOLVEPNP_AP3P,
    )  # fmt: skip
    if not found:
        return 0, np.eye(4)
    return len(fits), rigid(Rotation.from_rotvec(rotation.ravel()).as_matrix(), translation.ravel())


def _between(matches: Matches, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The matches (M, 2) from photos marked in `first` (N,) to those marked in `second`."""
    both = matches.stacked([(i, j) for i, j in matches.among(first | second) if first[i] != first[j]])[0]
    return np.where(first[matches.photo[both[:, :1]]], both, both[:, ::-1])
