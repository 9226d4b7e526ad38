"""Bundle adjustment of a spin and its points.

Shake and slide have priors whose spreads are learnt from the data. On a good turntable they shrink to nothing, and an
angle is all that a photo has of its own; for an object turned by hand they grow until each photo has its own pose.
"""

from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.transform import Rotation

from splatworks.capture.turntable.spin import UP, Spin
from splatworks.capture.types import Tracks
from splatworks.geometry.rigid import moved, rotated

_LEAST_NOISE = 0.05  # pixels
_CAUCHY = 1.5  # in standard deviations of the noise
_NARROWING = 30, 15, 8, 4, 2, 1, 0.5, 0.5  # the noise, in pixels, at each step that moves a photo by itself
_BAND = 12  # photos whose rows of the normal equations are formed together
_OWN = 10  # what one photo's sightings depend on: a rotation, a translation and a lens


@dataclass(frozen=True, eq=False)
class Priors:
    """What is expected of a spin, as standard deviations. Zero holds a parameter where it is.

    Attributes:
        lenses, lens_spreads: (L, 4) each. The focal length's spread is relative.
        wobble: (3,) of the shake, the level slide and the vertical slide, as pixels that they move the picture by.
    """

    lenses: np.ndarray
    lens_spreads: np.ndarray
    wobble: np.ndarray


@dataclass(frozen=True, eq=False)
class Fit:
    """A spin with points `xyz` (P, 3), their sightings in order of point, and the priors that suit it."""

    spin: Spin
    xyz: np.ndarray
    tracks: Tracks
    priors: Priors
    weights: np.ndarray | None = None  # (M,) of the sightings, as the inverse of a standard deviation

    def residuals(self) -> np.ndarray:
        """(M, 2) pixels from each sighting to its point, times its weight."""
        residuals = self.spin.pixels(self.tracks.photo, self.xyz[self.tracks.point]) - self.tracks.xy
        return residuals if self.weights is None else residuals * self.weights[:, None]

    def noise(self) -> float:
        """The standard deviation of a sighting along one axis, in pixels, allowing for what the points absorb."""
        lengths = np.bincount(self.tracks.point)[self.tracks.point]
        errors = np.linalg.norm(self.residuals(), axis=1) / np.sqrt(1 - 1.5 / lengths)
        return max(_LEAST_NOISE, float(np.median(errors)) / 1.177)

    def misfit(self, noise: float) -> float:
        """The sightings' robust cost: half a chi-square while they are close."""
        return float(_CAUCHY**2 / 2 * np.log1p((self.residuals() ** 2).sum(1) / (_CAUCHY * noise) ** 2).sum())


def adjust(fit: Fit, steps: int, pool: Executor, *, least_noise: float = 0.0) -> Fit:
    """Up to `steps` of Levenberg-Marquardt. The wobble that is not zero is estimated as well."""
    damping = 1e-7
    for _ in range(steps):
        noise = max(fit.noise(), least_noise)
        system = _System(fit, noise, pool)
        before = system.cost(fit)
        for _ in range(6):
            trial = _with_best_points(system.step(damping), noise)
            if (after := system.cost(trial)) < before:
                break
            damping *= 20
        else:
            break
        damping = max(damping / 10, 1e-9)
        wobble = system.wobble(trial.spin) if fit.priors.wobble.any() else fit.priors.wobble
        settled = (
            before - after < 3e-4 * before
            and damping < 1e-6
            and np.allclose(wobble, fit.priors.wobble, rtol=0.1, atol=0.03)
        )
        fit = replace(trial, priors=replace(fit.priors, wobble=wobble))
        if settled:
            break
    return fit


def adjust_photos(fit: Fit) -> Fit:
    """Move each photo by itself among points, stands and lenses that stay. Here the sightings may be in any order."""
    fit, photo, count = replace(fit, spin=fit.spin.copy()), fit.tracks.photo, len(fit.spin.stand)
    spreads = np.append(1, (fit.priors.wobble * fit.spin.pixel)[[0, 0, 0, 1, 2, 1]])
    free = np.flatnonzero(spreads)
    totals = sparse.csr_array((np.ones(len(photo)), (photo, np.arange(len(photo)))), (count, len(photo)))
    for noise in _NARROWING:
        residuals, jacobian = fit.residuals(), _jacobians(fit)[0] @ _links(fit.spin)[:, :, free][photo]
        weighted = jacobian.mT / (noise**2 + (residuals**2).sum(1) / _CAUCHY**2)[:, None, None]
        normal = (totals @ (weighted @ jacobian).reshape(-1, len(free) ** 2)).reshape(count, len(free), len(free))
        offsets = np.column_stack([np.zeros(count), fit.spin.shake, fit.spin.slide])[:, free]
        pull = totals @ rotated(weighted, residuals) + offsets / spreads[free] ** 2
        change = np.zeros((count, len(spreads)))
        change[:, free] = -np.linalg.solve(normal + np.diag(spreads[free] ** -2), pull[..., None])[..., 0]
        _move_photos(fit.spin, change[:, 0], change[:, 1:4], change[:, 4:])
    return fit


def _move_photos(spin: Spin, angle: np.ndarray, shake: np.ndarray, slide: np.ndarray) -> None:
    spin.angle += angle
    spin.shake = (Rotation.from_rotvec(shake) * Rotation.from_rotvec(spin.shake)).as_rotvec()
    spin.slide += slide


def _with_best_points(fit: Fit, noise: float) -> Fit:
    """Move the points alone. Depth trades against angle along a curved valley, which a straight step leaves."""
    starts = np.searchsorted(fit.tracks.point, np.arange(len(fit.xyz)))
    residuals, jacobian = fit.residuals(), _jacobians(fit, points_only=True)[1]
    weighted = jacobian.transpose(0, 2, 1) / (noise**2 + (residuals**2).sum(1) / _CAUCHY**2)[:, None, None]
    pull = np.add.reduceat(rotated(weighted, residuals), starts)
    normal = _invertible(np.add.reduceat(weighted @ jacobian, starts))
    return replace(fit, xyz=fit.xyz - np.linalg.solve(normal, pull[..., None])[..., 0])


def _invertible(normal: np.ndarray) -> np.ndarray:
    return normal + (1e-8 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-12) * np.eye(3)


class _System:
    """The normal equations at one fit, with the points eliminated.

    The parameters are, in order: angles (N), shakes (3 N), slides (3 N), each stand's rotation and the y and z of its
    centre (5 S), and lenses (4 L) with the logarithm of the focal length.
    """

    def __init__(self, fit: Fit, noise: float, pool: Executor) -> None:
        self.fit, self.noise = fit, noise
        spin, tracks, count = fit.spin, fit.tracks, len(fit.spin.stand)
        self.ends = np.cumsum([count, 3 * count, 3 * count, 5 * len(spin.center)])
        self.kind = np.concatenate([np.zeros(3 * count, int), np.tile([1, 2, 1], count)])  # of wobble, by parameter
        self.free, self.precision = self._priors()
        self.chain = _chain(spin, self.ends)[:, self.free]

        residuals = fit.residuals()
        weight = 1 / np.sqrt(noise**2 + (residuals**2).sum(1, keepdims=True) / _CAUCHY**2)
        own, by_point = (jacobian * weight[:, :, None] for jacobian in _jacobians(fit))
        residuals = residuals * weight
        starts = np.searchsorted(tracks.point, np.arange(len(fit.xyz) + 1))
        # Whitening each point's block turns its elimination into one product of a sparse matrix with itself.
        normal = np.add.reduceat(by_point.transpose(0, 2, 1) @ by_point, starts[:-1])
        self.whiten = np.linalg.inv(np.linalg.cholesky(_invertible(normal)))
        by_point = self.whiten[tracks.point] @ by_point.transpose(0, 2, 1)
        self.point_gradient = np.add.reduceat(rotated(by_point, residuals), starts[:-1]).ravel()
        self.coupling = sparse.bsr_array((by_point @ own, tracks.photo, starts), (3 * len(fit.xyz), _OWN * count))

        blocks, gradient = np.zeros((count, _OWN, _OWN)), np.zeros((count, _OWN))
        order = np.argsort(tracks.photo, kind="stable")
        for i, rows in enumerate(np.split(order, np.bincount(tracks.photo, minlength=count).cumsum()[:-1])):
            jacobian = own[rows].reshape(-1, _OWN)
            blocks[i], gradient[i] = jacobian.T @ jacobian, residuals[rows].ravel() @ jacobian
        transposed = self.coupling.T
        direct = sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1)))
        chain = self.chain.tocsr()

        def band(first: int) -> sparse.csr_array:
            return (_band(direct, first) - _band(transposed, first) @ self.coupling).tocsr() @ chain

        reduced = sparse.vstack(list(pool.map(band, range(0, count, _BAND))), "csr")
        self.hessian = (self.chain.T @ reduced).toarray() + np.diag(self.precision)
        self.gradient = self.chain.T @ (gradient.ravel() - transposed @ self.point_gradient)
        self.gradient += self.precision * self._offsets(spin)[self.free]

    def _offsets(self, spin: Spin) -> np.ndarray:
        """How far each parameter is from what is expected of it."""
        lenses = spin.lenses - self.fit.priors.lenses
        lenses[:, 0] = np.log(spin.lenses[:, 0] / self.fit.priors.lenses[:, 0])
        parts = np.zeros(len(spin.angle)), spin.shake, spin.slide, np.zeros(5 * len(spin.center)), lenses
        return np.concatenate([part.ravel() for part in parts])

    def _priors(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the free parameters, and the precision of their priors."""
        spin, priors = self.fit.spin, self.fit.priors
        seen = np.bincount(self.fit.tracks.photo, minlength=len(spin.stand)) > 0
        angles, stands = np.where(seen, 1.0, 0), np.zeros((len(spin.center), 5))  # wide: they only keep steps finite
        stands[spin.stand[seen]] = 1, 1, 1, spin.distance, spin.distance
        # One angle and one camera's place fix the frame.
        angles[np.bincount(self.fit.tracks.photo).argmax()] = 0
        stands[np.argmax(np.bincount(spin.stand[seen], minlength=len(stands)) * np.abs(spin.center[:, 2])), 3:] = 0
        wobble = (priors.wobble * spin.pixel)[self.kind] * np.tile(np.repeat(seen, 3), 2)
        # Heavy tails let a single knock through, however steady the other photos are.
        wobble = np.sqrt((4 * wobble**2 + np.append(spin.shake, spin.slide) ** 2) / 5) * (wobble > 0)
        lenses = priors.lens_spreads * np.isin(np.arange(len(spin.lenses)), spin.lens[seen])[:, None]
        spreads = np.concatenate([angles, wobble, stands.ravel(), lenses.ravel()])
        free = np.flatnonzero(spreads)
        return free, spreads[free] ** -2.0

    def cost(self, fit: Fit) -> float:
        return fit.misfit(self.noise) + float(self.precision @ self._offsets(fit.spin)[self.free] ** 2) / 2

    def step(self, damping: float) -> Fit:
        """The fit after one step."""
        spin = self.fit.spin.copy()
        try:
            self.factor = linalg.cholesky(self.hessian + np.diag(damping * self.hessian.diagonal()), lower=True)
        except linalg.LinAlgError:
            return self.fit
        solution = -linalg.cho_solve((self.factor, True), self.gradient)
        change = np.zeros(self.ends[-1] + spin.lenses.size)
        change[self.free] = solution
        angle, shake, slide, stands, lenses = np.split(change, self.ends)
        stands, lenses = stands.reshape(-1, 5), lenses.reshape(-1, 4)
        _move_photos(spin, angle, shake.reshape(-1, 3), slide.reshape(-1, 3))
        spin.rotation = Rotation.from_rotvec(stands[:, :3]).as_matrix() @ spin.rotation
        spin.center[:, 1:] += stands[:, 3:]
        spin.lenses[:, 0] *= np.exp(lenses[:, 0].clip(-1, 1))
        spin.lenses[:, 1:] += lenses[:, 1:]
        pull = (self.point_gradient + self.coupling @ (self.chain @ solution)).reshape(-1, 3)
        return replace(self.fit, spin=spin, xyz=self.fit.xyz - rotated(self.whiten.transpose(0, 2, 1), pull))

    def wobble(self, spin: Spin) -> np.ndarray:
        """The spreads (3,) after a step: squared offsets over the number that the data determine (MacKay's rule)."""
        variance = (linalg.lapack.dtrtri(self.factor, lower=True)[0] ** 2).sum(0)
        wobbles = (self.free >= self.ends[0]) & (self.free < self.ends[2])
        kind = self.kind[self.free[wobbles] - self.ends[0]]
        squares = np.bincount(kind, (self.precision * self._offsets(spin)[self.free] ** 2)[wobbles], 3)
        determined = np.bincount(kind, (1 - self.precision * variance)[wobbles], 3)
        old = self.fit.priors.wobble
        return np.maximum(old * np.sqrt(squares / np.maximum(determined, 1e-6)).clip(0.3, 3), 0.02) * (old > 0)


def _band(matrix: sparse.bsr_array, first: int) -> sparse.bsr_array:
    """The rows of the photos from `first` on, of a matrix with a row of blocks for each photo."""
    starts = matrix.indptr[first : first + _BAND + 1]
    own = slice(starts[0], starts[-1])
    shape = _OWN * (len(starts) - 1), matrix.shape[1]
    return sparse.bsr_array((matrix.data[own], matrix.indices[own], starts - starts[0]), shape)


def _jacobians(fit: Fit, *, points_only: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Of each sighting: by its photo's own parameters (M, 2, 10), and by its point (M, 2, 3)."""
    spin, photo = fit.spin, fit.tracks.photo
    poses, lenses = spin.poses()[photo], spin.lenses[spin.lens[photo]]
    local = moved(poses, fit.xyz[fit.tracks.point])
    depth = np.maximum(local[:, 2:], 1e-3 * spin.distance)
    weights = np.ones((len(photo), 1)) if fit.weights is None else fit.weights[:, None]
    plane, focal, radial = local[:, :2] / depth, weights * lenses[:, :1], lenses[:, 3:]
    square = (plane**2).sum(1, keepdims=True)
    bend = 1 + radial * square
    by_plane = bend[:, :, None] * np.eye(2) + 2 * (radial * plane)[:, :, None] * plane[:, None]
    by_plane *= (focal / depth)[:, :, None]
    by_local = np.concatenate([by_plane, -rotated(by_plane, plane)[:, :, None]], 2)
    own = np.empty((len(photo), 2, _OWN))
    if not points_only:
        own[:, :, :3], own[:, :, 3:6] = np.cross(local[:, None], by_local), by_local
        own[:, :, 6], own[:, :, 7:9], own[:, :, 9] = (
            focal * bend * plane,
            weights[..., None] * np.eye(2),
            focal * square * plane,
        )
    return own, by_local @ poses[:, :3, :3]


def _links(spin: Spin) -> np.ndarray:
    """How each photo's own parameters follow its angle, shake, slide, stand and lens, (N, 10, 16)."""
    room = spin.cam_from_room()
    axes, up = room[:, :3, :3], room[:, :3, :3] @ UP
    blocks = np.zeros((len(spin.stand), _OWN, 16))
    blocks[:, :3, 0], blocks[:, 3:6, 0] = up, np.cross(moved(room, spin.slide), up)
    blocks[:, :3, 1:4], blocks[:, 3:6, 4:7] = np.eye(3), axes
    blocks[:, :3, 7:10], blocks[:, 3:6, 10:12] = Rotation.from_rotvec(spin.shake).as_matrix(), -axes[:, :, 1:]
    blocks[:, 6:, 12:] = np.eye(4)
    return blocks


def _chain(spin: Spin, ends: np.ndarray) -> sparse.csc_array:
    """How all photos' own parameters (10 N) follow the spin's."""
    count, stand, blocks = len(spin.stand), np.maximum(spin.stand, 0), _links(spin)
    owners = np.arange(count), np.arange(count), np.arange(count), stand, spin.lens
    columns = np.hstack([start + width * owner[:, None] + np.arange(width)
                         for start, width, owner in zip([0, *ends], (1, 3, 3, 5, 4), owners, strict=True)])  # fmt: skip
    photo, row, column = np.nonzero(blocks)
    entries = blocks[photo, row, column], (_OWN * photo + row, columns[photo, column])
    return sparse.csc_array(entries, (_OWN * count, ends[-1] + spin.lenses.size))
