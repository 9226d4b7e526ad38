"""Commands tell what a path really is, and name the true cause when they refuse it."""

import json
import shutil

import numpy as np
import pytest
import signposts
import trimesh
from PIL import Image

import splatworks
from splatworks.cli import main
from splatworks.errors import SplatworksError
from splatworks.viewer.sources.opening import open_source


@pytest.fixture
def steady(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return signposts.write_steady_run(tmp_path / "steady.mp4", first=10)


def test_a_steady_run_stands_for_its_only_scene(steady):
    expected = splatworks.read_splats(steady / "scenes/000010.ply").means
    for source in steady, "steady.run/scenes/000010.ply":
        splatworks.convert(source, "x.ply", upright=True, overwrite=True)
        np.testing.assert_array_equal(splatworks.read_splats("x.ply").means, expected)
    signposts.write_report(steady, "stabilize", shots=[{"frames": "10:12"}, {"frames": "12:18"}])
    assert [file.stem for file in splatworks.render(steady, "pictures", device="cpu").files] == ["000010", "000011"]


@pytest.mark.parametrize("command", [splatworks.convert, splatworks.render])
def test_a_steady_run_without_exactly_one_scene_says_so(steady, command):
    shutil.copy(steady / "scenes/000010.ply", steady / "scenes/000014.ply")
    with pytest.raises(SplatworksError, match="2 scenes in scenes/"):
        command(steady, "x.spz")
    shutil.rmtree(steady / "scenes")
    with pytest.raises(SplatworksError, match="nothing in scenes/"):
        command(steady, "x.spz")


def test_an_interrupted_steady_run_is_unfinished(tmp_path):
    (tmp_path / "work").mkdir()
    np.savez(tmp_path / "work/start.npz")
    assert splatworks.info(tmp_path)["kind"] == "unfinished run"
    with pytest.raises(SplatworksError, match="--resume"):
        splatworks.convert(tmp_path, tmp_path / "x.spz")


def test_a_video_does_not_open_the_run_of_its_namesake(steady):
    assert open_source("steady.mp4").video.name == "steady.mp4"
    with pytest.raises(SplatworksError, match=r"run of steady\.mp4, not of steady\.mov"):
        open_source(shutil.copy("steady.mp4", "steady.mov"))


def test_negative_numbers_may_have_exponents(steady):
    command = "convert steady.run x.ply --translate -1e-1 0 -.5E1 --crop -1e3 -1.e3 -1e+3 1e3 1e3 1e3"
    assert main(command.split()) == 0
    before, after = (np.array(splatworks.info(path)["lowest"]) for path in (steady / "scenes/000010.ply", "x.ply"))
    np.testing.assert_allclose(after - before, (-0.1, 0, -5), atol=1e-5)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("convert nope x.spz", "nope does not exist"),
        ("convert nope x.spz --upright", "nope does not exist"),
        ("render nope -o out", "nope does not exist"),
        ("info nope", "nope does not exist"),
        ("render steady.run -o tour.gif", "no single .gif"),
        ("render steady.run -o pic.PNG", "no single .png"),
        ("render steady.run -o tour.avi", "no single .avi"),
        ("render steady.run -o folder.mp4 --overwrite", "is a folder"),
    ],
)
def test_the_cause_is_named_and_nothing_is_written(steady, tmp_path, capsys, command, cause):
    (tmp_path / "folder.mp4").mkdir()
    before = set(tmp_path.rglob("*"))
    assert main(command.split()) == 1
    assert cause in capsys.readouterr().err and set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["a.jpg", "a.PNG"])
def test_a_photo_is_a_photo(tmp_path, name):
    Image.new("RGB", (32, 16)).save(tmp_path / name)
    assert splatworks.info(tmp_path / name) == {"kind": "photo", "width": 32, "height": 16}


def test_a_glb_may_be_a_mesh(tmp_path, capsys):
    trimesh.creation.box((2, 4, 6)).export(tmp_path / "mesh.glb")
    assert main(["info", str(tmp_path / "mesh.glb"), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["kind"], facts["triangles"], facts["highest"]) == ("mesh", 12, [1, 2, 3])


def test_the_hint_after_ctrl_c_drops_overwrite(monkeypatch, capsys):
    def interrupted(**_):
        raise KeyboardInterrupt

    monkeypatch.setitem(vars(splatworks), "stabilize", interrupted)
    assert main(["stabilize", "a.mp4", "-o", "b.mp4", "--overwrite"]) == 130
    assert "--resume in place of --overwrite" in capsys.readouterr().err
