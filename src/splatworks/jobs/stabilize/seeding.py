"""Start points for a scene, from optical flow between posed frames."""

import cv2
import numpy as np

from splatworks.capture.types import Points
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.keys import Key, Reel, contrast, mismatch
from splatworks.jobs.stabilize.optics import carry, relative

_DISTANCES = 0.25, 1.25  # in the spacing of keys: flow follows near things over the first, and the second is precise
_PRIOR = 0.1  # pixels of parallax at the typical depth that weigh as much as that depth itself
_MATCH = 8.0  # grey levels of mismatch at which flow counts half
_RANGE = 50  # depths lie within this factor of the typical one


def nearness_by_flow(reel: Reel, frame: int) -> np.ndarray:
    """(h, w) through the pinhole. Where flow says nothing, it continues its surroundings."""
    course, rays = reel.course, reel.course.optics.pinhole_rays(reel.size)
    typical, (grey, _) = np.float32(1 / course.shot.depths[frame]), reel.grey(frame, rays)
    prior = np.float32(_PRIOR / typical) ** 2
    nearness = np.full(grey.shape, typical)
    information, evidence = np.full(grey.shape, prior), np.full(grey.shape, prior * typical)
    for distance in sorted({max(1, round(share * reel.every)) for share in _DISTANCES}):
        guess = fields.blurred(nearness, 1.5)
        for other in filter(reel.has, (frame - distance, frame + distance)):
            more_information, more_evidence = _equations(reel, frame, other, grey, guess)
            information, evidence = information + more_information, evidence + more_evidence
        nearness = np.clip(evidence / information, typical / _RANGE, typical * _RANGE)
    return fields.spread(nearness, (1 - prior / information) * fields.ramp(contrast(grey), 0.5, 2.5) + np.float32(1e-6))


def _equations(reel: Reel, frame: int, other: int, grey: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each pixel, a and b of the normal equation `a * nearness = b` that its flow to another frame gives."""
    optics, size = reel.course.optics, reel.size
    rays, pose = optics.pinhole_rays(size), relative(reel.course.filmed[other], reel.course.filmed[frame])
    guessed = carry(rays, guess, pose).rays  # takes out most of the motion
    moved = fields.centres(size, size) + fields.flow_between(grey, reel.grey(other, guessed)[0])
    found = fields.sample(guessed, moved, size)
    matched, seen = reel.grey(other, found)
    weight = (seen & fields.inside(moved, size)) / (1 + (mismatch(grey, matched) / _MATCH) ** 4)

    pose = (pose * optics.pinhole.fx * size[0] / optics.pinhole_extent[0]).astype(np.float32)  # so errors are pixels
    (x, y, z), (u, v) = cv2.split(cv2.transform(rays, pose[:3, :3])), cv2.split(found)
    across, down = pose[0, 3] - u * pose[2, 3], pose[1, 3] - v * pose[2, 3]
    return weight * (across**2 + down**2), weight * (across * (u * z - x) + down * (v * z - y))


def seeds(reel: Reel, key: Key, count: int, random: np.random.Generator) -> Points:
    """At most `count` points that a key frame sees."""
    choices = np.flatnonzero(fields.resized(key.usable.astype(np.float32), reel.size) > 0.99)
    chosen, pose = random.choice(choices, min(count, len(choices)), replace=False), reel.course.filmed[key.frame]
    rays = np.column_stack([reel.course.optics.pinhole_rays(reel.size).reshape(-1, 2)[chosen], np.ones(len(chosen))])
    local = rays / nearness_by_flow(reel, key.frame).reshape(-1, 1)[chosen]
    return Points(local @ pose[:3, :3].T + pose[:3, 3], fields.resized(key.rgb, reel.size).reshape(-1, 3)[chosen])
