"""The convert command, and other commands on what it writes."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from splat_samples import EXACT, NAMES, PRECISION, assert_alike, read, scene, written

from splatworks import convert, info, open_stream
from splatworks.cli import main
from splatworks.errors import SplatworksError
from splatworks.formats import splat_values
from splatworks.geometry.paths import orbit
from splatworks.geometry.splats import SplatArrays
from splatworks.kernels.devices import CPU
from splatworks.runs.scenes import WHITE, open_scene

TESTS = Path(__file__).parents[1]
SAGS, GSV = TESTS / "sags" / "version-1.sags", TESTS / "stream" / "version-1.gsv"


@pytest.fixture
def source(tmp_path):
    written(tmp_path / "scene.ply", scene())
    return tmp_path / "scene.ply"


def pictures(first, second, new_from_old=None):
    """Of two files, from a camera that moves as the scene did."""
    first, second = open_scene(first, CPU), open_scene(second, CPU)
    camera = moved = orbit(first.means + first.origin, 7, width=64, height=64)[2]
    if new_from_old is not None:
        scale = np.linalg.norm(new_from_old[:3, 0])
        pose = np.diag([scale, scale, scale, 1]) @ camera.cam_from_world @ np.linalg.inv(new_from_old)
        moved = replace(camera, cam_from_world=pose)
    before = first.draw(camera, WHITE)
    assert before.std() > 0.02
    return before, second.draw(moved, WHITE)


@pytest.mark.parametrize("name", NAMES)
def test_every_format_is_described_and_drawn(source, tmp_path, capsys, name):
    output = tmp_path / name
    assert main(["convert", str(source), str(output), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["files"], result["splats"], len(result["losses"])) == ([str(output)], 600, name == "a.splat")
    assert info(output)["splats"] == 600 and info(output)["lowest"] == pytest.approx(info(source)["lowest"], abs=1e-3)
    before, after = pictures(source, output)
    assert np.abs(after - before).mean() < (0.06 if name == "a.splat" else 0.003)


@pytest.mark.parametrize("name", ["a.ply", "a.glb"])
def test_a_moved_scene_looks_the_same_from_the_moved_camera(source, tmp_path, name):
    options = "--rotate -30 70 110 --scale 2.5 --translate 1 -2 3"
    assert main(["convert", str(source), str(tmp_path / name), *options.split()]) == 0
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = 2.5 * Rotation.from_euler("xyz", [-30, 70, 110], True).as_matrix(), (1, -2, 3)
    np.testing.assert_allclose(*pictures(source, tmp_path / name, matrix), atol=3e-3)


@pytest.mark.parametrize("name", NAMES)
def test_a_ply_made_block_by_block_is_that_of_the_whole_scene(tmp_path, monkeypatch, name):
    monkeypatch.setattr(splat_values, "BLOCK", 256)
    written(tmp_path / name, replace(scene(), antialiased=True, surfels=True, origin=np.array([5e6, 0, 0])))
    assert convert(tmp_path / name, tmp_path / "blocks.ply").splats == 600
    written(tmp_path / "whole.ply", read(tmp_path / name))
    assert (tmp_path / "blocks.ply").read_bytes() == (tmp_path / "whole.ply").read_bytes()


def test_a_late_invalid_splat_is_left_out_and_told_once(source, tmp_path, monkeypatch):
    monkeypatch.setattr(splat_values, "BLOCK", 256)
    source.write_bytes(source.read_bytes()[:-4] + np.float32(np.nan).tobytes())
    (said,) = convert(source, tmp_path / "a.ply").losses
    assert "left out 1 of 600" in said and info(source)["splats"] == 599
    assert_alike(read(tmp_path / "a.ply"), scene()[:599], EXACT)
    assert len(list(tmp_path.iterdir())) == 2


def test_describing_and_copying_a_ply_never_hold_the_scene(tmp_path, monkeypatch):
    monkeypatch.setattr(splat_values, "BLOCK", 256)
    written(path := tmp_path / "a.ply", scene(1000))
    sizes, empty = [], SplatArrays.empty
    monkeypatch.setattr(SplatArrays, "empty", lambda count, bases: sizes.append(count) or empty(count, bases))
    assert info(path)["splats"] == convert(path, tmp_path / "b.ply").splats == 1000
    assert max(sizes) == 256 and sum(sizes) == 2000


def test_the_crop_is_in_the_sources_frame_and_a_far_scene_can_be_brought_home(tmp_path):
    splats, origin = scene(), np.array([512345.25, -5412345.5, 321])
    written(tmp_path / "far.ply", replace(splats, origin=origin))
    box = np.array([[0, 1, -2], [1.5, 2, 0]])
    convert(tmp_path / "far.ply", tmp_path / "a.ply", crop=(box + origin).ravel(), translate=-origin, sh_degree=1)
    result = read(tmp_path / "a.ply")
    assert result.sh_degree == 1 and not result.origin.any()
    assert_alike(result, splats[((splats.means > box[0]) & (splats.means < box[1])).all(1)], EXACT)


def test_a_shift_goes_into_the_positions_that_other_viewers_see(source, tmp_path):
    convert(source, tmp_path / "a.ply", translate=(1000, 0, 0))
    np.testing.assert_allclose(read(tmp_path / "a.ply").means - (1000, 0, 0), scene().means, rtol=0, atol=1e-4)


def test_a_run_stands_upright_by_its_cameras(source, tmp_path):
    lines = []
    for n, camera in enumerate(orbit(scene().means, 6, up=(0, 0, 1), width=64, height=64), 1):
        turn, shift = Rotation.from_matrix(camera.cam_from_world[:3, :3]), camera.cam_from_world[:3, 3]
        lines.append(" ".join(map(str, [n, *turn.as_quat()[[3, 0, 1, 2]], *shift, 1, f"{n}.png\n\n"])))
    (tmp_path / "cameras").mkdir()
    for name, text in {"cameras": "1 PINHOLE 64 64 50 50 32 32", "images": "".join(lines), "points3D": ""}.items():
        (tmp_path / "cameras" / f"{name}.txt").write_text(text)
    convert(tmp_path, tmp_path / "a.gltf", upright=True)
    bounds = json.loads((tmp_path / "a.gltf").read_text())["accessors"][0]
    assert (bounds["min"][1], bounds["max"][1]) == pytest.approx((-3, 1), abs=0.03)  # what was z


def test_a_compact_scene_becomes_plain_splats_but_a_run_gives_its_ply(source, tmp_path):
    result = convert(shutil.copy(SAGS, tmp_path / "scene.sags"), tmp_path / "a.glb")
    before, after = pictures(SAGS, tmp_path / "a.glb")
    assert np.abs(after - before).mean() < 0.2 * np.abs(1 - before).mean() and "approximate" in result.losses[0]
    convert(tmp_path, tmp_path / "a.ply")
    assert (tmp_path / "a.ply").read_bytes() == source.read_bytes()


def test_frames_go_to_any_format_and_each_loss_is_told_once(tmp_path):
    stream = open_stream(GSV)
    result, last = convert(GSV, tmp_path, format="splat"), stream.numbers[-1]
    assert [file.name for file in result.files] == [f"{number:06d}.splat" for number in stream.numbers]
    assert sum("view-dependent" in line for line in result.losses) == 1
    convert(GSV, tmp_path / "one.glb", frames=last)
    wanted, found = stream.frame(last).splats.as_arrays(), read(tmp_path / "one.glb")
    np.testing.assert_allclose(found.means + found.origin, wanted.means + wanted.origin, rtol=0, atol=1e-3)
    np.testing.assert_allclose(found.sh, wanted.sh, atol=1e-5)


@pytest.mark.parametrize(("name", "there"), [("a.spz", "a.spz"), ("a.gltf", "a.bin"), ("meta.json", "quats.webp")])
def test_nothing_is_overwritten_unasked(source, tmp_path, name, there):
    (tmp_path / there).write_text("mine")
    with pytest.raises(SplatworksError, match=f"{there} exists already"):
        convert(source, tmp_path / name)
    assert (tmp_path / there).read_text() == "mine"
    convert(source, tmp_path / name, overwrite=True)
    assert_alike(read(tmp_path / name), scene(), PRECISION[name])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.obj", {}, "not named as a scene"),
        ("a.ksplat", {}, "KSPLAT"),
        ("a.spz", {"crop": [9, 9, 9, 10, 10, 10]}, "holds no splats. Choose a box within -0.99"),
        ("a.spz", {"crop": [1, 0, 0, 0, 1, 1]}, "no box"),
        ("a.spz", {"rotate": [1, 2]}, "3 finite numbers"),
        ("a.spz", {"translate": [1, 2, np.nan]}, "3 finite numbers"),
        ("a.spz", {"scale": -1}, "--scale"),
        ("a.spz", {"sh_degree": 4}, "--sh-degree"),
        ("a.spz", {"spz_version": 2}, "version 2"),
        ("a.spz", {"spz_axes": "up"}, "axes"),
        ("a.spz", {"frames": 0}, "for streams"),
        ("a.spz", {"upright": True}, "not in a run folder"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(source, tmp_path, name, options, cause):
    with pytest.raises(SplatworksError, match=cause):
        convert(source, tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == [source]


def test_converting_does_not_load_torch(source, tmp_path):
    code = """import sys, splatworks
for old, new in zip(sys.argv[1:], sys.argv[2:]):
    splatworks.convert(old, new, rotate=(10, 0, 0))
sys.exit("torch" in sys.modules)"""
    subprocess.run([sys.executable, "-c", code, source, *(tmp_path / name for name in NAMES)], check=True)
