"""A video that is written in parts and joined keeps everything that an editor sees."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from footage.clips import RATE, click_after_flash, decoded, luma, make, pass_through, sound, sound_packets, times

from splatworks.capture.video import read_frames
from splatworks.errors import SplatworksError
from splatworks.formats.footage import check_output, join_parts, open_footage, write_part

SUFFIXES = [".mp4", ".mov", ".m4v", ".mkv", ".webm"]
CLOCKS = {
    "59.94": (Fraction(1, 60_000), range(0, 25 * 1001, 1001)),
    "late start": (Fraction(1, 90_000), range(76_861, 76_861 + 25 * 3003, 3003)),
    "variable": (Fraction(1, 600), np.cumsum([0, *[20, 21, 65, 19, 40] * 4, 20, 20, 20, 33]).tolist()),
}


def assert_same_pictures(source, output, start=0, stop=None):
    for a, b in zip(decoded(source)[start:stop], decoded(output), strict=True):
        assert cv2.PSNR(luma(a), luma(b)[: a.height, : a.width], 2 ** a.format.components[0].bits - 1) > 33


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("clock", CLOCKS)
def test_every_frame_keeps_its_time_stamp(tmp_path, clock, suffix):
    base, ticks = CLOCKS[clock]
    muxer = {"movie_timescale": str(base.denominator)}
    source = make(tmp_path / "a.mp4", base=base, ticks=ticks, muxer=muxer, options={"bf": "0"})
    output = tmp_path / f"b{suffix}"
    assert pass_through(source, output) == []
    assert_same_pictures(source, output)
    if suffix in (".mkv", ".webm"):  # these count milliseconds
        assert max(abs(time - tick * base) for time, tick in zip(times(output), ticks, strict=True)) <= 0.001
    else:
        assert times(output) == [tick * base for tick in ticks]


def test_variable_stamps_survive_b_frames(tmp_path):
    base, ticks = CLOCKS["variable"]
    pass_through(make(tmp_path / "a.mp4", base=base, ticks=ticks), tmp_path / "b.mp4")
    assert times(tmp_path / "b.mp4")[:-1] == [tick * base for tick in ticks[:-1]]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
@pytest.mark.parametrize("transfer", [18, 16])
def test_hdr_keeps_its_depth_tags_and_light_levels(tmp_path, transfer, suffix):
    hdr10 = ":master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=950,320"
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer, "color_range": 1}
    options = {"x265-params": "log-level=none" + (hdr10 if transfer == 16 else "")}
    source = make(
        tmp_path / "a.mp4", 9, codec="libx265", layout="yuv420p10le", options=options, chroma_sample_location=3, **tags
    )
    pass_through(source, output := tmp_path / f"b{suffix}")
    assert_same_pictures(source, output)
    before, after = decoded(source)[0], decoded(output)[-1]
    assert {name: getattr(after, name) for name in tags} == tags
    assert (after.format.name, after.chroma_location) == ("yuv420p10le", 3)
    for name in "MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL":
        assert (after.side_data.get(name) is not None) == (transfer == 16)
        assert transfer != 16 or bytes(after.side_data[name]) == bytes(before.side_data[name])
    with av.open(str(output)) as file:
        context = file.streams.video[0].codec_context
        assert context.profile == "Main 10"
        assert suffix == ".mkv" or context.codec_tag == "hvc1"


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize(("degrees", "mirror"), [(90, False), (-90, False), (180, False), (90, True)])
def test_orientation_and_pixel_aspect_are_kept(tmp_path, degrees, mirror, suffix):
    source = make(
        tmp_path / "a.mp4", 3, sample_aspect_ratio=Fraction(3, 2),
        prepare=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirror),
    )  # fmt: skip
    footage, expected = open_footage(source), next(read_frames(source)).rgb()
    assert (footage.width, footage.height, footage.pixel_aspect) == (64, 48, 1.5)
    np.testing.assert_array_equal(footage.shown(next(footage.frames()), 96), expected)
    pass_through(source, output := tmp_path / f"b{suffix}")
    assert cv2.PSNR(next(read_frames(output)).rgb(), expected) > 30


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p", "yuv444p"])
def test_subsampling_range_and_colour_tags_are_kept(tmp_path, layout, suffix):
    source = make(
        tmp_path / "a.mp4",
        3,
        layout=layout,
        colorspace=5,
        color_primaries=12,
        color_trc=13,
        color_range=2,
        chroma_sample_location=2,
    )
    pass_through(source, output := tmp_path / f"b{suffix}")
    assert_same_pictures(source, output)
    before, after = open_footage(source), open_footage(output)
    for name in "layout", "matrix", "primaries", "transfer", "color_range", "chroma_origin":
        assert getattr(after.coding, name) == getattr(before.coding, name)


@pytest.mark.parametrize(
    ("layout", "suffix", "size"),
    [
        ("yuv420p", ".mp4", (64, 48)),
        ("yuv420p10le", ".mp4", (64, 48)),
        ("yuv420p", ".webm", (63, 47)),
        ("yuv444p", ".mp4", (63, 47)),
    ],
)
def test_odd_sizes(tmp_path, layout, suffix, size):
    source = make(tmp_path / "a.mkv", 3, codec="ffv1", layout=layout, size=(63, 47))
    notes = pass_through(source, output := tmp_path / f"b{suffix}")
    assert_same_pictures(source, output)
    assert luma(decoded(output)[0]).shape[::-1] == size
    assert len(notes) == (size != (63, 47))


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_all_sound_tracks_are_copied_untouched(tmp_path, suffix):
    def label(file, _):
        file.streams.audio[1].metadata["language"] = "spa"

    sounds = [("aac", "stereo"), ("pcm_s24le", "7.1"), ("ac3", "5.1"), ("alac", "mono")]
    source = make(tmp_path / "a.mov", flash=10, sounds=sounds, prepare=label)
    output = tmp_path / f"b{suffix}"
    assert ["copied as PCM" in note for note in pass_through(source, output)] == [True] * (suffix == ".mp4")
    for track in range(4):
        assert b"".join(sound_packets(output, track)) == b"".join(sound_packets(source, track))
        assert abs(click_after_flash(output, track)) < 0.001
    np.testing.assert_array_equal(sound(output, 1)[1], sound(source, 1)[1])
    assert times(output) == times(source)
    with av.open(str(output)) as file:
        assert file.streams.audio[1].language == "spa"


@pytest.mark.parametrize(
    ("name", "codec", "layout", "suffix", "becomes"),
    [
        ("a.mp4", "aac", "stereo", ".mp4", None), ("a.mp4", "aac", "stereo", ".mkv", None),
        ("a.mov", "pcm_s16le", "7.1", ".mov", None), ("a.mov", "pcm_s16le", "7.1", ".mkv", None),
        ("a.mkv", "pcm_s16le", "7.1", ".mp4", None), ("a.avi", "pcm_s16le", "stereo", ".mp4", None),
        ("a.mkv", "libopus", "stereo", ".webm", None), ("a.mkv", "libopus", "stereo", ".mp4", None),
        ("a.mts", "ac3", "stereo", ".mp4", None), ("a.mts", "aac", "stereo", ".mp4", None),
        ("a.mts", "aac", "stereo", ".mkv", None), ("a.mkv", "flac", "stereo", ".mp4", None),
        ("a.mp4", "aac", "stereo", ".webm", "opus"), ("a.mkv", "pcm_s16le", "7.1", ".webm", "opus"),
        ("a.mkv", "libopus", "stereo", ".mov", "aac"), ("a.mkv", "flac", "5.1", ".mov", "pcm_s24le"),
        ("a.m2ts", "pcm_bluray", "stereo", ".mp4", "alac"), ("a.avi", "ac3", "stereo", ".mp4", None),
    ],
)  # fmt: skip
@pytest.mark.parametrize(("start", "stop"), [(0, None), (9, 20)])
def test_sound_stays_in_step_and_is_converted_only_if_it_must_be(
    tmp_path, name, codec, layout, suffix, becomes, start, stop
):
    source = make(tmp_path / name, flash=13, sounds=[(codec, layout)], options={"bf": "0"})
    notes = pass_through(source, output := tmp_path / f"b{suffix}", start, stop, window=24)
    assert_same_pictures(source, output, start, stop)
    assert [f"to {becomes}," in note for note in notes if "converted" in note] == [True] * bool(becomes)
    assert becomes or b"".join(sound_packets(output))[-200:-100] in b"".join(sound_packets(source))
    assert click_after_flash(output) == pytest.approx(click_after_flash(source), abs=0.0015)
    begins, samples = sound(output)
    assert samples.shape[1] == av.AudioLayout(layout).nb_channels
    if stop:
        assert (times(output)[0], times(output)[-1]) == (0, Fraction(11, 25))
        assert begins == pytest.approx(0, abs=0.001)
        assert len(samples) / RATE == pytest.approx(
            11 / 25, abs=0.001 if codec == "pcm_s16le" else 0.1 if codec == "flac" else 0.033
        )


def test_a_late_picture_stays_late(tmp_path):
    source = make(tmp_path / "a.mp4", ticks=range(21, 40), flash=5, sounds=[("aac", "mono")])
    pass_through(source, output := tmp_path / "b.mp4")
    assert times(output)[0] == Fraction(21, 25)
    assert abs(click_after_flash(output)) < 0.001


@pytest.mark.parametrize(
    ("rate", "before", "after"),
    [(25, "10:59:59:20", "11:00:00:04"), (Fraction(30_000, 1001), "01:00:59;25", "01:01:00;06")],
)
def test_timecode_creation_time_and_chapters_follow_the_range(tmp_path, rate, before, after):
    def describe(file, stream):
        stream.metadata["timecode"] = before
        file.metadata.update(creation_time="2024-05-06T07:08:09.000000Z", title="Größe")
        spans = {"one": (0, 200), "two": (200, 500), "three": (500, 800)}
        file.set_chapters(
            [
                {"id": a, "start": a, "end": b, "time_base": Fraction(1, 1000), "metadata": {"title": title}}
                for title, (a, b) in spans.items()
            ]
        )

    source = make(tmp_path / "a.mov", base=1 / Fraction(rate), prepare=describe)
    output = tmp_path / "b.mov"
    assert pass_through(source, output, 9) == []
    with av.open(str(output)) as file:
        assert file.streams.video[0].metadata["timecode"] == after
        assert (file.metadata["creation_time"], file.metadata["title"]) == ("2024-05-06T07:08:09.000000Z", "Größe")
        assert [chapter["metadata"]["title"] for chapter in file.chapters()] == ["two", "three"]


def test_subtitles_are_cut_to_the_range_or_reported(tmp_path):
    (tmp_path / "a.srt").write_text(
        "1\n00:00:00,000 --> 00:00:00,100\nearly\n\n2\n00:00:00,300 --> 00:00:00,900\nlong\n"
    )

    def subtitle(file, _):
        with av.open(str(tmp_path / "a.srt")) as text:
            stream = file.add_stream_from_template(text.streams[0])
            packets = [packet for packet in text.demux() if packet.size]
        for packet in packets:
            packet.stream = stream
        return packets

    source = make(tmp_path / "a.mkv", prepare=subtitle)
    assert pass_through(source, tmp_path / "b.mkv", 10, 20) == []
    with av.open(str(tmp_path / "b.mkv")) as file:
        assert [(p.pts, p.duration, bytes(p)) for p in file.demux(subtitles=0) if p.size] == [(0, 400, b"long")]
    assert "Subtitle track 1 is left out" in pass_through(source, tmp_path / "b.mp4")[0]


def test_a_cut_off_file_is_written_with_its_sound(tmp_path):
    source = make(tmp_path / "a.mp4", 60, flash=5, sounds=[("aac", "mono")], muxer={"movflags": "faststart"})
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 3 // 4])
    pass_through(source, output := tmp_path / "b.mp4", window=30)
    assert len(decoded(output)) == len(open_footage(source))
    assert len(sound(output)[1]) > RATE
    assert abs(click_after_flash(output)) < 0.001


@pytest.mark.parametrize(("layout", "suffix"), [("yuv420p", ".mp4"), ("yuv420p10le", ".mkv"), ("yuv420p", ".webm")])
def test_the_same_input_gives_the_same_bytes(tmp_path, layout, suffix):
    source = make(tmp_path / "a.mp4", 10, layout=layout, sounds=[("aac", "mono")])
    for name in "bc":
        pass_through(source, tmp_path / f"{name}{suffix}", quality="draft")
    assert (tmp_path / f"b{suffix}").read_bytes() == (tmp_path / f"c{suffix}").read_bytes()


def test_overshoot_beyond_the_bit_depth_is_white(tmp_path):
    footage = open_footage(make(tmp_path / "a.mp4", 1, layout="yuv420p10le"))
    y, cb, cr = next(footage.frames())
    write_part(footage, tmp_path / "b.mp4", tmp_path / "part", 0, [[np.full_like(y, 1040), cb, cr]], quality="best")
    join_parts(footage, [tmp_path / "part"], tmp_path / "b.mp4")
    assert luma(decoded(tmp_path / "b.mp4")[0]).min() > 1000


@pytest.mark.parametrize("firsts", [(0, 14, 7, 21), (0, 7, 14), (7, 14, 21)])
def test_parts_that_do_not_fit_leave_the_output_alone(tmp_path, firsts):
    pass_through(source := make(tmp_path / "a.mp4"), output := tmp_path / "b.mp4")
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SplatworksError, match="does not fit"):
        join_parts(open_footage(source), [tmp_path / f"{first}.part" for first in firsts], output)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_unfit_outputs_are_refused_early(tmp_path):
    footage = open_footage(make(tmp_path / "a.mp4", 1, layout="yuv420p10le"))
    check_output(footage, tmp_path / "b.MOV")
    with pytest.raises(SplatworksError, match=r"End the name in \.mp4"):
        check_output(footage, tmp_path / "b.avi")
    with pytest.raises(SplatworksError, match="lose the 10 bits"):
        check_output(footage, tmp_path / "b.webm")


def test_sound_that_fits_in_no_way_is_refused_early(tmp_path):
    footage = open_footage(make(tmp_path / "a.mov", 3, sounds=[("pcm_s16le", "hexadecagonal")]))
    check_output(footage, tmp_path / "b.mov")
    with pytest.raises(SplatworksError, match="cannot hold sound track 1"):
        check_output(footage, tmp_path / "b.webm")


def test_parts_for_another_codec_are_refused(tmp_path):
    pass_through(source := make(tmp_path / "a.mp4", 3), tmp_path / "b.webm")
    with pytest.raises(SplatworksError, match="does not fit"):
        join_parts(open_footage(source), [tmp_path / "0.part"], tmp_path / "b.mp4")
