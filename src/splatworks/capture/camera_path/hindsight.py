"""Judging the first frames of some tracks again, backwards, from a frame in which more is known.

Where the tracker changed its mind, the later opinion is carried back. But what the first frame suggested tends to last,
since trusted features decide whom to trust next. So another opinion is formed afresh, and wins if it explains far more
of what was there from the start. A bus that drives in was not.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from splatworks.capture.camera_path.robust import quantile
from splatworks.capture.camera_path.sightings import Sightings
from splatworks.capture.camera_path.tracking import LEAST_FEATURES, Features
from splatworks.capture.camera_path.trust import MEMORY, Jury, claims

_UNSURE = 40  # frames in which new tracks may not have found the background yet
_APART = 1.5  # pixels a frame between opinions that follow different things
_MARGIN = 1.5  # times the support of another opinion that settles the matter


def in_hindsight(features: Sequence[Features], size: tuple[int, int]) -> list[Features]:
    """The same frames of `size` pixels, with better trust at the start."""
    early, later = list(features[:_UNSURE]), list(features[_UNSURE:])
    carried, fresh = (_judged(early[::-1], size, afresh=afresh)[::-1] for afresh in (False, True))
    as_it_came, if_carried, if_fresh = (_support(opinion, size) for opinion in (early, carried, fresh))
    if if_fresh > _MARGIN * max(as_it_came, if_carried):
        return fresh + _judged([fresh[-1], *later], size, afresh=False)[1:]
    if _MARGIN * if_carried > as_it_came:
        disputed = [
            frame for frame in range(1, len(early)) if _gap(early[frame - 1], early[frame], carried[frame]) > _APART
        ]
        settled = max(disputed, default=-1) + 1
        early[:settled] = carried[:settled]
    return early + later


def _gap(before: Features, one: Features, other: Features) -> float:
    """Pixels between the steps that the background takes by two opinions of a frame."""
    _, old, new = np.intersect1d(before.ids, one.ids, return_indices=True)
    flow = (one.xy[new] - before.xy[old]).T
    return math.hypot(*(quantile(axis, one.trust[new]) - quantile(axis, other.trust[new]) for axis in flow))


def _judged(features: Sequence[Features], size: tuple[int, int], *, afresh: bool) -> list[Features]:
    """With new trust, from frame to frame in the given order. Unless `afresh`, the first frame's is the start."""
    seen, judged = Sightings.of(features), list(features)
    slots = [seen.point[rows] for rows in seen.rows]
    jury = Jury(seen.points, np.array(size), np.random.default_rng(features[0].index))
    jury.firmness[seen.point] = seen.firmness
    if not afresh:
        jury.ages[slots[0]] = np.minimum(seen.lengths[slots[0]] - 1, MEMORY)
        jury.stray[slots[0]] = (features[0].trust ** -0.5 - 1) * (jury.ages[slots[0]] > 0)
    for frame in range(1, len(features)):
        shared, before, after = np.intersect1d(slots[frame - 1], slots[frame], return_indices=True)
        if len(shared) < LEAST_FEATURES:
            break
        jury.judge(shared, features[frame - 1].xy[before], features[frame].xy[after])
        for end in frame - 1, frame:
            judged[end] = replace(features[end], trust=jury.trust(slots[end]))
    return judged


def _support(features: Sequence[Features], size: tuple[int, int]) -> float:
    """The area that is trusted among the tracks of the first frames, summed over all frames."""
    early = np.concatenate([one.ids for one in features[:MEMORY]])
    return sum(float(claims(one.xy, one.firmness, size) @ (one.trust * np.isin(one.ids, early))) for one in features)
