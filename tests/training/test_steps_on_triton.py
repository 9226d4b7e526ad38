"""Whole training steps on the Triton back end end where the CPU's do."""

import numpy as np
import pytest
import torch
from backends import sized
from captures import trainer_for, write_capture

from splatworks.kernels import devices
from splatworks.training import density
from splatworks.training.recipe import Recipe


def test_steps_with_corrections_growth_and_a_checkpoint(backend, tmp_path, monkeypatch):
    if backend is devices.CPU:
        pytest.skip("the CPU is what the others are compared with")
    monkeypatch.setattr(density, "MIN_INTERVAL", 3)
    capture = write_capture(tmp_path, count=3, size=sized(backend, (64, 48), (20, 9)), points=sized(backend, 300, 20))
    recipe = Recipe(steps=5, max_splats=sized(backend, 600, 40), refine_poses=True)
    wanted, first, found = (trainer_for(each, capture, recipe) for each in (devices.CPU, backend, backend))
    start = len(wanted.model)
    wanted.run()
    for _ in range(2):
        first.take_step()
    found.restore(first.state())
    found.run()

    assert len(found.model) == len(wanted.model) > start
    np.testing.assert_allclose(found.history, wanted.history, atol=0.02)
    for name in "exposures", "poses":
        ours, theirs = (getattr(trainer, name).state[0] for trainer in (found, wanted))
        assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)
    # Adam turns rounding in a gradient near zero into a whole step, so a few splats may part ways.
    ours, theirs = (
        torch.cat([tensor.cpu().reshape(len(tensor), -1) for tensor in trainer.model.splats(np.zeros(3)).tensors], 1)
        for trainer in (found, wanted)
    )
    assert torch.cdist(ours.double(), theirs.double()).amin(1).median() < 0.01
