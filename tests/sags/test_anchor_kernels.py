"""The decoders and the anchors' step agree with float64, in value and in gradient, on every back end."""

from types import SimpleNamespace

import numpy as np
import pytest
import sags_reference
import torch
from backends import sized
from scenes import random_camera, random_splats

from splatworks.kernels import anchor_layout as al
from splatworks.kernels import layout
from splatworks.kernels.backend import AnchorState, Decodable
from splatworks.kernels.formulas.adam import BETA1, BETA2
from splatworks.rendering.drawing import viewport_of
from splatworks.rendering.sags.points import at_points, spheres_of


def rows_of(splats):
    return torch.cat([tensor.reshape(len(splats), -1) for tensor in splats.tensors], 1)


@pytest.fixture(params=[0, 1])
def case(backend, request):
    """Anchors in and around a view, some behind it, and midpoints between random pairs."""
    rng, count = np.random.default_rng(request.param), sized(backend, 700, 27)
    camera = random_camera(rng, 21, 13)
    splats = random_splats(rng, camera, count, depths=(-1, 4), radii=(0.2, 1))
    inputs = (
        torch.cat([splats.means, splats.log_scales, torch.tensor(rng.normal(size=(count, 26)))], 1).detach().float()
    )
    own = np.arange(count)[:, None].repeat(2, 1)
    pairs = np.concatenate([own, np.sort([rng.choice(count, 2, replace=False) for _ in range(count // 2)])])
    inputs, pairs, reach, weights = (
        backend.upload(x)
        for x in (
            inputs,
            pairs.astype("i4"),
            rng.uniform(0, 0.02, count).astype("f4"),
            rng.normal(0, 0.15, al.WEIGHTS).astype("f4"),
        )
    )
    points = Decodable(inputs, pairs, spheres_of(backend, inputs, reach, pairs), len(pairs), weights, 2.5)
    spheres = backend.unpack(points.spheres, points.count, 0, al.SPHERE_FIELDS).cpu().double()

    def reference(point_inputs, weights):
        fixed = spheres[:, :3], spheres[:, al.REACH], spheres[:, al.GAP]
        return sags_reference.decode(point_inputs, *fixed, weights, 2.5, camera.center)

    table, viewport = (
        backend.new_table(points.count, al.USED_OUTPUTS).zero_(),
        viewport_of(backend, camera, 0.1, (0.3, 0)),
    )
    backend.decode(points, viewport, table)
    exact = at_points(inputs, pairs).cpu().double(), weights.cpu().double()
    return SimpleNamespace(**locals())


def backward(backend, case):
    """Differentiate a random linear function of the splats that are seen."""
    count, buffers = case.points.count, backend.buffers()
    projection = backend.project(case.table, count, 1, case.viewport, buffers)
    blended = backend.blend(projection, 3, 1e-4, buffers)
    screen = backend.blend_backward(projection, blended, torch.zeros_like(blended.image), buffers)
    weight = backend.unpack(screen, count, layout.WEIGHT).cpu()
    d_rows = torch.tensor(case.rng.normal(size=(count, al.USED_OUTPUTS)))
    d_table = backend.pack(d_rows.where(weight[:, None] > 0, torch.nan))
    found = backend.decode_backward(case.points, projection, screen, d_table, buffers)
    return weight, d_rows * (weight[:, None] > 0), *found


def test_splats_are_right_and_only_unseen_ones_are_skipped(backend, case):
    found = backend.unpack(case.table, case.points.count, 0, al.USED_OUTPUTS).cpu()
    wanted, decoded = case.reference(*case.exact), found[:, layout.OPACITY_LOGIT] > -1e20
    assert 0.2 < decoded.float().mean() < 0.9
    torch.testing.assert_close(found[decoded].double(), rows_of(wanted)[decoded], atol=2e-4, rtol=1e-4)

    def image(table):
        projection = backend.project(table, case.points.count, 1, case.viewport, backend.buffers())
        return backend.blend(projection, 3, 1e-4, backend.buffers()).image[:, :13, :21]

    torch.testing.assert_close(image(case.table), image(backend.pack(*wanted.tensors)), atol=5e-3, rtol=0)


def test_gradients_and_tallies_are_right(backend, case):
    weight, d_rows, seen, d_points, d_weights = backward(backend, case)
    seen, d_points, d_weights = (
        seen[: len(weight)].cpu().bool(),
        d_points[: len(weight)].cpu().double(),
        d_weights.cpu(),
    )
    assert seen.equal(weight > 0) and seen.any()
    leaves = [x.clone().requires_grad_() for x in case.exact]
    splats = case.reference(*leaves)
    wanted = torch.autograd.grad((rows_of(splats) * d_rows).sum(), leaves)
    torch.testing.assert_close(d_points[seen, : al.INPUTS], wanted[0][seen], atol=2e-4, rtol=1e-3)
    torch.testing.assert_close(d_weights.double(), wanted[1], atol=2e-3, rtol=1e-3)

    line = case.spheres[:, :3] - torch.tensor(case.camera.center)
    distance = line.norm(dim=1)
    tally = weight, distance * d_rows[:, :3].norm(dim=1), 1 + 0 * weight, splats.opacity_logits.sigmoid(), distance
    tally = torch.cat([torch.stack(tally, 1), line / distance[:, None], torch.zeros(len(line), 8)], 1)
    torch.testing.assert_close(d_points[seen, al.INPUTS :], tally[seen], atol=2e-4, rtol=1e-3)


def test_the_weights_gradient_matches_finite_differences(backend, case):
    _, d_rows, _, _, d_weights = backward(backend, case)
    direction, sides = d_weights / d_weights.norm(), []
    for sign in 1, -1:
        moved = Decodable(**vars(case.points) | {"weights": case.weights + sign * 2e-3 * direction})
        backend.decode(moved, case.viewport, case.table)
        sides.append((backend.unpack(case.table, len(d_rows), 0, al.USED_OUTPUTS).cpu() * d_rows).sum())
    assert float(sides[0] - sides[1]) / 4e-3 == pytest.approx(float(d_weights.norm()), rel=0.02)


def test_a_step_is_adam_on_loss_and_rate(backend, case):
    *_, seen, d_points, _ = backward(backend, case)
    rng, count, pairs = case.rng, case.count, case.pairs.cpu()
    planes = torch.tensor(rng.uniform(0.1, 1, (al.PLANES, count, al.OWN)))
    planes[al.VALUE_PLANE, :, 3:6] -= 9
    planes[al.STEP_PLANE] *= torch.tensor(rng.random((count, al.OWN)) < 0.8)
    tallies = torch.tensor(rng.uniform(0.1, 1, (count, al.TALLY)))
    settings = torch.tensor(rng.uniform(0.1, 0.5, (al.NOISE_ROW + al.NOISE_ROWS, al.OWN)))
    shares = (pairs[None] == torch.arange(count)[:, None, None]).double().mean(2)
    starts = torch.nn.functional.pad((shares > 0).sum(1).cumsum(0), (1, 0))
    tensors = planes.float(), tallies.float(), torch.ones(count, al.INPUTS), starts.int(), shares.nonzero()[:, 1].int()
    state, inputs = AnchorState(*map(backend.upload, tensors)), case.inputs.clone()
    d_log_steps = backend.step_anchors(inputs, state, seen, d_points, backend.upload(settings.float()))

    total = shares @ d_points[: len(pairs)].cpu().double().where(seen[: len(pairs), None].cpu() > 0, 0)
    gradient, tally = total[:, : al.OWN], total[:, al.INPUTS :]
    hit = tally[:, al.SEEN_TALLY] > 0
    tally[:, al.SEEN_TALLY :] /= tally[:, [al.SEEN_TALLY]]
    value, momentum, variance, graph, prior, step = planes
    rate, squared_width, price = settings[: al.NOISE_ROW]
    free, is_place = step > 0, torch.arange(al.OWN) < 3
    moved, log_factor = value.clone().requires_grad_(), torch.zeros_like(value, requires_grad=True)
    code = (moved - prior) / step.where(free, 1) / log_factor.exp()
    nats = (-log_factor).where(is_place, (squared_width + code**2).log())
    noise = case.inputs[:, : al.OWN].cpu() - graph - value
    cost = gradient * (moved + noise * log_factor.exp()) + price * tallies[:, [al.RARITY_TALLY]] * nats
    d_value, d_log_step = torch.autograd.grad(cost.sum(), [moved, log_factor])
    momentum, variance = BETA1 * momentum + (1 - BETA1) * d_value, BETA2 * variance + (1 - BETA2) * d_value**2
    weight = BETA2 * tallies[:, [al.ADAM_TALLY]] + 1 - BETA2
    value = (
        value - free * rate * tally[:, [al.DISTANCE_TALLY]].where(is_place, 1) * momentum / (variance / weight).sqrt()
    )
    tally[:, al.ADAM_TALLY] = weight[:, 0] - tallies[:, al.ADAM_TALLY]

    def check(found, before, after):
        torch.testing.assert_close(
            found.cpu().double(), after.where(hit[:, None], before.double()), atol=1e-3, rtol=1e-3
        )

    check(state.planes[:3], planes[:3], torch.stack([value, momentum, variance]))
    check(state.tallies, tallies, tallies + tally)
    check(state.d_inputs, torch.ones(1), 1 + total[:, : al.INPUTS])
    fresh = settings[al.NOISE_ROW + torch.arange(count) % al.NOISE_ROWS]
    check(inputs[:, : al.OWN], case.inputs[:, : al.OWN].cpu(), value + graph + step * fresh)
    torch.testing.assert_close(d_log_steps.cpu().double(), (d_log_step * free)[hit].sum(0), atol=1e-2, rtol=1e-3)
