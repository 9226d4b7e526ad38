"""Frames come out as a player shows them, and the chosen ones are sharp and evenly spread."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from splatworks.capture.video import choose_frames, read_frames, save_frames
from splatworks.errors import SplatworksError

_NOISE = cv2.resize(np.random.default_rng(0).integers(0, 256, (30, 300), np.uint8), (1200, 120))


def write(path, frames, *, layout="yuv420p", times=None, rotation=0, mirror=False, **settings):
    """Encode planes (3, H, W) of YUV as they are, or grey pictures (H, W), without loss."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0", "preset": "ultrafast"})
        context = stream.codec_context
        context.height, context.width = frames[0].shape[-2:]
        context.pix_fmt, context.time_base = layout, Fraction(1, 1000)
        stream.set_display_rotation(rotation, hflip=mirror)
        for name, value in settings.items():
            setattr(context, name, value)
        for i, pixels in enumerate(frames):
            frame = av.VideoFrame(context.width, context.height, layout) if pixels.ndim == 3 else None
            if frame:
                for plane, values in zip(frame.planes, pixels, strict=True):
                    plane.update(np.ascontiguousarray(values))
            else:
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "gray")
            frame.pts, frame.time_base = times[i] if times else 33 * i, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def sliding(offsets):
    return [_NOISE[:, x : x + 160] for x in offsets]


def flat(yuv, dtype=np.uint8):
    return [np.broadcast_to(np.round(yuv).astype(dtype)[:, None, None], (3, 64, 64))]


def test_frames_follow_motion_not_time(tmp_path):
    offsets = np.r_[np.arange(60) % 2, np.arange(0, 200, 2), np.arange(200, 400, 8)]  # trembling, slow, fast
    chosen = choose_frames(video := write(tmp_path / "a.mp4", sliding(offsets)), limit=20)
    save_frames(video, {chosen[7]: tmp_path / "frame.jpg"})
    assert len(chosen) == 20
    assert sum(index < 60 for index in chosen) <= 1
    assert np.abs(np.diff(offsets[chosen]) - 20).max() <= 14
    assert (
        np.abs(np.array(Image.open(tmp_path / "frame.jpg").convert("L"), int) - sliding(offsets)[chosen[7]]).mean() < 2
    )


def test_blurred_frames_are_passed_over(tmp_path):
    frames = [frame if i % 4 == 1 else cv2.blur(frame, (7, 1)) for i, frame in enumerate(sliding(range(0, 240, 3)))]
    chosen = choose_frames(write(tmp_path / "a.mp4", frames), limit=12)
    assert len(chosen) >= 11
    assert {index % 4 for index in chosen} == {1}


def test_a_short_clip_keeps_every_moving_frame_and_its_time(tmp_path):
    times = [0, 33, 140, 170, 260, 293]
    path = write(tmp_path / "a.mkv", sliding([0, 5, 10, 10, 15, 20]), times=times)
    assert choose_frames(path) in ([0, 1, 2, 4, 5], [0, 1, 3, 4, 5])
    assert [frame.time for frame in read_frames(path)] == [Fraction(time, 1000) for time in times]


@pytest.mark.parametrize(("rotation", "mirror"), [(90, False), (-90, False), (180, False), (0, True), (90, True)])
def test_the_display_matrix_is_applied(tmp_path, rotation, mirror):
    frame = next(read_frames(write(tmp_path / "a.mp4", sliding([0]), rotation=rotation, mirror=mirror)))
    expected = np.rot90(sliding([0])[0], rotation // 90)[:, :: -1 if mirror else 1]
    assert np.abs(frame.rgb()[..., 1].astype(int) - expected).max() <= 2


def test_pixels_are_made_square(tmp_path):
    path = write(tmp_path / "a.mp4", sliding([0]), rotation=90, sample_aspect_ratio=Fraction(3, 2))
    assert next(read_frames(path)).rgb().shape == (240, 120, 3)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("code", "kr", "kb"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
def test_matrix_and_range_are_honoured(tmp_path, code, kr, kb, full_range):
    r, g, b = rgb = np.array([220, 40, 90])
    y = kr * r + (1 - kr - kb) * g + kb * b
    yuv = np.array([y, (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)])
    yuv = yuv + np.array([0, 128, 128]) if full_range else yuv * (219, 224, 224) / 255 + (16, 128, 128)
    path = write(tmp_path / "a.mp4", flat(yuv), layout="yuv444p", colorspace=code, color_range=1 + full_range)
    np.testing.assert_allclose(next(read_frames(path)).rgb()[32, 32], rgb, atol=1.5)


@pytest.mark.parametrize(("transfer", "signals"), [(18, (0.38, 0.75, 1.0)), (16, (0.38, 0.58, 0.752))])
def test_hdr_grey_white_and_highlights(tmp_path, transfer, signals):
    """HLG and PQ code values for 26, 203 and 1,000 nits give the same three unclipped levels."""
    frames = [flat(np.array([64 + 876 * signal, 512, 512]), np.uint16)[0] for signal in signals]
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer, "color_range": 1}
    path = write(tmp_path / "a.mp4", frames, layout="yuv444p10le", **tags)
    levels = np.array([frame.rgb()[32, 32] for frame in read_frames(path)])
    np.testing.assert_allclose(levels, np.repeat([[83], [202], [243]], 3, 1), atol=2)


def test_a_cut_off_file_gives_the_frames_it_has(tmp_path):
    path = write(tmp_path / "a.mkv", sliding(range(0, 100, 5)))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    assert 3 < len(list(read_frames(path))) < 20


def test_a_file_that_is_no_video(tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    with pytest.raises(SplatworksError, match=r"notes\.mp4 cannot be read"):
        choose_frames(tmp_path / "notes.mp4")
