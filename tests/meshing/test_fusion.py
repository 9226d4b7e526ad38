"""Fused surfaces against the solids whose exact depth maps they came from. Errors are in voxels."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from solids import BOUNDS, Box, Sphere, is_closed, paint, views_of, volume_of

from splatworks.errors import SplatworksError
from splatworks.meshing import DepthView, ViewStore, extract_surface, fuse
from splatworks.meshing.cubes import march

BALL = Sphere((0.02, -0.03, 0.01), 0.8)
PIXEL = 2.5 / 96
TILT = Rotation.from_rotvec([0.3, 0.5, 0.2]).as_matrix()


@pytest.fixture(scope="module")
def views():
    return views_of([BALL])


def errors(solid, volume):
    return solid.distance(march(volume).vertices * volume.voxel + volume.origin) / volume.voxel


def test_a_sphere_is_exact_closed_and_coloured_without_its_background(views):
    volume = fuse(iter(views), BOUNDS)
    assert 0.75 * PIXEL < volume.voxel < PIXEL
    assert np.abs(errors(BALL, volume)).max() < 0.1
    mesh = extract_surface(volume)
    assert is_closed(mesh)
    assert volume_of(mesh) == pytest.approx(4 / 3 * np.pi * 0.8**3, rel=2e-3)
    assert np.abs(mesh.rgb / 255 - paint(mesh.vertices)).max() < 0.02


def test_depth_maps_are_held_one_at_a_time(views):
    def copies():
        held = []
        for view in views[::4]:
            assert sum(depth() is not None for depth in held) <= 1
            held.append(weakref.ref((view := replace(view, depth=view.depth.copy())).depth))
            yield view

    assert len(fuse(copies(), BOUNDS, resolution=32).views) == len(views[::4])


def test_noise_averages_out_without_bias(views):
    rng = np.random.default_rng(0)
    volume = fuse((replace(v, depth=rng.normal(v.depth, 2 * PIXEL), rgb=None) for v in views), BOUNDS)
    mesh = extract_surface(volume)
    error = BALL.distance(mesh.vertices) / PIXEL
    assert abs(error.mean()) < 0.08
    assert np.abs(error).mean() < 0.65
    assert mesh.rgb is None


@pytest.mark.parametrize(
    ("half", "swelling"), [((0.7, 0.7, 0.75 * PIXEL), 1.1), ((0.9, PIXEL, PIXEL), 1.25)], ids=["plate", "rod"]
)
def test_thin_parts_neither_swell_nor_vanish(half, swelling):
    mesh = extract_surface(fuse(views_of([Box((0, 0, 0), half, TILT)]), BOUNDS))
    assert 0.95 < volume_of(mesh) / (8 * np.prod(half)) < swelling
    assert len(mesh.vertices) - len(mesh.faces) / 2 == 2  # one piece, without holes


def test_floaters_and_gaps_in_a_few_views_are_outvoted(views):
    spoilt = views_of([BALL, Sphere((0.7, 0.7, 0.6), 0.2)])[:4] + views[4:]
    for index in 9, 13:
        depth = views[index].depth.copy()
        depth[40:52, 46:58] = np.nan
        spoilt[index] = replace(views[index], depth=depth)
    mesh = extract_surface(fuse(spoilt, BOUNDS), min_piece=0)
    assert np.abs(BALL.distance(mesh.vertices)).max() < 0.5 * PIXEL


def test_pixels_can_abstain(views):
    known = np.ones_like(views[0].depth, bool)
    known[:, 40:64] = False
    masked = [replace(v, depth=np.where(known, v.depth, np.nan), known=known) for v in views[::2]]
    volume = fuse(masked + views[1::2], BOUNDS)
    mesh = extract_surface(volume, close_base=True)
    assert volume_of(mesh) == pytest.approx(4 / 3 * np.pi * 0.8**3, rel=0.01)


def test_an_object_that_overflows_the_pictures_is_not_carved(views):
    cut = [DepthView(replace(v.camera, width=62), v.depth[:, :62]) for v in views]
    mesh = extract_surface(fuse(cut, BOUNDS))
    assert np.abs(BALL.distance(mesh.vertices)).mean() < 0.1 * PIXEL


def test_far_coordinates_lose_nothing(views):
    far = np.array([5e6, -3e6, 1e3])
    volume = fuse([replace(v, camera=v.camera.recentred(-far)) for v in views], BOUNDS + far, 55)
    assert np.abs(errors(Sphere(far + BALL.centre, 0.8), volume)).max() < 0.1


def test_any_field_gives_a_closed_oriented_manifold(views):
    volume = fuse(views[:3], BOUNDS, 27)
    distances = volume.distances.copy()
    distances[2:] = np.random.default_rng(0).integers(-2, 2, distances[2:].shape)
    mesh = march(replace(volume, distances=distances))
    assert is_closed(mesh)
    assert volume_of(mesh) > 0
    assert len(np.unique(mesh.vertices, axis=0)) == len(mesh.vertices)


def test_the_voxel_is_a_pixel_unless_the_grid_would_be_too_large(views):
    store = ViewStore(views[:1])
    assert store.voxel_for(BOUNDS) == store.footprint
    assert store.voxel_for(BOUNDS, 10) == pytest.approx(0.22)


def test_bad_input_is_explained(views):
    blank = replace(views[0], depth=views[0].depth * np.nan)
    for cause, arguments in {
        "None of the 0": ([], BOUNDS),
        "None of the 1": ([blank], BOUNDS),
        "hold no space": (views, BOUNDS[::-1]),
    }.items():
        with pytest.raises(SplatworksError, match=cause):
            fuse(*arguments)
    with pytest.raises(SplatworksError, match="mesh is empty"):
        extract_surface(fuse([blank, *views[:2]], BOUNDS + 30))
