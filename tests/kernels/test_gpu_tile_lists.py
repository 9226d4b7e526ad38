"""The Triton tile lists of large pictures, against a look at every pixel."""

import numpy as np
import pytest
import reference
import torch
from scenes import random_camera, random_splats

from splatworks.kernels import devices
from splatworks.rendering.drawing import spread_for, viewport_of


@pytest.mark.parametrize(("width", "height"), [(3840, 2160), (4099, 2053)], ids=["16-bit keys", "32-bit keys"])
def test_tiles_list_the_splats_that_reach_them_nearest_first(backend, width, height):
    if backend is devices.CPU:
        pytest.skip("the CPU lists whole boxes of tiles")
    rng = np.random.default_rng(0)
    camera = random_camera(rng, width, height)
    splats = random_splats(rng, camera, 150)
    viewport = viewport_of(backend, camera, 0.01, spread_for(False))
    projection = backend.project(backend.pack(*splats.tensors), len(splats), 1, viewport, backend.buffers())
    starts, owners = (tensor.cpu().numpy() for tensor in projection.lists)
    tiles = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    assert len(tiles) == len(owners) and tiles.min() < 2**15 < tiles.max()

    with torch.no_grad():
        centers, covariances, opacities, depths, _ = (
            tensor.numpy() for tensor in reference.project(splats, camera, torch.tensor(camera.cam_from_world), False)
        )
    needed = set()
    for splat, center in enumerate(centers):
        pixels = center.astype(int) + np.mgrid[-60:61, -60:61].reshape(2, -1).T
        pixels = pixels[((pixels >= 0) & (pixels < (width, height))).all(1)]
        delta = pixels + 0.5 - center
        alpha = opacities[splat] * np.exp(-0.5 * (delta @ np.linalg.inv(covariances[splat]) * delta).sum(1))
        needed |= {(y // 8 * -(-width // 16) + x // 16, splat) for x, y in pixels[alpha > 1.01 / 255]}
    assert needed <= set(zip(tiles, owners, strict=True))
    assert len(tiles) < 1.05 * len(needed)
    assert (np.diff(depths[owners])[np.diff(tiles) == 0] > 0).all()
