"""The rasteriser against a float64 reference, against finite differences, and on awkward input."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import reference
import torch
from backends import draw, examples, sized
from hypothesis import strategies as st
from scenes import random_camera, random_pose, random_splats
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import Splats
from splatworks.rendering.rasterize import rasterize

rngs = st.integers(0, 2**32).map(np.random.default_rng)
sides = st.integers(1, 75)


def planes_of(rendering):
    extra = [] if rendering.extra is None else [rendering.extra]
    return torch.cat([rendering.color, (rendering.depth * rendering.alpha)[..., None], *extra], -1)


def assert_matches_reference(backend, rng, splats, camera, *, channels=0, tolerance=1e-3, **options):
    pose = torch.tensor(camera.cam_from_world, requires_grad=True)
    extra = torch.tensor(rng.normal(size=(len(splats), channels)), dtype=torch.float32, requires_grad=True)
    ours = draw(backend, splats, camera, cam_from_world=pose, extra=extra, **options)
    planes, alpha, clear = reference.render(splats, camera, pose, extra, **options)
    got = torch.cat([planes_of(ours), ours.alpha[..., None]], -1).double()
    wanted = torch.cat([planes, alpha[..., None]], -1)
    torch.testing.assert_close(got[clear], wanted[clear], rtol=tolerance, atol=tolerance)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0.06)  # one faint splat more or less

    upstream = torch.tensor(rng.normal(size=got.shape)) * clear[..., None]
    inputs = [*splats.tensors, pose, extra]
    for mine, theirs in zip(*(torch.autograd.grad(x, inputs, upstream) for x in (got, wanted)), strict=True):
        assert (mine - theirs).norm() <= tolerance * theirs.norm() + 1e-4


@examples(rngs, sides, sides, st.integers(0, 120), st.integers(0, 3), st.booleans())
def test_values_and_gradients(backend, rng, width, height, count, degree, antialiased):
    camera, count = random_camera(rng, width, height), sized(backend, count, count // 4)
    assert_matches_reference(
        backend, rng, random_splats(rng, camera, count, degree=degree), camera, antialiased=antialiased
    )


@pytest.mark.parametrize("channels", [1, 4, 5, 8, 19])
def test_extra_channels(backend, channels):
    rng = np.random.default_rng(channels)
    camera = random_camera(rng, 45, 37)
    assert_matches_reference(
        backend, rng, random_splats(rng, camera, sized(backend, 70, 10)), camera, channels=channels
    )


def test_gradients_of_several_batches(backend, monkeypatch):
    monkeypatch.setattr("splatworks.kernels.cpu.backend._BATCH", 2)
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 30, 20)
    assert_matches_reference(backend, rng, random_splats(rng, camera, sized(backend, 75, 37), degree=2), camera)


def test_long_lists_that_cover_their_pixels(backend):
    rng = np.random.default_rng(0)
    camera = random_camera(rng, *sized(backend, (70, 41), (18, 7)))
    splats = random_splats(rng, camera, sized(backend, 2500, 200), depths=(0.2, 50), radii=(1, 9))
    assert draw(backend, splats, camera).alpha.median() > 0.9998
    assert_matches_reference(backend, rng, splats, camera)


@examples(rngs, st.booleans())
def test_needles(backend, rng, antialiased):
    camera = random_camera(rng, 67, 53)
    splats = random_splats(rng, camera, sized(backend, 20, 5), radii=(0.02, 0.5))
    splats.log_scales.data[:, 0] += torch.tensor(rng.uniform(4, 9, len(splats)))
    assert_matches_reference(backend, rng, splats, camera, antialiased=antialiased, tolerance=5e-3)


@examples(rngs)
def test_splats_across_the_near_plane(backend, rng):
    camera = random_camera(rng, 40, 33)
    splats = random_splats(rng, camera, sized(backend, 60, 10), depths=(-0.5, 1), radii=(2, 60), logits=(-4, 0))
    assert_matches_reference(backend, rng, splats, camera, near=0.1)


@examples(rngs, st.booleans())
def test_gradients_match_finite_differences(backend, rng, antialiased):
    # Broad, faint splats at distinct depths keep every pixel clear of the cut-offs.
    camera = random_camera(rng, *sized(backend, (23, 17), (15, 8)))
    parts = [random_splats(rng, camera, 1, depths=(z, z), radii=(20, 40), logits=(-1, 1)) for z in (1, 2, 3)]
    inputs = [torch.cat(tensors).detach() for tensors in zip(*(part.tensors for part in parts), strict=True)]
    inputs[4] = 0.1 * inputs[4]
    inputs += [torch.tensor(camera.cam_from_world), torch.tensor(rng.normal(size=(3, 2)))]
    upstream = torch.tensor(rng.uniform(size=(camera.height, camera.width, 6)))

    def loss(*tensors):
        out = draw(
            backend, Splats(*tensors[:5]), camera, cam_from_world=tensors[5], extra=tensors[6], antialiased=antialiased
        )
        return (planes_of(out).double() * upstream).mean()

    gradients = torch.autograd.grad(loss(*(x.requires_grad_() for x in inputs)), inputs)
    for i, gradient in enumerate(gradients):
        step = 1e-3 * gradient / gradient.norm()
        ahead, behind = (loss(*inputs[:i], inputs[i] + sign * step, *inputs[i + 1 :]).item() for sign in (1, -1))
        assert (ahead - behind) / 2e-3 == pytest.approx(gradient.norm().item(), rel=0.02, abs=2e-4)


@pytest.mark.parametrize("count", [0, 40])
def test_an_empty_view_is_background_with_zero_gradients(backend, count):
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 33, 5)
    splats = random_splats(rng, camera, count, depths=(-4, -1))
    out = draw(backend, splats, camera, background=(0.25, 0.5, 1))
    assert torch.equal(out.color, torch.tensor([0.25, 0.5, 1]).expand(5, 33, 3))
    assert not out.alpha.any() and not out.depth.any()
    assert not any(gradient.any() for gradient in torch.autograd.grad(out.color.sum(), splats.tensors))


@examples(rngs, st.sampled_from([np.nan, np.inf, -np.inf]), st.booleans())
def test_broken_splats_are_left_out(backend, rng, poison, antialiased):
    camera = random_camera(rng, 35, 35)
    splats = random_splats(rng, camera, sized(backend, 50, 24))
    broken = rng.permutation(len(splats))[:16]
    for i, tensor in zip(broken, splats.tensors * 3, strict=False):
        values = tensor.data[i].view(-1)
        values[rng.integers(len(values))] = poison
    splats.wxyz.data[broken[-1]] = 0
    sound = np.setdiff1d(np.arange(len(splats)), broken)
    pose = torch.tensor(camera.cam_from_world, requires_grad=True)

    results = []
    for scene in splats, Splats(*(tensor[sound] for tensor in splats.tensors)):
        color = draw(backend, scene, camera, cam_from_world=pose, antialiased=antialiased).color
        results.append((color, *torch.autograd.grad(color.square().mean(), [*splats.tensors, pose])))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@examples(rngs)
def test_extreme_finite_values_give_finite_results(backend, rng):
    camera = random_camera(rng, 35, 35)
    splats = random_splats(rng, camera, sized(backend, 60, 12))
    for tensor in splats.tensors[:4]:
        tensor.data.view(-1)[rng.integers(tensor.numel(), size=12)] *= torch.tensor(10 ** rng.uniform(-12, 12, 12))
    out = draw(backend, splats, camera, antialiased=bool(rng.integers(2)))
    assert all(x.isfinite().all() for x in (out.color, *torch.autograd.grad(out.color.mean(), splats.tensors)))


@examples(rngs, st.floats(0.01, 100))
def test_moving_scene_and_camera_together_changes_nothing(backend, rng, scale):
    camera = random_camera(rng, 50, 39)
    splats = Splats(
        *(tensor.detach().double() for tensor in random_splats(rng, camera, sized(backend, 60, 12)).tensors)
    )
    motion = torch.tensor(random_pose(rng))
    rotation, shift = motion[:3, :3], motion[:3, 3]
    directions = torch.nn.functional.normalize(torch.tensor(rng.normal(size=(64, 3))), dim=1)
    sh_rotation = reference.harmonics(directions @ rotation.T, 3).pinverse() @ reference.harmonics(directions, 3)
    turned = Rotation.from_matrix(rotation.numpy()) * Rotation.from_quat(splats.wxyz.numpy(), scalar_first=True)
    moved = Splats(
        scale * (splats.means @ rotation.T + shift),
        torch.tensor(turned.as_quat(scalar_first=True)),
        splats.log_scales + np.log(scale),
        splats.opacity_logits,
        sh_rotation @ splats.sh,
    )
    pose = camera.cam_from_world @ motion.inverse().numpy()
    pose[:3, 3] *= scale
    after = draw(backend, moved, replace(camera, cam_from_world=pose), near=0.01 * scale).color
    clear = reference.render(splats, camera)[2]
    torch.testing.assert_close(after[clear], draw(backend, splats, camera).color[clear], atol=1e-3, rtol=0)


def test_a_far_origin_loses_no_precision(backend):
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 50, 39)
    splats, origin = random_splats(rng, camera, sized(backend, 60, 12)), np.array([4.5e5, 5.4e6, 300.0])
    far_splats, far_camera = replace(splats, origin=origin), camera.recentred(-origin)
    for pose in None, torch.tensor(far_camera.cam_from_world):
        far = draw(backend, far_splats, far_camera, cam_from_world=pose)
        torch.testing.assert_close(far.color, draw(backend, splats, camera).color, atol=1e-4, rtol=0)


def test_a_lower_degree_ignores_the_higher_harmonics(backend):
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 30, 30)
    splats = random_splats(rng, camera, sized(backend, 40, 10))
    color = draw(backend, splats, camera, sh_degree=1).color
    assert torch.equal(color, draw(backend, replace(splats, sh=splats.sh[:, :4]), camera).color)
    (d_sh,) = torch.autograd.grad(color.sum(), splats.sh)
    assert d_sh[:, :4].any() and not d_sh[:, 4:].any()


def test_inputs_need_not_be_contiguous_or_float32(backend):
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 21, 13)
    splats = random_splats(rng, camera, 10)
    inputs = *splats.tensors, torch.tensor(rng.normal(size=(10, 4)), dtype=torch.float32, requires_grad=True)
    results = []
    for disguise in torch.clone, torch.Tensor.double, lambda tensor: torch.stack([tensor, -tensor], -1)[..., 0]:
        *parameters, extra = map(disguise, inputs)
        planes = planes_of(draw(backend, Splats(*parameters), camera, extra=extra))
        results.append((planes, *torch.autograd.grad(planes.sum(), inputs)))
    torch.testing.assert_close(results[:-1], results[1:], atol=1e-3, rtol=1e-4)


def test_results_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 130, 70)
    splats, threads, results = random_splats(rng, camera, 3000), torch.get_num_threads(), []
    for count in 1, 5, threads:
        torch.set_num_threads(count)
        color = rasterize(splats, camera).color
        results.append((color, *torch.autograd.grad(color, splats.tensors, color.detach())))
    torch.testing.assert_close(results[:-1], results[1:], atol=0, rtol=0)


def test_python_threads_may_draw_at_once():
    def results(seed):
        rng = np.random.default_rng(seed)
        camera = random_camera(rng, 90 + seed, 70)
        splats = random_splats(rng, camera, 1000)
        color = rasterize(splats, camera).color
        return color, *torch.autograd.grad(color, splats.tensors, color.detach())

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(results, range(16)))
    torch.testing.assert_close(together, list(map(results, range(16))), atol=0, rtol=0)


def test_bad_arguments_are_named():
    camera = Camera(8, 8, 8, 8, 4, 4)
    splats = random_splats(np.random.default_rng(0), camera, 3, degree=1)
    for options in {"extra": torch.zeros(2, 1)}, {"sh_degree": 2}, {"near": 0}, {"cam_from_world": torch.eye(3)}:
        with pytest.raises(ValueError, match=next(iter(options))):
            rasterize(splats, camera, **options)
