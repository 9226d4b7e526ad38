"""From matches to one fitted rig: rings, their joining, stray photos, and the choice of how much to let vary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from splatworks.capture.poses.examining import Device
from splatworks.capture.turntable.adjustment import Fit, Priors, adjust
from splatworks.capture.turntable.following import with_patches
from splatworks.capture.turntable.joining import join_ring, place_photo, reseat_ring
from splatworks.capture.turntable.matches import Matches
from splatworks.capture.turntable.points import Cloud, triangulate
from splatworks.capture.turntable.rig import Rig
from splatworks.capture.turntable.rings import Guess, Ring, find_rings
from splatworks.capture.turntable.stands import rig_of

_TOLERANCE = 2.0  # pixels
_SLIDES = 4.0  # pixels of slide, above which the object counts as off the axis
_KNOWN_FOCAL = 0.1  # the spread of a focal length that the file states, or that another stand has measured
_RICH = 400  # support per photo, from which following patches gains nothing
_SETTLED = np.radians(1)  # a larger change leaves patches that were sought in the wrong place
_ZOOM = 0.03  # between stands, below which they are taken to share a lens


@dataclass(frozen=True, eq=False)
class Model:
    """A rig, its points, and its wobble (3,) as in `Priors`."""

    rig: Rig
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
                if np.ptp(model.rig.angle) > 4 and self.focal_spreads[device] > _KNOWN_FOCAL:
                    self.guesses[device, 0], self.focal_spreads[device] = model.rig.focal, _KNOWN_FOCAL
        fitted.sort(key=lambda model: -len(model.cloud.point))
        if not fitted:
            return None
        model = fitted.pop(0)
        while fitted:
            joins = [join_ring(model.rig, model.cloud, ring.rig, ring.cloud, self.matches) for ring in fitted]
            best = int(np.argmax([count for count, _ in joins]))
            if not joins[best][0]:
                break
            wobble = np.maximum(model.wobble, fitted.pop(best).wobble)
            self._match_neighbours(joins[best][1])
            model = self.settle(joins[best][1], wobble, (8, 3), 60) or model
        return model

    def from_poses(self, poses: np.ndarray, lens: np.ndarray, lenses: np.ndarray) -> Model | None:
        """Start from poses (N, 4, 4) that are NaN for photos without one."""
        rig = rig_of(poses, self.background, lens, lenses)[0]
        parts = rig.shake[rig.placed], rig.slide[rig.placed, ::2], rig.slide[rig.placed, 1]
        wobble = np.array([np.sqrt(np.mean(part**2)) for part in parts]) / rig.pixel
        return self.settle(rig, np.maximum(wobble, 0.3), (3,), 100)

    def with_strays(self, model: Model) -> Model:
        """Add the photos that belong to no ring, one at a time."""
        for _ in range(6):
            rig = model.rig.copy()
            strays, placed = np.flatnonzero(~rig.placed).tolist(), np.flatnonzero(rig.placed)
            self.matches.add_likest(strays, rig.placed, 6)
            for photo in strays:
                # The nearest by name on each stand that it could be from.
                others = placed[np.argsort(np.abs(placed - photo), kind="stable")]
                others = others[self.device[others] == self.device[photo]]
                if self.background[photo] >= 0 and (same := self.background[others] == self.background[photo]).any():
                    others = others[same]
                models = others[np.sort(np.unique(rig.stand[others], return_index=True)[1])][:6].tolist()
                place_photo(rig, model.cloud, self.matches, photo, models, slides=not model.on_axis)
            if rig.placed.sum() == len(placed):
                break
            self._match_neighbours(rig)
            model = self.settle(rig, model.wobble, (5, 2.5), 100) or model
            if model.rig.placed.sum() <= len(placed):
                break
        return model

    def finish(self, model: Model, gray_of: Callable[[int], np.ndarray]) -> Model:
        """Merge the stands and lenses that are one, and fit as finely as the pictures (H, W) uint8 allow."""
        rig = model.rig
        self._match_neighbours(rig)
        if len(rig.center) > 1:
            poses = np.where(rig.placed[:, None, None], rig.poses(), np.nan)
            model = self.from_poses(poses, self._shared_lenses(rig), rig.lenses) or model
        model = self.settle(model.rig, model.wobble, (3, _TOLERANCE), 300) or model
        cloud = model.cloud.thinned(self.matches, 300)
        plain = fit = Fit(model.rig, cloud.xyz, cloud.tracks(self.matches), self._priors(model.rig, model.wobble))
        for _ in range(3 if self.support(model) < _RICH * model.rig.placed.sum() else 0):
            start = replace(plain, rig=fit.rig, priors=fit.priors)
            fit = adjust(with_patches(start, gray_of, self.matches.pool), 8)
            if np.ptp(fit.rig.angle - start.rig.angle) < _SETTLED:
                break
        fit = _with_needed_freedoms(fit, self.sizes.max())
        return Model(fit.rig, self._triangulate(fit.rig, _TOLERANCE), fit.priors.wobble)

    def settle(self, rig: Rig, wobble: np.ndarray, tolerances: Sequence[float], per_photo: int) -> Model | None:
        """Triangulate and adjust, once for each tolerance in pixels. None if too little is left."""
        rig = rig.copy()
        for tolerance in tolerances:
            cloud = self._triangulate(rig, tolerance).thinned(self.matches, per_photo)
            if len(cloud.xyz) < 10:
                return None
            fit = Fit(rig, cloud.xyz, cloud.tracks(self.matches), self._priors(rig, wobble))
            fit = adjust(fit, 10, least_noise=tolerance / 8 if tolerance > 3 else 0)
            rig, wobble = fit.rig, fit.priors.wobble
        cloud = self._triangulate(rig, max(_TOLERANCE, tolerances[-1]))
        rig.stand[~cloud.largest_group(self.matches)] = -1
        cloud = cloud.keeping(rig.placed[self.matches.photo[cloud.feature]])
        return Model(rig, cloud, wobble) if rig.placed.sum() >= 3 else None

    def _fit_ring(self, ring: Ring) -> Model | None:
        rig = Rig.empty(self.device, self.guesses)
        rig.stand[ring.photos] = rig.add_stand(ring.rotation, np.array([0.0, 0, -1]))
        rig.angle[ring.photos], rig.lenses[self.device[ring.photos[0]], 0] = ring.angles, ring.focal
        rig.shake[ring.photos] = self.matches.shake(rig.lenses[rig.lens], self.sizes[self.device])[ring.photos]
        # Put the origin at the height that the camera looks at.
        rig.reframe(1.0, -np.clip(ring.rotation[2, 1] / max(ring.rotation[2, 2], 0.1), -10, 10))
        shake = np.sqrt(np.mean(rig.shake[ring.photos] ** 2)) * ring.focal
        reseat_ring(rig, self.matches)
        return self.settle(rig, np.array([max(shake, 0.3), 0.5, 0.2]), (8, 4, 2), 60)

    def support(self, model: Model) -> int:
        """How many sightings the points could do without: two fit almost any poses."""
        cloud = self._triangulate(model.rig, _TOLERANCE)
        return len(cloud.point) - 2 * len(cloud.xyz)

    def _triangulate(self, rig: Rig, tolerance: float) -> Cloud:
        rays = rig.rays(self.matches.photo, self.matches.xy)
        return triangulate(self.matches, rig.poses(), rig.placed, rays, tolerance / rig.focal)

    def _priors(self, rig: Rig, wobble: np.ndarray) -> Priors:
        device = np.zeros(len(rig.lenses), int)
        device[rig.lens] = self.device
        spreads = np.zeros(rig.lenses.shape)
        spreads[:, 0] = self.focal_spreads[device]
        return Priors(self.guesses[device], spreads, wobble)

    def _match_neighbours(self, rig: Rig) -> None:
        self.matches.add_nearest(rig.poses(), rig.stand)

    def _shared_lenses(self, rig: Rig) -> np.ndarray:
        """Each photo's lens (N,), once those of a device that hardly differ give way to the most used one."""
        lens, uses = rig.lens.copy(), np.bincount(rig.lens[rig.placed], minlength=len(rig.lenses))
        left = rig.placed.copy()
        for k in np.argsort(-uses, kind="stable"):
            if (own := left & (rig.lens == k)).any():
                # A few photos say little about their lens.
                allowed = _ZOOM * np.maximum(1, 20 / np.maximum(uses[rig.lens], 1))
                alike = np.abs(np.log(rig.lenses[rig.lens, 0] / rig.lenses[k, 0])) < allowed
                alike &= left & (self.device == self.device[own][0])
                lens[alike], left = k, left & ~alike
        return lens


def _with_needed_freedoms(fit: Fit, side: float) -> Fit:
    """Free the radial term and principal point, and drop slide and shake, as the fit of pictures of that size bids."""
    for columns, spread in ([3], 0.3), ([1, 2], 0.05 * side):
        spreads = fit.priors.lens_spreads.copy()
        spreads[:, columns] = spread
        finer = adjust(replace(fit, priors=replace(fit.priors, lens_spreads=spreads)), 8)
        fit = finer if _clearly_better(finer, fit, len(columns)) else fit
    for kinds in [1, 2], [0]:  # features drift a little, which a needless freedom would pass on to the poses
        rig, wobble = fit.rig.copy(), fit.priors.wobble.copy()
        if wobble[kinds].max() < 1:
            wobble[kinds] = 0
            (rig.shake if kinds == [0] else rig.slide)[:] = 0
            plain = adjust(replace(fit, rig=rig, priors=replace(fit.priors, wobble=wobble)), 6)
            fit = fit if _clearly_better(fit, plain, 3 * rig.placed.sum()) else plain
    return fit


def _clearly_better(finer: Fit, plain: Fit, extra: int) -> bool:
    """Whether `extra` more parameters gain far more than noise and drifting features would give them."""
    noise = finer.noise()
    cost = finer.misfit(noise)
    return bool(plain.misfit(noise) - cost > 2 * extra + 0.015 * cost)
