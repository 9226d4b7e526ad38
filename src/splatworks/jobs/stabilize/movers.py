"""What moves on its own: whatever the frames around a key frame contradict when the scene's depth carries it there."""

from collections.abc import Sequence
from itertools import product

import cv2
import numpy as np

from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.keys import Key, Reel, contrast, mismatch
from splatworks.jobs.stabilize.projector import carry, relative
from splatworks.jobs.stabilize.scenery import MOVERS_SIDE, Backdrop
from splatworks.threads import in_threads

_TOLERANCE = 5.0, 0.6  # grey levels, and pixels times the contrast, that static things may differ by
_LINGER = 0.12  # seconds over which a mask comes and goes


def find_movers(reel: Reel, keys: Sequence[Key], backdrop: Backdrop | None) -> np.ndarray:
    """(keys, h, w) bool through the pinhole. Without a scene, all is taken to lie at the typical depth."""
    return np.array(in_threads(lambda key: _moves(reel, key, backdrop), keys), bool).reshape(-1, *reel.size[::-1])


def _moves(reel: Reel, key: Key, backdrop: Backdrop | None) -> np.ndarray:
    course, rays = reel.course, reel.course.projector.pinhole_rays(reel.size)
    if backdrop is None:
        nearness = np.full(reel.size[::-1], 1 / course.shot.depths[key.frame], np.float32)
    else:
        nearness = backdrop.nearness(course, course.filmed[key.frame], reel.size)
    grey, filmed = reel.grey(key.frame, rays)
    least = np.full(grey.shape, np.inf, np.float32)
    # The scene's outlines are a few pixels off, and its depth a little.
    guesses = nearness, 1.05 * cv2.dilate(nearness, fields.disc(3)), 0.95 * cv2.erode(nearness, fields.disc(3))
    # What is hidden before shows afterwards, so only what fits neither side moves.
    for guess, step in product(guesses, (-reel.every, reel.every)):
        errors, counts = np.zeros_like(least), np.zeros_like(least)
        for other in filter(reel.has, (key.frame + step, key.frame + 2 * step)):
            there = carry(rays, guess, relative(course.filmed[other], course.filmed[key.frame])).rays
            matched, seen = reel.grey(other, there)
            errors, counts = errors + seen * mismatch(grey, matched), counts + seen
        least = np.minimum(least, np.where(counts, errors / np.maximum(counts, 1), np.inf))
    moves = _solid(filmed & (least > _TOLERANCE[0] + _TOLERANCE[1] * contrast(grey)) & (least < np.inf))
    masked = cv2.erode(filmed.view(np.uint8), fields.disc(2)) > fields.resized(key.usable * np.uint8(255), reel.size)
    return moves | masked


def _solid(marks: np.ndarray) -> np.ndarray:
    """Specks removed and outlines filled: plain clothes show motion only at their edges."""
    mask = cv2.morphologyEx(marks.view(np.uint8), cv2.MORPH_OPEN, fields.disc(2))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, fields.disc(7))
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.dilate(cv2.drawContours(mask, outlines, -1, 1, cv2.FILLED), fields.disc(2)) > 0


def for_every_frame(reel: Reel, movers: np.ndarray) -> np.ndarray:
    """From those of all the reel's keys to (frames, h, w) uint8: wide, soft and slow, since depth follows them."""
    course, projector, frames = reel.course, reel.course.projector, [key.frame for key in reel.keys]
    size = fields.shrunk(reel.size, MOVERS_SIDE)
    masks = [cv2.dilate(fields.resized(each.astype(np.float32), size), fields.disc(2)) for each in movers]
    result, rays = np.zeros((len(reel.greys), *size[::-1]), np.uint8), projector.pinhole_rays(size)
    for row, frame in zip(result, reel.greys, strict=True):
        weights = np.exp(-0.5 * np.square((course.times[frames] - course.times[frame]) / _LINGER))
        total, nearness = np.zeros(row.shape, np.float32), np.full(row.shape, 1 / course.shot.depths[frame], np.float32)
        for index in np.flatnonzero(weights > 0.01):
            there = carry(rays, nearness, relative(course.filmed[frames[index]], course.filmed[frame])).rays
            total += weights[index] / weights.sum() * projector.look_up(masks[index], there)
        row[:] = 255 * fields.ramp(fields.blurred(total, 1.2), 0.1, 0.6) + 0.5
    return result
