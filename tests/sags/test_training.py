"""SAGS through `reconstruct`, and the parts of its training that have answers of their own."""

import signal
from unittest.mock import patch

import numpy as np
import pytest
import torch
from backends import sized
from captures import write_capture
from PIL import Image

from splatworks import SagsDesign, SplatworksError, evaluate, info, reconstruct, render
from splatworks.capture.datasets import open_dataset
from splatworks.capture.lenses import views_of
from splatworks.capture.types import Points
from splatworks.jobs.reconstruct.models import SagsTraining
from splatworks.jobs.reconstruct.sags import start
from splatworks.kernels import devices
from splatworks.training.loop import Trainer
from splatworks.training.picture_cache import PictureCache
from splatworks.training.recipe import Recipe
from splatworks.training.start import Start

OPTIONS = {"device": "cpu", "steps": 400, "max_splats": 2000, "holdout": 5}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_capture(tmp_path_factory.mktemp("capture"))


@pytest.fixture(scope="module")
def plain(capture, tmp_path_factory):
    return reconstruct(capture, tmp_path_factory.mktemp("run"), **OPTIONS)


@pytest.fixture(scope="module", params=["sags", "sags-lite"])
def run(capture, tmp_path_factory, request):
    return reconstruct(capture, tmp_path_factory.mktemp("run"), model=request.param, **OPTIONS)


def files(folder):
    return [(folder / name).read_bytes() for name in ("scene.sags", "scene.ply")]


def trainer_for(backend, folder, recipe, design):
    capture = open_dataset(folder)
    views = [views_of(photo)[0] for photo in capture.photos]
    return SagsTraining(
        Start.of(backend, recipe, views, PictureCache(backend, recipe.downscale), capture.points), design, 1, 0
    ).trainer


def test_the_file_is_small_and_both_files_look_right(run, plain):
    summary = run.report["summary"]
    assert run.scene.name == "scene.sags" and run.scene.stat().st_size < plain.scene.stat().st_size / 10
    assert run.psnr > plain.psnr - 2 and summary["ply_held_out_psnr"] > run.psnr - 1.5
    page = (run.folder / "report.html").read_text()
    assert "Normals" in page and "Depth" in page


def test_other_commands_take_the_file(run, capture, tmp_path):
    assert evaluate(run.scene, capture, holdout=5).psnr == evaluate(run.folder, capture, holdout=5).psnr == run.psnr
    assert evaluate(run.folder / "scene.ply", capture, holdout=5).psnr == run.report["summary"]["ply_held_out_psnr"]
    drawn, photo = (
        np.array(Image.open(x).convert("RGB"), float)
        for x in (render(run.scene, tmp_path, background="black").files[1], capture / "images/01.png")
    )
    assert np.abs(drawn - photo).mean() < 0.5 * np.abs(photo.mean((0, 1)) - photo).mean()
    is_lite, facts = run.report["settings"]["model"] == "sags-lite", info(run.scene)
    assert (facts["anchors"] < run.splats) == is_lite == (facts["kind"] == "SAGS-Lite scene")


def test_resuming_in_every_phase_ends_the_same(run, capture, tmp_path):
    take_step, stops = Trainer.take_step, [(400, 3), (400, 130), (400, 324), (400, 360), (160, 110)]  # last: the PLY

    def interrupted(trainer):
        if (trainer.recipe.steps, trainer.step) in stops:
            signal.raise_signal(signal.SIGINT)
        take_step(trainer)

    options = OPTIONS | {"model": run.report["settings"]["model"]}
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for earlier in range(len(stops)):
            with patch.object(Trainer, "take_step", interrupted), pytest.raises(KeyboardInterrupt):
                reconstruct(capture, tmp_path, resume=earlier > 0, **options)
    finally:
        signal.signal(signal.SIGINT, before)
    assert files(reconstruct(capture, tmp_path, resume=True, **options).folder) == files(run.folder)


def test_compression_trades_size_for_quality(capture, tmp_path):
    fine, coarse = (reconstruct(capture, tmp_path / str(x), model="sags", compression=x, **OPTIONS) for x in (0.25, 32))
    assert coarse.scene.stat().st_size < 0.8 * fine.scene.stat().st_size and coarse.psnr < fine.psnr


@pytest.mark.parametrize("steps, max_splats", [(1, 16), (30, 16), (60, 300)])
def test_the_shortest_runs_and_every_ablation_give_a_file(capture, tmp_path, steps, max_splats):
    design = (
        SagsDesign(flat_midpoints=0, neighbours=0, encoding=False, global_feature=False) if steps == 60 else "sags-lite"
    )
    run = reconstruct(capture, tmp_path, model=design, **OPTIONS | {"steps": steps, "max_splats": max_splats})
    assert run.splats <= max_splats and np.isfinite(run.psnr)


def test_a_plain_run_leaves_no_older_sags_file_to_be_mistaken_for_its_own(capture, tmp_path):
    reconstruct(capture, tmp_path, model="sags", steps=1)
    assert reconstruct(capture, tmp_path, steps=1, overwrite=True).scene.name == "scene.ply"
    assert not (tmp_path / "scene.sags").exists()


@pytest.mark.parametrize(
    "options", [{"compression": 2}, {"model": "sags", "compression": float("nan")}, {"model": "sag"}]
)
def test_bad_options_are_refused(capture, tmp_path, options):
    with pytest.raises(SplatworksError, match=r"compression|no model"):
        reconstruct(capture, tmp_path, **options)


def test_flat_points_get_more_midpoints():
    rng = np.random.default_rng(0)
    xyz = rng.random((1000, 3))
    xyz[:200, 2] = 5  # a plane, beside a cloud
    frame = start.frame_for(xyz, np.full((1, 3), 9.0))
    cloud = start.densified(Points(xyz, np.zeros((1000, 3), np.uint8)), frame, 10, 10**6, rng)
    on_plane = (cloud.xyz[:, 2] == 5).sum()
    assert on_plane > 200 * 6 and 800 * 2 < len(cloud.xyz) - on_plane < 800 * 3
    assert len(np.unique(cloud.xyz, axis=0)) == len(cloud.xyz)


def test_whole_steps_agree_with_the_cpu(backend, capture):
    recipe, histories = Recipe(steps=400, max_splats=sized(backend, 500, 48), downscale=4), []
    for each in backend, devices.CPU:
        trainer = trainer_for(each, capture, recipe, SagsDesign(midpoints=1))
        for _ in range(4):
            trainer.take_step()
        histories.append((trainer.history[:3], trainer.model.state()["planes"][0]))
    np.testing.assert_allclose(histories[0][0], histories[1][0], atol=0.01)
    assert np.median(np.abs(histories[0][1] - histories[1][1])) < 1e-4


def test_on_a_gpu_a_step_between_rounds_waits_once(capture):
    dry_gpu = pytest.importorskip("dry_gpu")
    with dry_gpu.Waits(), patch.object(torch.Tensor, "cpu", lambda x: torch.zeros_like(x, device="cpu")):
        trainer = trainer_for(
            dry_gpu.DryBackend(), capture, Recipe(steps=400, max_splats=500), SagsDesign(encoding=False)
        )
    for _ in range(10):
        with dry_gpu.Waits() as waits:
            trainer.take_step()
        assert len(waits.found) == 1, waits.found
