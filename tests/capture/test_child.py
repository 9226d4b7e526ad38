"""run_child returns results, records and errors, stays clear of torch, and never outlives its parent."""

import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from splatworks.capture.child import run_child
from splatworks.errors import SplatworksError

WORKER = """
import ctypes, os, sys
from splatworks.errors import SplatworksError
from splatworks.progress import log, task

def echo(**arguments):
    print("noise")
    os.write(1, b"native noise")
    os.write(2, b"x" * 200_000)
    log.warning("100%% of %s", "café")
    with task("Matching", 2):
        return arguments

def threads():
    import cv2
    from splatworks.capture.child import child_threads
    return child_threads()._max_workers, cv2.getNumThreads(), os.environ["OMP_NUM_THREADS"]

def refuse():
    raise SplatworksError("a.jpg is blurred. Take it again.")

def crash():
    print("last words", file=sys.stderr, flush=True)
    os.kill(os.getpid(), 9)

def use_torch():
    import torch

def hang(pid_file):
    with open(pid_file, "w") as file:
        file.write(str(os.getpid()))
    ctypes.PyDLL(None).sleep(30)  # keeps the GIL
"""


@pytest.fixture(autouse=True)
def worker(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(WORKER, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)


def test_results_and_records_arrive(caplog, capfd):
    caplog.set_level(logging.INFO, "splatworks")
    result = run_child("worker", "echo", module=Path("é"), values=np.array([0.1, 1e-300]), big="x" * 300_000)
    assert result == {"module": "é", "values": [0.1, 1e-300], "big": "x" * 300_000}
    assert (caplog.records[0].levelname, caplog.messages[0]) == ("WARNING", "100% of café")
    assert [record.progress for record in caplog.records[1:]] == [("Matching", 0.0, None), ("Matching", 1.0, 0.0)]
    assert capfd.readouterr() == ("", "")


def test_the_pool_has_the_parents_cores_and_libraries_one(monkeypatch):
    monkeypatch.setattr("splatworks.capture.child.usable_cores", lambda: 3)
    assert run_child("worker", "threads") == [3, 1, "1"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("refuse", r"^a.jpg is blurred. Take it again.$"),
        ("crash", r"(?s)worker.crash stopped \(signal 9.*out of memory.*last words"),
        ("use_torch", "torch must not be imported"),
    ],
)
def test_failures_become_user_errors(function, message):
    with pytest.raises(SplatworksError, match=message):
        run_child("worker", function)


def test_the_current_directory_shadows_nothing(tmp_path, monkeypatch):
    here = tmp_path / "photos"
    here.mkdir()
    for name in "json", "statistics", "sitecustomize":
        (here / f"{name}.py").write_text("import os; os._exit(3)")
    monkeypatch.chdir(here)
    monkeypatch.syspath_prepend("")
    monkeypatch.setenv("PYTHONPATH", ".")
    assert run_child("statistics", "mean", data=[1, 2, 6]) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_the_child_ends_with_its_parent(tmp_path, how):
    def soon(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def ended():
        try:
            return Path(f"/proc/{pid_file.read_text()}/stat").read_text().rpartition(") ")[2][0] == "Z"
        except (FileNotFoundError, ProcessLookupError):
            return True

    pid_file = tmp_path / "pid"
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"from splatworks.capture.child import run_child; run_child('worker', 'hang', pid_file={str(pid_file)!r})"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, stderr=subprocess.DEVNULL) as parent:
        soon(lambda: pid_file.exists() and pid_file.read_text())
        assert not ended()
        parent.send_signal(getattr(signal, how))
        soon(ended)
