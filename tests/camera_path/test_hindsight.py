"""Second opinions on made-up tracks of a still wall and of something that moves before it."""

import numpy as np

from splatworks.capture.camera_path.hindsight import in_hindsight
from splatworks.capture.camera_path.tracking import Features

SIZE = (320, 180)
GRID = np.mgrid[8:320:16, 8:180:16].reshape(2, -1).T.astype(np.float32)


def tracks(left, right, *, wall_trust, count=50):
    """The wall has the low ids. The subject covers the columns from `left(frame)` to `right(frame)`."""
    for frame in range(count):
        xy = np.vstack([GRID, GRID + np.float32([0, 3 * (frame % 2)])])
        is_wall, is_covered = np.arange(len(xy)) < len(GRID), (left(frame) < xy[:, 0]) & (xy[:, 0] < right(frame))
        ids = np.flatnonzero(is_wall != is_covered)
        trust = np.where(is_wall, wall_trust, 1 - wall_trust)[ids]
        yield Features(frame, frame / 30, ids, xy[ids], trust, np.ones(len(ids)), 1.0)


def trusts_the_wall(features):
    return all(((one.trust > 0.5) == (one.ids < len(GRID))).mean() > 0.9 for one in in_hindsight(list(features), SIZE))


def test_a_subject_that_was_taken_for_the_background_is_found_out():
    assert trusts_the_wall(tracks(lambda frame: 60 + 2 * frame, lambda frame: 280 - 2 * frame, wall_trust=0.001))


def test_a_bus_that_drives_in_and_stays_does_not_overturn_the_wall():
    assert trusts_the_wall(tracks(lambda frame: 0, lambda frame: min(20 * (frame - 8), 280), wall_trust=0.999))


def test_a_change_of_mind_is_carried_back_to_the_first_frame():
    wrong, right = (list(tracks(lambda frame: 90, lambda frame: 230, wall_trust=trust)) for trust in (0.001, 0.999))
    assert trusts_the_wall(wrong[:5] + right[5:])
