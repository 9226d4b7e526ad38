"""The steady path: as smooth as was asked for, and near to what the operator framed.

Poses are `world_from_cam`, (N, 4, 4). A nudge (N, 6) is a turn about the camera's centre in radians and a shift in
scene depths, both in world axes, so that either part moves the picture by about its size.
"""

import math
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.ndimage import find_objects, gaussian_filter1d, label, maximum_filter1d
from scipy.spatial.transform import Rotation

from splatworks.errors import SplatworksError

PERIODS = {"gentle": 0.75, "normal": 1.5, "strong": 4.0, "tripod": math.inf}
_SHORTEST, _LONGEST = 0.2, 60.0  # seconds; a longer period is a tripod
_SHAKE_PERIOD = 1.0  # seconds; what is quicker is never the operator's intent
_TRIPOD_PERIOD, _TRIPOD_EASE = 300.0, 0.5  # seconds
_MAX_TURN = 0.2  # of the picture's shorter side, from the filmed view
_MAX_SHIFT = 0.015  # scene depths, from the path without shake
_SWING = 1.0  # shorter sides a second
_ROUNDS = 30
_PINNED = 1e6


def period_of(smoothness: str | float) -> float:
    """The seconds of the sway that is halved. Quicker ones go, and slower ones stay."""
    try:
        period = PERIODS.get(str(smoothness)) or float(smoothness)
    except ValueError:
        period = math.nan
    if not period >= _SHORTEST:
        raise SplatworksError(
            f"--smoothness is {smoothness!r}. Choose {', '.join(PERIODS)}, or give seconds from {_SHORTEST}."
        )
    return period if period <= _LONGEST else math.inf


def even_times(seconds: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """When the frames were taken, given their stamps and the nudges (N - 1, 6) from each frame to the next.

    Stamps lose their rounding, which would come back as shake in a pan. Uneven ones stand unless the camera moved on
    evenly through them, as where a careless conversion has mixed them up.
    """
    steps = np.diff(seconds)
    if not len(steps):
        return seconds
    usual = np.sort(steps)[len(steps) // 2]
    regular = np.abs(steps - usual) <= max(0.05 * usual, 1.1e-3)
    steps = np.where(regular, usual := steps[regular].mean(), np.maximum(steps, 0.1 * usual))
    for (run,) in find_objects(label(maximum_filter1d(~regular, 3))[0]):
        stamped, even = (np.square(np.diff(motion[run] / each, axis=0)).sum() for each in (steps[run, None], usual))
        if even < stamped / 2:
            steps[run] = usual
    return seconds[0] + np.concatenate([[0], steps.cumsum()])


def nudged(poses: np.ndarray, nudges: np.ndarray, depths: np.ndarray) -> np.ndarray:
    moved = poses.copy()
    moved[:, :3, :3] = Rotation.from_rotvec(nudges[:, :3]).as_matrix() @ poses[:, :3, :3]
    moved[:, :3, 3] += nudges[:, 3:] * depths[:, None]
    return moved


def nudges_between(poses: np.ndarray, moved: np.ndarray, depths: np.ndarray) -> np.ndarray:
    shifts = (moved[:, :3, 3] - poses[:, :3, 3]) / depths[:, None]
    return np.hstack([_turns(poses[:, :3, :3], moved[:, :3, :3]), shifts])


def _turns(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(after @ before.swapaxes(1, 2), assume_valid=True).as_rotvec()


class LowPass:
    """The least-squares balance of keeping near to a signal against its speed and acceleration, over time.

    Frames that are not `linked` keep their values, and say nothing about their neighbours' speed.
    """

    def __init__(self, times: np.ndarray, period: float, linked: np.ndarray | None = None) -> None:
        steps, count = np.diff(times), len(times)
        linked = np.ones(count, bool) if linked is None else linked
        self._spans = np.gradient(times) * np.where(np.convolve(~linked, np.ones(3), "same") > 0, _PINNED, 1)
        speed = sparse.diags([-1 / steps, 1 / steps], [0, 1], shape=(count - 1, count)).tocsr()
        change = speed[1:] - speed[:-1]
        if period < math.inf:
            k1, k2 = 0.0, (period / (2 * math.pi)) ** 4
        else:
            k1 = (_TRIPOD_PERIOD / (2 * math.pi)) ** 2
            k2 = k1 * _TRIPOD_EASE**2
        pairs = linked[1:] & linked[:-1]
        self._roughness = speed.T @ sparse.diags(k1 * steps * pairs) @ speed
        self._roughness += (
            change.T @ sparse.diags(2 * k2 / (steps[1:] + steps[:-1]) * (pairs[1:] & pairs[:-1])) @ change
        )
        self._bands = np.array([np.pad(self._roughness.diagonal(k), (k, 0)) for k in (2, 1, 0)])

    def step(self, values: np.ndarray, wanted: np.ndarray, keep: np.ndarray | float = 1.0) -> np.ndarray:
        """The change to `values` (N, C) that best balances their roughness against changing them by `wanted`."""
        weights, bands = self._spans * keep, self._bands.copy()
        bands[2] += weights
        return solveh_banded(bands, weights[:, None] * wanted - self._roughness @ (values - values[:1]))

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        return self.step(np.zeros_like(signal), signal)


def steady_path(
    poses: np.ndarray, times: np.ndarray, depths: np.ndarray, placed: np.ndarray, period: float, view_angle: float
) -> np.ndarray:
    """The smoothed poses. Only frames that are `placed` have a true position, and the others keep theirs.

    `view_angle` is the radians that the picture's shorter side spans.
    """
    if len(poses) < 3:
        return poses.copy()
    # Where the path must follow the operator more closely, it follows one that has lost its shake already.
    fit = partial(_fitted, filmed=poses, times=times, depths=depths, placed=placed, view_angle=view_angle)
    framing = fit(poses, min(_SHAKE_PERIOD, period / 2), (0.75 * _MAX_TURN, math.inf))
    return fit(framing, period, (_MAX_TURN, _MAX_SHIFT))


def _fitted(
    poses: np.ndarray,
    period: float,
    limits: tuple[float, float],
    *,
    filmed: np.ndarray,
    times: np.ndarray,
    depths: np.ndarray,
    placed: np.ndarray,
    view_angle: float,
) -> np.ndarray:
    """Gauss-Newton steps, with more weight on `poses` in a swing, and wherever a turn or a shift is past its limit."""
    turning, shifting = LowPass(times, period), LowPass(times, period, placed)
    keep, path = np.ones((2, len(poses))), poses
    reach = max(1, round(0.25 / np.median(np.diff(times))))
    # A swing is meant, and blurred. Smoothing it would put sharp frames beside blurred ones, and overshoot its end.
    speeds = gaussian_filter1d(np.gradient(_unrolled(filmed), times, axis=0), reach / 2, axis=0)
    keep[0] += _widened(np.minimum(np.linalg.norm(speeds, axis=1) / (_SWING * view_angle), 5) ** 8, reach)
    for round_ in range(_ROUNDS):
        back = nudges_between(path, poses, depths)
        away = np.einsum("nji,nj->ni", filmed[:, :3, :3], _turns(path[:, :3, :3], filmed[:, :3, :3]))
        away = np.linalg.norm(away * (1 / view_angle, 1 / view_angle, 0.7), axis=1)  # in shorter sides
        excess = np.array([away / limits[0], np.linalg.norm(back[:, 3:], axis=1) / limits[1]])
        if round_ >= 4 and excess.max() < 1.02:
            break
        if round_:
            keep *= np.exp(_widened(3 * np.log(excess.clip(1, 2)) + 0.2 * (excess > 1), reach))
        turns = turning.step(_unrolled(path), back[:, :3], keep[0])
        shifts = shifting.step(path[:, :3, 3], back[:, 3:] * depths[:, None], keep[1]) / depths[:, None]
        path = nudged(path, np.hstack([turns, shifts]), depths)
    return path


def _unrolled(poses: np.ndarray) -> np.ndarray:
    """(N, 3), the turns from frame to frame added up."""
    return np.vstack([np.zeros(3), _turns(poses[:-1, :3, :3], poses[1:, :3, :3]).cumsum(0)])


def _widened(values: np.ndarray, reach: int) -> np.ndarray:
    return gaussian_filter1d(maximum_filter1d(values, 2 * reach + 1), reach)
