"""What every job checks before it trains: its back end, its options and its memory."""

from pathlib import Path

import pytest
import torch
from captures import write_capture

import splatworks
from splatworks import SplatworksError, progress
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.kernels import devices
from splatworks.runs import budget

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import stream_studio

JOBS = ["reconstruct", "scan", "stream"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("job", [*JOBS, "render", "evaluate"])
def test_the_back_end_is_checked_before_any_input_is_read(tmp_path, job):
    with pytest.raises(SplatworksError, match=r"GPU cannot be used.*--device cpu"):
        getattr(splatworks, job)(tmp_path / "nowhere.gsv", tmp_path / "run", device="cuda")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 10**6 + 1}, "from 1 to 1000000"),
        ({"max_splats": 5 * 10**7 + 1}, "from 16 to 50000000"),
        ({"max_splats": 10**7}, r"more than the 1.0 GiB of memory.*Give \d+000 or fewer"),
    ],
)
def test_sizes_past_a_limit_are_refused_before_any_input_is_read(tmp_path, monkeypatch, job, options, message):
    monkeypatch.setattr(budget, "memory_bytes", lambda _: 2**30)
    with pytest.raises(SplatworksError, match=message):
        getattr(splatworks, job)(tmp_path / "nowhere", tmp_path / "run", device="cpu", **options)


def test_a_preset_keeps_within_memory(tmp_path, monkeypatch):
    assert budget.memory_bytes(torch.device("cpu")) > 2**28
    monkeypatch.setattr(budget, "memory_bytes", lambda _: 2 * 1500 * budget.splat_bytes(3))
    result = splatworks.reconstruct(write_capture(tmp_path), tmp_path / "run", device="cpu", steps=60)
    assert result.splats <= result.report["settings"]["max_splats"] == 1000
    setup = Setup.of(Options(device="cpu", sh_degree=3), stream_studio.cameras(9, 90, (640, 480)))
    assert setup.recipe.max_splats == setup.plan.max_live == 1000


def test_sags_counts_its_own_need_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "memory_bytes", lambda _: 2 * 1500 * budget.splat_bytes(3, sags=True))
    capture, options = write_capture(tmp_path), {"model": "sags", "device": "cpu", "steps": 20}
    budget.check_budget(devices.choose("cpu"), 4000, 3)
    with pytest.raises(SplatworksError, match="Give 1000 or fewer"):
        splatworks.reconstruct(capture, tmp_path / "run", max_splats=4000, **options)
    assert splatworks.reconstruct(capture, tmp_path / "run", **options).report["settings"]["max_splats"] == 1000


def test_the_time_left_is_told_early(monkeypatch, caplog):
    monkeypatch.setattr(progress.time, "monotonic", iter([0.0, 0.5, 0.5]).__next__)
    with caplog.at_level("INFO", "splatworks"), progress.task("Training", 1000) as update:
        update(1)
        monkeypatch.undo()
    assert caplog.records[1].progress == ("Training", 0.001, 499.5)
