"""The model that is fitted to tracks: a rolling-shutter camera among points of inverse depth.

Vectors of many sightings have their components first, as (3, M), so that NumPy works along long rows.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.ndimage import median_filter
from scipy.spatial.transform import Rotation

from splatworks.capture.camera_path.sightings import Sightings
from splatworks.capture.camera_path.types import RadialLens

# A frame's own parameters, by their place in a Jacobian.
TURN, SHIFT, SKEW = [0, 1, 2], [3, 4, 5], [6, 7, 8]


@dataclass(frozen=True, eq=False)
class Optics:
    """A frame size, stated pixel aspect and usual `interval` in seconds between frames, with six `values`.

    They are the log of the focal length in long sides; k1; the readout in intervals; the log of how much wider
    pixels are than stated; and the principal point's x and y from the frame's centre, in widths and heights.
    """

    size: tuple[int, int]
    pixel_aspect: float
    values: np.ndarray
    interval: float = 1 / 30

    @property
    def lens(self) -> RadialLens:
        width, height = self.size
        focal, k1, _, aspect, x, y = self.values.tolist()
        fy = math.exp(focal) * max(width * self.pixel_aspect, height)
        fx = fy / self.pixel_aspect / math.exp(aspect)
        return RadialLens(width, height, fx, fy, width * (0.5 + x), height * (0.5 + y), k1)

    @property
    def readout(self) -> float:
        return float(self.values[2]) * self.interval


@dataclass(eq=False)
class Scene:
    """N frames and P points. Point p lies at `anchors[p] + directions[p] / nearness[p]`.

    Attributes:
        times: (N,) seconds.
        rotations, positions: (N, 3, 3) and (N, 3), world from camera at the middle row.
        spins, velocities: (N, 3) per second, in the camera's and in the world's axes. They follow from the poses.
        skews: (N, 3) how far the camera turns from top row to bottom row beyond what its spin says.
        anchors, directions: (P, 3); the directions have unit length.
        nearness: (P,) inverse distance, zero at infinity.
    """

    optics: Optics
    times: np.ndarray
    rotations: np.ndarray
    positions: np.ndarray
    spins: np.ndarray
    velocities: np.ndarray
    skews: np.ndarray
    anchors: np.ndarray
    directions: np.ndarray
    nearness: np.ndarray

    @classmethod
    def at_rest(cls, optics: Optics, times: np.ndarray, points: int) -> "Scene":
        rotations, ahead = np.tile(np.eye(3), (len(times), 1, 1)), np.tile([0.0, 0, 1], (points, 1))
        positions, spins, velocities, skews = np.zeros((4, len(times), 3))
        return cls(optics, times, rotations, positions, spins, velocities, skews, 0 * ahead, ahead, np.ones(points))

    def copy(self) -> "Scene":
        return replace(self, **{field.name: getattr(self, field.name).copy() for field in fields(self)[2:]})

    @property
    def intervals(self) -> np.ndarray:
        """(N - 1,) seconds between frames. One far shorter than its neighbours is a wrong time stamp."""
        intervals = np.maximum(np.diff(self.times), self.optics.interval / 4)
        return np.maximum(intervals, 0.7 * median_filter(intervals, 5, mode="mirror"))

    def update_rates(self) -> None:
        """Take spins and velocities from the parabola through each pose and its neighbours."""
        if len(self.times) < 2:
            return
        turns = Rotation.from_matrix(self.rotations[:-1].transpose(0, 2, 1) @ self.rotations[1:]).as_rotvec()
        intervals = self.intervals[:, None]
        rates = np.stack([turns, np.diff(self.positions, axis=0)], 1) / intervals[:, None]
        # A step far beyond its neighbours comes from lost frames, and says nothing of the speed in either frame.
        speeds = np.linalg.norm(rates, axis=2, keepdims=True) + 1e-12
        rates *= np.minimum(1, 4 * median_filter(speeds, (7, 1, 1), mode="mirror") / speeds)
        rates = np.pad(rates.reshape(-1, 6), ((1, 1), (0, 0)), "edge")
        intervals = np.pad(intervals, ((1, 1), (0, 0)), "edge")
        rates = (rates[:-1] * intervals[1:] + rates[1:] * intervals[:-1]) / (intervals[1:] + intervals[:-1])
        self.spins, self.velocities = rates[:, :3], rates[:, 3:]

    def move(self, frames: np.ndarray, steps: np.ndarray) -> None:
        """Change the own parameters of `frames` (F,) by `steps` (F, 9)."""
        self.rotations[frames] = self.rotations[frames] @ Rotation.from_rotvec(steps[:, TURN]).as_matrix()
        self.positions[frames] += steps[:, SHIFT]
        self.skews[frames] += steps[:, SKEW]

    def move_points(self, points: np.ndarray, steps: np.ndarray) -> None:
        """Change `points` (Q,) by `steps` (Q, 3): along their two tangents, and in nearness."""
        first, second = _tangents(self.directions[points].T)
        directions = self.directions[points] + (first * steps[:, 0] + second * steps[:, 1]).T
        self.directions[points] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self.nearness[points] = np.maximum(self.nearness[points] + steps[:, 2], 0)

    def rays(self, seen: Sightings) -> np.ndarray:
        """(3, M) unit vectors in the axes of each frame's middle row."""
        rays = np.vstack([self.optics.lens.rays(seen.xy.T).T, np.ones(len(seen))])
        sweeps = _pick(self.optics.readout * self.spins + self.skews, seen.frame)
        rays += (seen.xy[1] / self.optics.size[1] - 0.5) * cross(sweeps, rays)
        return rays / np.sqrt(dot(rays, rays))

    def aim(self, seen: Sightings) -> None:
        """Anchor the points that are `seen` in the middle of their tracks, in the mean direction they show in."""
        points = np.flatnonzero(seen.lengths)
        directions = seen.by_point(_turned(_pick(self.rotations, seen.frame), self.rays(seen))).T[points]
        self.directions[points] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self.anchors[points] = seen.mean_by_point(_pick(self.positions, seen.frame)).T[points]


class Projection:
    """Where a scene puts its points: `errors` (2, M) in pixels from each sighting, and their derivatives.

    Attributes:
        local: (3, M) each point in the camera's axes at the middle row, times its nearness, but for the camera's
            travel during the readout.
    """

    def __init__(self, scene: Scene, seen: Sightings) -> None:
        self.scene, self.seen, self._lens = scene, seen, scene.optics.lens
        lens, readout = self._lens, scene.optics.readout
        self._row = seen.xy[1] / lens.height - 0.5
        self._rotations, self._nearness = _pick(scene.rotations, seen.frame), scene.nearness[seen.point]
        self._velocities = _pick(scene.velocities, seen.frame)
        self._lever = _pick(scene.anchors, seen.point) - _pick(scene.positions, seen.frame)
        self._lever -= readout * self._row * self._velocities
        world = _pick(scene.directions, seen.point) + self._nearness * self._lever
        self.local = _turned(self._rotations.swapaxes(0, 1), world)
        self._sweeps = self._row * _pick(readout * scene.spins + scene.skews, seen.frame)
        swept = self.local - cross(self._sweeps, self.local)
        self._depth = np.maximum(swept[2], 0.02)
        self._plane = swept[:2] / self._depth
        self.errors = lens.project(self._plane.T).T - seen.xy
        self.squares = self.errors[0] ** 2 + self.errors[1] ** 2

    def jacobians(self) -> tuple[np.ndarray, np.ndarray]:
        """By the frame's own nine parameters and the optics' six (15, 2, M), and by the point's three (3, 2, M)."""
        lens, (x, y) = self._lens, self._plane
        square = x * x + y * y
        eased, focal = 1 / (1 + lens.rational[1] * square), np.array([[lens.fx], [lens.fy]])
        bend, slope = 1 + lens.k1 * square * eased, 2 * lens.k1 * eased**2
        by_swept = np.empty((3, 2, len(x)))
        by_swept[0, 0], by_swept[1, 1] = bend + slope * x * x, bend + slope * y * y
        by_swept[0, 1] = by_swept[1, 0] = slope * x * y
        by_swept[2] = -(by_swept[0] * x + by_swept[1] * y)
        by_swept *= focal / self._depth
        by_local = by_swept - cross(by_swept, self._sweeps)
        by_world = _turned(self._rotations, by_local)

        own = np.zeros((15, 2, len(x)))
        own[:3], own[3:6] = cross(by_local, self.local), -self._nearness * by_world
        own[6:9] = self._row * cross(by_swept, self.local)
        own[9], own[10] = focal * bend * self._plane, focal * square * eased**2 * self._plane
        own[11] = dot(own[6:9], _pick(self.scene.spins, self.seen.frame)) + self._row * dot(own[3:6], self._velocities)
        own[11] *= self.scene.optics.interval
        own[12, 0], own[13, 0], own[14, 1] = -own[9, 0], lens.width, lens.height
        tangents = (np.take(tangent, self.seen.point, 1) for tangent in _tangents(self.scene.directions.T))
        return own, np.stack([dot(by_world, vector) for vector in (*tangents, self._lever)])


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Along the first axis."""
    return np.stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def _turned(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.stack([dot(row, vectors) for row in matrices])


def _pick(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]` with the rows on the last axis."""
    return np.take(np.moveaxis(values, 0, -1), rows, -1)


def _tangents(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two unit vectors (3, P) at right angles to each direction and to each other."""
    first = cross(np.where(np.abs(directions[1]) < 0.8, [[0], [1], [0]], [[1], [0], [0]]), directions)
    first /= np.sqrt(dot(first, first))
    return first, cross(directions, first)
