"""Flow that is found only around the gaps."""

import numpy as np
import pytest
from camera_path.filming import texture

from splatworks.jobs.stabilize.aligning import misalignment, parts_around


@pytest.mark.parametrize("shape", [(180, 320), (320, 180), (2, 8)])
def test_parts_hold_all_that_is_needed(shape):
    random = np.random.default_rng(0)
    for count in 0, 1, 3, 30:
        needed, covered = np.zeros((2, *shape), bool)
        needed.flat[random.integers(0, needed.size, count)] = True
        for part in parts_around(needed):
            covered[part] = True
        assert covered[needed].all() and covered.any() == (count > 0)


def test_gaps_in_opposite_corners_each_get_their_own_shift():
    paint, needed = np.dstack([texture(0)] * 3), np.zeros((180, 320), bool)
    other = np.hstack([paint[10:190, 8:168], paint[13:193, 170:330]])
    needed[:8, :20] = needed[-8:, -20:] = True
    shift = misalignment(paint[10:190, 10:330], other, np.float32(~needed), needed)
    assert sum(needed[part].size for part in parts_around(needed)) < needed.size / 2
    assert shift[4, 10] == pytest.approx((2, 0), abs=0.4) and shift[-4, -10] == pytest.approx((0, -3), abs=0.4)
