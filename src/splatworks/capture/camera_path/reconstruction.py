"""Cameras and points of a stretch's key frames, grown outwards from where parallax is clearest."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.spatial.transform import Rotation

from splatworks.capture.camera_path.adjustment import Fit, Freedom, adjust, triangulate
from splatworks.capture.camera_path.placing import place
from splatworks.capture.camera_path.robust import quantile
from splatworks.capture.camera_path.scene import SHIFT, SKEW, TURN, Projection, Scene
from splatworks.capture.camera_path.sightings import Sightings

_WIDEST_GAP = 5  # frames from one key frame to the next
_SHARP = 0.7  # a key frame's share of the greatest sharpness nearby
_SEED_KEYS = 7
_SEED_POINTS = 200
_STRIDE, _WINDOW = 3, 8  # key frames that are added at a time, and that are then adjusted


def key_frames(seen: Sightings, sharpness: np.ndarray) -> np.ndarray:
    """Sharp frames, from the first to the last, that share most of their tracks with the next."""
    sharp = np.flatnonzero(sharpness >= _SHARP * maximum_filter1d(sharpness, _WIDEST_GAP + 2))
    keys, last = [sharp[0]], sharp[-1]
    gap = int(np.clip(seen.frames // 10, 1, _WIDEST_GAP))
    while keys[-1] < last:
        ends, later = seen.spans[seen.point[seen.rows[keys[-1]]], 1], sharp[sharp > keys[-1]]
        ends = ends[ends > keys[-1]]
        limit = max(later[0], min(keys[-1] + gap, np.quantile(ends, 0.25) if len(ends) else 0))
        choices = later[later <= limit]
        keys.append(last if limit >= last else choices[np.argmax(sharpness[choices] * 1.07 ** (choices - limit))])
    return np.array(keys)


def reconstruct(turning: Scene, seen: Sightings, keys: np.ndarray, optics: tuple[int, ...]) -> Fit:
    """Fit the `keys` in 3D, starting from a scene that only turns. `optics` are the indices of the free values."""
    seen = seen.within(keys, 2)
    low, high = _clearest(turning, seen, keys)
    fit = _seed(turning, seen.within(keys[low:high], 2), keys[low:high], optics)
    scene, weights, known, adjusted = fit.scene, fit.weights, fit.seen.lengths > 0, high - low
    trust = seen.mean_by_point(seen.trust)
    while high - low < len(keys):
        if high < len(keys):
            edge, new, high = high - 1, keys[high : high + _STRIDE], min(high + _STRIDE, len(keys))
            active = keys[low:high][::-1]
        else:
            edge, new, low = low, keys[max(low - _STRIDE, 0) : low], max(low - _STRIDE, 0)
            active = keys[low:high]
        scene.rotations[new] = scene.rotations[keys[edge]] @ turning.rotations[keys[edge]].T @ turning.rotations[new]
        scene.positions[new] = scene.positions[keys[edge]]
        arrivals = seen.within(new)
        place(scene, arrivals[known[arrivals.point]], weights * trust, 5)

        is_whole = high - low >= 2 * adjusted
        window = np.sort(active if is_whole else active[:_WINDOW])
        nearby = seen.within(active if is_whole else active[: 2 * _WINDOW], 2)
        nearby = nearby[np.isin(nearby.point, seen.within(window).point)]
        fresh = nearby[~known[nearby.point]]
        scene.aim(fresh)
        triangulate(scene, fresh, 2)
        known |= nearby.lengths > 0
        fit = adjust(scene, nearby, Freedom(window, TURN + SHIFT, optics if is_whole else ()), 6 if is_whole else 2)
        scene, weights = fit.scene, np.where(nearby.lengths > 0, fit.weights, weights)
        if is_whole:
            adjusted = high - low

    free, some = Freedom(keys, TURN + SHIFT, optics), _thinned(seen, 15 * len(keys))
    fit = adjust(scene, some, free, 6)
    return _completed(_best([fit, adjust(_mirrored(fit, keys), some, free, 10)]), seen, free)


def refine(scene: Scene, seen: Sightings, keys: np.ndarray, optics: tuple[int, ...], steps: int) -> Fit:
    """Adjust all key frames, and scale the scene so that its nearer points are about one unit away."""
    fit = adjust(scene, seen.within(keys, 2), Freedom(keys, TURN + SHIFT + SKEW, optics), steps)
    return replace(fit, scene=_rescaled(fit))


def _rescaled(fit: Fit) -> Scene:
    scene = fit.scene.copy()
    scale = max(quantile(scene.nearness, fit.weights * fit.seen.lengths, 0.75), 0.05)
    scene.nearness /= scale
    for lengths in scene.positions, scene.velocities, scene.anchors:
        lengths *= scale
    return scene


def _clearest(turning: Scene, seen: Sightings, keys: np.ndarray) -> tuple[int, int]:
    """The range of keys with the most parallax among many trusted tracks."""
    scene, merits = turning.copy(), []
    starts = range(0, max(len(keys) - _SEED_KEYS, 0) + 1, 2)
    for start in starts:
        part = seen.within(keys[start : start + _SEED_KEYS], 2)
        scene.aim(part)
        parallax = quantile(Projection(scene, part).squares, part.trust) ** 0.5
        merits.append(parallax / (parallax + 2) * part.trust.sum() * (part.trust.sum() / max(len(part), 1)))
    low = starts[int(np.argmax(merits))]
    return low, min(low + _SEED_KEYS, len(keys))


def _seed(turning: Scene, seen: Sightings, keys: np.ndarray, optics: tuple[int, ...]) -> Fit:
    """The best of the fits that set out in six directions, and from the depths that parallax suggests."""
    some, starts = _thinned(seen, _SEED_POINTS), []
    for heading in np.vstack([np.eye(3), -np.eye(3)]) @ turning.rotations[keys[0]].T:
        scene = turning.copy()
        scene.positions[keys] = np.linspace(0, 0.02, len(keys))[:, None] * heading
        scene.aim(some)
        # Turning alone makes up for the shift, so that the first step is not spent on undoing it.
        starts.append(adjust(scene, some, Freedom(keys[1:], TURN), 2).scene)
    scene = turning.copy()
    scene.aim(some)
    strays = adjust(scene, some, Freedom(keys, TURN, optics), 4)
    scene, errors = strays.scene, np.sqrt(strays.squares)
    scene.nearness = np.minimum(errors / max(quantile(errors, some.lengths, 0.85), 0.1), 2)
    place(scene, some, np.ones(some.points), 3)
    free = Freedom(keys, TURN + SHIFT, optics)
    fits = [adjust(adjust(start, some, free, 6, least_noise=1).scene, some, free, 8) for start in [*starts, scene]]
    fits.append(adjust(_mirrored(_best(fits), keys), some, free, 12))
    return _completed(_best(fits), seen, free)


def _thinned(seen: Sightings, count: int) -> Sightings:
    """About `count` of the longer tracks."""
    long = np.flatnonzero(seen.lengths >= max(1, quantile(seen.lengths, seen.lengths, 0.25)))
    return seen[np.isin(seen.point, long[:: max(1, round(len(long) / count))])]


def _best(fits: list[Fit]) -> Fit:
    noise = 2 * min(fit.noise for fit in fits)
    return min(fits, key=lambda fit: fit.misfit(noise) * (1 - 0.05 * _lopsidedness(fit)))


def _lopsidedness(fit: Fit) -> float:
    """From -1 to 1; positive if most points are far and a few near, as in scenes but not in their mirror images."""
    far, middle, near = (quantile(fit.scene.nearness, fit.weights * fit.seen.lengths, q) for q in (0.03, 0.5, 0.97))
    return (near + far - 2 * middle) / (near - far + 1e-9)


def _completed(fit: Fit, seen: Sightings, free: Freedom) -> Fit:
    """A fit of some tracks, extended to all that are `seen`."""
    scene, others = _rescaled(fit), seen[fit.seen.lengths[seen.point] == 0]
    scene.nearness[others.point] = 1
    scene.aim(others)
    triangulate(scene, others)
    fit = adjust(scene, seen, free, 8)
    return replace(fit, scene=_rescaled(fit))


def _mirrored(fit: Fit, keys: np.ndarray) -> Scene:
    """The scene with near and far swapped and the camera shifting the other way, which looks nearly the same."""
    old, scene, weights = fit.scene, fit.scene.copy(), fit.weights * fit.seen.lengths
    total = quantile(old.nearness, weights, 0.05) + quantile(old.nearness, weights, 0.95)
    for a, b in pairwise(keys):
        x, y, z = (old.positions[b] - old.positions[a]) @ old.rotations[a]
        turn = Rotation.from_rotvec(total * np.array([-y, x, 0])).as_matrix()
        scene.rotations[b] = scene.rotations[a] @ turn @ old.rotations[a].T @ old.rotations[b]
        scene.positions[b] = scene.positions[a] + scene.rotations[a] @ (-x, -y, z)
    scene.nearness = np.maximum(total - old.nearness, 0)
    scene.aim(fit.seen)
    triangulate(scene, fit.seen, 2)
    return scene
