"""Bundle adjustment by Levenberg-Marquardt, with the points eliminated.

A point that moves is wrong in all of its frames, so the robust loss applies to whole tracks.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from splatworks.capture.camera_path.robust import agreement, quantile
from splatworks.capture.camera_path.scene import SHIFT, SKEW, Projection, Scene, dot
from splatworks.capture.camera_path.sightings import Sightings

# What is expected of the values of a camera's optics, with standard deviations and limits.
USUAL_OPTICS = np.array([np.log(0.85), 0.0, 0.15, 0.0, 0.0, 0.0])
OPTICS_SPREADS = np.array([0.35, 0.07, 0.4, 0.01, 0.005, 0.005])
_LOWEST = np.array([np.log(0.3), -0.6, -2, -0.4, -0.1, -0.1])
_HIGHEST = np.array([np.log(10), 0.3, 2, 0.4, 0.1, 0.1])

_LEAST_NOISE = 0.08  # pixels
_TOLERANCE = 2.5  # the error, in medians, at which a track keeps a quarter of its weight
_REDUNDANCY = 6  # errors of nearby sightings are alike, so about this many count as one
_FLATNESS = 0.02  # pixels of error that a nearness of 0 or 2 costs; it settles points that show no parallax
_PACE = 0.01  # the usual shift in a frame; without it, noise in a flat scene is fitted by wild orbits
_GROUP = 256  # points eliminated at a time


@dataclass(frozen=True, eq=False)
class Freedom:
    """What may change besides the points: some `own` parameters of `frames`, and the optics' values by index."""

    frames: np.ndarray
    own: list[int]
    optics: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Fit:
    """A scene and how well it explains some sightings.

    Attributes:
        squares: (P,) each track's mean squared error in pixels, allowing for what its point absorbs.
        noise: the median track's error.
        information: (6, 6) what the sightings say of the optics, as a precision.
    """

    scene: Scene
    seen: Sightings
    squares: np.ndarray
    noise: float
    information: np.ndarray

    @classmethod
    def of(cls, projection: Projection) -> "Fit":
        seen, scene = projection.seen, projection.scene
        squares = seen.by_point(projection.squares) / np.maximum(seen.lengths - 1.5, 0.5)
        squares += (_FLATNESS * (scene.nearness - 1)) ** 2
        noise = max(_LEAST_NOISE, quantile(squares, seen.by_point(seen.trust)) ** 0.5)
        return cls(scene, seen, squares, noise, np.zeros((6, 6)))

    @property
    def weights(self) -> np.ndarray:
        """(P,) from 0 to 1: how well each track fits."""
        return agreement(self.squares, _TOLERANCE * self.noise) * (self.seen.lengths > 0)

    def misfit(self, noise: float) -> float:
        """The robust cost, which is half a chi-square while errors are small."""
        capped = self.squares / (1 + self.squares / (_TOLERANCE * noise) ** 2)
        return float(self.counts @ capped) / (_REDUNDANCY * noise**2)

    @property
    def counts(self) -> np.ndarray:
        """(P,) how many sightings' worth of evidence each track gives."""
        return self.seen.mean_by_point(self.seen.trust) * np.maximum(self.seen.lengths - 1.5, 0.5)


def limited(values: np.ndarray) -> np.ndarray:
    """The nearest values (6,) of optics that a camera can have."""
    return values.clip(_LOWEST, _HIGHEST)


def skew_spread(scene: Scene) -> float:
    """The standard deviation of skews in radians: the less steady the spin, the less poses say about it."""
    change = float(np.sqrt(np.mean(np.diff(scene.spins, axis=0) ** 2))) if len(scene.times) > 1 else 0.0
    expected = 0.05 / scene.optics.lens.fy + 0.3 * abs(scene.optics.readout) * change
    return max(expected, 1.5 * float(np.sqrt(np.mean(scene.skews**2))))


def adjust(scene: Scene, seen: Sightings, free: Freedom, steps: int, *, least_noise: float = 0.0) -> Fit:
    """Up to `steps` steps. The given scene stays as it is. `least_noise` makes it slower to reject tracks."""
    projection = Projection(scene, seen)
    fit, damping, system = Fit.of(projection), 1e-5, None
    for _ in range(steps if len(seen) else 0):
        system = _System(projection, replace(fit, noise=max(fit.noise, least_noise)), free)
        before = system.cost(fit)
        for _ in range(5):
            projection = Projection(system.step(damping), seen)
            if (after := system.cost(trial := Fit.of(projection))) < before:
                break
            damping *= 15
        else:
            break
        fit, damping = trial, max(damping / 8, 1e-9)
        if before - after < 3e-4 * before and damping < 1e-6:
            break
    return replace(fit, information=system.information()) if system and free.optics else fit


def triangulate(scene: Scene, seen: Sightings, steps: int = 3) -> np.ndarray:
    """Move the points that are `seen` to fit the cameras. Returns the pixels (P,) that a unit of nearness is worth."""
    for _ in range(steps):
        projection = Projection(scene, seen)
        points = _Points(projection, projection.jacobians()[1], np.ones(seen.points))
        scene.move_points(points.which, points.steps(points.gradient))
    return points.leverage


def frame_normals(seen: Sightings, jacobian: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's JᵀJ (N, K, K) and Jᵀe (N, K), from a weighted `jacobian` (K, 2, M) and `errors` (2, M)."""
    both = np.concatenate([jacobian, errors[None]])
    products = np.zeros((seen.frames, len(both), len(both)))
    for frame, rows in enumerate(seen.rows):
        if rows.stop > rows.start:
            part = both[:, :, rows].reshape(len(both), -1)
            products[frame] = part @ part.T
    return products[:, :-1, :-1], products[:, :-1, -1]


class _Points:
    """The points' own normal equations, whitened. `weights` (P,) are the tracks' inverse variances."""

    def __init__(self, projection: Projection, jacobian: np.ndarray, weights: np.ndarray) -> None:
        seen = projection.seen
        self.which = np.flatnonzero(seen.lengths)
        pairs = np.triu_indices(3)
        normal = np.empty((seen.points, 3, 3))
        sums = seen.by_point(np.stack([(jacobian[a] * jacobian[b]).sum(0) for a, b in zip(*pairs, strict=True)])).T
        normal[:, pairs[0], pairs[1]] = normal[:, pairs[1], pairs[0]] = sums
        gradient = seen.by_point((jacobian * projection.errors).sum(1)).T
        nearness, flatness = projection.scene.nearness, _FLATNESS**2 * np.maximum(seen.lengths - 1.5, 0.5)
        gradient[:, 2] += flatness * (nearness - 1)
        normal[:, 2, 2] += flatness
        normal += (1e-10 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-9) * np.eye(3)
        whiten = _inverse_cholesky(normal)
        self.leverage = 1 / whiten[:, 2, 2] / np.sqrt(np.maximum(seen.lengths, 1))
        # A point that would go beyond infinity stays there.
        whiten[(nearness <= 0) & (np.einsum("pj,pj->p", whiten[:, 2], gradient) > 0), 2] = 0
        self.whiten, self._roots = whiten, np.sqrt(weights)[self.which, None]
        self.gradient = np.einsum("pij,pj->pi", whiten, gradient)[self.which] * self._roots

    def steps(self, pull: np.ndarray) -> np.ndarray:
        """(Q, 3) for a whitened gradient (Q, 3)."""
        return -np.einsum("pji,pj->pi", self.whiten[self.which], pull / self._roots)


def _inverse_cholesky(normal: np.ndarray) -> np.ndarray:
    """The inverses of the lower Cholesky factors of (P, 3, 3) matrices, far sooner than by LAPACK."""
    inverse = np.zeros_like(normal)
    a = inverse[:, 0, 0] = normal[:, 0, 0] ** -0.5
    b, c = normal[:, 1, 0] * a, normal[:, 2, 0] * a
    d = inverse[:, 1, 1] = (normal[:, 1, 1] - b * b) ** -0.5
    e = (normal[:, 2, 1] - b * c) * d
    f = inverse[:, 2, 2] = (normal[:, 2, 2] - c * c - e * e) ** -0.5
    inverse[:, 1, 0], inverse[:, 2, 0], inverse[:, 2, 1] = -a * b * d, (b * d * e - c) * a * f, -d * e * f
    return inverse


class _System:
    """The normal equations at one fit. Parameters are the free frames' own, frame by frame, and then the optics."""

    def __init__(self, projection: Projection, fit: Fit, free: Freedom) -> None:
        self.scene, self.noise, self.free = fit.scene, fit.noise, free
        seen, own, count = fit.seen, len(free.own), len(free.frames)
        self.split = own * count
        weights = (2 * seen.mean_by_point(seen.trust) * fit.weights + 1e-12) / (_REDUNDANCY * fit.noise**2)
        roots = np.sqrt(weights)[seen.point]
        by_camera, by_point = projection.jacobians()
        self.points = _Points(projection, by_point, weights)
        by_camera = by_camera[free.own + [9 + index for index in free.optics]] * roots

        normals, gradients = frame_normals(seen, by_camera, projection.errors * roots)
        edge, corner = normals[free.frames, :own, own:].reshape(self.split, -1), normals[:, own:, own:].sum(0)
        self.hessian = np.block([[linalg.block_diag(*normals[free.frames, :own, :own]), edge], [edge.T, corner]])
        self.gradient = np.append(gradients[free.frames, :own], gradients[:, own:].sum(0))
        self.scales = self.hessian.diagonal() + 1e-3 * self.hessian.diagonal().mean()

        whiten = np.take(self.points.whiten.transpose(1, 2, 0), seen.point, 2)
        whitened = [dot(row, by_point) for row in whiten]
        coupling = np.stack([by_camera[:, 0] * row[0] + by_camera[:, 1] * row[1] for row in whitened])
        self._eliminate(seen, coupling)

        spreads = np.where(np.isin(free.own, SKEW), skew_spread(fit.scene), np.inf)
        self.precision = np.diag(np.append(np.tile(spreads, count), OPTICS_SPREADS[list(free.optics)]) ** -2.0)
        paces = np.diff(np.eye(count), axis=0) / (_PACE * np.diff(free.frames)[:, None])
        for axis in np.flatnonzero(np.isin(free.own, SHIFT)):
            self.precision[axis : self.split : own, axis : self.split : own] = paces.T @ paces
        self.hessian += self.precision
        self.gradient += self.precision @ self._departures(fit.scene)

    def _eliminate(self, seen: Sightings, coupling: np.ndarray) -> None:
        """Subtract the Schur complement. Points of like age share few frames, so each group is small and dense."""
        own, which = len(self.free.own), self.points.which
        place, rank = np.full(seen.frames, -1), np.cumsum(seen.lengths > 0) - 1
        place[self.free.frames] = np.arange(len(self.free.frames))
        place, rank = place[seen.frame], rank[seen.point]
        shared = seen.by_point(coupling[:, own:]).transpose(2, 0, 1)[which]
        group_of = np.where(place >= 0, rank // _GROUP, -1)
        self.groups = []
        for group, start in enumerate(range(0, len(which), _GROUP)):
            rows, members = np.flatnonzero(group_of == group), slice(start, start + _GROUP)
            low, high = (place[rows[0]], place[rows[-1]] + 1) if len(rows) else (0, 0)
            size = len(shared[members])
            dense = np.zeros((size, 3, high - low, own))
            dense[rank[rows] - start, :, place[rows] - low] = coupling[:, :own, rows].transpose(2, 0, 1)
            dense = np.concatenate([dense.reshape(size, 3, -1), shared[members]], 2).reshape(3 * size, -1)
            columns = np.r_[own * low : own * high, self.split : len(self.gradient)]
            self.hessian[np.ix_(columns, columns)] -= dense.T @ dense
            self.gradient[columns] -= self.points.gradient[members].ravel() @ dense
            self.groups.append((columns, dense))

    def _departures(self, scene: Scene) -> np.ndarray:
        """How far each parameter is from what is expected of it."""
        own = np.zeros((len(self.free.frames), 9))
        own[:, SHIFT], own[:, SKEW] = scene.positions[self.free.frames], scene.skews[self.free.frames]
        return np.append(own[:, self.free.own], (scene.optics.values - USUAL_OPTICS)[list(self.free.optics)])

    def cost(self, fit: Fit) -> float:
        departures = self._departures(fit.scene)
        return fit.misfit(self.noise) + float(departures @ self.precision @ departures) / 2

    def step(self, damping: float) -> Scene:
        """The scene after one step."""
        try:
            factor = linalg.cho_factor(self.hessian + np.diag(damping * self.scales), check_finite=False)
        except linalg.LinAlgError:
            return self.scene
        solution = -linalg.cho_solve(factor, self.gradient, check_finite=False)
        scene, own = self.scene.copy(), np.zeros((len(self.free.frames), 9))
        own[:, self.free.own] = solution[: self.split].reshape(len(own), -1)
        scene.move(self.free.frames, own)
        values = scene.optics.values.copy()
        values[list(self.free.optics)] += solution[self.split :]
        scene.optics = replace(scene.optics, values=limited(values))
        pulls = np.concatenate([dense @ solution[columns] for columns, dense in self.groups]).reshape(-1, 3)
        scene.move_points(self.points.which, self.points.steps(self.points.gradient + pulls))
        return scene

    def information(self) -> np.ndarray:
        """(6, 6) the precision of the optics, whatever the poses and points are, without the prior's."""
        own, optics = slice(self.split), slice(self.split, None)
        poses = self.hessian[own, own] + np.diag(1e-9 * self.scales[own])
        reduced = self.hessian[optics, optics] - self.precision[optics, optics]
        reduced -= self.hessian[optics, own] @ np.linalg.solve(poses, self.hessian[own, optics])
        information = np.zeros((6, 6))
        information[np.ix_(self.free.optics, self.free.optics)] = reduced
        return information
