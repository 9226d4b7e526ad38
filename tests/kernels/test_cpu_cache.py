"""Compiled CPU kernels are kept outside the install folder, and compiled again only when they must be."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import splatworks

# Loads the smallest kernel. Compiling is left to a child, so a run that finds its kernels never imports Numba.
LOAD = """
import sys, torch
from splatworks.kernels.devices import CPU
print(CPU.pack(torch.tensor([2.0, 3.0])).sum().item(), "numba" in sys.modules)
"""
FOLDER = "from splatworks.kernels.cpu import cache; print(cache.folder())"


@pytest.fixture
def install(tmp_path):
    shutil.copytree(Path(splatworks.__file__).parent, tmp_path / "site" / "splatworks")
    return tmp_path / "site" / "splatworks"


def python(code, install, cache, **variables):
    variables |= {"PYTHONPATH": str(install.parent), "SPLATWORKS_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    child = subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child


def load(install, cache):
    """What the process said while it loaded and ran a kernel."""
    child = python(LOAD, install, cache)
    assert child.stdout.split() == ["5.0", "False"]
    return child.stderr


def test_a_read_only_install_compiles_once_and_again_if_the_file_is_damaged(install, tmp_path):
    paths = [install, *install.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    assert "Compiling kernels" in load(install, tmp_path / "cache")
    assert [install, *install.rglob("*")] == paths  # permissions alone would not stop root
    assert load(install, tmp_path / "cache") == ""

    (kernel,) = (tmp_path / "cache").glob("*/*")
    sound = kernel.read_bytes()
    kernel.write_bytes(damaged := sound[:100] + bytes([sound[100] ^ 1]) + sound[101:])
    assert "Compiling kernels" in load(install, tmp_path / "cache")
    assert kernel.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_costs_only_a_warning(install, tmp_path):
    (tmp_path / "file").touch()
    assert "Set SPLATWORKS_CACHE_DIR" in load(install, tmp_path / "file" / "cache")


def test_an_edited_formula_or_another_lane_width_gets_another_folder(install, tmp_path):
    def folder(lanes):
        return python(FOLDER, install, tmp_path, SPLATWORKS_LANES=lanes).stdout

    first = folder("8")
    assert folder("8") == first != folder("4")
    with (install / "kernels" / "formulas" / "adam.py").open("a") as file:
        file.write("BETA1 = 0.8\n")
    assert folder("8") != first
