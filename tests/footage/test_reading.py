"""Any window of any video gives exactly the frames that decoding from the start gives."""

import copy
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from footage.clips import decoded, luma, make, picture

from splatworks.capture.video import read_frames
from splatworks.errors import SplatworksError
from splatworks.formats import video_track
from splatworks.formats.footage import open_footage

OPEN_GROUPS = {"x265-params": "log-level=none:keyint=8:min-keyint=8:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
KINDS = {
    "b-frames.mp4": {},
    "b-frames.mkv": {},
    "broadcast.mts": {},
    "no-stamps.avi": {},
    "bare.h264": {},
    "open-groups.mp4": {"codec": "libx265", "options": OPEN_GROUPS},
    "edit-list.mp4": {"ticks": range(-4, 37)},
    "mpeg4.avi": {"codec": "mpeg4", "max_b_frames": 2, "gop_size": 6},
    "mpeg2.mpg": {"codec": "mpeg2video", "max_b_frames": 2, "gop_size": 6},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"deadline": "realtime"}, "gop_size": 6},
    "mjpeg.avi": {"codec": "mjpeg", "layout": "yuvj422p"},
    "refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=6:bframes=0"}},
}


def assert_windows_match(path, expected):
    footage = open_footage(path)
    assert len(footage) == len(expected)
    assert (np.diff(footage.seconds) > 0).all()
    for start in range(len(footage)):
        np.testing.assert_array_equal([y for y, _, _ in footage.frames(start, start + 3)], expected[start : start + 3])
    return footage


@pytest.mark.parametrize("name", KINDS)
def test_every_window_is_exact(tmp_path, name):
    path = make(tmp_path / name, 40, **KINDS[name])
    expected = [luma(frame) for frame in decoded(path)]
    footage = assert_windows_match(path, expected)
    np.testing.assert_allclose(np.diff(footage.seconds), 1 / 25, atol=1e-3)
    chosen = copy.deepcopy(open_footage(path, 11, 19))  # it holds nothing that cannot travel to another process
    assert chosen.first == 11
    np.testing.assert_array_equal(chosen.seconds, footage.seconds[11:19])
    np.testing.assert_array_equal([y for y, _, _ in chosen.frames(2)], expected[13:19])


@pytest.mark.parametrize("name", ["b-frames.mp4", "b-frames.mkv", "broadcast.mts", "mpeg4.avi", "mpeg2.mpg"])
def test_a_late_window_reads_only_its_surroundings(tmp_path, monkeypatch, name):
    footage = open_footage(make(tmp_path / name, 300, **KINDS[name]))
    read, packets = [], video_track.Track.packets
    monkeypatch.setattr(video_track.Track, "packets", lambda self: (read.append(0) or p for p in packets(self)))
    assert len(list(footage.frames(250, 260))) == 10
    assert len(read) < 100


def test_a_regular_file_is_opened_from_its_packets(tmp_path, monkeypatch):
    path = make(tmp_path / "a.mp4", 60)
    frames, decode = [], video_track.Track.decode
    monkeypatch.setattr(video_track.Track, "decode", lambda *args: (frames.append(0) or f for f in decode(*args)))
    assert len(open_footage(path)) == 60
    assert len(frames) == 1


def test_frames_keep_their_order_and_get_the_sorted_stamps(tmp_path):
    def muddle(packets):
        for packet in packets:
            packet.pts = {5: 7, 7: 5, 11: 12, 12: 11, 16: 15}.get(packet.pts, packet.pts)
            packet.dts -= 3

    path = make(tmp_path / "a.mp4", tamper=muddle)
    frames = decoded(path)
    assert [frame.pts for frame in frames] != sorted(frame.pts for frame in frames)
    footage = assert_windows_match(path, [luma(frame) for frame in frames])
    np.testing.assert_allclose(footage.seconds, np.arange(24) / 25)


def test_frames_before_the_first_key_frame_are_not_counted(tmp_path):
    path = make(tmp_path / "a.mts", tamper=lambda packets: packets.__delitem__(slice(2)))
    assert len(assert_windows_match(path, [luma(frame) for frame in decoded(path)])) == 18


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts", "a.avi"])
def test_a_cut_off_file_gives_the_frames_it_has(tmp_path, name):
    path = make(tmp_path / name, 60, muxer={"movflags": "faststart"} if name == "a.mp4" else None)
    whole = [luma(frame) for frame in decoded(path)]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    footage = open_footage(path)
    frames = [y for y, _, _ in footage.frames()]
    assert 20 < len(frames) == len(footage) < 60
    np.testing.assert_array_equal(frames[:-3], whole[: len(frames) - 3])


def test_a_damaged_frame_repeats_the_one_before(tmp_path):
    path = make(
        tmp_path / "a.mov", 40, codec="mjpeg", layout="yuvj420p", tamper=lambda p: p[9].update(bytes(p[9].size))
    )
    expected = [luma(frame.raw) for frame in read_frames(path)]
    assert len(expected) == 39
    assert_windows_match(path, [*expected[:9], *expected[8:]])


def test_interlaced_frames_lose_their_combs(tmp_path):
    path = tmp_path / "a.mts"
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, {"x264-params": "bff=1:keyint=6", "crf": "8"}, width=64, height=48)
        for index in range(20):
            woven = picture(2 * index)
            woven[::2] = picture(2 * index + 1)[::2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(woven, "rgb24")))
        file.mux(stream.encode())
    footage = open_footage(path)
    frames = [y for y, _, _ in footage.frames()]
    truth = luma(av.VideoFrame.from_ndarray(picture(20), "rgb24").reformat(format="yuv420p"))
    assert cv2.PSNR(frames[10], truth) > cv2.PSNR(luma(decoded(path)[10]), truth) + 6
    assert_windows_match(path, frames)


def test_ranges(tmp_path):
    path = make(tmp_path / "a.mp4")
    assert len(open_footage(path, 20, 99)) == 4
    with pytest.raises(SplatworksError, match="has 24 frames"):
        open_footage(path, 24)
    with pytest.raises(SplatworksError, match="no frames"):
        open_footage(path, 5, 5)


@pytest.mark.parametrize(
    ("codec", "layout", "bits", "step"),
    [
        ("png", "rgb24", 8, (1, 1)), ("png", "rgb48be", 12, (1, 1)), ("rawvideo", "bgr24", 8, (1, 1)),
        ("rawvideo", "nv12", 8, (2, 2)), ("rawvideo", "uyvy422", 8, (2, 1)), ("ffv1", "yuv411p", 8, (2, 1)),
        ("ffv1", "yuv440p", 8, (1, 1)), ("ffv1", "yuva420p", 8, (2, 2)), ("ffv1", "yuv422p10le", 10, (2, 1)),
        ("ffv1", "gray", 8, (2, 2)), ("png", "gray16be", 12, (2, 2)), ("mjpeg", "yuvj420p", 8, (2, 2)),
    ],
)  # fmt: skip
def test_any_pixel_format_becomes_planes(tmp_path, codec, layout, bits, step):
    path = make(tmp_path / "a.avi", 2, codec=codec, layout=layout, size=(60, 48))
    footage = open_footage(path)
    assert (footage.bits, footage.chroma_step) == (bits, step)
    expected = next(read_frames(path)).rgb()
    planes = next(footage.frames())
    assert np.abs(footage.small(planes, (60, 48)).astype(int) - expected).mean() < 4  # FFmpeg sites chroma otherwise
    assert np.abs(footage.shown(planes, 60).astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize(
    ("layout", "tags", "origin"),
    [
        ("yuv420p", {"colorspace": 1, "color_range": 1}, (0.5, 1.0)),
        ("yuv420p", {"colorspace": 5, "color_range": 2, "chroma_sample_location": 2}, (1.0, 1.0)),
        ("yuv420p10le", {"colorspace": 9, "color_range": 1, "chroma_sample_location": 3}, (0.5, 0.5)),
        ("yuv422p10le", {"colorspace": 1, "color_range": 2}, (0.5, 0.5)),
    ],
)
def test_colours_and_their_places_survive_the_planes(tmp_path, layout, tags, origin):
    footage = open_footage(make(tmp_path / "a.mp4", 2, layout=layout, **tags))
    assert footage.chroma_origin == origin
    x, y = np.meshgrid(np.arange(64) + 0.5, np.arange(48) + 0.5)
    rgb = np.dstack([x / 64, 1 - x / 64, y / 48]).astype(np.float32)
    planes = footage.planes_of(rgb)
    at = np.array(origin) + 5 * np.array(footage.chroma_step)
    expected = footage.ycc_of(np.array([at[0] / 64, 1 - at[0] / 64, at[1] / 48]))
    np.testing.assert_allclose([planes[1][5, 5], planes[2][5, 5]], expected[1:], atol=0.51)
    assert np.abs(footage.shown(planes, 64) - 255 * rgb).mean() < 1.2  # FFmpeg agrees on the matrix
    for size in (64, 48), (40, 30), (8, 6):
        error = (footage.small(planes, size) - 255 * cv2.resize(rgb, size, interpolation=cv2.INTER_AREA))[1:-1, 1:-1]
        assert np.abs(error).max() < 3.5
        assert np.abs(error.mean((0, 1))).max() < 0.7
    for level in 0, 1:
        assert (footage.small_luma(footage.planes_of(np.full_like(rgb, level)), (8, 6)) == 255 * level).all()


@pytest.mark.parametrize("size", [(16386, 16), (12000, 12000), (30000, 30000)])
def test_huge_frames_are_refused_from_the_header(tmp_path, size):
    path = tmp_path / "a.y4m"
    path.write_bytes(b"YUV4MPEG2 W%d H%d F25:1 Ip A1:1 C420jpeg\nFRAME\n" % size)
    for read in open_footage, lambda path: next(read_frames(path)):
        with pytest.raises(SplatworksError, match="the limit is 16384" if size[0] < 30000 else "cannot be read"):
            read(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_too_many_frames_are_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(video_track, "MOST_FRAMES", 20)
    with pytest.raises(SplatworksError, match="more than 20 frames"):
        open_footage(make(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_playlists_are_not_followed(tmp_path, name, text):
    make(tmp_path / "other.ts")
    (tmp_path / name).write_text(text)
    assert decoded(tmp_path / name)  # left alone, FFmpeg reads the other file
    for read in open_footage, lambda path: next(read_frames(path)):
        with pytest.raises(SplatworksError, match="playlist"):
            read(tmp_path / name)


def test_a_name_is_only_a_name(tmp_path, monkeypatch):
    make(tmp_path / "other.mp4", 3)
    make(tmp_path / "a.mp4", 5, base=Fraction(1, 30)).rename(tmp_path / "concat:other.mp4")
    monkeypatch.chdir(tmp_path)
    assert len(open_footage(type(tmp_path)("concat:other.mp4"))) == 5
