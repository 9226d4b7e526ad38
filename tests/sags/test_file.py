"""A .sags file gives back exactly what was written, and anything else is refused by name."""

import struct
import tracemalloc
import zlib
from dataclasses import replace
from pathlib import Path

import constriction
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sags_reference import patterned_scene

from splatworks import SplatworksError, info
from splatworks.formats.sags import read_sags, write_sags
from splatworks.formats.sags.entropy import TOTAL
from splatworks.geometry import octree
from splatworks.geometry.compact import MAX_CODE, OCTAVES
from splatworks.geometry.neighbours import nearest_neighbours

STORED = Path(__file__).with_name("version-1.sags")  # patterned_scene(300, midpoints=2); never write it again


def assert_same(found, wanted):
    np.testing.assert_equal(vars(found) | {"frame": vars(found.frame)}, vars(wanted) | {"frame": vars(wanted.frame)})


def round_trip(folder, scene):
    write_sags(folder / "scene.sags", scene)
    assert_same(read_sags(folder / "scene.sags"), scene)
    return (folder / "scene.sags").stat().st_size


def resealed(data):
    """With the length and checksum that its body deserves."""
    return data[:12] + struct.pack("<IQ", zlib.crc32(data[24:]), len(data)) + data[24:]


def refusal(folder, data):
    (path := folder / "bad.sags").write_bytes(data)
    with pytest.raises(SplatworksError, match=r"bad\.sags") as caught:
        read_sags(path)
    return str(caught.value)


def test_a_file_of_version_1_still_opens_whole():
    assert_same(read_sags(STORED), patterned_scene(300, midpoints=2))
    assert info(STORED)["kind"] == "SAGS-Lite scene" and info(STORED)["bytes"] == STORED.stat().st_size


@pytest.mark.parametrize("count, spread", [(2, 0), (7, 3), (3000, 5), (200, MAX_CODE - 64)])
def test_round_trip(tmp_path, count, spread):
    round_trip(tmp_path, replace(patterned_scene(count, spread=spread, rows=count), antialiased=True))


def test_round_trip_at_the_limits(tmp_path):
    positions = np.array([[2**30] * 3, [1, 1, 1], [2**31 - 1] * 3, [1, 2**31 - 1, 3], [2**29] * 3])
    positions = positions[octree.build(positions)[1]]
    codes = MAX_CODE * np.random.default_rng(0).choice([-1, 1], (5, 13)).astype(np.int32)
    changes = {"positions": positions, "nearest": nearest_neighbours(positions, 10), "codes": codes}
    round_trip(tmp_path, replace(patterned_scene(5), octaves=np.array([0, OCTAVES - 1] * 2 + [0]), **changes))


def test_values_that_neighbours_predict_are_cheap(tmp_path):
    scene = patterned_scene(4000)
    smooth = np.rint(20 * np.sin(scene.positions @ np.random.default_rng(0).normal(0, 3e-6, (3, 13)))).astype(np.int32)
    scene = replace(scene, octaves=0 * scene.octaves)
    shuffled = np.random.default_rng(1).permutation(smooth)
    assert round_trip(tmp_path, replace(scene, codes=smooth)) < 0.85 * round_trip(
        tmp_path, replace(scene, codes=shuffled)
    )


def test_the_coder_takes_our_frequencies_as_they_are():
    """A word that starts a symbol's interval decodes to it, and the one before to the symbol before."""
    extra = np.array([0, 5, 3_000_001, 0, TOTAL - 5 - 3_000_006])
    model = constriction.stream.model.Categorical(extra.astype(float), perfect=False)
    for symbol, start in enumerate(np.cumsum(extra + 1).tolist()[:-1], 1):
        for step in 0, 1:
            point = start * ((2**64 - 1) >> 24) - step
            words = np.array([point >> 32, point % 2**32], np.uint32)
            assert constriction.stream.queue.RangeDecoder(words).decode(model) == symbol - step


@pytest.mark.parametrize("kept", [0, 3, 23, 24, 500, -1])
def test_a_truncated_file_is_refused(tmp_path, kept):
    assert "cut short" in refusal(tmp_path, STORED.read_bytes()[:kept])


def test_other_and_newer_files_are_refused(tmp_path):
    data = STORED.read_bytes()
    assert "not a SAGS file" in refusal(tmp_path, b"ply\nformat ascii 1.0\n" * 9)
    assert "too long" in refusal(tmp_path, data + b"\n")
    assert "version 2" in (message := refusal(tmp_path, data[:8] + b"\2" + data[9:])) and "Upgrade" in message


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_any_changed_byte_is_refused(tmp_path_factory, place, change):
    data = bytearray(STORED.read_bytes())
    data[place % len(data) if change % 2 else place % 48] ^= change
    refusal(tmp_path_factory.mktemp("bad"), data)


@pytest.mark.parametrize(
    "place, claim",
    [(24, b"\0\0\0\2"), (24, b"\1\0\0\0"), (28, b"\0\0\0\2"), (28, b"\0" * 4), (32, b"\xff\xff"), (88, b"\xff" * 8)],
)
def test_a_header_cannot_ask_for_memory(tmp_path, place, claim):
    data = STORED.read_bytes()
    data = resealed(data[:place] + claim + data[place + len(claim) :])
    tracemalloc.start()
    try:
        assert "impossible" in refusal(tmp_path, data)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


@given(st.integers(0, 10**6))
def test_rubbish_under_a_valid_checksum_gives_a_scene_or_a_message(tmp_path_factory, seed):
    rng, data = np.random.default_rng(seed), bytearray(STORED.read_bytes())
    place = int(rng.integers(112, len(data) - 8))
    data[place : place + 8] = rng.bytes(8)
    (path := tmp_path_factory.mktemp("bad") / "bad.sags").write_bytes(resealed(data))
    try:
        assert len(read_sags(path).codes) == info(STORED)["anchors"]
    except SplatworksError as error:
        assert "bad.sags is damaged" in str(error)
