"""The lens and its inverse, and shots on disk."""

from dataclasses import fields

import numpy as np
import pytest

from splatworks.capture.camera_path import Lens, Shot


@pytest.mark.parametrize("k1", [-0.3, -0.05, 0.0, 0.2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_lens_never_folds_and_rays_undo_it(k1, dtype):
    lens = Lens(640, 360, 400.0, 420.0, 320.0, 180.0, np.float64(k1))
    rays = (np.linspace(0, 3, 200)[:, None] * (0.8, -0.6)).astype(dtype)
    pixels = lens.project(rays)
    assert pixels.dtype == lens.rays(pixels).dtype == dtype
    assert (np.diff(pixels[:, 0]) > 0).all()
    np.testing.assert_allclose(lens.rays(pixels), rays, atol=2e-5)
    np.testing.assert_allclose(lens.project(np.array([0.5, 0])), (320 + 200 * (1 + k1 / 4), 180))


def test_a_saved_shot_loads_unchanged(tmp_path):
    random = np.random.default_rng(0).random
    shot = Shot(
        7, random(3), Lens(64, 36, 50.0, 51.0, 32.0, 18.0, -0.1), 0.02, random((3, 4, 4)), np.uint8([0, 1, 3]),
        random(3), random((3, 4, 5, 2), np.float32), random((2, 3)), np.array([[0, 1], [1, 2]]),
    )  # fmt: skip
    shot.save(tmp_path / "shot.npz")
    loaded = Shot.load(tmp_path / "shot.npz")
    for field in fields(Shot):
        np.testing.assert_array_equal(getattr(loaded, field.name), getattr(shot, field.name))
