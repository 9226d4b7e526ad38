"""One setting, or a container's quota, limits every library's threads."""

import os
import subprocess
import sys

import pytest
import torch

from splatworks import cores


@pytest.mark.parametrize(
    ("variable", "quota", "allowed"),
    [
        ("3", "max 100000", 3),
        ("4,2", "100000 100000", 4),
        ("", "150000 100000\n", 2),
        ("0", "max 100000\n", None),
    ],
)
def test_the_variable_comes_before_the_quota(tmp_path, monkeypatch, variable, quota, allowed):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(cores, "_CONTAINER_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert cores.allowed_cores() == allowed


def test_torch_has_the_last_word(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    assert cores.usable_cores() == 7


def test_opencv_follows_the_variable():
    code = (
        "from splatworks.cores import *; tune_libraries(); import cv2, sys; "
        "print(usable_cores(), cv2.getNumThreads(), 'torch' in sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name not in cores.thread_limits(1)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment | {"OMP_NUM_THREADS": "1"})
    assert printed.split() == [b"1", b"1", b"False"]
