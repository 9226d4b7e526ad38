"""Kernels compiled for other lane widths take the same step as this processor's own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scenes import random_camera, random_splats

from splatworks.kernels import layout
from splatworks.kernels.cpu.target import host
from splatworks.kernels.devices import CPU
from splatworks.rendering.drawing import MIN_TRANSMITTANCE, spread_for, viewport_of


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


@pytest.mark.parametrize("lanes", [lanes for lanes in (16, 8, 4) if lanes != host().lanes])
def test_another_width_agrees(tmp_path, lanes):
    variables = {"SPLATWORKS_LANES": str(lanes), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, tmp_path / "step.npz"], env=os.environ | variables, check=True)
    with np.load(tmp_path / "step.npz") as theirs:
        assert theirs["lanes"] == lanes
        for name, ours in step().items():
            assert np.linalg.norm(theirs[name] - ours) < 1e-4 * np.linalg.norm(ours), name


if __name__ == "__main__":
    np.savez(Path(sys.argv[1]), lanes=host().lanes, **step())
