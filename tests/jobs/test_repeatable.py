"""A run's files depend on its training photos and its seed: not on threads, interruptions or held-out photos."""

import signal
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from captures import write_capture

from splatworks import SplatworksError, info, reconstruct
from splatworks.kernels.cpu.backend import CpuBackend
from splatworks.training import checkpoint, loop

OPTIONS = {"device": "cpu", "steps": 90, "max_splats": 1000, "holdout": 5, "refine_poses": True}
KILLED_RUN = """
import os, signal, sys
from splatworks import reconstruct
from splatworks.training import loop

take_step = loop.Trainer.take_step

def step_or_die(trainer):
    loop.CHECKPOINT_SECONDS = -1 if trainer.step == 36 else 1e9
    if trainer.step == 55:
        os.kill(os.getpid(), signal.SIGKILL)
    take_step(trainer)

loop.Trainer.take_step = step_or_die
reconstruct(*sys.argv[1:], **{options})
"""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_capture(tmp_path_factory.mktemp("capture"))


@pytest.fixture(scope="module")
def unbroken(capture, tmp_path_factory):
    return reconstruct(capture, tmp_path_factory.mktemp("run"), **OPTIONS)


def results(run):
    return run.scene.read_bytes(), (run.folder / "cameras" / "images.bin").read_bytes()


def in_step(number, action):
    """Do something in the middle of a step, counted from 1."""
    loss, steps = CpuBackend.photometric_loss, iter(range(1, 10**6))

    def interrupted_loss(*args):
        if next(steps) == number:
            action()
        return loss(*args)

    return patch.object(CpuBackend, "photometric_loss", interrupted_loss)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def saved_steps(folder):
    return len(checkpoint.load(folder / "work" / "checkpoint.npz")["history"])


@pytest.fixture(autouse=True)
def ctrl_c_is_heard():
    """A shell's background job starts with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_the_number_of_threads_changes_nothing(capture, tmp_path):
    threads, found = torch.get_num_threads(), []
    try:
        for count in 1, 3:
            torch.set_num_threads(count)
            found.append(results(reconstruct(capture, tmp_path / str(count), **OPTIONS)))
    finally:
        torch.set_num_threads(threads)
    assert found[0] == found[1]


def test_another_seed_gives_another_scene(capture, unbroken, tmp_path):
    assert results(reconstruct(capture, tmp_path, seed=1, **OPTIONS))[0] != results(unbroken)[0]


@pytest.mark.parametrize("points", [800, 30], ids=["supplied points", "points from the photos"])
def test_held_out_photos_do_not_touch_training(tmp_path, points):
    def run(name, changed):
        def mirror(i, rgba):
            return rgba[:, ::-1] if i in changed else rgba

        capture = write_capture(tmp_path / name, size=(128, 96), points=points, retouch=mirror)
        return reconstruct(capture, capture / "run", **OPTIONS | {"steps": 30})

    plain, other_held_out, other_trained = run("a", ()), run("b", (0, 5)), run("c", (1,))
    assert results(other_held_out) == results(plain) != results(other_trained)
    assert other_held_out.psnr < plain.psnr - 1


@pytest.mark.parametrize("steps", [(1,), (25, 30), (90,)], ids=["first step", "twice, once on growing", "last step"])
def test_resuming_after_ctrl_c(capture, unbroken, tmp_path, steps):
    for earlier, step in enumerate(steps):
        with in_step(step, ctrl_c), pytest.raises(KeyboardInterrupt):
            reconstruct(capture, tmp_path, resume=earlier > 0, **OPTIONS)
    assert saved_steps(tmp_path) == sum(steps) and info(tmp_path)["kind"] == "unfinished run"
    assert results(reconstruct(capture, tmp_path, resume=True, **OPTIONS)) == results(unbroken)
    assert not (tmp_path / "work").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_resuming_after_a_kill(capture, unbroken, tmp_path):
    child = subprocess.run([sys.executable, "-c", KILLED_RUN.format(options=OPTIONS), capture, tmp_path])
    assert child.returncode == -signal.SIGKILL and saved_steps(tmp_path) == 37
    assert results(reconstruct(capture, tmp_path, resume=True, **OPTIONS)) == results(unbroken)


def test_resuming_after_the_gpu_ran_out_of_memory(capture, unbroken, tmp_path, monkeypatch):
    def run_out():
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    with in_step(8, run_out), pytest.raises(SplatworksError, match=r"GPU ran out of memory.*--resume.*--max-splats"):
        reconstruct(capture, tmp_path, **OPTIONS)
    monkeypatch.undo()
    assert saved_steps(tmp_path) == 7
    assert results(reconstruct(capture, tmp_path, resume=True, **OPTIONS)) == results(unbroken)


def test_an_unfinished_run_is_continued_only_as_it_was_started(capture, tmp_path):
    with in_step(3, ctrl_c), pytest.raises(KeyboardInterrupt):
        reconstruct(capture, tmp_path, **OPTIONS)
    for changes, message in [
        ({}, "unfinished run. Add --resume"),
        ({"resume": True, "seed": 1}, "seed was 0, not 1"),
        ({"resume": True, "holdout": 3}, "started differently"),
    ]:
        with pytest.raises(SplatworksError, match=message):
            reconstruct(capture, tmp_path, **OPTIONS | changes)
    assert saved_steps(tmp_path) == 3
    (tmp_path / "work" / "checkpoint.npz").write_bytes(b"PK")
    with pytest.raises(SplatworksError, match=r"checkpoint\.npz is damaged"):
        reconstruct(capture, tmp_path, resume=True, **OPTIONS)


def test_resuming_a_finished_run_trains_nothing(capture, unbroken):
    with in_step(1, lambda: pytest.fail("it trained")):
        assert reconstruct(capture, unbroken.folder, resume=True, **OPTIONS) == unbroken
