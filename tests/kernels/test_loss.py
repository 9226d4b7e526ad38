"""The fused loss against float64 autograd and finite differences."""

import numpy as np
import pytest
import reference
import torch
from backends import examples, sized
from hypothesis import strategies as st

from splatworks.kernels import layout

WEIGHTS = 0.8, 0.2


def problem(backend, rng, width, height, has_alpha, has_mask):
    def bytes_(*shape):
        return torch.tensor(rng.integers(0, 256, (*shape, height, width), dtype=np.uint8))

    image = torch.tensor(rng.uniform(size=(4, *backend.padded_size(height, width))), dtype=torch.float32)
    color = np.concatenate([(np.eye(3, 4) + rng.normal(scale=0.1, size=(3, 4))).ravel(), rng.uniform(size=3)])
    target = bytes_(3), bytes_() if has_alpha else None, (bytes_() > 60).byte() * 255 if has_mask else None
    return image, target, torch.tensor(color, dtype=torch.float32)


def run(backend, image, target, color):
    target = tuple(None if plane is None else backend.upload(plane) for plane in target)
    results = backend.photometric_loss(backend.upload(image), target, backend.upload(color), WEIGHTS, backend.buffers())
    return [result.cpu() for result in results]


def loss_of(sums):
    return WEIGHTS[0] * sums[layout.ABSOLUTE_ERROR] - WEIGHTS[1] * sums[layout.SIMILARITY]


def assert_matches_reference(backend, seed, width, height, has_alpha, has_mask):
    image, (rgb, alpha, mask), color = problem(backend, np.random.default_rng(seed), width, height, has_alpha, has_mask)
    sums, d_image = run(backend, image, (rgb, alpha, mask), color)

    planes, matrix = image.double().requires_grad_(), color[:12].view(3, 4).double().requires_grad_()
    background = color[12:, None, None].double()
    rendered, transmittance = planes[:, :height, :width].split(3)
    x = torch.einsum("ij,jhw->ihw", matrix, torch.cat([rendered, 1 - transmittance])) + transmittance * background
    y = rgb / 255 + (0 if alpha is None else 1 - alpha / 255) * background
    counts = (torch.ones(height, width) if mask is None else mask / 255).double()
    x, y = x * counts, y * counts
    wanted = torch.stack([(x - y).abs(), (x - y).square(), reference.ssim_map(x, y) * counts, counts.expand_as(x)])
    wanted = wanted.sum((1, 2, 3))
    torch.testing.assert_close(sums[:4], wanted, rtol=1e-4, atol=2e-2)

    d_planes, d_matrix = torch.autograd.grad(loss_of(wanted), [planes, matrix])
    clear = torch.ones(image.shape[1:], dtype=torch.bool)
    clear[:height, :width] = (((x - y).abs() > 1e-6) | (counts == 0)).all(0)  # the sign of L1 is beyond doubt
    torch.testing.assert_close(d_image[:, clear].double(), d_planes[:, clear], rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(sums[layout.COLOR_GRADIENT :], d_matrix.flatten(), rtol=1e-3, atol=1e-2)


@examples(st.integers(0, 2**32), st.integers(1, 210), st.integers(1, 140), st.booleans(), st.booleans())
def test_sums_and_gradients(backend, seed, width, height, has_alpha, has_mask):
    assert_matches_reference(backend, seed, width, sized(backend, height, height % 8 + 1), has_alpha, has_mask)


@pytest.mark.parametrize(("width", "height", "has_alpha", "has_mask"), [(131, 3, True, False), (7, 67, False, True)])
def test_seams_between_work_items(backend, width, height, has_alpha, has_mask):
    assert_matches_reference(backend, 0, width, height, has_alpha, has_mask)


def test_gradient_matches_finite_differences(backend):
    image, target, color = problem(backend, np.random.default_rng(0), 37, sized(backend, 21, 4), True, True)
    gradient = run(backend, image, target, color)[1]
    ahead, behind = (loss_of(run(backend, image + step * gradient, target, color)[0]) for step in (1e-3, -1e-3))
    assert float(ahead - behind) / 2e-3 == pytest.approx(float(gradient.square().sum()), rel=0.01)
