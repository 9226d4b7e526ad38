"""What is fitted to each photo besides the scene: its exposure and colour, and its pose.

Both are kept free of any part that the scene itself could take up. The saved scene therefore has the photos' average
colour, and stays in the frame of the poses that were given.
"""

import numpy as np

from splatworks.geometry.rigid import turn_about
from splatworks.training.adam import adam_step

PHOTOS_PER_TREND, MAX_TRENDS = 6, 32


class Corrections:
    """A row of numbers for each photo, fitted by Adam and kept orthogonal to the rows of `gauge`.

    Those span either all the numbers of all photos, or just the photos, and then hold for each column.
    """

    def __init__(self, photos: int, size: int, gauge: np.ndarray) -> None:
        self.state = np.zeros((4, photos, size))  # values, momentum, variance and its weight
        _, strengths, directions = np.linalg.svd(gauge, full_matrices=False)
        basis = directions[strengths > 1e-9 * strengths[0]]
        self._gauge = basis.reshape(len(basis), photos, -1)

    def step(self, photo: int, gradient: np.ndarray, rate: float) -> None:
        """Change one photo's row, and take that change's part along the gauge out of all rows."""
        change = adam_step(self.state[:, photo], gradient.ravel(), rate)
        own = self._gauge[:, photo]
        # einsum keeps BLAS, and with it another pool of spinning threads, out of the loop.
        if own.shape[1] == 1:
            self.state[0] -= np.einsum("g,gpk->pk", own[:, 0], self._gauge) * change
        else:
            self.state[0] -= np.einsum("g,gpk->pk", (own * change).sum(1), self._gauge)


class Exposures(Corrections):
    """An affine change of colour for each photo. Together they average to the identity.

    What changes smoothly from view to view is left to the scene, as new views between them need it too.
    `looks` (P, 6) are the cameras' centres, in typical depths, and their directions.
    """

    def __init__(self, looks: np.ndarray, max_trends: int = MAX_TRENDS) -> None:
        squares = np.square(looks[:, None] - looks[:: len(looks) // (4 * MAX_TRENDS) + 1]).sum(2)
        likeness = np.exp(-squares / (np.median(squares) + 1e-12))
        trends = np.linalg.svd(likeness - likeness.mean(0), full_matrices=False)[0].T
        count = min(max(len(looks) // PHOTOS_PER_TREND - 1, 0), max_trends)
        super().__init__(len(looks), 12, np.vstack([np.ones(len(looks)), trends[:count]]))

    def matrix(self, photo: int) -> np.ndarray:
        """(3, 4), from the scene's colour to the photo's."""
        return np.eye(3, 4) + self.state[0, photo].reshape(3, 4)


class Poses(Corrections):
    """A turn about the camera's centre and a shift, in world axes. Together they hold no similarity transform.

    Shifts count in units of `distance`, the typical depth, so that both parts move the picture by similar amounts.
    """

    def __init__(self, centers: np.ndarray, distance: float) -> None:
        self._distance = distance
        arms = (centers - centers.mean(0)) / distance
        zero, axes = np.zeros_like(arms), [np.broadcast_to(axis, arms.shape) for axis in np.eye(3)]
        turns = [np.hstack([axis, np.cross(axis, arms)]) for axis in axes]
        gauge = np.stack([*turns, *(np.hstack([zero, shift]) for shift in (*axes, arms))])
        super().__init__(len(centers), 6, gauge.reshape(len(gauge), -1))

    def corrected(self, photo: int, cam_from_world: np.ndarray) -> np.ndarray:
        """The (4, 4) pose of the photo, or of any view cut from it, with the correction."""
        turn, shift = self.state[0, photo].reshape(2, 3)
        half = np.cross(np.eye(3), turn) / 2
        rotation, translation = cam_from_world[:3, :3], cam_from_world[:3, 3]
        center = shift * self._distance - translation @ rotation
        pose = np.eye(4)
        pose[:3, :3] = rotation @ np.linalg.solve(np.eye(3) + half, np.eye(3) - half)  # Cayley's map, inverted
        pose[:3, 3] = -pose[:3, :3] @ center
        return pose

    def gradient(self, cam_from_world: np.ndarray, d_pose: np.ndarray) -> np.ndarray:
        return pose_gradient(cam_from_world, d_pose, self._distance)


def pose_gradient(cam_from_world: np.ndarray, d_pose: np.ndarray, distance: float) -> np.ndarray:
    """The gradient (6,) of a correction as in `Poses`, to first order in the turn, from that of the (3, 4) pose."""
    rotation, translation = cam_from_world[:3, :3], cam_from_world[:3, 3]
    m = rotation.T @ (d_pose[:, :3] + np.outer(d_pose[:, 3], translation @ rotation))
    d_turn = m[1, 2] - m[2, 1], m[2, 0] - m[0, 2], m[0, 1] - m[1, 0]
    return np.concatenate([d_turn, -distance * d_pose[:, 3] @ rotation])


class Angles(Corrections):
    """A further turn about `up` through the frame's origin for each photo. Together they average to none.

    `gain` is the radians of it that move the picture as much as one radian of the camera's own turning.
    """

    def __init__(self, photos: int, up: np.ndarray, gain: float) -> None:
        super().__init__(photos, 1, np.ones((1, photos)))
        self._up, self._gain = up, gain

    def corrected(self, photo: int, cam_from_world: np.ndarray) -> np.ndarray:
        return cam_from_world @ turn_about(np.zeros(3), self._up, self._gain * self.state[0, photo, 0])

    def gradient(self, cam_from_world: np.ndarray, d_pose: np.ndarray) -> np.ndarray:
        spin = cam_from_world[:3, :3] @ np.cross(np.eye(3), self._up)
        return np.array([self._gain * np.sum(d_pose[:, :3] * spin)])
