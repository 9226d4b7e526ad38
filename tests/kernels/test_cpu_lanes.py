"""Kernels compiled for other lane widths take the same step as this processor's own."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from sags_reference import patterned_scene
from scenes import random_camera, random_splats

from splatworks.geometry.camera import Camera
from splatworks.kernels import anchor_layout as al
from splatworks.kernels import layout
from splatworks.kernels.backend import AnchorState
from splatworks.kernels.cpu.target import host
from splatworks.kernels.devices import CPU
from splatworks.rendering.drawing import MIN_TRANSMITTANCE, SurfelView, spread_for, viewport_of
from splatworks.rendering.sags.points import pair_up
from splatworks.rendering.sags.scene import SagsScene


def step():
    """With long lists, covered pixels, a partial group and partial tiles."""
    CPU.prepare(training=True)
    rng, count, buffers = np.random.default_rng(0), 1501, CPU.buffers()
    camera = random_camera(rng, 109, 71)
    table = CPU.pack(*random_splats(rng, camera, count).tensors)
    state, rates = CPU.new_table(count, layout.STATE_FIELDS).zero_(), CPU.upload(np.full(32, 1e-3, np.float32))
    rgb, (alpha,), (mask,) = CPU.upload(rng.integers(0, 256, (5, 71, 109), np.uint8)).split([3, 1, 1])
    color = CPU.upload(rng.uniform(size=15).astype(np.float32))

    projection = CPU.project(table, count, 16, viewport_of(CPU, camera, 0.01, spread_for(True)), buffers)
    blended = CPU.blend(projection, 3, MIN_TRANSMITTANCE, buffers)
    sums, d_image = CPU.photometric_loss(
        blended.image, (rgb, alpha, (mask > 30).byte() * 255), color, (0.8, 0.2), buffers
    )
    d_pose = CPU.project_backward(projection, CPU.blend_backward(projection, blended, d_image, buffers), state, rates)
    return {
        "image": blended.image[:, :71, :109].numpy(),
        "sums": sums.numpy(),
        "d_pose": d_pose.numpy(),
        "gradients": CPU.unpack(state, count, layout.MOMENTUM, layout.ADAM_FIELDS).numpy(),
        "table": table.numpy(),
    }


def surfel_step():
    """With surfels that move, stand still and are undecided."""
    CPU.prepare_surfels(training=True)
    rng, count, buffers = np.random.default_rng(0), 301, CPU.buffers()
    camera = random_camera(rng, 53, 41)
    splats = random_splats(rng, camera, count)
    splats.log_scales.data[:, 2] = torch.tensor(rng.uniform(-2, 5, count))
    table, state = CPU.pack(*splats.tensors), CPU.new_table(count, layout.STATE_FIELDS).zero_()
    room = SurfelView(2.0, camera.recentred(np.full(3, 0.1)).cam_from_world)
    viewport = viewport_of(CPU, camera, 0.01, spread_for(True, surfels=True), room)
    projection = CPU.project(table, count, 16, viewport, buffers)
    blended = CPU.blend(projection, 3, MIN_TRANSMITTANCE, buffers)
    d_color = CPU.upload(rng.normal(size=blended.image[layout.COLOR :].shape).astype(np.float32))
    d_image = CPU.shape_loss(blended.image, d_color, viewport, torch.full((4,), 0.3), buffers)
    screen = CPU.blend_backward(projection, blended, d_image, buffers)
    CPU.project_backward(projection, screen, state, torch.full((32,), 1e-3))
    return {
        "surfel_image": blended.image[:, :41, :53].numpy(),
        "surfel_gradients": CPU.unpack(state, count, layout.MOMENTUM, layout.ADAM_FIELDS).numpy(),
    }


def anchor_step():
    """Playback, and then a training step of the same anchors."""
    CPU.prepare_anchors(training=True)
    rng, compact, buffers = np.random.default_rng(0), patterned_scene(301, midpoints=1), CPU.buffers()
    scene, count = SagsScene(compact, CPU), len(compact.codes)
    camera = Camera(40, 30, 50, 50, 20, 15).recentred(np.array([0, 0, 3.0]) - compact.origin)
    projection, blended = scene.blend(camera)
    screen = CPU.blend_backward(projection, blended, torch.zeros_like(blended.image), buffers)

    def random(*shape):
        return CPU.upload(rng.uniform(0.1, 1, shape).astype(np.float32))

    inputs, own = random(count, al.INPUTS), torch.arange(count + 1, dtype=torch.int32)
    points = replace(scene.points, inputs=inputs, pairs=CPU.upload(pair_up(compact.nearest, 1)))
    seen, d_points, d_weights = CPU.decode_backward(
        points, projection, screen, random(*projection.table.shape), buffers
    )
    state = AnchorState(random(al.PLANES, count, al.OWN), random(count, al.TALLY), 0 * inputs, own, own)
    CPU.step_anchors(inputs, state, seen, d_points, random(al.NOISE_ROW + al.NOISE_ROWS, al.OWN))
    found = {
        "played": blended.image[:, :30, :40],
        "d_weights": d_weights,
        "planes": state.planes,
        "tallies": state.tallies,
    }
    return {name: tensor.numpy() for name, tensor in found.items()}


@pytest.mark.parametrize("lanes", [lanes for lanes in (16, 8, 4) if lanes != host().lanes])
def test_another_width_agrees(tmp_path, lanes):
    variables = {"SPLATWORKS_LANES": str(lanes), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, tmp_path / "step.npz"], env=os.environ | variables, check=True)
    with np.load(tmp_path / "step.npz") as theirs:
        assert theirs["lanes"] == lanes
        for name, ours in (step() | surfel_step() | anchor_step()).items():
            assert np.linalg.norm(theirs[name] - ours) < 1e-4 * np.linalg.norm(ours), name


if __name__ == "__main__":
    np.savez(Path(sys.argv[1]), lanes=host().lanes, **step(), **surfel_step(), **anchor_step())
