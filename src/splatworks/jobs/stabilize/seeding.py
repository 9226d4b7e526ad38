"""Start points for a scene, from optical flow between posed frames.

Training hardly changes a splat's depth where there is little parallax, so these must not lie far off.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from splatworks.capture.flow import dense_flow
from splatworks.capture.types import Points
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.keys import Key, Reel, contrast, mismatch
from splatworks.jobs.stabilize.projector import carry, relative
from splatworks.threads import in_threads

_DISTANCES = 0.25, 1, 3.5  # in the spacing of keys: flow follows near things over the first, and the last is precise
_WIDEST = 0.06  # typical depths between two cameras, past which only the first two distances count
_PRIOR = 0.1  # pixels of parallax at the typical depth that weigh as much as that depth itself
_MATCH = 8.0  # grey levels of mismatch at which flow counts half
_MISFIT = 0.3, 0.05  # pixels, and a share of the parallax, by which a static point's flow may miss
_AGREEMENT = 0.15  # share of the nearness by which two keys may differ
_RANGE = 50  # depths lie within this factor of the typical one


def seeds(reel: Reel, keys: Sequence[Key], count: int, random: np.random.Generator) -> Points:
    """About `count` points, spread over the key frames."""
    course, rays = reel.course, reel.course.projector.pinhole_rays(reel.size)
    found = in_threads(lambda key: nearness_by_flow(reel, key.frame), keys)

    def settled(index: int) -> np.ndarray:
        """Where no other key agrees, as on what moves, depth continues its surroundings."""
        (nearness, sureness), agreed = found[index], np.zeros(rays.shape[:2], np.float32)
        for other in {index - 3, index - 2, index + 2, index + 3}.intersection(range(len(keys))):
            there = carry(rays, nearness, relative(course.filmed[keys[other].frame], course.filmed[keys[index].frame]))
            theirs, sure = (course.projector.look_up(field, there.rays) for field in found[other])
            slack = _AGREEMENT * (there.nearness + np.float32(0.5 / course.shot.depths[keys[index].frame]))
            agreed += sure * (np.abs(theirs - there.nearness) < slack)
        weight = cv2.medianBlur(sureness * fields.ramp(agreed, 0.3, 1.3), 5) * sureness
        if weight.max() < 0.5:
            return np.full_like(nearness, 1 / course.shot.depths[keys[index].frame])
        return fields.spread(nearness, weight)

    xyz, rgb = [], []
    for key, nearness in zip(keys, in_threads(settled, range(len(keys))), strict=True):
        choices = np.flatnonzero(fields.resized(key.usable.astype(np.float32), reel.size) > 0.99)
        chosen = random.choice(choices, min(count // len(keys) + 2, len(choices)), replace=False)
        local = np.column_stack([rays.reshape(-1, 2)[chosen], np.ones(len(chosen))]) / nearness.reshape(-1, 1)[chosen]
        xyz.append(local @ course.filmed[key.frame, :3, :3].T + course.filmed[key.frame, :3, 3])
        rgb.append(fields.resized(key.rgb, reel.size).reshape(-1, 3)[chosen])
    return Points(np.concatenate(xyz), np.concatenate(rgb))


def nearness_by_flow(reel: Reel, frame: int) -> tuple[np.ndarray, np.ndarray]:
    """(h, w) through the pinhole, and from 0 to 1 how sure it is."""
    course, rays = reel.course, reel.course.projector.pinhole_rays(reel.size)
    typical, (grey, _) = np.float32(1 / course.shot.depths[frame]), reel.grey(frame, rays)
    prior, nearness, sums = (
        np.float32(_PRIOR / typical) ** 2,
        np.full(grey.shape, typical),
        np.zeros((4, *grey.shape), np.float32),
    )
    for stage, distance in enumerate(sorted({max(1, round(share * reel.every)) for share in _DISTANCES})):
        guess = fields.blurred(nearness, 1.5)
        for other in filter(reel.has, (frame - distance, frame + distance)):
            if stage < 2 or np.linalg.norm((course.filmed[other] - course.filmed[frame])[:3, 3]) * typical < _WIDEST:
                sums += _equations(reel, frame, other, grey, guess)
        nearness = np.clip((sums[1] + prior * typical) / (sums[0] + prior), typical / _RANGE, typical * _RANGE)
    weight = sums[3] + np.float32(1e-6)
    misfit = np.sqrt(np.maximum(nearness * (sums[0] * nearness - 2 * sums[1]) + sums[2], 0) / weight)
    allowed = _MISFIT[0] + _MISFIT[1] * nearness * np.sqrt(sums[0] / weight)
    sureness = sums[0] / (sums[0] + prior) * fields.ramp(contrast(grey), 0.5, 2.5) * fields.ramp(weight, 0.5, 1.5)
    return nearness, sureness * (1 - fields.ramp(misfit / allowed, 0.7, 1.4))


def _equations(reel: Reel, frame: int, other: int, grey: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """(4, h, w): a, b and c of the squared pixels `a n² - 2 b n + c` by which nearness n misses the flow to another
    frame, each times a weight; and that weight."""
    projector, size = reel.course.projector, reel.size
    rays, pose = projector.pinhole_rays(size), relative(reel.course.filmed[other], reel.course.filmed[frame])
    guessed = carry(rays, guess, pose).rays  # takes out most of the motion
    moved = fields.centres(size, size) + dense_flow(grey, reel.grey(other, guessed)[0], shrunk=True)
    found = fields.sample(guessed, moved, size)
    matched, seen = reel.grey(other, found)
    weight = (seen & fields.inside(moved, size)) / (1 + np.square(np.square(mismatch(grey, matched) / _MATCH)))

    pose = (pose * projector.pinhole.fx * size[0] / projector.pinhole_extent[0]).astype(np.float32)
    (x, y, z), (u, v) = cv2.split(cv2.transform(rays, pose[:3, :3])), cv2.split(found)
    across, down, x, y = pose[0, 3] - u * pose[2, 3], pose[1, 3] - v * pose[2, 3], u * z - x, v * z - y
    return weight * np.array([across**2 + down**2, across * x + down * y, x**2 + y**2, np.ones_like(x)])
