"""Axes, the order of harmonics and every code, against PlayCanvas's splat-transform in both directions.

`scripts/install-splat-transform.sh` installs it beside the tests' Python. It runs on the CPU, on local files.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from splat_samples import PRECISION, assert_alike, read, scene, written

TOOL = shutil.which("splat-transform", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}")
pytestmark = pytest.mark.skipif(TOOL is None, reason="needs splat-transform: run scripts/install-splat-transform.sh")


def transform(*arguments):
    done = subprocess.run([TOOL, "--gpu", "cpu", *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.compressed.ply", {}),
        ("a.splat", {}),
        ("a.spz", {}),
        ("a.spz", {"spz_version": 3}),
        ("a.sog", {}),
        ("a.glb", {}),
    ],
)
def test_it_reads_what_we_write(tmp_path, name, options):
    splats = replace(scene(), antialiased=True)
    written(tmp_path / name, splats, **options)
    transform(tmp_path / name, tmp_path / "theirs.ply")
    theirs = read(tmp_path / "theirs.ply")
    # It takes a .splat's zero to be 127.5, and the format's own viewer 128.
    assert_alike(theirs, splats, PRECISION[name] | ({"degrees": 2} if name == "a.splat" else {}))
    assert theirs.sh_degree == (0 if name == "a.splat" else 3)
    assert theirs.antialiased == (name not in ("a.splat", "a.glb"))


@pytest.mark.parametrize(
    ("name", "options", "coarser"),
    [
        ("a.compressed.ply", [], {"means": 2e-3}),
        ("a.spz", [], {"rest": 0.07}),
        ("a.spz", ["--spz-version", 3], {"rest": 0.07}),
        ("a.sog", ["--sog-version", 2], {"rest": 0.02}),
        ("meta.json", ["--sog-version", 3], {"rest": 0.02, "opacity": 0.005, "degrees": 1.3}),
        ("a.glb", [], {}),
    ],
)
def test_we_read_what_it_writes(tmp_path, name, options, coarser):
    written(tmp_path / "ours.ply", splats := scene(256))
    transform(*options, tmp_path / "ours.ply", tmp_path / name)
    assert_alike(again := read(tmp_path / name), splats, PRECISION[name] | coarser)
    assert again.sh_degree == 3
