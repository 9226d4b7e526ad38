"""Videos are decoded again, and their colours compared with the numbers in BT.709."""

from fractions import Fraction

import av
import numpy as np
import pytest

from splatworks.errors import SplatworksError
from splatworks.formats.video import write_video

YUV_OF = {(255, 0, 0): (63, 102, 240), (0, 255, 0): (173, 42, 26), (255, 255, 255): (235, 128, 128)}


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.MOV", "h264"), ("a.mkv", "h264"), ("a.webm", "vp9")]
)
def test_colours_tags_sizes_and_times(tmp_path, name, codec):
    write_video(tmp_path / name, (np.full((31, 47, 3), rgb, np.uint8) for rgb in YUV_OF), fps=30000 / 1001)
    with av.open(tmp_path / name) as container:
        context = container.streams.video[0].codec_context
        frames = list(container.decode(video=0))
        assert (context.name, context.width, context.height) == (codec, 48, 32)
        assert (context.colorspace, context.color_primaries, context.color_trc, context.color_range) == (1, 1, 1, 1)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(3) * 1001 / 30000, abs=1e-3)
    for frame, yuv in zip(frames, YUV_OF.values(), strict=True):
        planes = np.split(frame.to_ndarray().ravel().astype(int), [48 * 32, 48 * 40])
        assert max(np.abs(plane - value).max() for plane, value in zip(planes, yuv, strict=True)) <= 3


def test_strided_pictures_keep_their_orientation(tmp_path):
    planar = np.zeros((3, 32, 48), np.uint8)
    planar[:, :16, :16] = 200
    write_video(tmp_path / "a.mp4", [planar.transpose(1, 2, 0)], fps=Fraction(24))
    with av.open(tmp_path / "a.mp4") as container:
        (frame,) = container.decode(video=0)
    assert np.abs(frame.to_ndarray(format="rgb24").astype(int) - planar.transpose(1, 2, 0)).mean() < 2


@pytest.mark.parametrize(("name", "fps", "cause"), [("a.gif", 30, r"\.webm"), ("a.mp4", 0, "rate")])
def test_bad_options_are_refused_before_drawing(tmp_path, name, fps, cause):
    with pytest.raises(SplatworksError, match=f"{name}.*{cause}"):
        write_video(tmp_path / name, (pytest.fail("drew a frame") for _ in range(1)), fps=fps)


@pytest.mark.parametrize(("sizes", "cause"), [([], "no frames"), ([16, 16, 18], "frame 2")])
def test_a_failure_leaves_the_old_file(tmp_path, sizes, cause):
    (tmp_path / "a.mp4").write_text("old")
    with pytest.raises(SplatworksError, match=cause):
        write_video(tmp_path / "a.mp4", (np.zeros((size, size, 3), np.uint8) for size in sizes), fps=30)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
