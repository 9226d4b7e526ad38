"""`stream` on videos, and the other commands on its result."""

import json
import shutil

import numpy as np
import pytest
import stream_studio
from PIL import Image
from stream_studio import CIRCLING

import splatworks
from splatworks import SplatworksError, open_stream
from splatworks.capture.colmap import write_colmap
from splatworks.capture.datasets import open_dataset
from splatworks.capture.resample import Warp
from splatworks.capture.types import Lens
from splatworks.capture.video import read_frames
from splatworks.cli import main
from splatworks.formats.video import write_video
from splatworks.jobs.stream.encoder import Encoder

CAMERAS = stream_studio.cameras(9, 100, (96, 64))
BIG = stream_studio.Ball(0.8, (1.0, 0.6, 0.4), lambda frame: stream_studio.circling(frame) if frame < 3 else None)
OPTIONS = {"quality": "draft", "steps": 200, "max_splats": 2500, "segment": 4, "holdout": "cam04", "frames": "1:7"}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return stream_studio.write_capture(tmp_path_factory.mktemp("capture"), CAMERAS, [CIRCLING], 8)


@pytest.fixture(scope="module")
def run(capture, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["stream", str(capture), "-o", str(folder), "--device=cpu", *FLAGS]) == 0
    return folder


def printed(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


def test_the_run_folder(run, capsys):
    assert {path.name for path in run.iterdir()} == {"video.gsv", "cameras", "report.json", "report.html"}
    report, facts = json.loads((run / "report.json").read_text()), splatworks.info(run / "video.gsv")
    assert (facts["first_frame"], facts["frames"], facts["seek_points"], facts["state"]) == (1, 6, [1, 5], "finished")
    sizes = report["summary"]["first_model_bytes"] + sum(frame["bytes"] for frame in report["frames"])
    assert sizes + 20 == (run / "video.gsv").stat().st_size
    assert report["summary"]["colour_fitted_psnr"] >= report["summary"]["held_out_psnr"] > 22
    assert all(title in (run / "report.html").read_text() for title in ("Encoding time", "Moving pixels", "Confidence"))
    assert "seek_points: 1 5" in printed(capsys, "info", run / "video.gsv")


def test_rendered_frames_score_what_evaluate_and_the_report_say(capture, run, tmp_path, capsys):
    scores = json.loads(printed(capsys, "evaluate", run / "video.gsv", capture, "--holdout", "cam04", "--json"))
    assert scores == json.loads((run / "report.json").read_text())["held_out"]
    printed(capsys, "render", run / "video.gsv", "--cameras", capture, "-o", tmp_path, "--frames", "0:9:3")
    assert sorted(path.name for path in (tmp_path / "cam04").iterdir()) == ["000003.png", "000006.png"]
    truth = list(read_frames(capture / "cam04.mp4"))[6].rgb()
    error = np.square((np.array(Image.open(tmp_path / "cam04" / "000006.png"), float) - truth) / 255).mean()
    assert -10 * np.log10(error) == pytest.approx(scores["frames"][-1]["psnr"], abs=0.05)
    assert "moving pixels" in printed(capsys, "evaluate", run, capture, "--frames", "2:4")


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 6), ({"show": "motion", "seconds": 0.3}, 9), ({"show": "confidence", "frames": "::2"}, 3)],
)
def test_a_fly_through(run, tmp_path, options, count):
    splatworks.render(run, tmp_path / "tour.mp4", **options)
    frames = [frame.rgb() for frame in read_frames(tmp_path / "tour.mp4")]
    assert len(frames) == count and frames[-1].std() > 3


def test_frames_export_as_ply(run, tmp_path, capsys):
    printed(capsys, "convert", run / "video.gsv", tmp_path, "--frames", "3:5")
    exported, frame = splatworks.read_ply(tmp_path / "000004.ply"), open_stream(run / "video.gsv").frame(4)
    assert exported.means.equal(frame.splats.means) and exported.sh.equal(frame.splats.sh)
    with pytest.raises(SplatworksError, match="exists already"):
        splatworks.convert(run, tmp_path / "000003.ply", frames=3)


def test_a_resumed_run_ends_alike_and_never_saw_the_held_out_camera(capture, run, tmp_path, monkeypatch):
    source, output = shutil.copytree(capture, tmp_path / "capture"), tmp_path / "run"
    write_video(source / "cam04.mp4", [np.zeros((64, 96, 3), np.uint8)] * 8, fps=30)
    change = Encoder.change

    def interrupted(self, number, *arguments):
        if number == 4:
            raise KeyboardInterrupt
        return change(self, number, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "change", interrupted)
        assert main(["stream", str(source), "-o", str(output), "--device=cpu", *FLAGS]) == 130
    with (output / "video.gsv").open("ab") as file:
        file.write(b"half a packet")
    assert (splatworks.info(output)["frames"], splatworks.info(output)["state"]) == (3, "unfinished")
    with pytest.raises(SplatworksError, match="unfinished run"):
        splatworks.stream(source, output, **OPTIONS)
    with pytest.raises(SplatworksError, match="segment was 4, not 5"):
        splatworks.stream(source, output, resume=True, device="cpu", **OPTIONS | {"segment": 5})
    for _ in range(2):
        result = splatworks.stream(source, output, resume=True, device="cpu", **OPTIONS)
        assert result.video.read_bytes() == (run / "video.gsv").read_bytes()
        assert [frame["seconds"] is None for frame in result.report["frames"]] == [True] * 3 + [False] * 3


def test_a_damaged_stream_renders_up_to_the_damage(capture, run, tmp_path, caplog):
    data = bytearray((run / "video.gsv").read_bytes())
    data[open_stream(run / "video.gsv").entry(3).end - 9] ^= 1
    (tmp_path / "hurt.gsv").write_bytes(data)
    assert splatworks.render(tmp_path / "hurt.gsv", tmp_path / "tour.mp4", cameras=capture).pictures == 2
    assert "hurt.gsv is damaged after frame 2" in caplog.text


def test_distorted_lenses_and_mixed_sizes(capture, tmp_path):
    source = shutil.copytree(capture, tmp_path / "capture")
    photos = open_dataset(source, need_images=False).photos
    object.__setattr__(photos[1], "lens", Lens("SIMPLE_RADIAL", 96, 64, (CAMERAS[1].fx, 48, 32, 0.02)))
    write_colmap(source / "sparse" / "0", photos)
    larger = CAMERAS[2].resized(144, 96)
    write_video(source / "cam02.mp4", [stream_studio.picture(larger, [CIRCLING], i) for i in range(3)], fps=30)
    result = splatworks.stream(source, tmp_path / "run", **OPTIONS | {"frames": None, "holdout": None, "steps": 60})
    assert result.frames == 3 and result.psnr is None and open_stream(result.video).frame(2).motion.any()


def test_a_lens_for_each_camera_is_not_worked_out_again_in_every_frame(capture, tmp_path, monkeypatch):
    source, made, of = shutil.copytree(capture, tmp_path / "capture"), [], Warp.of
    photos = open_dataset(source, need_images=False).photos
    for index, photo in enumerate(photos):
        object.__setattr__(photo, "lens", Lens("SIMPLE_RADIAL", 96, 64, (CAMERAS[1].fx, 48, 32, 0.01 + index / 999)))
    write_colmap(source / "sparse" / "0", photos)
    monkeypatch.setattr(Warp, "of", lambda *given, **named: made.append(1) or of(*given, **named))
    splatworks.stream(source, tmp_path / "run", **OPTIONS | {"frames": ":2", "holdout": None, "steps": 5})
    assert len(photos) < len(made) <= 2 * len(photos)


def test_cut_outs_are_empty_around_the_subject_which_may_leave(tmp_path):
    for index, camera in enumerate(CAMERAS):
        (tmp_path / "capture" / f"cam{index:02}").mkdir(parents=True)
        for frame in range(4):
            pixels = stream_studio.picture(camera, [BIG], frame)
            alpha = (pixels != stream_studio.picture(camera, [], frame)).any(2) * np.uint8(255)
            Image.fromarray(np.dstack([pixels, alpha])).save(tmp_path / "capture" / f"cam{index:02}" / f"{frame}.png")
    stream_studio.write_calibration(tmp_path / "capture", CAMERAS)
    result = splatworks.stream(tmp_path / "capture", tmp_path / "run", **OPTIONS | {"frames": None, "segment": 3})
    # So small a capture scores from 19 to 25 dB, by the seed. Drawing nothing is the mark to beat.
    *present, gone = (frame["psnr"] for frame in result.report["held_out"]["frames"])
    cut_out = np.array(Image.open(tmp_path / "capture" / "cam04" / "0.png")) / 255
    nothing = -10 * np.log10(np.square((1 - cut_out[..., :3]) * cut_out[..., 3:]).mean())
    assert min(present) > nothing + 5 and gone > 40
    drawn = splatworks.render(result.video, tmp_path / "drawn", background="black", frames=2).files[4]
    assert np.array(Image.open(drawn))[:, :15].max() < 10


def test_lpips_is_given_for_each_frame_and_camera(capture, run, monkeypatch):
    monkeypatch.setattr("splatworks.jobs.evaluate.load_lpips", lambda *_: lambda ours, truth, _: float(truth.mean()))
    scores = splatworks.evaluate(run, capture, holdout="cam04", frames="2:4", lpips=True)
    means = [frame.rgb().mean() for frame in read_frames(capture / "cam04.mp4")][2:4]
    assert [frame.lpips for frame in scores.frames] == pytest.approx(means)
    assert scores.lpips == scores.views[0].lpips == pytest.approx(np.mean(means))


def test_what_cannot_be_built_or_scored_is_refused_before_encoding(capture, tmp_path):
    source = shutil.copytree(capture, tmp_path / "capture")
    (source / "masks").mkdir()
    Image.new("L", (96, 64)).save(source / "masks" / "cam04.png")
    with pytest.raises(SplatworksError, match="all-black masks"):
        splatworks.stream(source, tmp_path / "run", **OPTIONS)
    for video in source.glob("*.mp4"):
        write_video(video, [np.zeros((64, 96, 3), np.uint8)] * (1 if video.stem == "cam04" else 2), fps=30)
    with pytest.raises(SplatworksError, match="no frame 1 in common"):
        splatworks.stream(source, tmp_path / "run", **OPTIONS)
    with pytest.raises(SplatworksError, match=r"Frame 0 .* is blank.*--frames"):
        splatworks.stream(source, tmp_path / "run", **OPTIONS | {"frames": None})
    assert not (tmp_path / "run").exists()


def test_cameras_without_calibration_are_posed(tmp_path):
    for index, camera in enumerate(stream_studio.cameras(7, 60, (288, 192))):
        (tmp_path / "capture" / f"cam{index}").mkdir(parents=True)
        for frame in range(2):
            pixels = stream_studio.picture(camera, [CIRCLING], frame)
            Image.fromarray(pixels).save(tmp_path / "capture" / f"cam{index}" / f"{frame}.png")
    options = {"quality": "draft", "steps": 150, "max_splats": 3000, "downscale": 3, "holdout": "cam3"}
    result = splatworks.stream(tmp_path / "capture", tmp_path / "run", **options)
    assert result.psnr == splatworks.evaluate(result.video, tmp_path / "capture", holdout="cam3").psnr > 20


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("stream {capture} -o {run}", "exists already"),
        ("stream {capture}/cam00.mp4 -o new", "is not a folder"),
        ("stream {capture}/sparse -o new", "one video for each camera"),
        ("stream {capture} -o new --frames 20:30", "no frame 20"),
        ("stream {capture} -o new --frames 5:2", "names no frames"),
        ("stream {capture} -o new --frames 0:6:2", "skips frames"),
        ("stream {capture} -o new --segment 0", "--segment is 0"),
        ("stream {capture} -o new --holdout cam44", "cam44"),
        ("stream {capture} -o new --holdout 1", "at least 2"),
        ("render {run} -o new --frames 50:", "has the frames 1 to 6"),
        ("render missing.gsv -o new", "missing.gsv"),
        ("convert {run} new.ply", "can hold one frame"),
        ("convert {capture} new", "is not a stream"),
    ],
)
def test_bad_input_gives_one_message_and_no_files(capture, run, tmp_path, monkeypatch, capsys, command, named):
    monkeypatch.chdir(tmp_path)
    assert main([*(word.format(capture=capture, run=run) for word in command.split()), "--quiet"]) == 1
    assert named in capsys.readouterr().err and not any(tmp_path.iterdir())
