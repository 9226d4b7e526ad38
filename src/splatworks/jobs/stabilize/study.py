"""What optical flow between posed frames tells: how near each pixel is, and whether it moves on its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.optics import Optics, carry, relative

STUDY_SIDE = 320  # pixels; the lengths below are at this size
_PRIOR = 0.1  # pixels of parallax at the typical depth that weigh as much as that depth itself
_MISFIT = 0.5, 0.08  # pixels of flow, and a share of it, that a static point may be off by
_MISMATCH = 5.0, 0.5  # grey levels, and pixels times the gradient, likewise
_MATCH = 8.0  # grey levels at which a match counts half


@dataclass(frozen=True, eq=False)
class Key:
    """A key frame through the pinhole: `rgb` (H, W, 3) uint8, and `usable` (H, W) bool. `depth` is its typical one."""

    frame: int
    world_from_cam: np.ndarray
    depth: float
    rgb: np.ndarray
    usable: np.ndarray
    grey: np.ndarray


@dataclass(frozen=True, eq=False)
class Studied:
    """At the size of `Key.grey`: `nearness` (h, w), also where flow says nothing, and `moves` (h, w) bool."""

    nearness: np.ndarray
    moves: np.ndarray


def key_of(frame: int, world_from_cam: np.ndarray, depth: float, rgb: np.ndarray, usable: np.ndarray) -> Key:
    grey = fields.resized(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), fields.shrunk(fields.size_of(rgb), STUDY_SIDE))
    return Key(frame, world_from_cam, depth, rgb, usable, grey)


class _Match:
    """The flow from a key frame to another, as one equation `slope * nearness = gap` for each pixel and axis."""

    def __init__(self, optics: Optics, key: Key, other: Key, guess: np.ndarray) -> None:
        size, extent = fields.size_of(key.grey), optics.pinhole_extent
        self._optics, self._key, self._other = optics, key, other
        self._rays, self._other_from_key = optics.pinhole_rays(size), relative(other.world_from_cam, key.world_from_cam)
        # Flow is measured after the guess has taken out most of the motion.
        guessed = carry(self._rays, guess, self._other_from_key).rays
        warped = optics.look_up(other.grey, guessed, cv2.INTER_CUBIC)
        flow = fields.flow_between(key.grey, warped, fine=True)
        moved = fields.centres(size, size) + flow
        found = fields.sample(guessed, moved, size)
        self.seen = fields.inside(optics.pinhole_xy(found), extent, 2) & fields.inside(moved, size)
        self.weight = self.seen / (1 + (self._error(found) / _MATCH) ** 2)
        self.length = cv2.magnitude(*cv2.split(flow))

        pixels, shift = optics.pinhole.fx * size[0] / extent[0], self._other_from_key[:3, 3]
        x, y, z = cv2.split(cv2.transform(self._rays, pixels * self._other_from_key[:3, :3]))
        u, v = cv2.split(found)
        self.slope = [
            np.float32(pixels * shift[axis]) - np.float32(pixels * shift[2]) * (u, v)[axis] for axis in (0, 1)
        ]
        self.gap = [u * z - x, v * z - y]

    def misfit(self, nearness: np.ndarray) -> np.ndarray:
        """In units of what a static point may be off by."""
        off = cv2.magnitude(*(slope * nearness - gap for slope, gap in zip(self.slope, self.gap, strict=True)))
        return off / (_MISFIT[0] + _MISFIT[1] * self.length)

    def mismatch(self, nearness: np.ndarray) -> np.ndarray:
        """Grey levels between the frames, if all is static at this nearness."""
        return self._error(carry(self._rays, nearness, self._other_from_key).rays)

    def _error(self, rays: np.ndarray) -> np.ndarray:
        difference = self._optics.look_up(self._other.grey, rays, cv2.INTER_CUBIC) - self._key.grey.astype(np.float32)
        difference -= np.median(difference[::8, ::8])  # exposure
        return cv2.blur(np.abs(difference), (5, 5))


def study(optics: Optics, key: Key, before: Sequence[Key], after: Sequence[Key]) -> Studied:
    """From the key frames on either side, nearest first."""
    nearness = np.full(key.grey.shape, 1 / key.depth, np.float32)
    dx, dy = (cv2.Sobel(key.grey, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0))
    sides: tuple[list[_Match], ...] = [], []
    for distance in range(max(len(before), len(after))):
        for side, others in zip(sides, (before, after), strict=True):
            side += [
                _Match(optics, key, other, fields.blurred(nearness, 3)) for other in others[distance : distance + 1]
            ]
        nearness, sureness = _triangulate([*sides[0], *sides[1]], key.depth)
    if not any(sides):
        return Studied(nearness, np.zeros(nearness.shape, bool))

    # What is hidden on one side shows on the other, so only what fits neither side moves.
    gradient = cv2.blur(cv2.magnitude(dx, dy), (5, 5))
    strangeness = np.full(nearness.shape, np.inf, np.float32)
    for side in filter(None, sides):
        seen = sum(match.seen.astype(np.float32) for match in side)
        misfit = sum(match.misfit(nearness) * match.seen for match in side)
        mismatch = sum(match.mismatch(nearness) * match.seen for match in side) / (
            _MISMATCH[0] + _MISMATCH[1] * gradient
        )
        strangeness = np.where(
            seen, np.minimum(strangeness, np.minimum(misfit, mismatch) / np.maximum(seen, 1)), strangeness
        )
    moves = _solid((strangeness > 1) & (strangeness < np.inf))
    weight = sureness * fields.ramp(gradient, 0.5, 2.5) * ~moves + np.float32(1e-6)
    return Studied(fields.spread(nearness, weight), moves)


def _triangulate(matches: list[_Match], depth: float) -> tuple[np.ndarray, np.ndarray]:
    """Nearness, and from 0 to 1 how much of it the flow decides."""
    prior = np.float32((_PRIOR * depth) ** 2)
    information = sum(match.weight * (match.slope[0] ** 2 + match.slope[1] ** 2) for match in matches) + prior
    evidence = sum(match.weight * (match.slope[0] * match.gap[0] + match.slope[1] * match.gap[1]) for match in matches)
    return np.clip((evidence + prior / depth) / information, 0, 50 / depth), np.asarray(1 - prior / information)


def _solid(marks: np.ndarray) -> np.ndarray:
    """Specks removed and outlines filled: plain clothes show motion only at their edges."""
    mask = cv2.morphologyEx(marks.astype(np.uint8), cv2.MORPH_OPEN, fields.disc(2))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, fields.disc(7))
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.dilate(cv2.drawContours(mask, outlines, -1, 1, cv2.FILLED), fields.disc(2)) > 0
