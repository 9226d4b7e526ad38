"""The .gsv file on made-up scenes: its specification, seeking, growing files and damage."""

import zlib
from dataclasses import astuple
from fractions import Fraction
from pathlib import Path

import gsv_spec_reader
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from splatworks import SplatworksError, info, open_stream, write_gsv
from splatworks.formats.gsv import Packet
from splatworks.formats.gsv.lists import ListReader, ListWriter
from splatworks.formats.gsv.packets import Kind
from splatworks.formats.gsv.payloads import pack_change, pack_model
from splatworks.geometry.moving import Change, FirstModel, State, Steps

STORED = Path(__file__).with_name("version-1.gsv")
STEPS = Steps(2**-9, 2**-5, 0.125, 0.5, 2**-4)
FIRST, FRAMES, SEGMENT = 7, 7, 4


def pattern(salt, limit, *shape):
    """Numbers within +-limit that owe nothing to a library's generator."""
    index = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1000 * salt
    return index * index * 2654435761 // 128 % (2 * limit + 1) - limit


def made_up_rows(salt, count, columns=15):
    rows = pattern(salt, 30, count, columns)
    rows[:, :3], rows[:, 14] = pattern(salt, 70_000, count, 3), np.abs(pattern(salt, 7, count))
    return rows


def made_up():
    """The packets of a stream that uses every rule, and each frame's state."""
    model = FirstModel(made_up_rows(0, 60, 24), STEPS, np.array([1e7, -2.0, 3.0]), 0.25, np.ones((2, 3, 4)))
    packets, states = [Packet(Kind.MODEL, FIRST, pack_model(model))], {}
    for i in range(FRAMES):
        state = states[FIRST + i - 1] if i % SEGMENT else State.at_seek_point(model, STEPS)
        kept = (pattern(i, 3, len(state.rows)) != 0) & (state.parts != 1)
        residuals = pattern(i, 12, kept.sum(), 15) * (pattern(i + 9, 1, kept.sum(), 15) == 0)
        confidence = np.abs(pattern(i + 1, 3, kept.sum()))
        residuals *= confidence[:, None] > 0
        residuals[:, 14] = confidence - state.rows[kept, 14]
        added = (40, 9, 0, 5)[i % SEGMENT]
        parts = np.sort(np.abs(pattern(i, len(state.twists) + 3, added)))
        twists, hidden = pattern(i, 40, len(state.twists), 6), pattern(i, 4, 60) == 0
        change = Change(hidden, kept, twists, residuals, made_up_rows(i, added), parts, pattern(i, 300, 20))
        kind = Kind.CHANGE if i % SEGMENT else Kind.SEEK_POINT
        packets.append(Packet(kind, FIRST + i, pack_change(state, change, seek_point=not i % SEGMENT)))
        states[FIRST + i] = state.after(change)
    return model, [*packets, Packet(Kind.END, FIRST + FRAMES)], states


@pytest.fixture
def copy(tmp_path):
    def write(data):
        (tmp_path / "copy.gsv").write_bytes(data)
        return tmp_path / "copy.gsv"

    return write


def test_the_stored_file_is_written_and_read_as_ever(tmp_path):
    model, packets, states = made_up()
    write_gsv(tmp_path / "new.gsv", packets, fps=Fraction(30000, 1001))
    assert (tmp_path / "new.gsv").read_bytes() == STORED.read_bytes()
    stream = open_stream(STORED)
    np.testing.assert_array_equal(stream.model.rows, model.rows)
    for number in 9, 13, 7, 8, 10, 10, 12, 11, 9:
        for name in "rows", "hidden", "parts", "twists", "travel", "light":
            np.testing.assert_array_equal(getattr(stream.state(number), name), getattr(states[number], name))


def test_the_specification_is_enough_to_read_it():
    (rate, model, frames), stream = gsv_spec_reader.read(STORED.read_bytes()), open_stream(STORED)
    assert Fraction(*rate) == stream.fps and list(frames) == list(stream.numbers)
    assert model["steps"] == astuple(STEPS) and model["near"] == 0.25
    for frame in stream.frames():
        steps, hidden, rows, _, light = frames[frame.number]
        static = np.array([row for i, row in enumerate(model["rows"]) if i not in hidden])
        whole = np.delete(np.vstack([static, np.pad(rows, ((0, 0), (0, 9))) / 8]), 14, axis=1)
        found = np.hstack([tensor.reshape(len(whole), -1) for tensor in frame.splats.tensors])
        np.testing.assert_array_equal(found, whole * np.repeat(steps, (3, 4, 3, 1, 12)))
        np.testing.assert_allclose(frame.confidence, np.array(rows)[:, 14] / 7)
        gains = np.delete(gsv_spec_reader.gains(model["rows"], light), list(hidden))
        colors = [0.5 + 0.2820948 * splats.sh[: len(gains), 0].numpy() for splats in (frame.splats, frame.lit())]
        np.testing.assert_allclose(colors[1], gains[:, None] * colors[0], atol=1e-5)
        assert frame.splats.origin.tolist() == model["origin"]


@given(st.lists(st.lists(st.integers(-(2**30), 2**30) | st.integers(-2, 2), max_size=40), max_size=5))
def test_lists_come_back(lists):
    writer = ListWriter()
    for numbers in lists:
        writer.code(np.array(numbers, np.int64))
    reader = ListReader(writer.to_bytes())
    assert [reader.code(np.zeros(len(numbers))).tolist() for numbers in lists] == lists


def test_lists_cost_little_more_than_their_entropy():
    odds, writer = np.array([0.03, 0.95, 0.02]), ListWriter()
    writer.code(np.repeat([-1, 0, 1], (100_000 * odds).astype(int)))
    assert 8 * len(writer.to_bytes()) < 1.02 * 100_000 * -(odds * np.log2(odds)).sum()


def test_a_twist_is_a_rigid_motion():
    rows = 1000 * made_up_rows(1, 20)
    state = State(STEPS, np.zeros(0, bool), rows, np.zeros(20, int), np.zeros((1, 6), int), rows[:, :3], np.zeros(20))
    moved, turn = (
        state.twisted(np.array([[4000, 0, -2000, 5, -3, 2]])),
        Rotation.from_rotvec(np.array([5, -3, 2]) / 256),
    )
    arms = rows[:, :3] - rows[:, :3].mean(0)
    expected = rows[:, :3] + turn.apply(arms) - arms + np.array([16_000, 0, -8000])
    assert np.abs(moved[:, :3] - expected).max() < 1e-3 * np.abs(arms).max()
    before, after = (Rotation.from_quat(each[:, [4, 5, 6, 3]]) for each in (rows, moved))
    assert (after * (turn * before).inv()).magnitude().max() < 1e-3


def test_a_file_plays_while_it_is_written(tmp_path):
    path, (_, packets, _), seen = tmp_path / "live.gsv", made_up(), []

    def watched():
        yield from packets[:2]
        frames = open_stream(path).frames(wait=30)
        for packet in packets[2:]:
            seen.append(next(frames).number)
            yield packet
        seen.extend(frames)

    write_gsv(path, watched(), fps=30)
    assert seen == list(range(FIRST, FIRST + FRAMES))
    with pytest.raises(SplatworksError, match="exists already"):
        write_gsv(path, packets, fps=30)


def test_a_cut_file_plays_its_whole_frames_and_says_so(copy, caplog):
    data, entries = STORED.read_bytes(), open_stream(STORED).entries
    for size in [*range(0, len(data), 97), entries[3].end, len(data) - 1]:
        caplog.clear()
        whole = [entry.frame for entry in entries[1:-1] if entry.end <= size]
        if whole:
            assert [frame.number for frame in open_stream(copy(data[:size])).frames()] == whole
            assert "has no end" in caplog.text
        else:
            with pytest.raises(SplatworksError, match=r"copy\.gsv is cut short"):
                open_stream(copy(data[:size]))


def test_a_changed_byte_is_never_played(copy, caplog):
    data, entries = STORED.read_bytes(), open_stream(STORED).entries
    for offset in [*range(44), *range(44, len(data), 61), len(data) - 1]:
        caplog.clear()
        path = copy(data[:offset] + bytes([data[offset] ^ 16]) + data[offset + 1 :])
        if intact := [entry.frame for entry in entries[1:-1] if entry.end <= offset]:
            assert [frame.number for frame in open_stream(path).frames()] == intact and "damaged" in caplog.text
            assert info(path)["frames"] == len(intact) and info(path)["state"].startswith("damaged")
        else:
            with pytest.raises(SplatworksError, match=r"copy\.gsv is (damaged|not a)"):
                list(open_stream(path).frames())


def test_a_later_segment_can_be_sought_past_a_damaged_payload(copy):
    data, states = bytearray(STORED.read_bytes()), made_up()[2]
    data[open_stream(STORED).entry(FIRST + 1).end - 1] ^= 1
    stream = open_stream(copy(data))
    np.testing.assert_array_equal(stream.state(FIRST + 5).rows, states[FIRST + 5].rows)
    with pytest.raises(SplatworksError, match="damaged"):
        stream.frame(FIRST + 2)


def test_nonsense_under_a_right_checksum_gives_a_message_or_a_scene(tmp_path):
    packets, random, refused = made_up()[1][:3], np.random.default_rng(0), 0
    for trial in range(150):
        kind, frame, payload = astuple(packets[trial % 3])
        payload = bytearray(payload[: random.integers(len(payload))] if trial % 5 == 0 else payload)
        if trial % 5:
            payload[int(len(payload) * random.random() ** 3)] = random.integers(256)
        changed = [Packet(kind, frame, bytes(payload)) if i == trial % 3 else p for i, p in enumerate(packets)]
        (tmp_path / "odd.gsv").write_bytes(STORED.read_bytes()[:24] + b"".join(map(bytes, changed)))
        try:
            assert open_stream(tmp_path / "odd.gsv").frame(FIRST + 1).splats.means.isfinite().all()
        except SplatworksError:
            refused += 1
    assert refused > 50


def test_a_newer_version_is_named(copy):
    start = STORED.read_bytes()[:20].replace(b"\n\x01", b"\n\x02")
    with pytest.raises(SplatworksError, match=r"version 2.*Upgrade"):
        open_stream(copy(start + zlib.crc32(start).to_bytes(4, "little")))
