"""Long captures. Only *key* photos are fitted together, and each of the others is then placed by itself.

Photos that are a few degrees apart add little to each other, while the adjustment's cost grows with the cube of their
number.
"""

from functools import cache, partial

import numpy as np

from splatworks import progress
from splatworks.capture.poses.features import match
from splatworks.capture.turntable.adjustment import Fit, Priors, adjust_photos
from splatworks.capture.turntable.looking import Look
from splatworks.capture.turntable.matches import UNMOVED, Matches, steadied
from splatworks.capture.turntable.placing import Model
from splatworks.capture.turntable.spin import Spin
from splatworks.capture.types import Tracks

ENOUGH_KEYS = 160
_SAMPLE = 1000  # features by which two photos are found to be close
_SAME = 0.4  # share of the features that match, from which two photos show the same
_FIRM = 25  # matches
_STEP = 0.25  # how far features move between close photos, in radii of the object: about the angle in radians
_REACH = 1.5  # times the distance from the axis within which most points lie
_BATCH = 32  # photos that are placed together
_SIGHTINGS, _LEAST, _CLOSE = 300, 8, 3.0  # to a photo: the most, and the fewest that must come within so many pixels


def choose_keys(seen: Look) -> np.ndarray:
    """Indices (K,) in order. Every other photo goes, round after round, wherever its neighbours are close."""
    keys, are_close = _in_series(seen).tolist(), cache(partial(_are_close, seen))

    def is_spare(before: int, own: int, after: int) -> bool:
        return are_close(before, after) and are_close(before, own)

    while len(keys) > ENOUGH_KEYS:
        verdicts = seen.pool.map(is_spare, keys[::2], keys[1::2], keys[2::2])
        spare = {photo for photo, goes in zip(keys[1::2], verdicts, strict=False) if goes}
        keys = [photo for photo in keys if photo not in spare]
        if len(spare) < 0.1 * len(keys):
            break
    return np.sort(keys)


def _in_series(seen: Look) -> np.ndarray:
    """The photos (N,) with those of one device and background together. Several cameras may have taken turns."""
    kinds = list(zip(seen.devices, seen.stillness.background.tolist(), strict=True))
    labels = {kind: label for label, kind in enumerate(dict.fromkeys(kinds))}
    return np.argsort([labels[kind] for kind in kinds], kind="stable")


def _are_close(seen: Look, i: int, j: int) -> bool:
    if seen.devices[i] != seen.devices[j] or seen.stillness.background[i] != seen.stillness.background[j]:
        return False
    first, second = seen.moving(i), seen.moving(j)
    a, b = match(first.descriptors[:_SAMPLE], second.descriptors[:_SAMPLE]).T
    drift_a, drift_b = seen.stillness.drift[[i, j]]
    here, there = steadied(first.xy[a], drift_a), steadied(second.xy[b], drift_b)
    steps = np.linalg.norm(there - here, axis=1)
    # A few matches that stay in place may be all that is left of the background after a long step.
    counted = (steps > UNMOVED) | (len(a) > _SAME * min(len(first.xy), _SAMPLE))
    if counted.sum() < _FIRM:
        return False
    radius = np.subtract(*np.percentile(here[counted], [98, 2], axis=0)).min() / 2
    return bool(np.percentile(steps[counted], 75) < _STEP * radius)


def with_the_rest(seen: Look, keys: np.ndarray, matches: Matches, model: Model) -> Spin:
    """The spin of all N photos, from the `matches` and the `model` of the `keys` (K,)."""
    if len(keys) == len(seen.shots):
        return model.spin
    count, placed = len(seen.shots), np.flatnonzero(model.spin.placed)
    # Each photo's placed keys before and after it in its series, by their numbers among the keys.
    rank = np.argsort(_in_series(seen))
    placed = placed[np.argsort(rank[keys[placed]])]
    after = np.searchsorted(rank[keys[placed]], rank)
    around = placed[np.column_stack([after - 1, after]).clip(0, len(placed) - 1)]
    nearer = np.abs(rank[keys[around]] - rank[:, None]).argmin(1)
    start = around[np.arange(count), nearer]
    start[keys] = np.arange(len(keys))
    # A bit of background can pass for a point far from the axis, whose leverage would outweigh all others.
    radii = np.hypot(*model.cloud.xyz[:, ::2].T)
    near = np.append(radii < _REACH * np.percentile(radii, 90), False)
    spin, point_of = model.spin.of(start), model.cloud.point_of(matches)
    priors = Priors(spin.lenses, 0 * spin.lenses, model.wobble)

    def sightings(photo: int) -> tuple[np.ndarray, np.ndarray]:
        """Points (M,) of the keys around it, and where (M, 2) it shows them."""
        features = seen.moving(photo)
        own, theirs = np.concatenate([matches.with_outsider(features, key) for key in np.unique(around[photo])], 1)
        point, first = np.unique(point_of[theirs], return_index=True)
        kept = np.flatnonzero(near[point])
        kept = kept[:: len(kept) // _SIGHTINGS + 1]
        return point[kept], features.xy[own[first[kept]]]

    def place(photos: np.ndarray) -> Spin:
        points, xy = zip(*map(sightings, photos.tolist()), strict=True)
        tracks = Tracks(np.concatenate(points), np.arange(len(photos)).repeat(list(map(len, points))), np.vstack(xy))
        fit = adjust_photos(Fit(spin.of(photos), model.cloud.xyz, tracks, priors))
        close = np.bincount(tracks.photo, np.linalg.norm(fit.residuals(), axis=1) < _CLOSE, len(photos))
        fit.spin.stand[close < np.maximum(_LEAST, 0.3 * np.bincount(tracks.photo, minlength=len(photos)))] = -1
        return fit.spin

    rest = np.setdiff1d(np.arange(count), keys)
    batches = [rest[first : first + _BATCH] for first in range(0, len(rest), _BATCH)]
    result = spin.copy()
    with progress.task("Placing the other photos", len(batches)) as update:
        for done, (photos, found) in enumerate(zip(batches, seen.pool.map(place, batches), strict=True), 1):
            for name in "stand", "angle", "shake", "slide":
                getattr(result, name)[photos] = getattr(found, name)
            update(done)
    return result
