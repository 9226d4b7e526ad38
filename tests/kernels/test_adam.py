"""The fused step against float64 autograd followed by Adam in textbook form."""

import numpy as np
import pytest
import reference
import torch
from backends import sized
from scenes import random_camera, random_splats

from splatworks.geometry.splats import Splats
from splatworks.kernels import layout
from splatworks.kernels.formulas.adam import BETA1, BETA2
from splatworks.rendering.drawing import MIN_TRANSMITTANCE, spread_for, viewport_of

FIELDS = layout.ADAM_FIELDS


def fused_step(backend, table, state, count, bases, camera, upstream, rates):
    buffers = backend.buffers()
    projection = backend.project(table, count, bases, viewport_of(backend, camera, 0.01, spread_for(False)), buffers)
    blended = backend.blend(projection, 3, MIN_TRANSMITTANCE, buffers)
    d_image = torch.zeros_like(blended.image)
    d_image[:3, : camera.height, : camera.width] = upstream.permute(2, 0, 1)
    screen = backend.blend_backward(projection, blended, d_image, buffers)
    backend.project_backward(projection, screen, state, backend.upload(rates.float()))


def reference_gradients(rows, bases, camera, rng):
    """A random gradient of the picture, the gradients of `rows` that follow from it, and each splat's weight."""
    rows, ones = rows.clone().requires_grad_(), torch.ones(len(rows), 1, dtype=torch.float64, requires_grad=True)
    means, wxyz, log_scales, logits, sh = rows.split([3, 4, 3, 1, 48], 1)
    splats = Splats(means, wxyz, log_scales, logits[:, 0], sh.unflatten(1, (16, 3))[:, :bases])
    planes, _, clear = reference.render(splats, camera, extra=ones)
    upstream = torch.tensor(rng.normal(size=(camera.height, camera.width, 3))) * clear[..., None]
    (weights,) = torch.autograd.grad(planes[..., -1].sum(), ones, retain_graph=True)
    return upstream, torch.autograd.grad(planes[..., :3], rows, upstream)[0], weights[:, 0]


@pytest.mark.parametrize("bases", [1, 9, 16])
def test_steps_match_float64(backend, bases):
    rng, count = np.random.default_rng(bases), sized(backend, 150, 19)
    camera = random_camera(rng, *sized(backend, (60, 40), (24, 14)))
    table = backend.pack(*random_splats(rng, camera, count, radii=(0.5, 3), logits=(-2, 1)).tensors)
    state = backend.new_table(count, layout.STATE_FIELDS).zero_()
    rates = torch.tensor(rng.uniform(1e-3, 3e-3, FIELDS + 1))
    momentum, variance = torch.zeros(2, count, FIELDS, dtype=torch.float64)
    sightings, weight_sums = torch.zeros(2, count, dtype=torch.float64)

    for shift in 0, 0.4, -0.4:  # the camera pans, so splats are seen different numbers of times
        view = camera.recentred(shift * camera.cam_from_world[0, :3])
        before = backend.unpack(table, count, 0, 59).cpu().double()
        upstream, gradient, weights = reference_gradients(before, bases, view, rng)
        fused_step(backend, table, state, count, bases, view, upstream, rates)

        seen = weights > 0
        sightings, weight_sums = sightings + seen, weight_sums + weights
        momentum[seen] = momentum.lerp(gradient[:, :FIELDS], 1 - BETA1)[seen]
        variance[seen] = variance.lerp(gradient[:, :FIELDS].square(), 1 - BETA2)[seen]
        spread = (variance / (1 - BETA2 ** sightings[:, None])).sqrt() + 1e-15
        wanted = torch.zeros_like(before)
        wanted[:, :FIELDS] = -rates[:FIELDS] * momentum / spread
        wanted[:, :3] *= (before[:, :3] - torch.tensor(view.center)).norm(dim=1, keepdim=True)
        wanted[:, FIELDS:] = -rates[FIELDS] * gradient[:, FIELDS:] / spread[:, -3:].repeat(1, 15)

        change = backend.unpack(table, count, 0, 59).cpu() - before
        torch.testing.assert_close(change[seen], wanted[seen], rtol=0.01, atol=3e-6)
        assert not change[~seen].any() and not change[:, layout.SH + 3 * bases :].any()

    assert {1, 2, 3} <= set(sightings.tolist())
    found = backend.unpack(state, count, 0, layout.STATE_FIELDS).cpu().double()
    assert torch.equal(found[:, layout.SEEN], sightings)
    torch.testing.assert_close(found[:, layout.WEIGHT_SUM], weight_sums, rtol=1e-3, atol=0.01)
    torch.testing.assert_close(found[:, : 2 * FIELDS], torch.cat([momentum, variance], 1), rtol=0.01, atol=1e-4)
