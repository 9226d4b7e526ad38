"""Recordings that were joined byte by byte: clocks that start again, and sizes that change."""

from fractions import Fraction

import numpy as np
import pytest
from footage.clips import RATE, decoded, luma, make, pass_through, sound, times

from splatworks.errors import SplatworksError
from splatworks.formats import video_track
from splatworks.formats.footage import check_output, open_footage


def joined(path, *pieces):
    path.write_bytes(b"".join(make(path, **piece).read_bytes() for piece in pieces))
    return path


@pytest.mark.parametrize(
    ("name", "codecs", "count", "first_start"),
    [
        ("a.ts", ("libx264", "aac"), 30, 0),
        ("a.ts", ("libx264", "aac"), 10, 0),  # a jump that is shorter than some codecs reorder
        ("a.ts", ("libx264", "ac3"), 30, 100),  # which FFmpeg turns into a jump ahead
        ("a.mpg", ("mpeg2video", "mp2"), 30, 0),
    ],
)
def test_a_clock_that_starts_again_runs_on_with_the_sound_in_step(tmp_path, name, codecs, count, first_start):
    piece = {"count": count, "codec": codecs[0], "flash": 5, "sounds": [(codecs[1], "mono")]}
    late = {"muxer": {"output_ts_offset": str(first_start)}}
    source = joined(tmp_path / name, piece | late, piece, piece, piece)
    notes = pass_through(source, output := tmp_path / "b.mp4")
    assert "clock starts again" in notes[-1]
    np.testing.assert_allclose(np.diff(times(output)).astype(float), [1 / 25] * 4 * count, atol=1e-4)
    flashes = [frame.time for frame in decoded(output) if luma(frame).mean() > 225]
    np.testing.assert_allclose(np.diff(flashes), [count / 25] * 3, atol=1e-4)
    start, samples = sound(output)  # run together, as players do
    loud = start + np.flatnonzero(samples[:, 0] > 0.5) / RATE
    np.testing.assert_allclose(loud[np.diff(loud, prepend=-1) > 0.1], flashes, atol=0.017)  # half a packet


def test_a_range_after_a_restart_has_its_own_sound(tmp_path):
    piece = {"count": 30, "sounds": [("aac", "mono")]}
    source = joined(tmp_path / "a.ts", piece | {"flash": 2}, piece | {"flash": 15})
    pass_through(source, output := tmp_path / "b.mp4", 35, 55)
    start, samples = sound(output)
    assert len(decoded(output)) == 20
    assert start + np.argmax(samples[:, 0] > 0.5) / RATE == pytest.approx(10 / 25, abs=0.012)


def test_windows_after_a_restart_are_exact_and_read_only_their_surroundings(tmp_path, monkeypatch):
    source = joined(tmp_path / "a.ts", {"count": 150}, {"count": 150, "flash": 70})
    expected, footage = [luma(frame) for frame in decoded(source)], open_footage(source)
    read, packets = [], video_track.Track.packets
    monkeypatch.setattr(video_track.Track, "packets", lambda self: (read.append(0) or p for p in packets(self)))
    for start in 65, 145, 215, 290:
        read.clear()
        np.testing.assert_array_equal([y for y, _, _ in footage.frames(start, start + 10)], expected[start:][:10])
        assert len(read) < 60


@pytest.mark.parametrize(
    ("size", "aspect", "inside"),
    [((32, 48), 1, np.s_[:, 16:48]), ((128, 48), 1, np.s_[12:36]), ((32, 24), 1, np.s_[:]), ((32, 48), 2, np.s_[:])],
)
def test_frames_of_another_size_keep_their_shape(tmp_path, caplog, size, aspect, inside):
    other = {"count": 15, "size": size, "flash": 5, "sample_aspect_ratio": Fraction(aspect)}
    source = joined(tmp_path / "a.ts", {"count": 15}, other)
    pass_through(source, output := tmp_path / "b.mp4")
    frames, expected = decoded(output), np.zeros((48, 64, 3))
    expected[inside] = 255
    assert len(frames) == 30
    assert np.abs(frames[20].to_ndarray(format="rgb24") - expected).max() < 30
    assert caplog.text.count("changes its frame size to {} x {}".format(*size)) == 1


def test_a_folder_is_refused_as_the_output(tmp_path):
    (tmp_path / "b.mp4").mkdir()
    with pytest.raises(SplatworksError, match="is a folder"):
        check_output(open_footage(make(tmp_path / "a.mp4", 2)), tmp_path / "b.mp4")
