"""Cutting, closing and cleaning, on solids that stand on a platter and are seen only from above."""

import numpy as np
import pytest
from solids import BOUNDS, UP, Box, Sphere, is_closed, views_of, volume_of

from splatworks.errors import SplatworksError
from splatworks.geometry.neighbours import groups
from splatworks.meshing import extract_surface, fuse, near_surface

HEIGHT = -0.31
BLOCK = Box((-0.3, 0, 0), (0.3, 0.35, 0.31))
BALL = Sphere((0.6, 0.1, -0.2), 0.22)
CRUMB = Sphere((0.3, -0.6, 0.3), 0.05)
PLATTER = Box((0, 0, HEIGHT - 0.1), (1, 1, 0.1))
SKIRT = Box((-0.3, 0.6, HEIGHT), (0.4, 0.3, 0.025))  # joined to the block
LEFTOVER = Box((-0.3, -0.78, HEIGHT), (0.5, 0.15, 0.085))


@pytest.fixture(scope="module")
def volume():
    return fuse(views_of([BLOCK, BALL, CRUMB, PLATTER, SKIRT, LEFTOVER], (15, 50), 12), BOUNDS)


def rim(mesh):
    edges, counts = np.unique(np.sort(mesh.edges, 1), axis=0, return_counts=True)
    return mesh.vertices[edges[counts == 1].ravel()]


def test_two_objects_stay_and_the_platter_and_crumbs_go(volume):
    mesh = extract_surface(volume, up=UP, height=HEIGHT + 0.005)
    assert groups(len(mesh.vertices), mesh.edges).max() == 1
    error = np.minimum(BLOCK.distance(mesh.vertices), BALL.distance(mesh.vertices)) / volume.voxel
    assert error.max() < 5.5
    assert np.abs(error[mesh.vertices[:, 2] > HEIGHT + 0.05]).mean() < 0.1
    assert mesh.vertices[:, 2].min() == pytest.approx(HEIGHT + 0.005)
    np.testing.assert_allclose(rim(mesh)[:, 2], HEIGHT + 0.005)
    points = [(-0.3, 0, 0.32), (0.6, 0.1, 0.01), (-0.3, 0, 0), CRUMB.centre, (0.8, 0.8, HEIGHT), (np.nan, 0, 0)]
    assert near_surface(mesh, points, 0.04).tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize("up", [UP, np.array([0.28, 0, 0.96])])
def test_a_closed_base_is_flat_and_watertight(volume, up):
    height = -0.2 if up[2] == 1 else -0.03
    mesh = extract_surface(volume, up=up, height=height, close_base=True)
    assert is_closed(mesh)
    heights = (mesh.vertices @ up - height) / volume.voxel
    assert heights.min() > -0.002
    base = (heights[mesh.faces] < 0.002).all(1)
    assert (mesh.area_vectors[base] @ up / mesh.areas[base]).max() < -0.9
    if up[2] == 1:
        assert mesh.areas[base].sum() > 0.75 * (0.6 * 0.7 + np.pi * 0.22**2)  # less a bevel of about a voxel
        assert volume_of(mesh) == pytest.approx(0.6 * 0.7 * 0.51 + 2 / 3 * np.pi * 0.22**3, rel=0.02)


def test_without_a_plane_the_unseen_underside_is_closed_nearby():
    volume = fuse(views_of([BLOCK], (20, 50)), BOUNDS)
    closed = extract_surface(volume)
    assert np.abs(BLOCK.distance(closed.vertices[closed.vertices[:, 2] > HEIGHT])).mean() < 0.3 * volume.voxel
    assert is_closed(closed)
    assert 1 < volume_of(closed) / (0.6 * 0.7 * 0.62) < 1.15


def test_small_holes_are_filled():
    ball = Sphere((0, 0, 0), 0.8)
    volume = fuse(views_of([ball], (-20, 50)), BOUNDS)
    mesh = extract_surface(volume)
    assert is_closed(mesh)
    assert np.abs(ball.distance(mesh.vertices)).max() < 1.5 * volume.voxel


def test_an_empty_result_is_explained(volume):
    for cause, plane in {
        "mesh is empty.*above the height 0.9": {"up": UP, "height": 0.9},
        "mesh is empty.*above the height 0.3": {"up": UP, "height": 0.3},
    }.items():
        with pytest.raises(SplatworksError, match=cause):
            extract_surface(volume, **plane)


def test_a_few_failed_masks_do_not_hollow_the_solid():
    views = views_of([BLOCK], (15, 50), 18)
    for view in views[3::12]:
        view.depth[:] = np.nan
    mesh = extract_surface(fuse(views, BOUNDS), up=UP, height=-0.3, close_base=True)
    assert volume_of(mesh) == pytest.approx(0.6 * 0.7 * 0.61, rel=0.02)
