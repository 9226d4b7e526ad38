"""Solving a stretch of linked frames: which model suits it, and every frame's pose under that model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from splatworks.capture.camera_path.adjustment import Fit, Freedom, adjust, triangulate
from splatworks.capture.camera_path.offsets import fitted_offsets
from splatworks.capture.camera_path.placing import place, place_smoothly
from splatworks.capture.camera_path.reconstruction import key_frames, reconstruct, refine
from splatworks.capture.camera_path.robust import quantile
from splatworks.capture.camera_path.scene import SKEW, TURN, Optics, Projection, Scene
from splatworks.capture.camera_path.sightings import Sightings
from splatworks.capture.camera_path.tracking import Features
from splatworks.capture.camera_path.turning import turning_scene
from splatworks.capture.camera_path.types import FALLBACK, FULL, ROTATION

ALL_OPTICS = (0, 1, 2, 3, 4, 5)
_NO_PARALLAX = 0.3  # pixels of error that turning alone may leave without a look at 3D
_SMEAR = 0.05  # error that blur gives a track, as a share of its motion in a frame
_WORST_NOISE = 1.0  # pixels of error in a model that counts as fitting
_LEAST_SUPPORT = 4  # trusted points that a frame's pose rests on
_FLUKES = 2  # tracks
_FARTHEST = 200.0  # times the distance of the nearer points


@dataclass(frozen=True, eq=False)
class Solution:
    """A stretch of N frames, as in `Shot`, in a world of its own. `frames` (N,) count in the video."""

    frames: np.ndarray
    model: int
    world_from_cam: np.ndarray
    depths: np.ndarray
    offsets: np.ndarray


class Stretch:
    """Frames that share tracks, with their key frames fitted. Only the `free` values of the optics change."""

    def __init__(self, features: Sequence[Features], optics: Optics, free: tuple[int, ...]) -> None:
        self._frames, self._times = np.array([one.index for one in features]), np.array([one.time for one in features])
        self._seen = Sightings.of(features)
        self._lenient = _lenient(self._seen)
        self._keys = key_frames(self._seen, np.array([one.sharpness for one in features]))
        self.model, self.fit = self._choose(optics, free)

    def _choose(self, optics: Optics, free: tuple[int, ...]) -> tuple[int, Fit]:
        keys, keyed = self._keys, self._seen.within(self._keys, 2)
        start = turning_scene(optics, self._times, self._seen)
        start.aim(keyed)
        turned = adjust(start, keyed, Freedom(keys, TURN, free), 6)
        if len(keys) < 3 or _error(turned, 0.95) < _NO_PARALLAX:
            return ROTATION, self._turned(turned, free)
        if free:  # parallax misleads a turning camera about its lens, but hardly about its shutter
            values = optics.values.copy()
            values[2] = turned.scene.optics.readout
            start = turning_scene(replace(optics, values=values), self._times, self._seen)
        moved = reconstruct(start, self._lenient, keys, free)
        holds = _holds_throughout(moved)
        if holds and free:  # the 3D fit has had more steps in which to find the lens
            again = self._turned(replace(turned, scene=moved.scene), free)
            turned = min(turned, again, key=lambda fit: fit.misfit(again.noise))
        if holds and _shows_parallax(turned, moved):
            # A long track that fits in 3D is static, however it strayed.
            proven = (0.7 * moved.weights * (moved.seen.lengths >= 4))[self._seen.point]
            self._lenient = replace(self._lenient, trust=np.maximum(self._lenient.trust, proven))
            self._place_all(moved)
            return FULL, refine(moved.scene, self._lenient, keys, free, 15)
        if holds or turned.noise < _WORST_NOISE:
            return ROTATION, self._turned(turned, free)
        return FALLBACK, replace(turned, information=np.zeros((6, 6)))

    def _turned(self, fit: Fit, free: tuple[int, ...]) -> Fit:
        """The turning fit again, with spins that suit its lens."""
        if not free:
            return fit
        scene = turning_scene(fit.scene.optics, self._times, self._seen)
        scene.aim(fit.seen)
        return adjust(scene, fit.seen, Freedom(self._keys, TURN + SKEW, free), 8)

    def _place_all(self, fit: Fit) -> None:
        """Give the fit's scene the frames between its keys."""
        scene, keys = fit.scene, self._keys
        between = np.setdiff1d(np.arange(len(self._times)), keys)
        turns, last = turning_scene(scene.optics, self._times, self._seen).rotations, np.searchsorted(keys[1:], between)
        scene.rotations[between] = (scene.rotations[keys] @ turns[keys].transpose(0, 2, 1))[last] @ turns[between]
        for axis in scene.positions.T:
            axis[between] = np.interp(between, keys, axis[keys])
        known = self._lenient[fit.seen.lengths[self._seen.point] > 0]
        weights = fit.weights * known.mean_by_point(known.trust)
        place(scene, known.within(between), weights, 3)
        for _ in range(2):
            place_smoothly(scene, known, weights)

    def solve(self, optics: Optics) -> Solution:
        """All frames, for the optics that the shot has settled on."""
        if self.model == FULL and not np.allclose(optics.values, self.fit.scene.optics.values, atol=1e-6):
            self.fit = refine(replace(self.fit.scene, optics=optics), self._lenient, self._keys, (), 12)
            if not _holds_throughout(self.fit):  # the lens was zoomed
                self.model, self.fit = self._choose(optics, ())
        return self._solve_in_3d(self.fit) if self.model == FULL else self._solve_turning(optics)

    def _solve_in_3d(self, fit: Fit) -> Solution:
        self._place_all(fit)
        scene, seen = fit.scene, self._lenient[self._seen.lengths[self._seen.point] >= 3]
        scene.aim(seen[fit.seen.lengths[seen.point] == 0])
        triangulate(scene, seen)
        fit = Fit.of(Projection(scene, seen))
        place_smoothly(scene, seen, fit.weights * seen.mean_by_point(seen.trust))
        self._steady_weak_frames(scene, seen, fit.weights)
        leverage = triangulate(scene, seen, 1)
        fit = Fit.of(Projection(scene, seen))

        scene.nearness = np.maximum(scene.nearness, 1e-9)
        rigid, ahead = _rigid(scene, seen)
        distances = 1 / np.maximum(scene.nearness, 1 / _FARTHEST)
        # Where the camera hardly moved, a point's depth is a guess.
        sure = fit.weights * (leverage * np.maximum(scene.nearness, 0.5) > 3 * fit.noise)
        depths, weights = ahead * distances[seen.point], (sure + 1e-3 * fit.weights)[seen.point]
        depths = np.array([quantile(depths[rows], weights[rows]) or 1.0 for rows in seen.rows])
        depths = np.exp(gaussian_filter1d(np.log(depths), 4))
        return self._solution(scene, depths, fitted_offsets(scene, seen, rigid, 1 / depths, fit.weights))

    def _steady_weak_frames(self, scene: Scene, seen: Sightings, weights: np.ndarray) -> None:
        """Where hardly a point fits, turn on from the nearest frame that has enough, as the picture does."""
        fitting = seen.trust * (weights[seen.point] > 0.1) * (Projection(scene, seen).squares < (3 * _WORST_NOISE) ** 2)
        is_weak = np.bincount(seen.frame, fitting, seen.frames) < _LEAST_SUPPORT
        if is_weak.any() and not is_weak.all():
            weak, strong = np.flatnonzero(is_weak), np.flatnonzero(~is_weak)
            nearest = strong[np.abs(weak[:, None] - strong).argmin(1)]
            turns = turning_scene(scene.optics, self._times, self._seen).rotations
            scene.rotations[weak] = scene.rotations[nearest] @ turns[nearest].transpose(0, 2, 1) @ turns[weak]
            scene.positions[weak], scene.skews[weak] = scene.positions[nearest], 0
            scene.update_rates()

    def _solve_turning(self, optics: Optics) -> Solution:
        seen = self._seen
        scene = turning_scene(optics, self._times, seen)
        scene.aim(seen)
        ones = np.ones(seen.frames)
        return self._solution(scene, ones, fitted_offsets(scene, seen, _rigid(scene, seen)[0], ones, None))

    def _solution(self, scene: Scene, depths: np.ndarray, offsets: np.ndarray) -> Solution:
        poses = np.tile(np.eye(4), (len(depths), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = scene.rotations, scene.positions
        farthest = max(scene.optics.size) / 4  # beyond which a frame would fold over
        return Solution(self._frames, self.model, poses, depths, offsets.clip(-farthest, farthest).astype(np.float16))


def _lenient(seen: Sightings) -> Sightings:
    """Near things stray from the background too, so in 3D all strays together get a small say."""
    trusted, doubted = (np.bincount(seen.frame, part, seen.frames) for part in (seen.trust, 1 - seen.trust))
    floor = np.minimum(0.2, 0.25 * trusted / (doubted + 1e-9))[seen.frame]
    return replace(seen, trust=floor + (1 - floor) * seen.trust)


def _rigid(scene: Scene, seen: Sightings) -> tuple[np.ndarray, np.ndarray]:
    """Pixels (2, M) under a global shutter, and depths (M,) times the points' nearness."""
    local = Projection(replace(scene, velocities=0 * scene.velocities), seen).local
    ahead = np.maximum(local[2], 0.02)
    return scene.optics.lens.project((local[:2] / ahead).T).T, ahead


def _holds_throughout(fit: Fit) -> bool:
    """Whether most tracks fit, and a good part of them in all key frames but one."""
    seen = fit.seen
    fitting = np.bincount(seen.frame, seen.trust * (fit.squares < (2 * _WORST_NOISE) ** 2)[seen.point])
    return fit.noise < _WORST_NOISE and int((fitting < 0.3 * np.bincount(seen.frame, seen.trust)).sum()) < 2


def _error(fit: Fit, share: float) -> float:
    """The error in pixels that `share` of the tracks stay below."""
    return quantile(fit.squares, fit.counts, share) ** 0.5


def _shows_parallax(turned: Fit, moved: Fit) -> bool:
    """Whether a moving camera explains what a turning one cannot."""
    scene, seen = turned.scene, turned.seen
    smears = _SMEAR * scene.optics.lens.fy * scene.optics.interval * np.linalg.norm(scene.spins, axis=1)
    least = np.maximum(seen.mean_by_point(smears[seen.frame] ** 2), _NO_PARALLAX**2)
    # Faint corners slide along edges, which a depth of their own can explain.
    counts = turned.counts * (moved.weights > 0.25) * seen.mean_by_point(seen.firmness) ** 2
    gained = turned.squares > np.maximum(4 * moved.squares, least)
    # Any one track can be given a depth that suits it, so the weightiest few prove nothing.
    return bool(np.sort(counts * gained)[:-_FLUKES].sum() > 0.05 * counts.sum())
