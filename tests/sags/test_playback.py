"""A stored scene draws as its specification says, and its neighbours are exact."""

import numpy as np
import pytest
import reference
import sags_reference
import torch
from backends import sized
from hypothesis import given
from hypothesis import strategies as st

from splatworks.geometry.camera import Camera
from splatworks.geometry.neighbours import nearest_neighbours
from splatworks.rendering.sags.encoder import Graph, HashGrid
from splatworks.rendering.sags.scene import SagsScene


@pytest.mark.parametrize("neighbours, midpoints", [(10, 0), (0, 0), (3, 2)])
def test_drawing_follows_the_specification(backend, neighbours, midpoints):
    scene = sags_reference.patterned_scene(sized(backend, 150, 14), neighbours=neighbours, midpoints=midpoints)
    camera = Camera(31, 15, 30, 30, 20, 8).recentred(np.array([0.0, 0, 3]))
    splats = sags_reference.splats_of(scene, camera.center)
    planes, alpha, _ = reference.render(splats, camera, near=0.03)
    drawn = SagsScene(scene, backend)
    assert len(drawn) == len(splats) and alpha.max() > 0.2
    found = drawn.draw(camera.recentred(-scene.origin), (0, 0, 0))
    np.testing.assert_allclose(found, planes[..., :3].numpy(), atol=3e-3)


@given(st.integers(0, 99), st.integers(2, 90), st.sampled_from([1, 2**29 - 1]), st.integers(1, 12))
def test_neighbours_are_exact_among_ties(seed, count, pitch, wanted):
    """On the wide lattice, distances differ by less than float64 can tell."""
    rng = np.random.default_rng(seed)
    cells = rng.permutation(np.indices((5, 5, 5)).reshape(3, -1).T)[:count]
    positions = cells * pitch + (rng.integers(0, 2, cells.shape) if pitch > 1 else 0)
    np.testing.assert_array_equal(nearest_neighbours(positions, wanted), sags_reference.nearest(positions, wanted))


def test_the_encoders_gradients_are_right():
    scene, rng = sags_reference.patterned_scene(60), np.random.default_rng(0)
    positions = torch.tensor(scene.positions)
    features = torch.tensor(rng.normal(size=(len(positions), 10)), dtype=torch.float32, requires_grad=True)
    upstream = torch.tensor(rng.normal(size=(len(positions), 16)), dtype=torch.float32)
    found = Graph(positions, scene.nearest).local_features(features)
    wanted = sags_reference.local_features(positions.double(), features.double(), scene.nearest)
    torch.testing.assert_close(*(torch.autograd.grad((x * upstream[:, :10]).sum(), features) for x in (found, wanted)))

    grid, table = HashGrid(positions, scene.frame, 37), torch.tensor(scene.grid).float()
    assert float((grid.encode(table) * upstream).sum()) == pytest.approx(
        float((grid.encode_backward(upstream) * table).sum()), abs=1e-3
    )
