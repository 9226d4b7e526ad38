"""Joining the stretches of a shot into one path.

Stretches are joined by their steps from frame to frame, which fade into each other where they overlap. So neither
the path nor its speed jumps, however the stretches' worlds differ.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.capture.camera_path.offsets import grid_shape
from splatworks.capture.camera_path.scene import Optics
from splatworks.capture.camera_path.stretch import Solution
from splatworks.capture.camera_path.types import BRIDGED, FULL, Shot

_PACING = 15  # frames over which speeds are compared
_COAST = 0.5  # seconds over which speed is measured beside a gap, and for which it is kept in the gap


def join(first: int, times: np.ndarray, repeats: np.ndarray, solutions: Sequence[Solution], optics: Optics) -> Shot:
    """The shot of the frames at `times` (N,), of which some `repeats` (N,) the one before, from frame `first` on."""
    count = len(times)
    poses, depths, model = np.tile(np.eye(4), (count, 1, 1)), np.ones(count), np.full(count, BRIDGED, np.uint8)
    offsets = np.zeros((count, *grid_shape(optics.size), 2), np.float16)
    steps, step_shares = np.zeros((count, 6)), np.zeros(count)
    scales = list(accumulate(pairwise(solutions), lambda scale, pair: scale * _ratio(*pair), initial=1.0))
    for solution, scale, (share, step_share) in zip(solutions, scales, _shares(solutions), strict=False):
        frames = solution.frames - first
        steps[frames[1:]] += step_share[:, None] * _steps(solution.world_from_cam) * np.repeat([1, scale], 3)
        step_shares[frames[1:]] += step_share
        depths[frames] *= (scale * solution.depths) ** share
        offsets[frames] += share[:, None, None, None] * solution.offsets
        model[frames[share >= 0.5]] = solution.model
    for before, after in pairwise(solutions):
        _ease_offsets(offsets, before, after, first)

    solved = np.flatnonzero(model != BRIDGED)
    if len(solved):
        steps = _coasted(times[solved], steps[solved], step_shares[solved] > 0)
        turns_only = model[solved] != FULL
        steps[1:][turns_only[1:] & turns_only[:-1], 3:] = 0
        poses[solved] = list(accumulate(_transforms(steps), np.matmul))
        _bridge(times, solved, poses, depths, offsets)

    shown = np.maximum.accumulate(np.where(repeats, 0, np.arange(count)))
    for values in poses, model, depths, offsets:
        values[repeats] = values[shown[repeats]]
    return Shot(first, times, optics.lens, optics.readout, poses, model, depths, offsets)


def _overlap(before: Solution, after: Solution) -> int:
    return int((after.frames <= before.frames[-1]).sum())


def _ratio(before: Solution, after: Solution) -> float:
    """One stretch's unit of length in that of the stretch before."""
    overlap = _overlap(before, after)
    shared = max(overlap, 1)
    by_depth = float(np.median(before.depths[-shared:] / after.depths[:shared]))
    # Without frames in common, the camera is taken to keep its speed.
    count = overlap if overlap > 1 else min(_PACING, len(before.frames), len(after.frames))
    old, new = before.world_from_cam[-count:, :3, 3], after.world_from_cam[:count, :3, 3]
    travels = np.linalg.norm([old.std(0), new.std(0)], axis=1)
    if travels.min() < 3e-4:  # the nearer points are about a unit away, so this is lost in the noise
        return by_depth
    return float(np.clip(travels[0] / travels[1], by_depth / 4, by_depth * 4))


def _shares(solutions: Sequence[Solution]) -> list[tuple[np.ndarray, np.ndarray]]:
    """How much each stretch counts in its frames (N,), and in the steps between them (N - 1,)."""
    shares = [(np.ones(len(one.frames)), np.ones(len(one.frames) - 1)) for one in solutions]
    for (before, after), (olds, news) in zip(pairwise(solutions), pairwise(shares), strict=True):
        overlap = _overlap(before, after)
        for old, new, count in zip(olds, news, (overlap, overlap - 1), strict=True):
            if count > 0:
                if (before.model == FULL) == (after.model == FULL):
                    new[:count] = np.sin(np.pi / 2 * (np.arange(count) + 0.5) / count) ** 2
                else:  # half a translation would fit neither
                    new[:count] = after.model == FULL
                old[-count:] = 1 - new[:count]
    return shares


def _ease_offsets(offsets: np.ndarray, before: Solution, after: Solution, first: int) -> None:
    """Where a 3D stretch meets a turning one, let its offsets reach the other's by the frame of the change."""
    overlap = _overlap(before, after)
    if overlap > 1 and (before.model == FULL) != (after.model == FULL):
        ramp = np.sin(np.linspace(0, np.pi / 2, overlap))[:, None, None, None] ** 2
        if before.model == FULL:
            eased = ramp * (after.offsets[overlap - 1] - before.offsets[-1])
        else:
            eased = ramp[::-1] * (before.offsets[-overlap] - after.offsets[0])
        offsets[after.frames[:overlap] - first] += eased


def _steps(poses: np.ndarray) -> np.ndarray:
    """(N - 1, 6) from each pose to the next: a rotation vector and a shift, in the earlier camera's axes."""
    if len(poses) < 2:
        return np.empty((0, 6))
    relative = np.linalg.solve(poses[:-1], poses[1:])
    return np.hstack([Rotation.from_matrix(relative[:, :3, :3]).as_rotvec(), relative[:, :3, 3]])


def _transforms(steps: np.ndarray) -> np.ndarray:
    transforms = np.tile(np.eye(4), (len(steps), 1, 1))
    transforms[:, :3, :3], transforms[:, :3, 3] = Rotation.from_rotvec(steps[:, :3]).as_matrix(), steps[:, 3:]
    return transforms


def _coasted(times: np.ndarray, steps: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The `steps` (N, 6) into each frame, with those not `known` made at the mean speed on either side."""
    intervals = np.diff(times, prepend=times[0])
    for gap in np.flatnonzero(~known)[1:]:
        low, high = np.searchsorted(times, (times[gap - 1] - _COAST, times[gap] + _COAST))
        nearby = low + np.flatnonzero(known[low:high])
        if len(nearby):
            steps[gap] = steps[nearby].sum(0) / max(intervals[nearby].sum(), _COAST) * min(intervals[gap], _COAST)
    return steps


def _bridge(times: np.ndarray, solved: np.ndarray, poses: np.ndarray, depths: np.ndarray, offsets: np.ndarray) -> None:
    """Interpolate the frames that are not among the `solved`. Those before the first and after the last stand still."""
    for frame in np.setdiff1d(np.arange(len(times)), solved):
        a, b = solved[np.clip(np.searchsorted(solved, frame) - np.array([1, 0]), 0, len(solved) - 1)]
        share = (times[frame] - times[a]) / (times[b] - times[a]) if b > a else 0.0
        poses[frame] = poses[a] @ _transforms(share * _steps(poses[[a, b]]))[0]
        for values in depths, offsets:
            values[frame] = (1 - share) * values[a] + share * values[b]
