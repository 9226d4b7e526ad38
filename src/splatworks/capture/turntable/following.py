"""More and finer tracks once the poses are nearly right, by following patches of each photo into its neighbours.

SIFT finds little on grain seen at a slant, and on a smooth object much of what it finds is shading, which slides.
With the poses known, a patch can be warped to how a neighbour must see it before the two are compared.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from splatworks import progress
from splatworks.capture.turntable.adjustment import Fit
from splatworks.capture.turntable.patches import Templates, correlation, sample
from splatworks.capture.turntable.spin import UP, Spin, project, turn, unproject, wrapped
from splatworks.capture.types import Tracks

_SEEDS = 120
_DEPTHS = 64
_BATCH = 16  # patches whose samples at all depths stay in the cache
_ALIKE = 0.92  # correlation
_STRAY = 2.5  # samples by which a patch may miss where the poses put it
_LEAST_STEP = np.radians(7)
_FEATURE_DOUBT = 2.0  # of a SIFT sighting, in the units of `_Followed.doubts`
_TURNS = np.radians(np.linspace(-6, 6, 25))


@dataclass(frozen=True, eq=False)
class _Followed:
    """Points (P, 3), their tracks, each sighting's standard deviation up to a factor, and what photos' angles lack."""

    xyz: np.ndarray
    tracks: Tracks
    doubts: np.ndarray
    turns: dict[int, float]


def with_patches(fit: Fit, gray_of: Callable[[int], np.ndarray], pool: Executor) -> Fit:
    """The fit with further points, given each photo's working picture (H, W) uint8."""
    spin, photos = fit.spin, np.flatnonzero(fit.spin.placed).tolist()
    radius = 1.2 * np.percentile(np.hypot(fit.xyz[:, 0], fit.xyz[:, 2]), 98)

    @lru_cache(48)
    def picture_of(i: int) -> np.ndarray:
        gray = gray_of(i)
        return cv2.GaussianBlur(gray.astype(np.float32), (0, 0), 0.7 * _step(gray))

    parts = [_Followed(fit.xyz, fit.tracks, np.full(len(fit.tracks.point), _FEATURE_DOUBT), {})]
    with progress.task("Following patches", len(photos)) as update:
        for done, part in enumerate(pool.map(lambda i: _follow(spin, i, picture_of, radius), photos), 1):
            parts += [part] if part else []
            update(done)
    turned = spin.copy()
    for i in photos:
        if len(votes := [part.turns[i] for part in parts if i in part.turns]) >= 2:
            turned.angle[i] += np.median(votes)
    starts = np.cumsum([0, *(len(part.xyz) for part in parts)])
    columns = [
        (p.xyz, p.tracks.point + start, p.tracks.photo, p.tracks.xy, p.doubts)
        for p, start in zip(parts, starts, strict=False)
    ]
    xyz, point, photo, xy, doubts = map(np.concatenate, zip(*columns, strict=True))
    return Fit(turned, xyz, Tracks(point, photo, xy), fit.priors, 1 / doubts)


def _step(picture: np.ndarray) -> float:
    """Pixels between a patch's samples."""
    return max(1.0, float(np.hypot(*picture.shape)) / 900)


def _neighbours(spin: Spin, photo: int) -> list[int]:
    """Up to six photos: first the next one each way on the same stand. Empty if there are not two there."""
    apart = wrapped(spin.angle - spin.angle[photo])
    usable = (spin.stand == spin.stand[photo]) & (np.abs(apart) < 0.7)
    chosen: list[int] = []
    for least, sign in (1, 1), (1, -1), (2, 1), (2, -1):
        left = [i for i in np.flatnonzero(usable & (sign * apart > least * _LEAST_STEP)).tolist() if i not in chosen]
        chosen += [min(left, key=lambda i: abs(apart[i]))] if left else []
    forward = spin.poses()[:, 2, :3]
    closeness = np.where(spin.placed & (spin.stand != spin.stand[photo]), forward @ forward[photo], 0)
    others = [i for i in np.argsort(-closeness, kind="stable")[:2].tolist() if closeness[i] > 0.85]
    return chosen + others if len(chosen) >= 2 else []


def _seeds(picture: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """Corners (K, 2) where the picture differs from each of the others of its stand."""
    step, changed = _step(picture), np.ones(picture.shape, bool)

    def blurred(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values, (round(9 * step) | 1,) * 2)

    detail = picture - blurred(picture)
    for other in others:
        changed &= blurred((detail - other + blurred(other)) ** 2) > 0.3 * blurred(detail**2) + 1
    corners = cv2.goodFeaturesToTrack(
        np.log(picture + 20), 4 * _SEEDS, 1e-4, 6 * step, mask=changed.astype(np.uint8), blockSize=round(5 * step)
    )
    if corners is None:
        return np.zeros((0, 2))
    xy = corners.reshape(-1, 2).astype(np.float64) + 0.5
    # The strongest corners are on the outline, half of them background. Faint ones may be as firm.
    return xy[np.argsort(-Templates(picture, xy, step).firmness, kind="stable")[: 2 * _SEEDS]]


class _Patches:
    """Patches of one photo, laid out in space.

    Attributes:
        spans: (K, 3, 3) from the camera to three points of each patch: a step to the right, a step down, its middle.
    """

    def __init__(self, spin: Spin, photo: int, picture_of: Callable[[int], np.ndarray], xy: np.ndarray) -> None:
        self.poses, self.lenses, self.picture_of = spin.poses(), spin.lenses[spin.lens], picture_of
        self.step, self.rotation = _step(picture_of(photo)), self.poses[photo, :3, :3]
        self.templates = Templates(picture_of(photo), xy, self.step)
        self.origin = -self.poses[photo, :3, 3] @ self.rotation
        self.spans = unproject(self.lenses[photo], xy[:, None] + self.step * np.eye(3, 2)) @ self.rotation

    def warps(self, other: int, spans: np.ndarray, angles: np.ndarray | float = 0.0) -> np.ndarray:
        """(..., 2, 3) into another photo, were the object turned further by `angles`."""
        turned = (self.origin + spans) @ np.swapaxes(self.poses[other, :3, :3] @ turn(angles), -1, -2)
        pixels = project(self.lenses[other], turned + self.poses[other, :3, 3])
        return np.swapaxes(pixels - np.array([[1], [1], [0]]) * pixels[..., 2:, :], -1, -2)

    def likeness(self, other: int, which: np.ndarray, warps: np.ndarray) -> np.ndarray:
        """The correlation (M, D) of the patches `which` (M,) under D warps each."""
        picture, found = self.picture_of(other), np.empty(warps.shape[:2], np.float32)
        for part in (slice(first, first + _BATCH) for first in range(0, len(which), _BATCH)):
            patches = sample(picture, warps[part].reshape(-1, 2, 3)).reshape(*found[part].shape, -1)
            found[part] = correlation(patches, self.templates.values[which[part]])
        return found

    def place(self, others: Sequence[int], radius: float) -> np.ndarray:
        """Put each where the others show it best within `radius` of the axis. Returns the correlation (K,) there."""
        rays, which, best = self.spans.copy(), np.arange(len(self.spans)), np.zeros(len(self.spans))
        level, camera = rays[:, 2, ::2], self.origin[::2]
        squares = (level**2).sum(1, keepdims=True)
        nearest = -(level @ camera)[:, None] / squares
        half = np.sqrt(np.maximum(radius**2 - ((camera + nearest * level) ** 2).sum(1, keepdims=True), 0) / squares)
        depths = (nearest + half * np.linspace(-1, 1, _DEPTHS)).clip(0.2 * np.linalg.norm(self.origin))
        # A patch either faces the camera or lies level, as the platter does. Aligning it later allows for the rest.
        for normal in self.rotation[2], UP:
            slant = rays @ normal
            slant = np.where(np.abs(slant[:, 2:]) > 0.1, slant, 1)
            tried = depths[:, :, None, None] * (rays * (slant[:, 2:] / slant)[..., None])[:, None]
            score = np.mean([self.likeness(i, which, self.warps(i, tried)) for i in others], axis=0) * (half > 0)
            better = score.max(1) > best
            best[better], self.spans[better] = score.max(1)[better], tried[which, score.argmax(1)][better]
        return best


def _follow(spin: Spin, photo: int, picture_of: Callable[[int], np.ndarray], radius: float) -> _Followed | None:
    """The points that one photo's patches give."""
    others = _neighbours(spin, photo)
    if not others or not len(xy := _seeds(picture_of(photo), [picture_of(i) for i in others[:2]])):
        return None
    patches = _Patches(spin, photo, picture_of, xy)
    best = patches.place(others[:2], radius)
    which = np.argsort(-best, kind="stable")[: min(_SEEDS, (best > 0.75).sum())]
    if len(which) < 8:
        return None

    places, doubts = np.repeat(xy[which, None], 1 + len(others), 1), np.full((len(which), 1 + len(others)), np.inf)
    turns, spans = {}, patches.spans[which]
    for k, other in enumerate(others, 1):
        if k > 2:  # these had no part in placing the patches, so their angles can be put to the test
            tried = patches.warps(other, spans[:40, None], _TURNS)
            votes = (patches.likeness(other, which[:40], tried).clip(0) ** 8).sum(0)
            if votes.max() > 3:
                is_off = votes.max() > 1.5 * votes[len(_TURNS) // 2]
                turns[other] = float(_TURNS[votes.argmax()]) * is_off
        expected = patches.warps(other, spans, turns.get(other, 0.0))
        found, alike = patches.templates.align(picture_of(other), which, expected)
        places[:, k] = found[:, :, 2]
        good = (alike > _ALIKE) & (np.linalg.norm((found - expected)[:, :, 2], axis=1) < _STRAY * patches.step)
        doubts[good, k] = np.sqrt((1.002 - alike) / patches.templates.firmness[which])[good]
    doubts[:, 0] = doubts.min(1)
    seen = doubts < 2 * _FEATURE_DOUBT * patches.step
    kept = seen.sum(1) >= 3
    point, column = np.nonzero(seen[kept])
    tracks = Tracks(point, np.array([photo, *others])[column], places[kept][point, column])
    return _Followed(patches.origin + spans[kept, 2], tracks, np.maximum(doubts[kept][point, column], 0.4), turns)
