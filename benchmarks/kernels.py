"""Each CPU kernel's time beside its floor: python benchmarks/kernels.py RUN... [--probe FOLDER] [--width N].

A RUN is a run folder of Gaussians, from `reconstruct` or `stabilize`. One training step on its middle view is repeated,
and the least time of each kernel counts. With OMP_NUM_THREADS=1 that is processor time, which a busy machine disturbs
little. docs/performance.md explains the floors. FOLDER holds the `raster.py` of another rasteriser to compare with.
"""

import argparse
import ctypes
import functools
import heapq
import importlib
import math
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import llvmlite.binding as llvm
import numpy as np
import torch
from commands import hardware

from splatworks.capture.lenses import views_of
from splatworks.kernels import layout
from splatworks.kernels.cpu import launch
from splatworks.kernels.cpu.target import host
from splatworks.kernels.cpu.tiling import BLOCK, TILE
from splatworks.kernels.devices import CPU
from splatworks.kernels.formulas.compositing import LOG2_MAX_ALPHA, LOG2_MIN_ALPHA
from splatworks.rendering.drawing import MIN_TRANSMITTANCE
from splatworks.runs.scenes import cameras_of, open_scene

THREADS = torch.get_num_threads()
REPEATS = 15
clock = time.process_time if THREADS == 1 else time.perf_counter

# Operations in the formulas. A multiply-add is two; a comparison, a minimum and a division are one each.
WEIGHT_OPERATIONS = 10 + 3 + 10 + 2  # the footprint at a pixel, alpha's limits, its power of two, the transmittance
FORWARD_OPERATIONS = WEIGHT_OPERATIONS + 6  # colour
BACKWARD_OPERATIONS = WEIGHT_OPERATIONS + 13 + 6 + 11  # colour both ways and the weight's sum, alpha, the moments
LOSS_OPERATIONS = 3 * (14 * 16 + 70)  # a pixel's channels: seven windows down and across, and about 70 for the rest

STAGES = {
    "project.forward": "Projection and colour",
    **dict.fromkeys(("binning.tally", "binning.plan", "binning.fill", "binning.sort"), "Tile lists and sorting"),
    "blend.forward": "Blending",
    "loss.photometric": "Loss",
    "blend.backward": "Blending, backward",
    "binning.collect": "Summing over tiles",
    "project.backward": "Projection, backward, with Adam",
}


def least_seconds(work: Callable[[], object], repeats: int = REPEATS) -> float:
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return min(times)


@functools.cache
def peak_operations() -> float:
    """In a second: what one thread does on twelve independent chains of multiply-adds, times the threads."""
    lanes, chains, rounds = host().lanes, range(12), 500_000
    vector = f"<{lanes} x float>"
    lines = ["define void @peak(ptr %p) {", "start:", f"%x = load {vector}, ptr %p, align 4"]
    lines += [f"%a{i} = load volatile {vector}, ptr %p, align 4" for i in chains]
    lines += ["br label %loop", "loop:", "%n = phi i64 [0, %start], [%next, %loop]"]
    lines += [f"%b{i} = phi {vector} [%a{i}, %start], [%c{i}, %loop]" for i in chains]
    lines += [f"%c{i} = call {vector} @llvm.fma.v{lanes}f32({vector} %x, {vector} %x, {vector} %b{i})" for i in chains]
    lines += ["%next = add i64 %n, 1", f"%more = icmp ult i64 %next, {rounds}", "br i1 %more, label %loop, label %end"]
    lines += ["end:", *(f"store volatile {vector} %c{i}, ptr %p, align 4" for i in chains), "ret void }"]
    machine = host().machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()
    peak, zeros = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("peak")), torch.zeros(lanes)
    return THREADS * 2 * lanes * len(chains) * rounds / least_seconds(lambda: peak(zeros.data_ptr()))


@functools.cache
def bandwidth() -> float:
    """Bytes that go to or from main memory in a second, in order and half each way."""
    values = torch.zeros(2**27)
    return 2 * values.nbytes / least_seconds(values.neg_, 5)


class Step:
    """A training step on a run's middle view, against noise and with rates of zero, so that it can be repeated."""

    def __init__(self, run: Path, width: int | None) -> None:
        scene = open_scene(min(run.glob("scenes/*.ply"), default=run / "scene.ply"), CPU)
        photos = cameras_of(run).photos
        camera = views_of(photos[len(photos) // 2])[0].camera
        self.camera = camera.downscaled(camera.width / (width or camera.width))
        self.scene, self.buffers = scene, CPU.buffers()
        self.state = CPU.new_table(len(scene), layout.STATE_FIELDS).zero_()
        noise = np.random.default_rng(0).integers(0, 256, (3, self.camera.height, self.camera.width), np.uint8)
        self.target = CPU.upload(noise), None, None
        self.color = torch.cat([torch.eye(4)[:3].flatten(), torch.zeros(3)])

    def take(self) -> None:
        self.projection, self.blended = self.scene.blend(self.camera)
        _, self.d_image = CPU.photometric_loss(self.blended.image, self.target, self.color, (0.8, 0.2), self.buffers)
        self.screen = CPU.blend_backward(self.projection, self.blended, self.d_image, self.buffers)
        CPU.project_backward(self.projection, self.screen, self.state, torch.zeros(layout.ADAM_FIELDS + 1))

    def kernel_seconds(self) -> Counter:
        least, launch_kernel = Counter(), launch.launch

        def timed_launch(name, *args):
            seconds, kernel = least_seconds(lambda: launch_kernel(name, *args), 1), name.partition("-")[0]
            least[kernel] = min(least.get(kernel, math.inf), seconds)

        with patch.object(launch, "launch", timed_launch):
            for _ in range(REPEATS):
                self.take()
        return least

    def visible(self) -> torch.Tensor:
        return self.projection.lists[3].unique()

    def footprints_and_colors(self, splats: torch.Tensor) -> torch.Tensor:
        """(10, N): the footprint, red, green, blue and depth."""
        records = self.projection.records.view(-1, layout.RECORD)[splats].T
        return torch.cat([records[:6], records[layout.CHANNELS : layout.CHANNELS + 4]])

    def tile_work(self) -> np.ndarray:
        """(tiles, 3): visits, blocks that the backward pass visits, and pairs of a splat and a pixel that are drawn."""
        (slots, masks, ends), (_, starts, _, owners, *_) = self.blended.visits, self.projection.lists
        columns, work = -(-self.camera.width // TILE), []
        for tile, (start, end) in enumerate(zip(starts[:-1].tolist(), ends.tolist(), strict=False)):
            x, y, p, k, r, log2_opacity = self.footprints_and_colors(owners[slots[start:end]])[:6, :, None, None]
            dx = torch.arange(self.camera.width)[tile % columns * TILE :][:TILE] + 0.5 - x
            dy = torch.arange(self.camera.height)[tile // columns * TILE :][:TILE, None] + 0.5 - y
            log2_alpha = log2_opacity - (r * dy) ** 2 - (p * (dx - k * dy)) ** 2
            reached = log2_alpha > LOG2_MIN_ALPHA
            passed = 1 - log2_alpha.clamp(LOG2_MIN_ALPHA, LOG2_MAX_ALPHA).exp2() * reached
            drawn = reached & (passed.log2().cumsum(0) - passed.log2() > math.log2(MIN_TRANSMITTANCE))
            blocks = np.unpackbits(masks[start:end].numpy().view(np.uint8)).sum()
            work.append((end - start, int(blocks), int(drawn.sum())))
        return np.array(work)

    def floors(self, visits: int, pairs: int) -> dict[str, float]:
        """Seconds for each stage. A splat on the screen is ten floats, and so is its gradient."""
        count, fields, entries = len(self.scene), self.projection.table.shape[1], len(self.projection.lists[2])
        visible, seen = len(self.visible()), int((self.screen[:, layout.WEIGHT] > 0).sum())
        word, operation = 4 / bandwidth(), 1 / peak_operations()
        return {
            "Projection and colour": (count * layout.SH + visible * (fields - layout.SH + 10)) * word,
            "Tile lists and sorting": entries * (3 + 4) * word,  # written with their owners; read and written again
            "Blending": pairs * FORWARD_OPERATIONS * operation,
            "Loss": self.camera.width * self.camera.height * LOSS_OPERATIONS * operation,
            "Blending, backward": pairs * BACKWARD_OPERATIONS * operation,
            "Summing over tiles": 10 * (visits + seen) * word,
            "Projection, backward, with Adam": seen * (10 + 2 * (fields + layout.STATE_FIELDS)) * word,
        }


def busy_share(costs: np.ndarray, cores: int) -> float:
    """Of the cores' time, if each takes the next item when it is free."""
    ends = [0] * cores
    for cost in costs.tolist():
        heapq.heapreplace(ends, ends[0] + cost)
    return sum(ends) / (cores * max(ends))


def load_probe(folder: Path, scratch: str) -> ModuleType:
    """With as many threads as we have, and as many lanes unless LANES is set. Nothing is written to its folder."""
    os.environ |= {"NUMBA_CACHE_DIR": scratch, "NUMBA_NUM_THREADS": str(THREADS)}
    os.environ.setdefault("LANES", str(host().lanes))
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    return importlib.import_module("raster")


def compare(step: Step, probe: ModuleType) -> None:
    """Blend the same projected splats both ways in turn, to the same transmittance, and check that they agree."""
    visible, size = step.visible(), (step.camera.width, step.camera.height)
    x, y, p, k, r, log2_opacity, *rgb, depth = step.footprints_and_colors(visible)
    conic = (2 * math.log(2) * term for term in (p * p, -p * p * k, (p * k) ** 2 + r * r))
    rows = torch.stack([x, y, *conic, log2_opacity.exp2(), *rgb], 1).requires_grad_()
    picture = np.s_[:3, : size[1], : size[0]]

    least = Counter()

    def timed(name):
        function = getattr(probe, name)

        def call(*args):
            started, result = clock(), function(*args)
            least[name] = min(least.get(name, math.inf), clock() - started)
            return result

        return patch.object(probe, name, call)

    def ours():
        blended = CPU.blend(step.projection, 3, MIN_TRANSMITTANCE, step.buffers)
        CPU.blend_backward(step.projection, blended, step.d_image, step.buffers)

    own = math.inf
    with timed("forward"), timed("backward"):
        for _ in range(3):  # in runs, because the two thread pools slow each other at a change
            for _ in range(REPEATS // 3):
                image = probe.Blend.apply(rows, depth, *size)
                (d_rows,) = torch.autograd.grad(image, rows, step.d_image[picture])
            own = min(own, least_seconds(ours, REPEATS // 3))
    d_rgb = CPU.unpack(step.screen, len(step.scene), layout.CHANNELS, 3)[visible]
    errors = [(a - b).norm() / b.norm() for a, b in ((image, step.blended.image[picture]), (d_rows[:, 6:], d_rgb))]
    print(
        f"  Blending forward and backward: {1e3 * own:.1f} ms. The probe on {probe.W} lanes: "
        f"{1e3 * least.total():.1f} ms, {least.total() / own:.2f} times as long.\n"
        f"  Their pictures differ by {errors[0]:.0e}, and their colour gradients by {errors[1]:.0e}."
    )


def measure(step: Step) -> None:
    kernels, stages = step.kernel_seconds(), Counter()
    for name, seconds in kernels.items():
        stages[STAGES[name]] += seconds
    work = step.tile_work()
    visits, blocks, pairs = work.sum(0).tolist()
    print(
        f"  {pairs / 1e6:.1f} million pairs are drawn, {pairs / blocks / BLOCK**2:.0%} of those in the blocks visited."
    )
    print(f"  {'':32}{'ms':>7}{'floor':>7}{'ratio':>7}")
    for name, floor in step.floors(visits, pairs).items():
        print(f"  {name:32}{1e3 * stages[name]:7.2f}{1e3 * floor:7.2f}{stages[name] / floor:7.1f}")
    print(f"  {'All kernels':32}{1e3 * stages.total():7.2f}, of which serial {1e3 * kernels['binning.plan']:.2f}")
    costs = work[:, 1] + 2 * work[:, 0]  # starting a visit takes about as long as two blocks
    for cores in 16, 64:
        shares = busy_share(costs[step.projection.lists[0]], cores), busy_share(costs, cores)
        print(f"  Modelled: the tiles keep {cores} cores {shares[0]:.0%} busy; row by row it would be {shares[1]:.0%}.")


def main(runs: list[Path], probe: Path | None, width: int | None) -> None:
    steps = [Step(run, width) for run in runs]
    print(f"{hardware()}. Threads: {THREADS}.")
    print(f"In a second: {peak_operations() / 1e9:.0f} billion operations, or {bandwidth() / 1e9:.0f} GB of traffic.")
    with tempfile.TemporaryDirectory() as scratch:
        rival = probe and load_probe(probe, scratch)
        for run, step in zip(runs, steps, strict=True):
            print(f"\n{run.name}: {len(step.scene):,} splats at {step.camera.width} x {step.camera.height}")
            measure(step)
            if rival:
                compare(step, rival)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--probe", type=Path)
    parser.add_argument("--width", type=int, help="of the pictures, if not the cameras' own")
    main(**vars(parser.parse_args()))
