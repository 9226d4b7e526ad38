"""The lens and its inverse, and shots on disk."""

from dataclasses import fields

import cv2
import numpy as np
import pytest

from splatworks.capture.camera_path import RadialLens, Shot


@pytest.mark.parametrize("k1", [-0.3, -0.05, 0.0, 0.2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_lens_never_folds_and_rays_undo_it(k1, dtype):
    lens = RadialLens(640, 360, 400.0, 420.0, 320.0, 180.0, np.float64(k1))
    rays = (np.linspace(0, 3, 200)[:, None] * (0.8, -0.6)).astype(dtype)
    pixels = lens.project(rays)
    assert pixels.dtype == lens.rays(pixels).dtype == dtype
    assert (np.diff(pixels[:, 0]) > 0).all()
    np.testing.assert_allclose(lens.rays(pixels), rays, atol=2e-5)
    np.testing.assert_allclose(lens.project(np.array([0.1, 0])), (320 + 40 * (1 + k1 / 100), 180), atol=1e-3)


@pytest.mark.parametrize("k1", [-0.3, 0.2])
def test_a_lens_is_one_of_opencvs_rational_models(k1):
    lens = RadialLens(640, 360, 400.0, 420.0, 310.0, 185.0, k1)
    rays, (a, b) = np.random.default_rng(0).uniform(-1, 1, (20, 2)), lens.rational
    matrix = np.array([[400.0, 0, 310], [0, 420, 185], [0, 0, 1]])
    points, factors = np.column_stack([rays, np.ones(20)]), np.array([a, 0, 0, 0, 0, b, 0, 0])
    np.testing.assert_allclose(
        lens.project(rays), cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, factors)[0][:, 0]
    )


def test_a_saved_shot_loads_unchanged(tmp_path):
    random = np.random.default_rng(0).random
    shot = Shot(
        7, random(3), RadialLens(64, 36, 50.0, 51.0, 32.0, 18.0, -0.1), 0.02, random((3, 4, 4)), np.uint8([0, 1, 3]),
        random(3), random((3, 4, 5, 2), np.float32),
    )  # fmt: skip
    shot.save(tmp_path / "shot.npz")
    loaded = Shot.load(tmp_path / "shot.npz")
    for field in fields(Shot):
        np.testing.assert_array_equal(getattr(loaded, field.name), getattr(shot, field.name))
