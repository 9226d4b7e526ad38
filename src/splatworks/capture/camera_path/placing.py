"""Poses of frames among known points.

A small shift and a small turn look much alike, so noise would show as shake in both. A prior on the camera's
acceleration keeps it out. Its strength is learnt, since a walk and a dolly differ by orders of magnitude.
"""

import numpy as np
from scipy import linalg, sparse

from splatworks.capture.camera_path.adjustment import frame_normals, skew_spread
from splatworks.capture.camera_path.robust import agreement, quantile
from splatworks.capture.camera_path.scene import SHIFT, SKEW, TURN, Projection, Scene
from splatworks.capture.camera_path.sightings import Sightings

_LEAST_NOISE = 0.08  # pixels
_REDUNDANCY = 2  # sightings of one frame that count as one


def place(scene: Scene, seen: Sightings, weights: np.ndarray, steps: int) -> None:
    """Move each frame that has sightings by itself. `weights` (P,) say how far the points are trusted."""
    frames = np.unique(seen.frame)
    for _ in range(steps if len(frames) else 0):
        normals, gradients = (part[frames] for part in _normals(scene, seen, weights))
        change = np.zeros((len(frames), 9))
        change[:, :6] = -np.linalg.solve(normals[:, :6, :6] + 100 * np.eye(6), gradients[:, :6, None])[..., 0]
        scene.move(frames, change)


def place_smoothly(scene: Scene, seen: Sightings, weights: np.ndarray) -> None:
    """One step for all frames together, with their skews."""
    normals, gradients = _normals(scene, seen, weights)
    precision = skew_spread(scene) ** -2
    normals += np.diag([1.0] * 6 + [precision] * 3)
    gradients[:, SKEW] += precision * scene.skews
    rest = TURN + SKEW
    # With turn and skew eliminated, each frame is a measurement of its position.
    solved = np.linalg.solve(
        normals[:, rest][:, :, rest], np.dstack([normals[:, rest][:, :, SHIFT], gradients[:, rest]])
    )
    reduced = np.dstack([normals[:, SHIFT][:, :, SHIFT], gradients[:, SHIFT]]) - normals[:, SHIFT][:, :, rest] @ solved
    change = np.zeros((seen.frames, 9))
    change[:, SHIFT] = _smooth_shifts(scene, reduced[:, :, :3], reduced[:, :, 3])
    change[:, rest] = -solved[:, :, 3] - np.einsum("nij,nj->ni", solved[:, :, :3], change[:, SHIFT])
    scene.move(np.arange(seen.frames), change)
    scene.update_rates()


def _normals(scene: Scene, seen: Sightings, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    projection, weights = Projection(scene, seen), weights[seen.point]
    squares = projection.squares
    noise = np.sqrt([quantile(squares[rows], weights[rows]) for rows in seen.rows]).clip(_LEAST_NOISE)[seen.frame]
    roots = np.sqrt(2 / _REDUNDANCY * weights * agreement(squares, 4 * noise)) / noise
    return frame_normals(seen, projection.jacobians()[0][:9] * roots, projection.errors * roots)


def _smooth_shifts(scene: Scene, precisions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Steps (N, 3) of the positions, under the prior of greatest evidence."""
    count = len(gradients)
    if count < 4:
        return -np.linalg.solve(precisions, gradients[:, :, None])[..., 0]
    intervals = scene.intervals / np.median(scene.intervals)
    slopes = sparse.diags_array([-1 / intervals, 1 / intervals], offsets=[0, 1], shape=(count - 1, count)).tocsr()
    bends = sparse.kron(slopes[1:] - slopes[:-1], np.eye(3), format="csr")
    prior, data = bends.T @ bends, sparse.bsr_array((precisions, np.arange(count), np.arange(count + 1)))
    prior_band, data_band = (np.array([np.pad(m.diagonal(k), (0, k)) for k in range(7)]) for m in (prior, data))
    positions, gradient, best = scene.positions.ravel(), gradients.ravel(), (np.inf, np.zeros(3 * count))
    for strength in np.median(data.diagonal()) * np.logspace(-4, 3, 29):
        factor = linalg.cholesky_banded(data_band + strength * prior_band, lower=True)
        step = -linalg.cho_solve_banded((factor, True), gradient + strength * (prior @ positions))
        cost = step @ (data @ step + 2 * gradient) + strength * np.sum((bends @ (positions + step)) ** 2)
        cost += 2 * np.log(factor[0]).sum() - bends.shape[0] * np.log(strength)
        if cost < best[0]:
            best = cost, step
    return best[1].reshape(-1, 3)
