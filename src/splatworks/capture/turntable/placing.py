"""From matches to one fitted spin: rings, their joining, stray photos, and the choice of how much to let vary."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from splatworks.capture.poses.examining import Device
from splatworks.capture.turntable.adjustment import Fit, Priors, adjust
from splatworks.capture.turntable.following import with_patches
from splatworks.capture.turntable.joining import join_ring, place_photo, reseat_ring
from splatworks.capture.turntable.matches import Matches
from splatworks.capture.turntable.points import Cloud, triangulate
from splatworks.capture.turntable.rings import Guess, Ring, find_rings
from splatworks.capture.turntable.spin import Spin, shake_of
from splatworks.capture.turntable.stands import spin_of

_TOLERANCE = 2.0  # pixels
_SLIDES = 4.0  # pixels of slide, above which the object counts as off the axis
_KNOWN_FOCAL = 0.1  # the spread of a focal length that the file states, or that another stand has measured
_RICH = 400  # support per photo, from which following patches gains nothing
_SETTLED = np.radians(1)  # a larger change leaves patches that were sought in the wrong place
_ZOOM = 0.03  # between stands, below which they are taken to share a lens


@dataclass(frozen=True, eq=False)
class Model:
    """A spin, its points, and its wobble (3,) as in `Priors`."""

    spin: Spin
    cloud: Cloud
    wobble: np.ndarray

    @property
    def on_axis(self) -> bool:
        return bool(self.wobble[1:].max() < _SLIDES)


class Placer:
    """The steps of fitting one capture."""

    def __init__(self, matches: Matches, devices: Sequence[Device], background: np.ndarray, seed: int) -> None:
        self.matches, self.background, self.seed = matches, background, seed
        kinds = list(dict.fromkeys(devices))
        self.device = np.array([kinds.index(device) for device in devices])
        self.sizes = np.array([np.array([kind.width, kind.height]) * kind.scale for kind in kinds])
        focals = [kind.scale * (kind.focal or 1.5 * max(kind.width, kind.height)) for kind in kinds]
        self.guesses = np.column_stack([focals, self.sizes / 2, np.zeros(len(kinds))])
        self.focal_spreads = np.array([_KNOWN_FOCAL if kind.focal else 0.7 for kind in kinds])

    def from_rings(self) -> Model | None:
        """Fit each stand's ring by itself, and join them."""
        labels, group = np.unique(np.column_stack([self.device, self.background]), return_inverse=True, axis=0)
        members = [group.ravel() == k for k in range(len(labels))]
        strength = [self.matches.stacked(self.matches.among(photos))[1].sum() for photos in members]
        fitted = []
        for k in np.argsort(strength, kind="stable")[::-1]:
            device = labels[k, 0]
            focal = Guess(self.guesses[device, 0], self.focal_spreads[device])
            size, one_stand = self.sizes[device], bool(labels[k, 1] >= 0)
            for readings in find_rings(self.matches, members[k], size, focal, self.seed, one_stand=one_stand):
                if not (models := [model for ring in readings if (model := self._fit_ring(ring))]):
                    continue
                fitted.append(model := max(models, key=self.support))
                # A wide ring measures the lens, which helps those with less to go by.
                if np.ptp(model.spin.angle) > 4 and self.focal_spreads[device] > _KNOWN_FOCAL:
                    self.guesses[device, 0], self.focal_spreads[device] = model.spin.focal, _KNOWN_FOCAL
        fitted.sort(key=lambda model: -len(model.cloud.point))
        if not fitted:
            return None
        model = fitted.pop(0)
        while fitted:
            joins = [join_ring(model.spin, model.cloud, ring.spin, ring.cloud, self.matches) for ring in fitted]
            best = int(np.argmax([count for count, _ in joins]))
            if not joins[best][0]:
                break
            wobble = np.maximum(model.wobble, fitted.pop(best).wobble)
            self._match_neighbours(joins[best][1])
            model = self.settle(joins[best][1], wobble, (8, 3), 60) or model
        return model

    def from_poses(self, poses: np.ndarray, lens: np.ndarray, lenses: np.ndarray) -> Model | None:
        """Start from poses (N, 4, 4) that are NaN for photos without one."""
        spin = spin_of(poses, self.background, lens, lenses)[0]
        parts = spin.shake[spin.placed], spin.slide[spin.placed, ::2], spin.slide[spin.placed, 1]
        wobble = np.array([np.sqrt(np.mean(part**2)) for part in parts]) / spin.pixel
        return self.settle(spin, np.maximum(wobble, 0.3), (3,), 100)

    def with_strays(self, model: Model) -> Model:
        """Add the photos that belong to no ring, one at a time."""
        for _ in range(6):
            spin = model.spin.copy()
            strays, placed = np.flatnonzero(~spin.placed).tolist(), np.flatnonzero(spin.placed)
            self.matches.add_likest(strays, spin.placed, 6)
            for photo in strays:
                # The nearest by name on each stand that it could be from.
                others = placed[np.argsort(np.abs(placed - photo), kind="stable")]
                others = others[self.device[others] == self.device[photo]]
                if self.background[photo] >= 0 and (same := self.background[others] == self.background[photo]).any():
                    others = others[same]
                models = others[np.sort(np.unique(spin.stand[others], return_index=True)[1])][:6].tolist()
                place_photo(spin, model.cloud, self.matches, photo, models, slides=not model.on_axis)
            if spin.placed.sum() == len(placed):
                break
            self._match_neighbours(spin)
            model = self.settle(spin, model.wobble, (5, 2.5), 100) or model
            if model.spin.placed.sum() <= len(placed):
                break
        return model

    def finish(self, model: Model, gray_of: Callable[[int], np.ndarray]) -> Model:
        """Merge the stands and lenses that are one, and fit as finely as the pictures (H, W) uint8 allow."""
        spin, pool = model.spin, self.matches.pool
        self._match_neighbours(spin)
        if len(spin.center) > 1:
            poses = np.where(spin.placed[:, None, None], spin.poses(), np.nan)
            model = self.from_poses(poses, self._shared_lenses(spin), spin.lenses) or model
        model = self.settle(model.spin, model.wobble, (3, _TOLERANCE), 300) or model
        cloud = model.cloud.thinned(self.matches, 300)
        plain = fit = Fit(model.spin, cloud.xyz, cloud.tracks(self.matches), self._priors(model.spin, model.wobble))
        for _ in range(3 if self.support(model) < _RICH * model.spin.placed.sum() else 0):
            start = replace(plain, spin=fit.spin, priors=fit.priors)
            fit = adjust(with_patches(start, gray_of, pool), 8, pool)
            if np.ptp(fit.spin.angle - start.spin.angle) < _SETTLED:
                break
        fit = _with_needed_freedoms(fit, self.sizes.max(), pool)
        return Model(fit.spin, self._triangulate(fit.spin, _TOLERANCE), fit.priors.wobble)

    def settle(self, spin: Spin, wobble: np.ndarray, tolerances: Sequence[float], per_photo: int) -> Model | None:
        """Triangulate and adjust, once for each tolerance in pixels. None if too little is left."""
        spin = spin.copy()
        for tolerance in tolerances:
            cloud = self._triangulate(spin, tolerance).thinned(self.matches, per_photo)
            if len(cloud.xyz) < 10:
                return None
            fit = Fit(spin, cloud.xyz, cloud.tracks(self.matches), self._priors(spin, wobble))
            fit = adjust(fit, 10, self.matches.pool, least_noise=tolerance / 8 if tolerance > 3 else 0)
            spin, wobble = fit.spin, fit.priors.wobble
        cloud = self._triangulate(spin, max(_TOLERANCE, tolerances[-1]))
        spin.stand[~cloud.largest_group(self.matches)] = -1
        cloud = cloud.keeping(spin.placed[self.matches.photo[cloud.feature]])
        return Model(spin, cloud, wobble) if spin.placed.sum() >= 3 else None

    def _fit_ring(self, ring: Ring) -> Model | None:
        spin = Spin.empty(self.device, self.guesses)
        spin.stand[ring.photos] = spin.add_stand(ring.rotation, np.array([0.0, 0, -1]))
        spin.angle[ring.photos], spin.lenses[self.device[ring.photos[0]], 0] = ring.angles, ring.focal
        shakes = shake_of(self.matches.drift, spin.lenses[spin.lens], self.sizes[self.device])
        spin.shake[ring.photos] = shakes[ring.photos]
        # Put the origin at the height that the camera looks at.
        spin.reframe(1.0, -np.clip(ring.rotation[2, 1] / max(ring.rotation[2, 2], 0.1), -10, 10))
        shake = np.sqrt(np.mean(spin.shake[ring.photos] ** 2)) * ring.focal
        reseat_ring(spin, self.matches)
        return self.settle(spin, np.array([max(shake, 0.3), 0.5, 0.2]), (8, 4, 2), 60)

    def support(self, model: Model) -> int:
        """How many sightings the points could do without: two fit almost any poses."""
        cloud = self._triangulate(model.spin, _TOLERANCE)
        return len(cloud.point) - 2 * len(cloud.xyz)

    def _triangulate(self, spin: Spin, tolerance: float) -> Cloud:
        rays = spin.rays(self.matches.photo, self.matches.xy)
        return triangulate(self.matches, spin.poses(), spin.placed, rays, tolerance / spin.focal)

    def _priors(self, spin: Spin, wobble: np.ndarray) -> Priors:
        device = np.zeros(len(spin.lenses), int)
        device[spin.lens] = self.device
        spreads = np.zeros(spin.lenses.shape)
        spreads[:, 0] = self.focal_spreads[device]
        return Priors(self.guesses[device], spreads, wobble)

    def _match_neighbours(self, spin: Spin) -> None:
        self.matches.add_nearest(spin.poses(), spin.stand)

    def _shared_lenses(self, spin: Spin) -> np.ndarray:
        """Each photo's lens (N,), once those of a device that hardly differ give way to the most used one."""
        lens, uses = spin.lens.copy(), np.bincount(spin.lens[spin.placed], minlength=len(spin.lenses))
        left = spin.placed.copy()
        for k in np.argsort(-uses, kind="stable"):
            if (own := left & (spin.lens == k)).any():
                # A few photos say little about their lens.
                allowed = _ZOOM * np.maximum(1, 20 / np.maximum(uses[spin.lens], 1))
                alike = np.abs(np.log(spin.lenses[spin.lens, 0] / spin.lenses[k, 0])) < allowed
                alike &= left & (self.device == self.device[own][0])
                lens[alike], left = k, left & ~alike
        return lens


def _with_needed_freedoms(fit: Fit, side: float, pool: Executor) -> Fit:
    """Free the radial term and principal point, and drop slide and shake, as the fit of pictures of that size bids."""
    for columns, spread in ([3], 0.3), ([1, 2], 0.05 * side):
        spreads = fit.priors.lens_spreads.copy()
        spreads[:, columns] = spread
        finer = adjust(replace(fit, priors=replace(fit.priors, lens_spreads=spreads)), 8, pool)
        fit = finer if _clearly_better(finer, fit, len(columns)) else fit
    for kinds in [1, 2], [0]:  # features drift a little, which a needless freedom would pass on to the poses
        spin, wobble = fit.spin.copy(), fit.priors.wobble.copy()
        if wobble[kinds].max() < 1:
            wobble[kinds] = 0
            (spin.shake if kinds == [0] else spin.slide)[:] = 0
            plain = adjust(replace(fit, spin=spin, priors=replace(fit.priors, wobble=wobble)), 6, pool)
            fit = fit if _clearly_better(fit, plain, 3 * spin.placed.sum()) else plain
    return fit


def _clearly_better(finer: Fit, plain: Fit, extra: int) -> bool:
    """Whether `extra` more parameters gain far more than noise and drifting features would give them."""
    noise = finer.noise()
    cost = finer.misfit(noise)
    return bool(plain.misfit(noise) - cost > 2 * extra + 0.015 * cost)
