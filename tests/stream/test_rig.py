"""Finding several cameras' footage and calibration, and reading their frames in step."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import stream_studio
from capture.test_video import write
from PIL import Image
from untidy import litter, on_disk, save

from splatworks import SplatworksError
from splatworks.capture.colmap import write_colmap
from splatworks.capture.recordings import Playback
from splatworks.capture.rig import calibration, open_rig
from splatworks.formats.video import ENCODER_OPTIONS, write_video
from splatworks.formats.video_track import Track
from splatworks.runs.settings import frame_range

CAMERAS = stream_studio.cameras(3, 60, (64, 48))
NAMES = ["cam00", "cam01", "cam02"]


def film(folder, name, frames=6, fps=30, size=(64, 48)):
    """A video whose grey tells the time: 20 levels for each thirtieth of a second."""
    pictures = (np.full((*size[::-1], 3), round(600 * i / fps), np.uint8) for i in range(frames))
    write_video(folder / f"{name}.mp4", pictures, fps=fps)


def ticks(rig, frames=None):
    found = rig.take(list(rig.recordings), frame_range(frames)).frames()
    return {number: [round(picture.rgb.mean() / 20) for picture in pictures] for number, pictures in found}


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        film(tmp_path, name)
    stream_studio.write_calibration(tmp_path, CAMERAS)
    return tmp_path


def test_frames_come_in_step(folder, caplog):
    assert ticks(open_rig(folder)) == {i: [i] * 3 for i in range(6)} and not caplog.text
    assert ticks(open_rig(folder), "1:5:2") == {1: [1] * 3, 3: [3] * 3}


def test_a_short_video_ends_the_stream_and_is_named(folder, caplog):
    film(folder, "cam01", frames=4)
    assert len(ticks(open_rig(folder))) == 4 and "cam01.mp4 ended" in caplog.text


def test_a_take_seeks_and_gives_the_pictures_of_an_unbroken_reading(folder, monkeypatch):
    monkeypatch.setitem(ENCODER_OPTIONS["libx264"]["standard"], "g", "8")
    for name, fps in zip(NAMES, (30, 45, 30), strict=True):
        pictures = (stream_studio.picture(CAMERAS[0], [stream_studio.CIRCLING], i) for i in range(3 * fps))
        write_video(folder / f"{name}.mp4", pictures, fps=fps)
    take = open_rig(folder, offsets="cam02=0.2").take(NAMES, range(3, 1000))
    unbroken, decoded, decode = dict(take.frames()), [], Track.decode
    assert list(unbroken) == list(take.numbers) == list(range(3, 84))
    monkeypatch.setattr(Track, "decode", lambda *given: (decoded.append(1) or frame for frame in decode(*given)))
    for start in 3, 4, 41, 83:
        decoded.clear()
        number, pictures = next(take.frames(start))
        assert number == start and len(decoded) <= 3 * 12
        np.testing.assert_array_equal([p.rgb for p in pictures], [p.rgb for p in unbroken[start]])


def test_a_video_with_more_frames_than_its_rate_says_is_read_far_enough(folder):
    film(folder, "cam01", frames=24, fps=120)
    slow = replace(open_rig(folder).recordings["cam01"], rate=Fraction(10))
    playback = Playback(slow, Fraction(30), 0.0, 5)
    assert [round(picture.rgb.mean() / 20) for picture in playback.pictures(range(playback.stop))] == [0, 1, 2, 3, 4]


def test_a_faster_camera_gives_its_nearest_frames(folder, caplog):
    film(folder, "cam02", frames=12, fps=60)
    assert ticks(open_rig(folder)) == {i: [i] * 3 for i in range(6)} and "cam02 (60)" in caplog.text
    assert ticks(open_rig(folder, fps=10)) == {0: [0] * 3, 1: [3] * 3}


@pytest.mark.parametrize("offsets", ["cam01=0.07, cam02=-0.033", {"cam00": 1 / 30, "cam01": 0.1}])
def test_offsets_shift_cameras(folder, offsets):
    assert ticks(open_rig(folder, offsets=offsets)) == {i: [i + 1, i + 3, i] for i in range(3)}


@pytest.mark.parametrize("offsets", ["cam09=1", "cam01", "cam01=soon", "cam01=nan", "cam01=0,1"])
def test_bad_offsets_are_named(folder, offsets):
    with pytest.raises(SplatworksError, match="Cannot use the offset"):
        open_rig(folder, offsets=offsets)


def test_folders_of_frames_are_read_by_number(tmp_path):
    for name in NAMES:
        (tmp_path / "images" / name).mkdir(parents=True)
        for i in range(11):
            Image.new("RGB", (8, 6), (20 * i,) * 3).save(tmp_path / "images" / name / f"frame{i}.png")
    assert ticks(open_rig(tmp_path)) == {i: [i] * 3 for i in range(11)}
    Image.new("RGB", (6, 6)).save(tmp_path / "images" / "cam01" / "frame4.png")
    with pytest.raises(SplatworksError, match="cam01 changes from 8 x 6 to 6 x 6 at frame 4"):
        ticks(open_rig(tmp_path))


def test_cameras_are_matched_by_stem_and_scaled_to_the_footage(folder):
    film(folder, "cam01", size=(32, 24))
    (folder / "cam02.mp4").rename(folder / "spare.mp4")
    capture = calibration(open_rig(folder))
    assert [photo.lens.params[0] for photo in capture.photos] == [CAMERAS[0].fx, CAMERAS[1].fx / 2]
    assert capture.left_out == {"cam02.png": "has no footage", "spare.mp4": "has no pose"}
    film(folder, "cam01", size=(48, 64))
    with pytest.raises(SplatworksError, match=r"cam01\.mp4 is 48 x 64.*another shape"):
        calibration(open_rig(folder))


def test_frames_that_are_lost_or_damaged_keep_cameras_in_step(tmp_path, caplog):
    for name, first in ("cam00", 1), ("cam01", 1), ("cam02", 1), ("own counter", 3):
        (tmp_path / name).mkdir()
        for i in range(6):
            Image.new("RGB", (8, 6), (20 * i,) * 3).save(tmp_path / name / f"{name}_{first + i:04}.PNG")
    for lost in "cam00/cam00_0001.PNG", "cam00/cam00_0004.PNG":
        (tmp_path / lost).unlink()
    for damaged in "cam01/cam01_0001.PNG", "cam01/cam01_0005.PNG":
        (tmp_path / damaged).write_bytes(b"")
    by_camera = np.array(list(ticks(open_rig(tmp_path)).values())).T.tolist()
    assert by_camera == [[1, 1, 2, 2, 4, 5], [1, 1, 2, 3, 3, 5], list(range(6)), list(range(6))]
    assert "cam00 lacks 2 frames" in caplog.text and "cam01_0005.PNG is damaged" in caplog.text


def test_each_video_may_have_a_folder_and_any_case(tmp_path):
    for name in "cam00", "Süd":
        film(tmp_path / "Videos" / on_disk(name), "GX010001")
        (tmp_path / "Videos" / on_disk(name) / "GX010001.mp4").rename(tmp_path / "Videos" / on_disk(name) / "GX01.MP4")
    for stills in "images", "images_2":
        (tmp_path / stills).mkdir()
        Image.new("RGB", (8, 6)).save(tmp_path / stills / "cam00.png")
    litter(tmp_path)
    assert ticks(open_rig(tmp_path, offsets="süd=0.1")) == {i: [i + 3, i] for i in range(3)}


@pytest.mark.parametrize("found", [False, True], ids=["supplied poses", "found poses"])
def test_an_orientation_tag_counts_only_with_found_poses(tmp_path, found):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:24] = 200
    for name in NAMES:
        save(pixels, tmp_path / name / "0.png")
    stream_studio.write_calibration(tmp_path, CAMERAS)
    photos = calibration(open_rig(tmp_path)).photos
    write_colmap(tmp_path / "sparse" / "0", [replace(photo, upright=found) for photo in photos])
    rig = open_rig(tmp_path)
    [picture] = rig.posed_as(calibration(rig).photos).first(["cam01"], range(1))
    assert picture.rgb[0, 0, 0] == (0 if found else 200)


def test_a_portrait_hdr_clip_is_read_as_it_is_shown(folder):
    planes = np.full((3, 64, 64), 512, np.uint16)[:, :, :48]
    planes[0, :32], planes[0, 32:] = 64 + 876 * 0.58, 64  # 203 nits in PQ above black, stored on its side
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "color_range": 1}
    write(folder / "cam01.mp4", [planes] * 2, layout="yuv444p10le", rotation=90, **tags)
    rig = open_rig(folder)
    assert calibration(rig).photos[1].lens == calibration(rig).photos[0].lens
    [picture] = rig.first(["cam01"], range(1))
    assert picture.rgb.shape == (3, 48, 64) and 195 < picture.rgb[0, 9, 9] < 220 and picture.rgb[0, 9, 55] < 3


def test_a_video_without_frames_is_named(folder):
    (folder / "cam01.mp4").write_bytes((folder / "cam01.mp4").read_bytes()[:40])
    with pytest.raises(SplatworksError, match=r"cam01\.mp4"):
        open_rig(folder)


def test_poses_bounds_go_to_videos_in_order(tmp_path):
    rows = []
    for name, camera in zip(("cam00", "cam04", "cam05"), CAMERAS, strict=True):
        film(tmp_path, name)
        right, down, forward = camera.cam_from_world[:3, :3]
        rows.append([*np.column_stack([down, right, -forward, camera.center, (96, 128, 2 * camera.fx)]).ravel(), 1, 9])
    np.save(tmp_path / "poses_bounds.npy", rows)
    photos = calibration(open_rig(tmp_path)).photos
    assert [photo.name for photo in photos] == ["cam00.png", "cam04.png", "cam05.png"]
    np.testing.assert_allclose([p.cam_from_world for p in photos], [c.cam_from_world for c in CAMERAS], atol=1e-12)
    assert photos[1].lens.params[0] == CAMERAS[1].fx
    film(tmp_path, "cam06")
    with pytest.raises(SplatworksError, match="3 poses for 4 cameras"):
        calibration(open_rig(tmp_path))
