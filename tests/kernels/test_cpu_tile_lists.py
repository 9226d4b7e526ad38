"""The order of the CPU's tile lists, and of the work on them."""

import numpy as np
import pytest
import torch
from scenes import random_camera, random_splats

from splatworks.kernels.cpu.launch import launch
from splatworks.kernels.devices import CPU
from splatworks.kernels.layout import LOG_SCALES
from splatworks.rendering.drawing import spread_for, viewport_of

DEPTHS = {
    "spread": lambda rng, count: rng.lognormal(0, 1, count),
    "equal": lambda rng, count: np.ones(count),
    "few values": lambda rng, count: rng.integers(1, 5, count),
    "any size": lambda rng, count: 10 ** rng.uniform(-37, 38, count),
    "wall and sky": lambda rng, count: np.where(rng.random(count) < 0.05, 1e30, rng.uniform(1, 1.0001, count)),
}


@pytest.mark.parametrize("kind", DEPTHS)
def test_lists_are_sorted_by_depth_and_then_by_slot(kind):
    rng, counts = np.random.default_rng(0), [0, 1, 2, 24, 25, 0, 700, 5000]
    starts = np.cumsum([0, *counts])
    entries = np.float32(DEPTHS[kind](rng, starts[-1])).view(np.int32).astype(np.int64) << 32 | np.arange(starts[-1])
    found, order = torch.tensor(entries), torch.tensor(rng.permutation(len(counts)), dtype=torch.int32)
    launch("binning.sort", len(counts), order, torch.tensor(starts), found, torch.empty_like(found))
    np.testing.assert_array_equal(found, np.concatenate([np.sort(part) for part in np.split(entries, starts[1:-1])]))


def test_every_tile_has_one_turn_and_long_lists_come_first():
    rng = np.random.default_rng(0)
    camera = random_camera(rng, 500, 300)
    table = CPU.pack(*random_splats(rng, camera, 600).tensors)
    table[:, LOG_SCALES : LOG_SCALES + 3] -= 2  # small enough for the tiles to differ
    viewport = viewport_of(CPU, camera, 0.01, spread_for(True))
    order, starts = CPU.project(table, 600, 1, viewport, CPU.buffers()).lists[:2]
    assert sorted(order.tolist()) == list(range(len(starts) - 1))
    octaves = np.frexp(starts.diff()[order].numpy() + 1)[1]
    assert octaves[0] > octaves[-1] and (np.diff(octaves) <= 0).all()
