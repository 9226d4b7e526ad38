"""Whole runs on small videos, against true pictures from the poses that the run chose."""

import json
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from camera_path.filming import film, path, texture, with_subject
from footage.clips import click_after_flash, decoded, make, sound_packets, times
from PIL import Image
from stabilize.shaky import HELD, QUICK, WALK, border, lumas, psnr, shake, true_pictures, write

import splatworks
from splatworks import SplatworksError, stabilize
from splatworks.capture.camera_path import following, linking, tracking
from splatworks.cli import main
from splatworks.formats.video_pictures import upright
from splatworks.geometry.camera import Camera
from splatworks.jobs.stabilize import course, shots, training, units
from splatworks.jobs.stabilize.screen import as_shown
from splatworks.jobs.stabilize.smoothing import nudged
from splatworks.training import loop
from splatworks.viewer.sources.live import Live
from splatworks.viewer.sources.opening import open_source


@cache
def walk():
    return film(WALK, 40)


def models(result):
    return [stretch["model"] for stretch in result.report["stretches"]]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("walk") / "<b>shaky & é.mp4", walk())


@pytest.fixture(scope="module")
def result(source):
    return stabilize(source, source.with_name("steady.mp4"), compare=True, **QUICK)


def test_a_walk_is_filmed_again_from_a_steady_path_with_real_borders(source, result):
    steady, true = lumas(result.video), true_pictures(result, WALK)
    assert models(result) == ["3d"]
    assert shake(steady).max() < shake(lumas(source)).mean() / 4
    assert psnr(steady, true) > 32 and psnr(border(steady), border(true)) > 28
    assert psnr(lumas(source), true) < 20


def test_the_run_folder(source, result):
    names = {path.relative_to(result.folder).as_posix() for path in result.folder.rglob("*") if path.is_file()}
    assert {name for name in names if not name.startswith("cameras/")} == {
        "report.json", "report.html", "path.npz", "comparison.mp4", "scenes/000000.ply",
    }  # fmt: skip
    assert result.folder == source.with_name("steady.run") and lumas(result.comparison).shape == (40, 144, 512)
    page = (result.folder / "report.html").read_text()
    assert "&lt;b&gt;shaky" in page and "<b>" not in page and page.count("<svg") == 7
    assert result.report["summary"]["shake_after"] < result.report["summary"]["shake_before"] / 4
    assert splatworks.info(result.folder / "cameras")["cameras"] == 40


def test_the_splats_alone_can_be_the_picture(source, tmp_path, capsys):
    options = "--picture splats --steps 300 --max-splats 8000 --device cpu --frames 0:30 --json"
    assert main(["stabilize", str(source), "-o", str(tmp_path / "out.mkv"), *options.split()]) == 0
    printed = json.loads(capsys.readouterr().out)
    result = splatworks.jobs.stabilize.Stabilized(**printed | {"folder": tmp_path / "out.run"})
    assert psnr(lumas(result.video), true_pictures(result, WALK)) > 25


def test_a_clip_that_is_stored_on_its_side_is_rendered_and_viewed_upright(tmp_path):
    source = write(tmp_path / "in.mp4", [(time, np.rot90(grey)) for time, grey in walk()[:20]], rotation=-90)
    with (live := Live(None)).listening():
        result = stabilize(source, tmp_path / "out.mp4", **QUICK)
    drawn = np.array(Image.open(splatworks.render(result.folder, tmp_path / "drawn", device="cpu").files[10]))
    assert psnr(drawn[..., 1], walk()[10][1]) > 22
    during, after = live.at(0), open_source(result.folder).at(0)
    assert min(during.stage.up @ (0, -1, 0), after.stage.up @ (0, -1, 0)) > 0.99
    assert all(camera.width > camera.height for camera in (*during.cameras.values(), *after.riders.values()))


@pytest.mark.parametrize("turn", [(1, 0, 0, 0, 1), (0, 1, 0, -1, 0), (-1, 0, 0, 0, -1), (0, -1, 0, 1, 0)])
def test_a_shown_camera_sees_a_point_where_a_player_shows_it(turn):
    camera, picture = Camera(40, 30, 25, 50, 17, 13), np.zeros((30, 80))
    picture[23, 54] = 1  # with pixels twice as wide as they are high
    point = np.array([(54.5 / 2 - 17) / 25, (23.5 - 13) / 50, 1])
    shown = as_shown(camera, SimpleNamespace(display_matrix=turn, pixel_aspect=2.0))
    assert (shown.height, shown.width) == upright(picture, turn).shape
    assert shown.project(point)[0] == pytest.approx(np.argwhere(upright(picture, turn))[0, ::-1] + 0.5)


def test_what_moves_is_kept_whole_and_does_not_steer(tmp_path):
    frames = with_subject(walk(), lambda time: (60 + 40 * time, 30 + 5 * np.sin(9 * time)), (70, 90))
    result = stabilize(write(tmp_path / "in.mp4", frames), tmp_path / "out.mp4", **QUICK)
    steady, card = lumas(result.video), texture(9)[10:80, 10:60].clip(0, 255).astype(np.uint8)
    assert min(cv2.matchTemplate(frame, card, cv2.TM_CCOEFF_NORMED).max() for frame in steady) > 0.9
    assert psnr(steady[..., 210:], true_pictures(result, WALK)[..., 210:]) > 28


def test_a_mask_says_what_not_to_steady_on(tmp_path):
    frames = with_subject(
        film(HELD, 24), lambda time: (-8, -8), (190, 160)
    )  # fixed to the camera, and most of the view
    mask = np.full((288, 512), 255, np.uint8)
    mask[:, :375] = 0
    Image.fromarray(mask).save(tmp_path / "mask.png")
    write(tmp_path / "mask.mp4", [(0, mask)] * 24)
    source = write(tmp_path / "in.mp4", frames)
    for name in "mask.png", "mask.mp4":
        result = stabilize(source, tmp_path / "out.mp4", mask=tmp_path / name, overwrite=True, **QUICK)
        assert shake(lumas(result.video)[..., 205:]).mean() < shake(lumas(source)[..., 205:]).mean() / 3


def test_fills_follow_a_change_of_exposure(tmp_path):
    gains = 1 + 0.25 * np.sin(np.arange(30) * 0.7)
    frames = [(t, (0.7 * gain * grey).astype(np.uint8)) for (t, grey), gain in zip(film(HELD, 30), gains, strict=True)]
    result = stabilize(write(tmp_path / "in.mp4", frames), tmp_path / "out.mp4", smoothness="tripod", **QUICK)
    true = 0.7 * gains[:, None, None] * true_pictures(result, HELD)
    assert models(result) == ["rotation"] and not result.report["summary"]["scenes"]
    assert psnr(border(lumas(result.video)), border(true)) > 32


def test_a_steady_video_stays_as_it_is(tmp_path):
    frames = with_subject(film(path(shake=0, bob=0), 16), lambda time: (200 + 90 * time, 40), (40, 50))
    source = write(tmp_path / "in.mp4", frames)
    assert psnr(lumas(stabilize(source, tmp_path / "out.mp4", **QUICK).video), lumas(source)) > 40


def test_blank_frames_and_a_cut_add_no_shake_and_no_ghost(tmp_path, caplog):
    frames = film(HELD, 30) + film(HELD, 20, seed=3)
    frames[14:17] = [(0, np.full((144, 256), 20, np.uint8))] * 3
    source = write(tmp_path / "in.mp4", frames)
    result = stabilize(source, tmp_path / "out.mp4", **QUICK)
    steady, shaky = lumas(result.video), lumas(source)
    assert [shot["frames"] for shot in result.report["shots"]] == ["0:30", "30:50"] and "Frames 14:17" in caplog.text
    assert np.ptp(steady[14:17]) < 8
    for part in np.s_[:14], np.s_[17:30], np.s_[30:]:
        assert shake(steady[part]).max() < shake(shaky[part]).min() / 3


def test_wrong_poses_never_make_it_shakier(tmp_path, monkeypatch, caplog):
    follow, noise = shots.follow_camera, 0.01 * np.random.default_rng(0).normal(size=(20, 6))

    def confused(*arguments, **options):
        for shot in follow(*arguments, **options):
            yield replace(shot, world_from_cam=nudged(shot.world_from_cam, noise, shot.depths))

    monkeypatch.setattr(shots, "follow_camera", confused)
    source = write(tmp_path / "in.mp4", film(HELD, 20))
    result = stabilize(source, tmp_path / "out.mp4", **QUICK)
    assert models(result) == ["untouched"] and "Frames 0:20 are left as they were" in caplog.text
    assert psnr(lumas(result.video), lumas(source)) > 40


def test_each_shots_black_bars_and_subtitles_stay_put(tmp_path):
    boxed = [(t, np.pad(grey, ((16, 16), (6, 0)), constant_values=10)) for t, grey in film(HELD, 20)]
    for _, grey in boxed[5:15]:
        cv2.putText(grey, "A few words", (80, 172), cv2.FONT_HERSHEY_SIMPLEX, 0.4, 255)
    full = [(t, cv2.resize(grey, (262, 176))) for t, grey in film(HELD, 18, seed=3)]
    source = write(tmp_path / "in.mp4", boxed + full)
    result = stabilize(source, tmp_path / "out.mp4", **QUICK)
    steady, shaky = lumas(result.video), lumas(source)
    assert [shot["size"] for shot in result.report["shots"]] == ["256 x 144", "262 x 176"]
    for bar in np.s_[:20, :14], np.s_[:20, -14:], np.s_[:20, :, :4]:
        assert psnr(steady[bar], shaky[bar]) > 38
    assert psnr(steady[:20, 16:-16, 6:], true_pictures(result, HELD)[:20]) > 31


def test_windows_join_unseen_and_an_interrupted_run_ends_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(course, "WINDOW_SECONDS", 1.0)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0.1)
    source, options = write(tmp_path / "in.mp4", film(WALK, 60)), QUICK | {"steps": 80}
    whole = stabilize(source, tmp_path / "whole.mp4", **options)
    steady, true = lumas(whole.video), true_pictures(whole, WALK)
    assert whole.report["summary"]["scenes"] == 2
    assert shake(steady[26:34]) < 1.5 * shake(steady).mean() and psnr(steady[26:34], true[26:34]) > 31

    def interrupt(owner, name, calls):
        function, counts = getattr(owner, name), iter(range(calls))

        def interrupted(*arguments, **keywords):
            if next(counts, None) is None:
                raise KeyboardInterrupt
            return function(*arguments, **keywords)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, interrupted)
            stabilize(source, tmp_path / "out.mp4", resume=True, **options)

    interrupt(training._StaticTrainer, "take_step", 150)
    with pytest.raises(SplatworksError, match="unfinished run"):
        stabilize(source, tmp_path / "out.mp4", **options)
    with pytest.raises(SplatworksError, match="steps was 80, not 120"):
        stabilize(source, tmp_path / "out.mp4", resume=True, **QUICK)
    interrupt(units, "write_part", 1)
    for _ in range(2):
        assert np.array_equal(lumas(stabilize(source, tmp_path / "out.mp4", resume=True, **options).video), steady)


def test_neither_the_threads_nor_a_kill_while_tracking_change_a_byte(tmp_path, monkeypatch, request):
    for name, value in ("STRETCH", 10), ("OVERLAP", 3), ("_CALIBRATING", 1):
        monkeypatch.setattr(following, name, value)
    monkeypatch.setattr(linking, "BOOKMARK_EVERY", 8)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    source, options = write(tmp_path / "in.mp4", walk()), QUICK | {"steps": 30, "frames": "2:24"}
    torch.set_num_threads(1)
    whole = stabilize(source, tmp_path / "whole.mp4", **options)
    torch.set_num_threads(3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(following, "join", lambda *_: 1 / 0)
        stabilize(source, tmp_path / "out.mp4", **options)
    advance, tracked = tracking.Tracker.advance, []
    monkeypatch.setattr(tracking.Tracker, "advance", lambda *arguments: tracked.append(advance(*arguments)))
    resumed = stabilize(source, tmp_path / "out.mp4", resume=True, **options)
    assert len(tracked) == 5 and not (resumed.folder / "work").exists()
    assert resumed.video.read_bytes() == whole.video.read_bytes()


def test_a_phones_clip_keeps_its_stamps_turn_depth_colours_and_sound(tmp_path):
    ticks = (3000 + np.cumsum([0, *np.random.default_rng(0).choice([200, 200, 500], 12)])).tolist()
    source = make(
        tmp_path / "in.MOV", codec="libx265", layout="yuv420p10le", base=Fraction(1, 6000), ticks=ticks, flash=6,
        sounds=[("aac", "stereo")], prepare=lambda _, stream: stream.set_display_rotation(-90),
        color_trc=18, color_primaries=9, colorspace=9,
    )  # fmt: skip
    video = stabilize(source, tmp_path / "out.mov", **QUICK).video
    before, after = decoded(source)[0], decoded(video)[0]
    for name in "rotation", "color_trc", "color_primaries", "colorspace", "width", "height":
        assert getattr(after, name) == getattr(before, name)
    assert after.format.name == "yuv420p10le" and after.rotation == -90
    assert times(video) == times(source) and sound_packets(video) == sound_packets(source)
    assert click_after_flash(video) == pytest.approx(click_after_flash(source), abs=1e-3)
    means = [np.array([f.to_ndarray(format="rgb24").mean((0, 1)) for f in decoded(each)]) for each in (source, video)]
    assert means[1] == pytest.approx(means[0], abs=3)


@pytest.mark.parametrize(("count", "size"), [(1, (64, 48)), (2, (64, 48)), (3, (8, 2)), (9, (16, 16))])
@pytest.mark.parametrize("picture", ["source", "splats"])
def test_the_shortest_and_smallest_clips_pass(tmp_path, count, size, picture):
    source = make(tmp_path / "in.mp4", count, size=size, ticks=range(count + 1))
    result = stabilize(source, tmp_path / "out.mp4", picture=picture, **QUICK | {"steps": 10})
    assert lumas(result.video).shape == (count, *size[::-1])


def test_an_odd_size_can_be_compared(tmp_path):
    source = make(tmp_path / "in.webm", 3, codec="libvpx-vp9", size=(33, 25))
    assert lumas(stabilize(source, tmp_path / "out.mp4", compare=True, **QUICK).comparison).shape == (3, 26, 66)


def test_bad_input_is_refused_and_loses_nothing(source, result, tmp_path):
    kept, fresh = result.video.read_bytes(), tmp_path / "out.mp4"
    for message, output, options in [
        ("exists already", result.video, {}),
        ("exists already", result.video.with_suffix(".mov"), {}),  # it would share the run folder
        ("output was steady.mp4", result.video.with_suffix(".mov"), {"resume": True, **QUICK}),
        ("both an input and the output", source, {"overwrite": True}),
        (r"\.mp4", tmp_path / "out.gif", {}),
        ("has 40 frames", fresh, {"frames": "50:60"}),
        ("skips frames", fresh, {"frames": "0:40:2"}),
        ("no picture", fresh, {"picture": "oil"}),
        ("ends after 3 frames", fresh, {"mask": write(tmp_path / "short.mp4", walk()[:3])}),
        ("another shape", fresh, {"mask": write(tmp_path / "short.mov", [(t, g.T.copy()) for t, g in walk()])}),
        ("in the output's run folder", result.video, {"mask": result.comparison, "overwrite": True}),
        ("absent.png", fresh, {"mask": tmp_path / "absent.png"}),
    ]:
        with pytest.raises(SplatworksError, match=message):
            stabilize(source, output, **options)
    assert result.video.read_bytes() == kept and {path.stem for path in tmp_path.iterdir()} == {"short"}
