"""On a GPU every tensor is on the device, and the host waits for it once a step."""

import warnings

import numpy as np
import pytest
import torch
from captures import trainer_for, write_capture
from scenes import random_camera

from splatworks.geometry.splats import Splats
from splatworks.kernels import devices
from splatworks.rendering.rasterize import rasterize
from splatworks.training import density
from splatworks.training.recipe import Recipe

pytest.importorskip("triton")
from dry_gpu import DryBackend, Waits

RECIPE = Recipe(steps=40, max_splats=2000, refine_poses=True)


def test_a_step_waits_once_unless_it_grows_splats(tmp_path):
    trainer = trainer_for(DryBackend(), write_capture(tmp_path), RECIPE)
    start = len(trainer.model)
    while trainer.step < RECIPE.steps:
        with Waits() as waits:
            trainer.take_step()
        assert len(waits.found) == (3 if density.is_due(trainer.step, RECIPE) else 1), waits.found
    assert len(trainer.model) > start


def test_rasterize_waits_once_for_three_million_splats_at_4k(monkeypatch):
    monkeypatch.setattr(devices, "backend_for", lambda _: DryBackend())
    shapes = (3,), (4,), (3,), (), (16, 3), (11,)
    *parameters, extra = (torch.empty(3_000_000, *shape, device="meta", requires_grad=True) for shape in shapes)
    pose = torch.empty(4, 4, device="meta", requires_grad=True)
    camera, inputs = random_camera(np.random.default_rng(0), 3840, 2160), [*parameters, extra, pose]
    with Waits() as waits:
        out = rasterize(Splats(*parameters), camera, cam_from_world=pose, extra=extra, background=(1, 1, 1))
        gradients = torch.autograd.grad(out.color.sum() + out.depth.sum() + out.extra.sum(), inputs)
    assert len(waits.found) == 1, waits.found
    assert [(x.shape, x.device) for x in gradients] == [(x.shape, x.device) for x in inputs]


@pytest.mark.on_cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_torch_counts_one_wait_a_step(tmp_path):
    trainer = trainer_for(devices.backend_for(torch.device("cuda")), write_capture(tmp_path), RECIPE)
    trainer.take_step()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(15):
                trainer.take_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing" in str(warning.message) for warning in caught) == 15
