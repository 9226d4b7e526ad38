"""Start points lie on the true surfaces, in their colours, and owe nothing to held-out photos."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from capture import raycast
from PIL import Image

from splatworks.capture.start_points import start_points
from splatworks.capture.start_points.neighbours import Layout, inside
from splatworks.capture.start_points.triangulation import intersect
from splatworks.capture.types import Capture, Lens, Photo, Points, Tracks
from splatworks.errors import SplatworksError

SMALL = {"size": (128, 96), "focal": 125.0}


def posed(folder, cameras, *, floor=True):
    photos = []
    for i, camera in enumerate(cameras):
        Image.fromarray(raycast.render(camera, floor=floor)[0]).save(path := folder / f"{i:02d}.png")
        lens = Lens("PINHOLE", camera.width, camera.height, (camera.fx, camera.fy, camera.cx, camera.cy))
        photos.append(Photo(path.name, lens, camera.cam_from_world, path))
    return Capture("transforms", photos)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return posed(tmp_path_factory.mktemp("bare"), raycast.arc(7, 60, **SMALL))


@pytest.fixture(scope="module")
def tracked(bare):
    """Floor points in front of the boxes, sighted in every photo, but stored in the wrong place and colour."""
    cameras = raycast.arc(7, 60, **SMALL)
    truth = np.random.default_rng(0).uniform((0.3, 0, -1.0), (0.8, 0, -0.65), (800, 3))
    assert all(inside(camera, *camera.project(truth)).all() for camera in cameras)
    xy = np.concatenate([camera.project(truth)[0] for camera in cameras])
    photo, point = np.divmod(np.arange(len(xy)), len(truth))
    sighted = (point >= 100) | (photo < 2)  # the first 100 depend on photo 0
    tracks = Tracks(point[sighted], photo[sighted], xy[sighted])
    return replace(bare, points=Points(truth + 0.5, np.zeros((800, 3), np.uint8), tracks)), truth


def test_supplied_points_are_kept_when_nothing_is_held_out(tracked):
    capture, truth = tracked
    for points in capture.points, replace(capture.points, tracks=None):
        assert np.array_equal(start_points(replace(capture, points=points), capture.photos, seed=0).xyz, truth + 0.5)


def test_tracks_are_triangulated_and_coloured_without_held_out_photos(tracked):
    capture, truth = tracked
    tracks = capture.points.tracks
    spoiled = replace(capture.points, tracks=replace(tracks, xy=tracks.xy + 9 * (tracks.photo == 0)[:, None]))
    photos = [replace(capture.photos[0], path=None), *capture.photos[1:]]
    points = start_points(replace(capture, photos=photos, points=spoiled), photos[1:], seed=0)
    np.testing.assert_allclose(points.xyz, truth[100:], atol=1e-9)
    assert np.abs(points.rgb - raycast.colour(truth[100:])).mean() < 8


def test_the_sweep_finds_the_surfaces_and_ignores_a_trackless_cloud(bare):
    cloud = Points(np.full((1000, 3), -7.0), np.zeros((1000, 3), np.uint8))
    photos = [replace(bare.photos[0], path=None), *bare.photos[1:]]
    points = start_points(replace(bare, photos=photos, points=cloud), photos[1:], seed=0)
    error = raycast.distance_to_surface(points.xyz)
    assert len(error) > 10_000
    assert np.median(error) < 0.02  # a pixel covers about 0.03
    assert np.mean(error < 0.1) > 0.95
    assert np.median(np.abs(points.rgb - raycast.colour(points.xyz))) < 12
    assert np.array_equal(points.xyz, start_points(bare, bare.photos[1:], seed=0).xyz)


def test_geo_referenced_poses_with_a_stated_depth_range(bare):
    offset = np.array([4e5, 5e6, 300.0])
    photos = [
        replace(photo, cam_from_world=camera.recentred(-offset).cam_from_world)
        for photo, camera in zip(bare.photos, raycast.arc(7, 60), strict=True)
    ]
    points = start_points(Capture("llff", photos, depth_range=(2.0, 12.0)), photos, seed=0)
    assert np.median(raycast.distance_to_surface(points.xyz - offset)) < 0.02


def test_no_points_in_empty_space(tmp_path):
    capture = posed(tmp_path, raycast.arc(10, 150, **SMALL), floor=False)
    error = raycast.distance_to_surface(start_points(capture, capture.photos, seed=0).xyz, floor=False)
    assert len(error) > 2000
    assert np.mean(error < 0.1) > 0.97


def test_masked_pixels_give_no_points(bare, tmp_path):
    photos = []
    for photo, camera in zip(bare.photos, raycast.arc(7, 60, **SMALL), strict=True):
        Image.fromarray(raycast.render(camera, floor=False)[0][..., 3] == 0).save(tmp_path / photo.name)
        photos.append(replace(photo, mask_path=tmp_path / photo.name))
    xyz = start_points(replace(bare, photos=photos), photos, seed=0).xyz
    assert len(xyz) > 5000
    assert np.mean((xyz[:, 1] < -0.15) & (raycast.distance_to_surface(xyz, floor=False) < 0.1)) < 0.002


@pytest.mark.parametrize("fault", ["one photo", "one place", "blank", "unrelated"])
def test_no_depth_is_an_error(bare, tmp_path, fault):
    photos = bare.photos[:1] if fault == "one photo" else bare.photos[:4]
    if fault == "one place":
        photos = [replace(photos[0], name=photo.name) for photo in photos]
    elif fault != "one photo":
        photos = [replace(photo, path=tmp_path / photo.name) for photo in photos]
        for i, photo in enumerate(photos):
            noise = np.random.default_rng(i).integers(0, 1 if fault == "blank" else 256, (96, 128), np.uint8)
            Image.fromarray(noise).save(photo.path)
    with pytest.raises(SplatworksError, match="No depth can be measured"):
        start_points(Capture("transforms", photos), photos, seed=0)


def test_intersect_rejects_narrow_diverging_and_skew_rays():
    origins = np.array([(0, 0, 0), (1, 0, 0)] * 4 + [(0, 0, 0)], float)
    aims = np.array([(0, 0, 5), (0, 0, 5), (0, 0, 500), (0, 0, 500), (-1, 0, 5), (3, 0, 5), (0, 0, 5), (0, 1, 5)])
    rays = np.vstack([aims, (0, 0, 1)]) - origins
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    xyz, sound = intersect(np.arange(9) // 2, origins, rays, np.full(9, 0.004), 6)
    assert sound.tolist() == [True, False, False, False, False, False]
    np.testing.assert_allclose(xyz[0], (0, 0, 5), atol=1e-9)


def test_partners_in_dense_footage_are_not_the_next_frames():
    layout = Layout(raycast.arc(1000, 360))
    assert layout.guess_depth() == pytest.approx(np.hypot(3.5, 1.8), rel=0.05)
    assert 32 < len(layout.spread(32, 125, 4.0)) < 100
    assert len(Layout(raycast.arc(1000, 30)).spread(32, 125, 4.0)) == 32
    assert all(8 < abs(j - 500) < 40 for j in layout.partners(500, [4.0], 4))


def test_importing_loads_nothing_heavy():
    code = "import sys, splatworks.capture.start_points, splatworks.capture.poses; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"cv2", "scipy", "av", "torch", "pycolmap"} & set(loaded)
