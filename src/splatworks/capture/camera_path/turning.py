"""The camera's turn from each frame to the next, as if it stood on the spot."""

from itertools import accumulate

import numpy as np

from splatworks.capture.camera_path.robust import agreement, quantile
from splatworks.capture.camera_path.scene import Optics, Scene, dot
from splatworks.capture.camera_path.sightings import Sightings

_LEAST_SCALE = 0.4  # pixels a frame


def turning_scene(optics: Optics, times: np.ndarray, seen: Sightings) -> Scene:
    """A scene whose camera only turns. Its points are not placed."""
    scene = Scene.at_rest(optics, times, seen.points)
    before, after = seen.moves
    order = np.argsort(after)
    before, after = before[order], after[order]
    moves = seen[after]
    weights = trust = moves.trust
    for _ in range(4):  # the rolling shutter depends on the turns, and so do the weights
        rays = scene.rays(seen)
        old, new = rays[:, before], rays[:, after]
        spreads = np.array([(old[:, rows] * weights[rows]) @ new[:, rows].T for rows in moves.rows])
        left, _, right = np.linalg.svd(spreads + 1e-9 * np.eye(3))
        left[:, :, 2] *= np.linalg.det(left @ right)[:, None]
        turns = left @ right
        scene.rotations = np.array(list(accumulate(turns, np.matmul)))
        scene.update_rates()
        errors = old - np.einsum("mij,jm->im", turns[moves.frame], new)
        squares = dot(errors, errors) * optics.lens.fy**2
        usual = np.sqrt([quantile(squares[rows], trust[rows]) for rows in moves.rows])
        weights = trust * agreement(squares, np.maximum(3 * usual, _LEAST_SCALE)[moves.frame])
    return scene
