"""Turned harmonics against the basis in turned directions, and moved scenes against moved cameras."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scenes import random_camera, random_pose, random_splats
from scipy.spatial.transform import Rotation

from splatworks.errors import SplatworksError
from splatworks.geometry.transform import rotate_sh, transform_splats
from splatworks.kernels.formulas.harmonics import sh_basis
from splatworks.rendering.rasterize import rasterize

AWKWARD = [[0, 0, 0], [1e-9, 0, 0], [np.pi, 0, 0], [0, np.pi, 0], [0, np.pi / 2, 0], [0, 0, 1], [0, 1e-7, np.pi]]


def colours(sh, directions):
    return np.einsum("kd,nkc->ndc", np.stack(sh_basis(tuple(directions.T)))[: sh.shape[1]], sh.numpy())


@pytest.mark.parametrize("count", [1, 4, 9, 16])
def test_turned_harmonics_show_the_same_colours_in_turned_directions(count):
    rng = np.random.default_rng(count)
    sh = torch.from_numpy(rng.normal(size=(5, count, 3)))
    directions = rng.normal(size=(40, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for rotation in Rotation.from_rotvec([*AWKWARD, *2 * rng.normal(size=(10, 3))]).as_matrix():
        turned = colours(rotate_sh(sh, rotation), directions @ rotation.T)
        np.testing.assert_allclose(turned, colours(sh, directions), atol=1e-12)


@pytest.mark.parametrize(("origin", "shift"), [(0, 1), (4e6, 1), (0, 4e6)])
def test_a_moved_scene_looks_the_same_from_the_moved_camera(origin, shift):
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 48, 40)
    splats = replace(random_splats(rng, camera, 60), origin=np.full(3, float(origin)), antialiased=True)
    camera = camera.recentred(-splats.origin)
    scale, new_from_old = 2.5, random_pose(rng)
    new_from_old[:3] *= scale, scale, scale, shift
    pose = np.diag([scale, scale, scale, 1]) @ camera.cam_from_world @ np.linalg.inv(new_from_old)
    moved = transform_splats(splats, new_from_old)
    before, after = rasterize(splats, camera).color, rasterize(moved, replace(camera, cam_from_world=pose)).color
    assert before.std() > 0.1
    torch.testing.assert_close(after, before, atol=2e-3, rtol=0)
    assert moved.antialiased
    assert moved.origin.any() == (max(origin, shift) > 1)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.diag([1, -1, 1, 1]), "mirrors"),
        (np.diag([1, 1.1, 1, 1]), "stretches"),
        (np.diag([0, 0, 0, 1]), "stretches"),
        (np.eye(4) + 0.1 * np.eye(4, k=1), "shears"),
        (np.eye(4) + np.eye(4, k=-3), "last row"),
        (np.eye(3), "4 x 4"),
        (np.full((4, 4), np.nan), "finite"),
    ],
)
def test_only_similarities_are_taken(matrix, cause):
    rng = np.random.default_rng(0)
    with pytest.raises(SplatworksError, match=cause):
        transform_splats(random_splats(rng, random_camera(rng, 8, 8), 3), matrix)


def test_harmonics_take_only_rotations():
    with pytest.raises(SplatworksError, match="also scales"):
        rotate_sh(torch.zeros(1, 4, 3), 2 * np.eye(3))
    with pytest.raises(SplatworksError, match="shape"):
        rotate_sh(torch.zeros(1, 5, 3), np.eye(3))
