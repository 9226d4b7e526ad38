"""A training step's time by stage: python benchmarks/stages.py CAPTURE [--splats N] [--steps N] [--model M].

It trains as `reconstruct` does, and times the last fifth of the steps, which are at full size and full budget.
"""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import splatworks
from splatworks.kernels.cpu import launch
from splatworks.training.loop import Trainer


def step_times(capture: Path, splats: int, steps: int, model: str = "gaussians") -> dict[str, float]:
    """Milliseconds a step for each CPU kernel, for "the rest", and for the "whole step"."""
    seconds, in_step, timed_steps = Counter(), Counter(), 0
    take_step, launch_kernel = Trainer.take_step, launch.launch

    def timed_launch(name, *args):
        started = time.perf_counter()
        launch_kernel(name, *args)
        in_step[name.partition("-")[0]] += time.perf_counter() - started

    def timed_step(trainer):
        nonlocal timed_steps
        in_step.clear()
        started = time.perf_counter()
        take_step(trainer)
        if trainer.recipe.steps == steps and trainer.step > 0.8 * steps:
            whole = time.perf_counter() - started
            seconds.update(in_step | Counter({"the rest": whole - in_step.total(), "whole step": whole}))
            timed_steps += 1

    with ExitStack() as stack:
        stack.enter_context(patch.object(launch, "launch", timed_launch))
        stack.enter_context(patch.object(Trainer, "take_step", timed_step))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        splatworks.reconstruct(capture, folder, model=model, device="cpu", holdout=8, steps=steps, max_splats=splats)
    return {name: 1e3 * total / timed_steps for name, total in seconds.items()}


def show(times: dict[str, float]) -> None:
    for name, milliseconds in times.items():
        print(f"  {name:20}{milliseconds:7.2f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--splats", type=int, default=50_000)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--model", default="gaussians")
    show(step_times(**vars(parser.parse_args())))
