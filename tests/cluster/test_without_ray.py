"""What needs no cluster: refusals, the division of nodes, units in any order, and batches in this process."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from pathlib import Path
from unittest.mock import Mock

import cv2
import pytest
import stream_studio
import torch

import splatworks
from splatworks import BatchError, SplatworksError
from splatworks.capture.rig import Take
from splatworks.cli import main
from splatworks.jobs.batch import _names
from splatworks.jobs.stream import processes
from splatworks.jobs.stream.encoder import Encoder
from splatworks.jobs.stream.flow import dis_flow
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.jobs.stream.units import Units
from splatworks.runs.cluster import Workers
from splatworks.runs.cluster.whole_jobs import job_unit
from splatworks.runs.folder import RunFolder

STREAM = {"quality": "draft", "steps": 40, "max_splats": 500, "segment": 3, "device": "cpu", "frames": "1:"}
FLAGS = ["--quality=draft", "--steps=5", "--max-splats=1000", "--downscale=4", "--device=cpu"]
DEMO = Path(splatworks.__file__).parent / "demo_capture"


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    cameras = stream_studio.cameras(4, 60, (48, 32))
    return stream_studio.write_capture(tmp_path_factory.mktemp("rig"), cameras, [stream_studio.CIRCLING], 9)


@pytest.fixture(scope="module")
def video(capture, tmp_path_factory):
    return splatworks.stream(capture, tmp_path_factory.mktemp("run"), **STREAM).video


class Backwards(Workers):
    """Takes three units at a time, and does the last first."""

    def outcomes(self, units, meanwhile=None):
        units = iter(units)
        while some := list(islice(units, 3)):
            yield from super().outcomes(reversed(some))


def test_segments_in_any_order_make_the_same_file(capture, video, tmp_path, monkeypatch):
    monkeypatch.setattr("splatworks.jobs.stream.job.open_workers", lambda *_, **__: nullcontext(Backwards()))
    assert splatworks.stream(capture, tmp_path, **STREAM).video.read_bytes() == video.read_bytes()


@pytest.fixture
def helpers(monkeypatch):
    """Streams are encoded by two processes. This lists the helper's."""
    started, popen = [], subprocess.Popen
    monkeypatch.setattr("splatworks.jobs.stream.job.local_processes", lambda _: 2)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    threads = torch.get_num_threads(), cv2.getNumThreads()
    yield started
    assert all(process.poll() is not None for process in started)
    assert (torch.get_num_threads(), cv2.getNumThreads()) == threads


def test_a_helper_does_every_other_segment_and_the_file_is_the_same(capture, tmp_path, monkeypatch, helpers):
    seek_point, here, options = Encoder.seek_point, [], STREAM | {"segment": 2}
    monkeypatch.setattr(Encoder, "seek_point", lambda *given: here.append(given[1]) or seek_point(*given))
    helped = splatworks.stream(capture, tmp_path / "helped", **options)
    assert here == [1, 5] and len(helpers) == 1 and all(frame["seconds"] for frame in helped.report["frames"])
    monkeypatch.setattr("splatworks.jobs.stream.job.local_processes", lambda _: 1)
    assert helped.video.read_bytes() == splatworks.stream(capture, tmp_path / "alone", **options).video.read_bytes()


def test_a_helper_ends_with_an_interrupt_and_may_be_killed(capture, video, tmp_path, monkeypatch, helpers, caplog):
    change = Encoder.change

    def changing(*given):
        if len(helpers) == 1:
            raise KeyboardInterrupt
        helpers[-1].kill()
        return change(*given)

    monkeypatch.setattr(Encoder, "change", changing)
    with pytest.raises(KeyboardInterrupt):
        splatworks.stream(capture, tmp_path, **STREAM)
    assert helpers[0].poll() is not None
    assert splatworks.stream(capture, tmp_path, resume=True, **STREAM).video.read_bytes() == video.read_bytes()
    assert len(helpers) == 2 and "could not do frames 4:7" in caplog.text


@pytest.mark.parametrize(
    ("cores", "gigabytes", "frames", "flow", "count"),
    [
        (16, 64, 300, dis_flow, 16),
        (16, 8, 300, dis_flow, 2),
        (1, 64, 300, dis_flow, 1),
        (16, 64, 9, dis_flow, 1),
        (16, 64, 300, max, 1),
    ],
)
def test_how_many_processes_encode_a_stream(monkeypatch, cores, gigabytes, frames, flow, count):
    monkeypatch.setattr(processes, "usable_cores", lambda: cores)
    monkeypatch.setattr(processes, "memory_bytes", lambda _: gigabytes * 2**30)
    cameras, playback = stream_studio.cameras(27, 180, (640, 360)), Mock(recording=Mock(size=(640, 360)))
    encoding = Mock(setup=Setup.of(Options(device="cpu", masks="fusion", flow=flow), cameras), cameras=cameras)
    assert processes.local_processes(Units(encoding, Take([playback] * 27, range(frames)))) == count


def test_a_local_stream_grows_frame_by_frame_and_does_not_seek_between_segments(capture, tmp_path, monkeypatch):
    change, frames, written, starts = Encoder.change, Take.frames, {}, []

    def changing(self, number, *arguments):
        written[number] = splatworks.open_stream(tmp_path / "video.gsv").numbers.stop, len(starts)
        return change(self, number, *arguments)

    monkeypatch.setattr(Encoder, "change", changing)
    monkeypatch.setattr(Take, "frames", lambda take, *start: starts.append(start) or frames(take, *start))
    splatworks.stream(capture, tmp_path, **STREAM)
    assert written == {number: (number, written[2][1]) for number in (2, 3, 5, 6, 8)}


def test_an_overwritten_stream_with_the_same_model_is_not_resumed(capture, video, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    splatworks.stream(capture, tmp_path, **STREAM | {"frames": "1:5"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Encoder, "seek_point", interrupt)
        splatworks.stream(capture, tmp_path, overwrite=True, **STREAM)
    assert splatworks.stream(capture, tmp_path, resume=True, **STREAM).video.read_bytes() == video.read_bytes()


def test_a_second_attempt_resumes_only_what_the_first_started(tmp_path):
    run, options = RunFolder(tmp_path), {"overwrite": True}
    run.report.touch()
    unit = job_unit(lambda *_, **given: given, tmp_path, tmp_path, run, options)
    assert unit.do() == options
    run.work.mkdir()
    run.start.touch()
    os.utime(run.start, (1, 1))
    assert unit.do() == {"overwrite": False, "resume": True}


@pytest.mark.parametrize("job", ["reconstruct", "scan"])
def test_a_job_that_cannot_be_divided_is_one_unit_with_all_its_options(job, tmp_path, monkeypatch):
    monkeypatch.setattr("splatworks.runs.cluster.whole_jobs.open_workers", lambda *_, **__: nullcontext(Workers()))
    with pytest.raises(SplatworksError, match="--steps is 0") as caught:
        getattr(splatworks, job)(DEMO, tmp_path, steps=0, cluster="auto")
    assert "_attempt" in [entry.name for entry in caught.traceback]


def test_a_batch_goes_on_past_bad_captures_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO, "100% vase")
    with pytest.raises(BatchError, match=r"1 of 2 captures failed.*\n  bowl: .*bowl") as caught:
        splatworks.batch("reconstruct", ["bowl", "100% vase"], "runs", quality="draft", steps=5, max_splats=1000,
                         downscale=4, device="cpu")  # fmt: skip
    scene = caught.value.batch.results["100% vase"].scene
    written = scene.stat().st_mtime_ns
    shutil.copytree(DEMO, "bowl")
    assert main(["batch", "reconstruct", "bowl", "100% vase", "runs", "-o", "runs", "--resume", "--json", *FLAGS]) == 0
    printed = capsys.readouterr()
    assert list(json.loads(printed.out)["results"]) == ["bowl", "100% vase"] and "bowl: Training on" in printed.err
    assert scene.stat().st_mtime_ns == written and Path("runs/bowl/scene.ply").read_bytes() == scene.read_bytes()


def test_a_fault_with_one_capture_spares_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr("splatworks.jobs.scan.scan", lambda source, output: 1 / int(source.name) and output)
    with pytest.raises(BatchError, match="0: ZeroDivisionError") as caught:
        splatworks.batch("scan", ["0", "1"], tmp_path)
    assert caught.value.batch.results == {"1": tmp_path / "1"}


def test_outputs_are_named_after_their_captures(tmp_path):
    for name in "clip.mp4", "Clip.mov":
        (tmp_path / name).touch()
    sources = [tmp_path / name for name in ("clip.mp4", "day.2", "shelf/vase/photos", "shelf/bowl/photos")]
    assert _names(sources) == ["clip", "day.2", "vase-photos", "bowl-photos"]
    with pytest.raises(SplatworksError, match="would have the same output"):
        _names([tmp_path / "clip.mp4", tmp_path / "Clip.mov"])


def test_addresses_that_lead_to_no_cluster_are_refused(capture, tmp_path, monkeypatch):
    def refusal(address):
        with pytest.raises(SplatworksError) as caught:
            splatworks.stream(capture, tmp_path / "run", cluster=address)
        return str(caught.value)

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "No cluster answers at 127.0.0.1" in refusal(f"127.0.0.1:{deaf.getsockname()[1]}")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request).start()
        assert "another kind of server" in refusal(f"127.0.0.1:{server.server_port}")
    monkeypatch.setenv("RAY_ADDRESS", "local")  # with which Ray would start a cluster
    for address in "auto", "local", "", "ray://127.0.0.1:10001", "127.0.0.1:70000":
        assert "is not a cluster's address" in refusal(address)
    monkeypatch.setattr("splatworks.runs.cluster.connection.find_spec", lambda _: None)
    assert "pip install 'splatworks[cluster]'" in refusal("auto") and not any(tmp_path.iterdir())


def test_under_uv_run_workers_install_nothing():
    script = """
import sys
from splatworks.runs.cluster import connection
connection._knock = lambda _: {}

def connect(*_):
    from ray._private import worker
    from ray._private.runtime_env import uv_runtime_env_hook
    uv_runtime_env_hook._get_uv_run_cmdline = lambda: ["uv", "run", "splatworks"]
    sys.exit(worker._maybe_modify_runtime_env(None, False) is not None)

connection.chdir = connect  # the last step before connecting
connection.connected("127.0.0.1:1").__enter__()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_local_run_does_not_import_ray(capture, tmp_path):
    call = f"splatworks.batch('stream', sys.argv[1:2], sys.argv[2], **{STREAM | {'frames': '0:2', 'steps': 2}})"
    script = f"import sys, splatworks; splatworks.stabilize; {call}; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, capture, tmp_path], check=True)
    assert (tmp_path / capture.name / "video.gsv").exists()


@pytest.mark.parametrize(
    ("resources", "on_gpus", "most", "cores"),
    [
        ([(2, 0, 8), (0, 0, 8)], False, None, [2]),
        ([(18, 0, 64), (8, 1, 64)], False, None, [4, 4, 4, 4, 5, 5]),
        ([(64, 0, 9)], False, None, [32, 32]),
        ([(16, 0, 64), (16, 0, 64)], False, 2, [16, 16]),
        ([(64, 0, 64), (12, 4, 64), (2, 4, 64)], True, None, [3, 1, 3, 1, 3, 3]),
    ],
)
def test_nodes_are_divided_by_cores_gpus_and_memory(resources, on_gpus, most, cores):
    from splatworks.runs.cluster.nodes import places_on

    nodes = [
        {
            "NodeID": f"{i + 1:056}",
            "NodeManagerHostname": "",
            "Alive": True,
            "Resources": {"CPU": c, "GPU": g, "memory": m * 2**30},
        }
        for i, (c, g, m) in enumerate(resources)
    ]
    places = places_on([*nodes, nodes[0] | {"Alive": False}], on_gpus, most)
    assert [place.cores for place in places] == cores and {place.gpus for place in places} == {on_gpus}
    hidden = {place.options["runtime_env"]["env_vars"].get("CUDA_VISIBLE_DEVICES") for place in places}
    assert hidden == {None if on_gpus else ""}
