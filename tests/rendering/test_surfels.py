"""Surfels against a float64 reference, against true ray intersections, and against finite differences."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import surfel_reference
import torch
from backends import draw, examples, sized
from hypothesis import strategies as st
from scenes import random_camera, random_splats
from scipy.spatial.transform import Rotation

from splatworks.kernels import layout
from splatworks.rendering import rasterize
from splatworks.rendering.drawing import SURFEL_SPREAD, SurfelView, viewport_of
from splatworks.rendering.scene import scene_of

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def random_surfels(rng, camera, count, **options):
    return replace(random_splats(rng, camera, count, **options), surfels=True)


def room_beside(rng, camera):
    turn = np.eye(4)
    turn[:3, :3], turn[:3, 3] = Rotation.from_rotvec(rng.normal(scale=0.1, size=3)).as_matrix(), rng.normal(size=3) / 9
    return turn @ camera.cam_from_world


def pictures_of(rendering):
    surface = rendering.surface
    named = {"color": rendering.color, "alpha": rendering.alpha, "share": surface.share, "normal": surface.normal}
    return named | {"depth_sum": rendering.depth * surface.share.clamp(min=1e-6), "distortion": surface.distortion}


def assert_matches_reference(backend, rng, splats, camera, logits, channels=0, spread=(0.3, 0.0), tolerance=2e-3):
    pose, room = torch.tensor(camera.cam_from_world, requires_grad=True), room_beside(rng, camera)
    logits = torch.tensor(logits, dtype=torch.float32, requires_grad=True)
    extra = torch.tensor(rng.normal(size=(len(splats), channels)), dtype=torch.float32, requires_grad=True)
    with patch.object(rasterize, "spread_for", return_value=spread):
        ours = draw(backend, splats, camera, cam_from_world=pose, extra=extra, object_logits=logits, cam_from_room=room)
    wanted = surfel_reference.render(splats, camera, pose, logits, torch.tensor(room), extra, spread)
    got, clear = pictures_of(ours) | ({"extra": ours.extra} if channels else {}), wanted["clear"]
    median = ours.surface.median_depth.double()
    torch.testing.assert_close(median[clear], wanted["median"][clear], rtol=tolerance, atol=0)

    inputs = [*splats.tensors, pose, logits, extra]
    for name, picture in got.items():
        torch.testing.assert_close(picture.double()[clear], wanted[name][clear], rtol=tolerance, atol=tolerance)
    for names in sized(backend, [[name] for name in got], [list(got)]):
        sides = [torch.cat([pictures[name][clear].flatten() for name in names]) for pictures in (got, wanted)]
        upstream = torch.tensor(rng.normal(size=sides[0].shape))
        options = {"retain_graph": True, "materialize_grads": True}
        gradients = [torch.autograd.grad(side.double(), inputs, upstream, **options) for side in sides]
        for i, (mine, theirs) in enumerate(zip(*gradients, strict=True)):
            assert (mine - theirs).norm() <= tolerance * theirs.norm() + 1e-3, (names, i)


@examples(rngs, st.integers(1, 50), st.integers(1, 40), st.integers(0, 30), st.integers(0, 3), st.sampled_from([0, 4]))
def test_values_and_gradients(backend, rng, width, height, count, degree, channels):
    camera, count = random_camera(rng, width, height), sized(backend, count, count // 4)
    splats = random_surfels(rng, camera, count, degree=degree, radii=(0.3, 4))
    assert_matches_reference(backend, rng, splats, camera, rng.uniform(-3, 4, count), channels)


def test_without_the_filter_rays_meet_the_discs_exactly(backend):
    rng = np.random.default_rng(3)
    camera, count = random_camera(rng, 45, 38), sized(backend, 20, 6)
    splats = random_surfels(rng, camera, count, radii=(3, 8))
    assert_matches_reference(backend, rng, splats, camera, np.full(count, 9.0), spread=(0.0, 0.0), tolerance=5e-3)


def test_with_the_narrow_filter(backend):
    rng = np.random.default_rng(4)
    camera, count = random_camera(rng, 33, 27), sized(backend, 40, 8)
    splats = random_surfels(rng, camera, count, radii=(0.3, 3))
    assert_matches_reference(backend, rng, splats, camera, rng.uniform(-3, 4, count), spread=SURFEL_SPREAD)


def test_finite_differences(backend):
    rng = np.random.default_rng(1)
    camera, count = random_camera(rng, 24, 16), sized(backend, 12, 3)
    splats = random_surfels(rng, camera, count, radii=(2, 5), logits=(-2, 0), depths=(2, 3))
    logits, room = torch.tensor(rng.uniform(0.2, 1.2, count), requires_grad=True), room_beside(rng, camera)
    inputs, upstream = [*splats.tensors, logits], torch.tensor(rng.uniform(size=(16, 24, 10)))

    def loss(*tensors):
        moved = replace(
            splats, **dict(zip(("means", "wxyz", "log_scales", "opacity_logits", "sh"), tensors, strict=False))
        )
        pictures = pictures_of(draw(backend, moved, camera, object_logits=tensors[-1], cam_from_room=room))
        return (torch.cat([picture.reshape(16, 24, -1) for picture in pictures.values()], 2) * upstream).sum()

    for i, gradient in enumerate(torch.autograd.grad(loss(*inputs), inputs)):
        step = 2e-3 * gradient / gradient.norm()
        ends = [loss(*inputs[:i], inputs[i] + sign * step, *inputs[i + 1 :]).item() for sign in (1, -1)]
        assert (ends[0] - ends[1]) / 4e-3 == pytest.approx(gradient.norm().item(), rel=0.06), i


def test_a_finished_scene_draws_the_same(backend):
    rng = np.random.default_rng(2)
    camera = random_camera(rng, 30, 20)
    splats = random_surfels(rng, camera, sized(backend, 60, 15), logits=(1, 5))
    wanted, scene = draw(backend, splats, camera, background=(1, 0, 1)), scene_of(splats, backend)
    np.testing.assert_allclose(scene.draw(camera, (1, 0, 1)), wanted.color.detach().clamp(0, 1), atol=1e-4)
    median = wanted.surface.median_depth.where(wanted.alpha > 0.5, np.nan)
    assert median.isfinite().any()
    np.testing.assert_allclose(scene.depth(camera), median, rtol=1e-4)


@pytest.mark.parametrize("size", [(37, 21), (32, 32), (1, 1)])
def test_the_losses_on_shape(backend, size):
    rng, (width, height), origin, weights = np.random.default_rng(0), size, 3.0, [0.7, 0.4, 0.2, 0.05]
    camera = random_camera(rng, width, height)
    share = np.where(rng.random((height, width)) < 0.9, rng.uniform(0.55, 0.97, (height, width)), 0.2)
    offset = rng.normal(0.3, 0.05, share.shape)
    planes = share * np.stack(
        [offset, offset**2 + rng.uniform(0, 0.01, share.shape), *rng.normal(size=(3, *share.shape))]
    )
    shape = torch.tensor(np.concatenate([planes, share[None]]), requires_grad=True)
    loss = surfel_reference.shape_loss(*shape[:2], shape[2:5].permute(1, 2, 0), shape[5], camera, origin, weights)

    image = torch.zeros(layout.SURFEL_PLANES, *backend.padded_size(height, width), device=backend.device)
    image[layout.DEPTH : layout.COLOR, :height, :width] = shape.detach()
    d_color = torch.rand_like(image[layout.COLOR :])
    viewport = viewport_of(backend, camera, 0.01, (0.3, 0), SurfelView(origin, np.eye(4)))
    d_image = backend.shape_loss(image, d_color, viewport, backend.upload(np.float32(weights)), backend.buffers())
    found = d_image[layout.DEPTH : layout.COLOR, :height, :width].cpu().double()
    torch.testing.assert_close(found, torch.autograd.grad(loss, shape)[0], rtol=1e-3, atol=1e-3)
    assert torch.equal(d_image[layout.COLOR :], d_color) and d_image.isfinite().all()
