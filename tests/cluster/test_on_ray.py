"""Jobs on a real cluster of two Ray nodes on loopback. Each claims a GPU that is not there, so jobs ask for the CPU."""

import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import stream_studio
from camera_path.filming import film
from stabilize.shaky import HELD, WALK, lumas, write

import splatworks
from splatworks import SplatworksError
from splatworks.cli import main
from splatworks.formats.video import write_video
from splatworks.jobs.stream.encoder import Encoder
from splatworks.jobs.stream.flow import dis_flow
from splatworks.jobs.stream.folder import StreamFolder
from splatworks.progress import log
from splatworks.runs.cluster import Unit, open_workers
from splatworks.runs.cluster.connection import connected

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray has clusters only on Linux")
CAMERAS = stream_studio.cameras(5, 80, (64, 48))
STREAM = {"quality": "draft", "steps": 60, "max_splats": 800, "segment": 4, "device": "cpu", "holdout": "cam02"}
DEMO = Path(splatworks.__file__).parent / "demo_capture"


@dataclass
class Cluster:
    address: str
    second: subprocess.Popen


@pytest.fixture(scope="module")
def cluster():
    """The head has one core, and the second node two."""
    nodes = []

    def start(*arguments):
        command = [sys.executable, Path(__file__).with_name("ray_node.py"), folder, *arguments]
        nodes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return nodes[-1].stdout.readline().strip() or pytest.fail("The node did not start.")

    # Sockets need a short path.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        for name in "RAY_ADDRESS", "RAY_REDIS_ADDRESS", "CUDA_VISIBLE_DEVICES":
            patch.delenv(name, raising=False)
        try:
            start("2", "1", address := start("1", "1"))
            yield Cluster(address, nodes[1])
        finally:
            for node in reversed(nodes):
                node.communicate()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """One camera ends after 14 of the 16 frames."""
    folder = stream_studio.write_capture(tmp_path_factory.mktemp("rig"), CAMERAS, [stream_studio.CIRCLING], 16)
    pictures = [stream_studio.picture(CAMERAS[1], [stream_studio.CIRCLING], frame) for frame in range(14)]
    write_video(folder / "cam01.mp4", pictures, fps=30)
    return folder


@pytest.fixture(scope="module")
def local(rig, tmp_path_factory):
    return splatworks.stream(rig, tmp_path_factory.mktemp("local"), **STREAM)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def by_value(function):
    """Workers cannot import this module."""
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    return function


def test_nodes_that_cannot_do_the_job_are_refused_before_it_starts(cluster, rig, tmp_path, monkeypatch):
    def refusal(source, output):
        with pytest.raises(SplatworksError) as caught:
            splatworks.stream(source, output, cluster="auto", **STREAM)
        return str(caught.value)

    with connected(cluster.address):
        # In another process, these two paths lead nowhere.
        mine = [os.dup2(os.open(folder, os.O_RDONLY), 900 + i) for i, folder in enumerate((rig, tmp_path))]
        assert "does not see /proc/self/fd/900 " in refusal("/proc/self/fd/900", tmp_path / "run")
        assert "does not see what this machine writes in" in refusal(rig, "/proc/self/fd/901/run")
        for descriptor in mine:
            os.close(descriptor)
        monkeypatch.setattr("splatworks.version.__version__", "9.9")
        assert f"has Splatworks {splatworks.__version__} " in refusal(rig, tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_workers_have_their_cores_and_a_gpu_each_and_pass_on_what_happens(cluster, tmp_path, caplog, monkeypatch):
    @by_value
    def resources(name):
        import cv2
        import torch

        (tmp_path / name).touch()
        wait_for(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists())
        log.warning("Both say this.")
        return torch.get_num_threads(), cv2.getNumThreads(), os.environ["CUDA_VISIBLE_DEVICES"]

    def refuse(name, after):
        wait_for((tmp_path / after).exists)
        (tmp_path / name).touch()
        time.sleep(0.7 * (name == "first"))
        raise SplatworksError(f"The {name} is bad.")

    with open_workers(cluster.address, "auto", [], tmp_path) as workers:
        found = [result for _, result in workers.results(Unit(name, resources, own=(name,)) for name in "ab")]
        assert sorted(found) == [(1, 1, "0"), (2, 2, "0")] and caplog.text.count("Both say this.") == 1
        with pytest.raises(SplatworksError, match="The first is bad"):
            list(workers.results([Unit("", refuse, own=("first", "second")), Unit("", refuse, own=("second", "a"))]))
        with pytest.raises(FileNotFoundError, match="On a worker"):
            workers.result(Unit("", (tmp_path / "missing").read_bytes))
        monkeypatch.setattr("splatworks.runs.cluster.pool.ATTEMPTS", 2)
        with pytest.raises(SplatworksError, match="2 workers were lost while doing the deadly unit"):
            workers.result(Unit("the deadly unit", lambda: time.sleep(0.2) or os._exit(1)))


def test_a_batch_outlives_a_bad_capture_and_a_killed_worker(cluster, tmp_path, monkeypatch, capsys):
    options = {"quality": "draft", "steps": 150, "max_splats": 3000, "downscale": 2, "device": "cpu"}
    monkeypatch.chdir(tmp_path)
    for name in "vase", "bowl":
        shutil.copytree(DEMO, name)
    Path("empty").mkdir()
    Path("cv2.py").write_text("raise SystemExit('a file beside the captures was imported')")
    expected = splatworks.reconstruct("vase", "local", **options).scene.read_bytes()
    splatworks.reconstruct("vase", "runs/vase", **options | {"steps": 1})
    killed = []

    class Killer(logging.Handler):
        def emit(self, record):
            import ray

            if not killed and getattr(record, "progress", ("",))[0].endswith(": Training"):
                actors = ray._private.state.actors(job_id=ray.JobID.from_hex(ray.get_runtime_context().get_job_id()))
                killed.extend(actor["Pid"] for actor in actors.values() if actor["State"] == "ALIVE")
                for pid in killed:
                    os.kill(pid, signal.SIGKILL)

    monkeypatch.setattr(log, "handlers", [Killer()])
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = ["batch", "reconstruct", "vase", "empty", "bowl", "-o", "runs", "--overwrite", *flags]
    assert main([*command, "--cluster", cluster.address]) == 1
    told = capsys.readouterr().err
    assert "was lost. Trying" in told and "bowl: Training on" in told and "1 of 3 captures failed" in told
    assert Path("runs/vase/scene.ply").read_bytes() == Path("runs/bowl/scene.ply").read_bytes() == expected


def test_a_lone_video_of_a_batch_is_shared_by_windows_and_is_the_local_one(cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("splatworks.jobs.stabilize.course.WINDOW_SECONDS", 1.0)
    frames = [(seconds, grey[::2, ::2]) for seconds, grey in film(WALK, 60) + film(HELD, 10, seed=1)]
    source, options = write(tmp_path / "clip.mkv", frames), {"steps": 30, "max_splats": 1000, "device": "cpu"}
    local = splatworks.stabilize(source, tmp_path / "here.mkv", quality="draft", **options)
    assert [shot["windows"] for shot in local.report["shots"]] == [2, 1] and local.report["summary"]["scenes"]
    with caplog.at_level(logging.INFO, "splatworks"):
        done = splatworks.batch(
            "stabilize", [source], tmp_path / "out", cluster=cluster.address, quality="draft", **options
        )
    result = done.results[str(source)]
    assert result.video == tmp_path / "out" / "clip.mkv" and "clip: On the cluster" in caplog.text
    assert np.array_equal(lumas(result.video), lumas(local.video))
    assert result.report["seconds"].keys() == local.report["seconds"].keys()


def test_a_stream_goes_from_here_to_the_cluster_and_back(cluster, rig, local, tmp_path, monkeypatch):
    """The cluster gets a segment that is half written, and is interrupted when only later ones are finished."""
    change, driver, run, encoded = Encoder.change, os.getpid(), tmp_path / "run", []

    def changing(self, number, *arguments):
        encoded.append(number)
        if encoded == [1, 2]:
            raise KeyboardInterrupt
        return change(self, number, *arguments)

    @by_value
    def flow(*pictures):
        if os.getpid() != driver and any(f.f_locals.get("number") == 3 for f, _ in traceback.walk_stack(None)):
            time.sleep(120)
        return dis_flow(*pictures)

    def keep_segment(self, packets):
        keep(self, packets)
        if packets[0].frame == 8:
            raise KeyboardInterrupt

    keep = StreamFolder.keep_segment
    monkeypatch.setattr(StreamFolder, "keep_segment", keep_segment)
    monkeypatch.setattr(Encoder, "change", changing)
    for address in None, cluster.address:
        with pytest.raises(KeyboardInterrupt):
            splatworks.stream(rig, run, flow=flow, resume=True, cluster=address, **STREAM)
        assert splatworks.info(run)["frames"] == 2
    result = splatworks.stream(rig, run, flow=flow, resume=True, **STREAM)
    assert encoded == [1, 2, 2, 3, 13] and result.video.read_bytes() == local.video.read_bytes()
    assert not (run / "work").exists()


def test_a_stream_is_the_local_one_though_a_node_is_killed_midway(cluster, rig, local, tmp_path, caplog, capsys):
    """This comes last, as the node stays dead."""
    run, killed, node = tmp_path / "run", tmp_path / "killed", cluster.second.pid

    @by_value
    def flow(*pictures):
        if (run / "cameras").exists() and os.environ["OMP_NUM_THREADS"] == "2":
            killed.touch()
            os.kill(node, signal.SIGKILL)
            time.sleep(120)
        wait_for(lambda: killed.exists() or not (run / "cameras").exists())
        return dis_flow(*pictures)

    caplog.clear()
    with caplog.at_level(logging.INFO, "splatworks"):
        result = splatworks.stream(rig, run, flow=flow, cluster=cluster.address, **STREAM)
    assert cluster.second.wait(10) == -signal.SIGKILL and "was lost. Trying frames" in caplog.text
    assert result.video.read_bytes() == local.video.read_bytes() and result.psnr == local.psnr
    assert not capsys.readouterr().out  # Ray would tell of the node there
    assert caplog.text.count("Stopping before frame 14, where cam01.mp4 ended") == 1
    shown = [record.progress[:2] for record in caplog.records if hasattr(record, "progress")]
    assert ("Training the first frame", 0) in shown and any(name == "Encoding" and 0 < done < 1 for name, done in shown)
    assert result.report["seconds"].keys() == local.report["seconds"].keys()
    assert all(frame["seconds"] for frame in result.report["frames"])
