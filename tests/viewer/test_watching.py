"""Watching shows each kind of model, and changes no result."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
from captures import write_capture
from scan.test_scan import CAMERAS, PLATTER, shot
from scan.test_scan import write_capture as write_turntable

import splatworks
from splatworks import progress
from splatworks.cli import main
from splatworks.kernels.devices import CPU
from splatworks.rendering.scene import scene_of
from splatworks.viewer import Viewer
from splatworks.viewer.sources import live
from splatworks.viewer.sources.opening import open_source

OPTIONS = {"device": "cpu", "steps": 60, "max_splats": 600}


@pytest.fixture
def watched(monkeypatch):
    """Runs a job as if a page asked after every step. Returns its result and what the page got."""
    monkeypatch.setattr(live, "_SECONDS", 0)
    monkeypatch.setattr(live, "_SECONDS_PER_SPLAT", 0)

    def run(job):
        source, exhibits = live.Live(None), []
        with source.listening():
            own = progress.watcher.get()
            with progress.watched_by(lambda trainer: (source.at(0), own(trainer), exhibits.append(source.at(0)))):
                return job(), exhibits

    return run


@pytest.mark.parametrize("model", ["gaussians", "sags-lite"])
def test_a_watched_run_writes_the_same_scene(tmp_path, watched, model):
    capture = write_capture(tmp_path / "capture")
    alone = splatworks.reconstruct(capture, tmp_path / "alone", model=model, **OPTIONS)
    seen, exhibits = watched(lambda: splatworks.reconstruct(capture, tmp_path / "seen", model=model, **OPTIONS))
    assert alone.scene.read_bytes() == seen.scene.read_bytes() and progress.watcher.get() is None

    camera, final = exhibits[0].cameras["03.png"], open_source(seen.folder).at(0)
    first, last, saved = (
        e.subjects["Scene"][0].scene.draw(camera, (1, 1, 1)) for e in (exhibits[0], exhibits[59], final)
    )
    assert np.abs(last - saved).mean() < 0.3 * np.abs(first - saved).mean()
    assert exhibits[0].stage.suits(final.stage)


def test_a_scan_is_seen_without_its_room_and_keeps_that_as_the_background(tmp_path, watched):
    capture = write_turntable(tmp_path / "capture", [shot(camera)[0] for camera in CAMERAS])
    result, exhibits = watched(
        lambda: splatworks.scan(capture, tmp_path / "run", device="cpu", holdout=8, steps=200, max_splats=2500)
    )
    assert np.quantile(np.linalg.norm(exhibits[-1].subjects["Scene"][0].points(), axis=1), 0.8) < PLATTER

    exhibit = open_source(result.folder).at(0)
    drawn = scene_of(exhibit.subjects["Background"][0].splats, CPU).draw(CAMERAS[1], (1, 1, 1))
    photo, top = shot(CAMERAS[1])[0] / 255, np.s_[:15]  # above all that turns
    assert np.abs(drawn[top] - photo[top]).mean() < 0.5 * np.abs(photo[top] - photo[top].mean((0, 1))).mean()
    assert exhibit.stage.up @ (0, -1, 0) > 0.99


def test_a_job_outlives_its_viewer(tmp_path, watched, monkeypatch, caplog):
    monkeypatch.setattr(live, "_snapshot", Mock(side_effect=MemoryError))
    result, _ = watched(
        lambda: splatworks.reconstruct(write_capture(tmp_path / "capture"), tmp_path / "run", **OPTIONS)
    )
    assert result.scene.is_file() and caplog.text.count("cannot follow") == 1


def test_the_option_stays_for_the_result(tmp_path, monkeypatch, capsys):
    shown = []
    monkeypatch.setattr(Viewer, "wait", lambda viewer: shown.append(viewer._source.at(0)))
    arguments = ["reconstruct", str(write_capture(tmp_path / "capture")), "-o", str(tmp_path / "run"), "--steps=20"]
    assert main([*arguments, "--max-splats=300", "--view", "--port=0", "--no-browser", "--json", "--quiet"]) == 0
    out, error = capsys.readouterr()
    assert len(shown[0].subjects["Scene"][0]) == json.loads(out)["splats"]
    assert "Watch it at http://127.0.0.1:" in error
