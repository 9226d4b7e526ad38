"""Fly-throughs for the camera layouts that captures have. The world's -y is up."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from splatworks.errors import SplatworksError
from splatworks.geometry.camera import Camera
from splatworks.geometry.paths import orbit, path_through


def camera(center, yaw=0.0, pitch=0.0, roll=0.0):
    """Angles are in degrees, and a positive pitch looks down."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("YXZ", [yaw, -pitch, roll], degrees=True).as_matrix().T
    pose[:3, 3] = -pose[:3, :3] @ center
    return Camera(64, 48, 60, 60, 32, 24, pose)


def facing_origin(yaw, pitch, roll=0.0):
    return camera(-4 * camera(np.zeros(3), yaw, pitch).cam_from_world[2, :3], yaw, pitch, roll)


def unpack(path):
    axes = np.array([view.cam_from_world[:3, :3] for view in path])
    np.testing.assert_allclose(axes @ axes.transpose(0, 2, 1), [np.eye(3)] * len(path), atol=1e-9)
    np.testing.assert_allclose(np.linalg.det(axes), 1)
    return np.array([view.center for view in path]), axes


def assert_steady(centers, spread=0.05):
    speed = np.linalg.norm(np.diff(centers, axis=0), axis=1)
    assert np.ptp(speed) < spread * speed.mean()
    assert np.linalg.norm(np.diff(centers, 2, axis=0), axis=1).max() < 0.25 * speed.mean()


def hemisphere():
    return [facing_origin(*angles) for angles in np.random.default_rng(0).uniform([0, 5, -3], [360, 85, 3], (100, 3))]


def test_a_random_hemisphere_gives_one_level_loop_that_ignores_a_stray():
    centers, axes = unpack(path_through([*hemisphere(), camera([900, 0, 0])], 120))
    assert_steady(np.concatenate([centers, centers[:2]]), spread=0.15)  # it slows where it turns more
    np.testing.assert_allclose(centers, -4 * axes[:, 2], atol=1e-4)
    assert np.abs(axes[:, 0, 1]).max() < 0.01 and axes[:, 1, 1].min() > 0.4
    assert np.ptp(np.unwrap(np.arctan2(centers[:, 0], centers[:, 2]))) == pytest.approx(2 * np.pi, abs=0.1)


@pytest.mark.parametrize("yaws", [range(120, 241, 10), range(240, 119, -10), [120, 240]])
def test_an_arc_keeps_its_radius_its_ends_and_its_direction(yaws):
    cameras = [facing_origin(yaw, 20) for yaw in yaws]
    centers, _ = unpack(path_through(cameras, 60))
    assert_steady(centers)
    np.testing.assert_allclose(np.linalg.norm(centers, axis=1), 4, atol=1e-4)
    assert centers[:, 2].min() > 1.8
    assert np.linalg.norm(centers[[0, -1]] - [cameras[0].center, cameras[-1].center], axis=1).max() < 0.6


def test_a_ring_is_retraced_from_its_first_camera():
    centers, _ = unpack(path_through([facing_origin(yaw, 40) for yaw in range(0, 360, 30)], 24))
    np.testing.assert_allclose(centers, [facing_origin(yaw, 40).center for yaw in range(0, 360, 15)], atol=0.01)


def test_a_shuffled_arc_is_swept_once():
    yaws = np.random.default_rng(3).permutation(np.arange(120, 241, 5))
    centers, _ = unpack(path_through([facing_origin(yaw, 20) for yaw in yaws], 60))
    assert_steady(centers)
    assert abs(centers[-1, 0] - centers[0, 0]) > 5.5 and centers[:, 2].min() > 1.8


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_shaky_walk_is_followed_smoothly(shuffled):
    rng = np.random.default_rng(1)
    z = np.linspace(0, 20, 60)
    true, yaws = np.stack([2 * np.sin(z / 4), 0 * z, z], axis=1), np.degrees(np.arctan(np.cos(z / 4) / 2))
    cameras = [camera(c + rng.normal(0, 0.03, 3), yaw, *rng.normal(0, 2, 2)) for c, yaw in zip(true, yaws, strict=True)]
    centers, axes = unpack(path_through([cameras[i] for i in rng.permutation(60)] if shuffled else cameras, 100))
    assert_steady(centers, spread=0.1)
    distances = cdist(centers, true)
    assert distances.min(axis=1).max() < 0.25 and distances.min(axis=0).max() < 0.7
    assert np.abs(np.degrees(np.arctan2(axes[:, 2, 0], axes[:, 2, 2])) - yaws[distances.argmin(axis=1)]).max() < 3
    assert np.abs(axes[:, 0, 1]).max() < 0.01
    assert shuffled or centers[0, 2] < 1


def test_moving_the_world_moves_the_path():
    world_from_moved = camera([5e5, 4e6, 30], 40, 70, 110).cam_from_world
    moved = [replace(view, cam_from_world=view.cam_from_world @ world_from_moved) for view in hemisphere()]
    for a, b in zip(path_through(hemisphere(), 20), path_through(moved, 20), strict=True):
        np.testing.assert_allclose(world_from_moved[:3] @ np.r_[b.center, 1], a.center, atol=0.01)


def test_cameras_on_their_side_stay_on_their_side():
    centers, axes = unpack(path_through([facing_origin(yaw, 10, roll=90) for yaw in range(0, 360, 15)], 60))
    assert_steady(centers)
    assert np.abs(axes[:, 0, 1]).min() > 0.95


def test_a_survey_keeps_looking_down():
    cameras = [camera([x * way, -9, 3 * way], 90 * way, 90) for way in (1, -1) for x in range(-8, 9)]
    _, axes = unpack(path_through(cameras, 200))
    assert axes[:, 2, 1].min() > 0.999
    assert np.linalg.norm(np.diff(axes[:, 0], axis=0), axis=1).max() < 0.2


@pytest.mark.parametrize(("yaws", "sweep"), [([30], 12), ([30, 30, 30], 12), ([0, 30, 60, 90], 81)])
def test_one_spot_gives_a_pan(yaws, sweep):
    centers, axes = unpack(path_through([camera([1, 2, 3], yaw) for yaw in yaws], 30))
    np.testing.assert_allclose(centers, [[1, 2, 3]] * 30)
    assert np.diff(np.degrees(np.arctan2(axes[:, 2, 0], axes[:, 2, 2]))) == pytest.approx(sweep / 29, rel=0.05)


def test_two_parallel_cameras_give_a_slide():
    path = path_through([camera([0, 0, 0]), camera([1, 0, 0])], 3)
    np.testing.assert_allclose(unpack(path)[0], [[0.05, 0, 0], [0.5, 0, 0], [0.95, 0, 0]], atol=0.01)
    assert (path[0].width, path[0].fx) == (64, 60)
    assert len(path_through(path, 1)) == 1


@pytest.mark.parametrize(("up", "width", "height"), [((0, -1, 0), 64, 48), ((0, 0, 2), 30, 90)])
def test_an_orbit_frames_the_bulk_from_above(up, width, height):
    rng = np.random.default_rng(2)
    bulk = rng.uniform(-1, 1, (1000, 3)) + np.array([50, 0, -7])
    path = orbit(np.r_[bulk, rng.normal(0, 1e4, (50, 3)), [[np.nan] * 3]], 40, up=up, width=width, height=height)
    centers, axes = unpack(path)
    assert_steady(np.concatenate([centers, centers[:2]]))
    assert np.abs(axes[:, 0] @ up).max() < 1e-9 and (axes[:, 1:] @ up).max() < 0
    for view in path:
        xy, depth = view.project(bulk)
        assert depth.min() > 0 and ((xy > 0) & (xy < (width, height))).all(axis=1).mean() > 0.99
        assert np.ptp(xy, axis=0).min() > 0.6 * min(width, height)


def test_nothing_to_fly_through():
    with pytest.raises(SplatworksError, match="one camera"):
        path_through([], 10)
    with pytest.raises(SplatworksError, match="one point"):
        orbit(np.zeros((0, 3)), 10, width=8, height=8)
