"""Each command, through the command line, on a small capture."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import reference
import torch
from captures import write_capture
from PIL import Image

import splatworks
from splatworks.capture.datasets import open_dataset
from splatworks.capture.video import read_frames
from splatworks.cli import main

TRAINING = "--steps", 200, "--max-splats", 1500, "--holdout", 5


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_capture(tmp_path_factory.mktemp("capture"))


@pytest.fixture(scope="module")
def run(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["reconstruct", str(capture), "-o", str(folder), *map(str, TRAINING)]) == 0
    return folder


@pytest.fixture
def succeeds(capsys):
    """Runs a command, and returns what it printed."""

    def call(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in arguments else printed

    return call


@pytest.fixture
def fails(capsys):
    """Runs a command, and returns its one line of error."""

    def call(*arguments):
        capsys.readouterr()
        assert main([*map(str, arguments), "--quiet"]) == 1
        out, error = capsys.readouterr()
        assert not out and error.startswith("Error: ") and error.count("\n") == 1, error
        return error

    return call


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def over_white(photo):
    rgb, alpha = np.split(np.array(Image.open(photo)) / 255, [3], axis=2)
    return rgb * alpha + 1 - alpha


def in_fresh_process(*arguments, without=()):
    """Run a command where importing these modules fails."""
    code = f"import sys; sys.modules |= dict.fromkeys({without}); import splatworks.__main__"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_reconstruct_writes_a_run_folder(capture, run):
    cameras = {f"cameras/{name}.bin" for name in ("cameras", "images", "points3D")}
    assert set(contents(run)) == {"scene.ply", "report.json", "report.html", *cameras}
    report = json.loads((run / "report.json").read_text())
    assert [view["name"] for view in report["held_out"]["views"]] == ["00.png", "05.png"]
    assert report["held_out"]["psnr"] > 20
    assert report["summary"]["splats"] == len(splatworks.read_ply(run / "scene.ply"))
    assert report["sizes"] == {"scene.ply": (run / "scene.ply").stat().st_size}
    assert (report["settings"]["steps"], report["settings"]["max_splats"]) == (200, 1500)
    for ours, given in zip(*(open_dataset(f, need_images=False).photos for f in (run, capture)), strict=True):
        np.testing.assert_allclose(ours.cam_from_world, given.cam_from_world, atol=1e-12)


def test_demo(succeeds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = succeeds("demo", "--quality", "draft", "--steps", 150, "--json")
    assert result["psnr"] > 24 and len(result["report"]["held_out"]["views"]) == 4
    assert len(splatworks.read_ply(tmp_path / "splatworks-demo" / "scene.ply")) == result["splats"]


def test_evaluate_agrees_with_the_report_and_with_the_reference(succeeds, capture, run):
    scores = succeeds("evaluate", run / "scene.ply", capture, "--holdout", "00,05", "--json")
    reported = json.loads((run / "report.json").read_text())["held_out"]
    assert (scores["psnr"], scores["ssim"]) == pytest.approx((reported["psnr"], reported["ssim"]))

    photo = open_dataset(capture).photos[5]
    camera = splatworks.Camera(64, 48, *photo.lens.params, photo.cam_from_world)
    planes, alpha, _ = reference.render(splatworks.read_ply(run / "scene.ply"), camera)
    ours = (planes[..., :3] + 1 - alpha[..., None]).clamp(0, 1).permute(2, 0, 1)
    theirs = torch.tensor(over_white(photo.path)).permute(2, 0, 1)
    assert scores["views"][1]["psnr"] == pytest.approx(-10 * (ours - theirs).square().mean().log10().item(), abs=0.02)
    assert scores["views"][1]["ssim"] == pytest.approx(reference.ssim_map(ours, theirs).mean().item(), abs=1e-3)
    assert "Mean of 10: PSNR" in succeeds("evaluate", run, capture)


def test_render_needs_cameras_but_no_photos(succeeds, capture, run, tmp_path):
    shutil.copytree(capture / "sparse", tmp_path / "cameras" / "sparse")
    assert "Wrote 10 pictures" in succeeds("render", run, "--cameras", tmp_path / "cameras", "-o", tmp_path / "out")
    assert contents(tmp_path / "out").keys() == contents(capture / "images").keys()
    error = np.array(Image.open(tmp_path / "out" / "04.png")) / 255 - over_white(capture / "images" / "04.png")
    scored = splatworks.evaluate(run, capture, holdout="04")
    assert -10 * np.log10(np.square(error).mean()) == pytest.approx(scored.psnr, abs=0.05)


def test_a_fly_through(succeeds, run, tmp_path):
    succeeds("render", run, "-o", tmp_path / "tour.mp4", "--seconds", 0.2)
    frames = [frame.rgb() for frame in read_frames(tmp_path / "tour.mp4")]
    assert [frame.shape for frame in frames] == [(48, 64, 3)] * 6
    assert frames[0].std() > 10 and np.abs(frames[0].astype(int) - frames[3]).mean() > 3
    assert succeeds("info", tmp_path / "tour.mp4", "--json")["kind"] == "video"


def test_info(succeeds, capture, run):
    scene, folder, posed, photos = (
        succeeds("info", path, "--json") for path in (run / "scene.ply", run, capture, capture / "images")
    )
    assert (scene["kind"], scene["sh_degree"], scene["splats"]) == ("3DGS scene", 3, folder["splats"])
    assert (folder["kind"], folder["job"]) == ("run", "reconstruct")
    assert (posed["cameras"], posed["points"], posed["lenses"]) == (10, 800, {"PINHOLE 64 x 48": 10})
    assert photos == {"kind": "photos without poses", "photos": 10}
    assert "cameras: 10\n" in succeeds("info", capture)


def test_nothing_is_overwritten_unasked(succeeds, fails, capture, run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    (tmp_path / "pictures").mkdir()
    for name in "pictures/07.png", "tour.mp4", "run/notes.txt":
        (tmp_path / name).write_text("mine")
    commands = {
        "run/scene.ply": ("reconstruct", capture, "-o", tmp_path / "run", "--steps", 1),
        "pictures/07.png": ("render", run, "-o", tmp_path / "pictures"),
        "tour.mp4": ("render", run, "-o", tmp_path / "tour.mp4", "--seconds", 0.1),
    }
    for name, command in commands.items():
        before = contents(tmp_path)
        error = fails(*command)
        assert str(tmp_path / name) in error and "--overwrite" in error and contents(tmp_path) == before
        succeeds(*command, "--overwrite")
        assert contents(tmp_path)[name] != before[name]
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("reconstruct nowhere -o out", "nowhere"),
        ("reconstruct empty -o out", "empty"),
        ("reconstruct junk.mp4 -o out", "junk.mp4"),
        ("reconstruct junk.json -o out", "junk.json"),
        ("reconstruct CAPTURE -o junk.ply", "junk.ply"),
        ("reconstruct CAPTURE -o junk.ply/run", "junk.ply"),
        ("reconstruct CAPTURE -o out --steps 0", "--steps"),
        ("reconstruct CAPTURE -o out --sh-degree 4", "--sh-degree"),
        ("reconstruct CAPTURE -o out --holdout stranger", "stranger"),
        ("reconstruct CAPTURE -o out --holdout 1", "hold out fewer"),
        ("reconstruct CAPTURE -o out --resume --overwrite", "only one"),
        ("render nowhere.ply -o out.mp4", "nowhere.ply"),
        ("render junk.ply -o out.mp4", "junk.ply"),
        ("render RUN -o out --cameras empty", "empty"),
        ("render RUN -o out.mp4 --seconds nan", "nan"),
        ("evaluate empty CAPTURE", "scene.ply"),
        ("evaluate RUN nowhere", "nowhere"),
        ("evaluate RUN empty", "empty"),
        ("info nowhere", "nowhere"),
        ("info empty", "empty"),
        ("info junk.ply", "junk.ply"),
        ("info junk.mp4", "junk.mp4"),
    ],
)
def test_bad_input_gives_one_message_and_no_files(fails, capture, run, tmp_path, monkeypatch, command, named):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for suffix in "ply", "mp4", "json":
        (tmp_path / f"junk.{suffix}").write_text("junk")
    before = contents(tmp_path)
    assert named in fails(*({"CAPTURE": capture, "RUN": run}.get(word, word) for word in command.split()))
    assert contents(tmp_path) == before


def test_a_damaged_photo_is_left_out_with_a_warning(tmp_path, capsys):
    photo = write_capture(tmp_path) / "images" / "03.png"
    photo.write_bytes(photo.read_bytes()[:500])
    assert main(["reconstruct", str(tmp_path), "-o", str(tmp_path / "run"), "--steps", "1", "--quiet"]) == 0
    assert "03.png" in capsys.readouterr().err
    assert json.loads((tmp_path / "run" / "report.json").read_text())["capture"]["training_photos"] == 9


def test_ctrl_c_says_how_to_continue(monkeypatch, capsys):
    def interrupted(**_):
        raise KeyboardInterrupt

    monkeypatch.setitem(vars(splatworks), "demo", interrupted)
    assert main(["demo"]) == 130
    assert "--resume" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [("info", "nowhere"), ("demo", "--steps", "many"), ("dance",), ()])
def test_the_process_fails_without_a_traceback(arguments):
    child = in_fresh_process(*arguments)
    assert child.returncode in (1, 2) and "error: " in child.stderr.lower() and "Traceback" not in child.stderr


@pytest.mark.parametrize("arguments", [("--help",), ("reconstruct", "--help"), ("--version",)])
def test_help_imports_nothing_heavy(arguments):
    child = in_fresh_process(*arguments, without=("torch", "numpy", "numba", "av", "cv2", "pycolmap"))
    assert child.returncode == 0 and "splatworks" in child.stdout, child.stderr


def test_posed_photos_need_neither_av_nor_pycolmap(capture, run, tmp_path):
    for command in ("reconstruct", capture, "--steps", 2), ("render", run):
        child = in_fresh_process(*command, "-o", tmp_path / command[0], without=("av", "pycolmap", "pillow_heif"))
        assert child.returncode == 0, child.stderr
    assert (tmp_path / "reconstruct" / "scene.ply").exists() and len(contents(tmp_path / "render")) == 10
