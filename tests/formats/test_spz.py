"""The .spz layouts spelled out byte by byte, axes, and the range of positions."""

import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest
from splat_samples import PRECISION, assert_alike, read, scene, written

from splatworks.errors import SplatworksError
from splatworks.geometry.transform import transform_splats


def one_splat(folder, version, degree=1, axes=None, pack=gzip.compress):
    """At (1.5, -2, 0.25), turned about x by the angle whose half has the sine 0.6."""
    fixed = b"".join(n.to_bytes(3, "little", signed=True) for n in (384, -512, 64))
    position = struct.pack("<3e", 1.5, -2, 0.25) if version == 1 else fixed
    rotation = bytes([204, 128, 128]) if version < 3 else struct.pack("<I", 3 << 30 | 434 << 20)
    body = (
        position + bytes([51, 0, 255, 166, 160, 144, 128]) + rotation + bytes(range(129, 126 + 3 * (degree + 1) ** 2))
    )
    records = b"" if axes is None else struct.pack("<II3sIII", 7, 3, b"abc", 0xADBE0003, 4, axes)
    header = struct.pack("<4sIIBBBB", b"NGSP", version, 1, degree, 8, 1 + 2 * bool(records), 0)
    (folder / "a.spz").write_bytes(pack(header + body + records))
    return folder / "a.spz"


@pytest.mark.parametrize(("version", "pack"), [(1, gzip.compress), (2, gzip.compress), (2, bytes), (3, gzip.compress)])
def test_older_versions(tmp_path, version, pack):
    splats = read(one_splat(tmp_path, version, pack=pack), spz_axes="rdf")
    assert splats.means.tolist() == [[1.5, -2, 0.25]] and splats.log_scales.tolist() == [[0, -1, -2]]
    np.testing.assert_allclose(splats.wxyz, [[0.8, 0.6, 0, 0]], atol=0.005)
    np.testing.assert_allclose(splats.sh[0, 0], [-10 / 3, 10 / 3, 1], atol=0.01)
    assert (128 * splats.sh[0, 1:]).tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert splats.opacity_logits[0] == pytest.approx(np.log(0.25)) and splats.antialiased


@pytest.mark.parametrize(("version", "y", "other"), [(1, 2, "rdf"), (2, 2, "rdf"), (3, -2, "rub")])
def test_a_file_that_states_no_axes_has_those_of_its_versions_writers(tmp_path, caplog, version, y, other):
    assert read(one_splat(tmp_path, version)).means[0, 1] == pytest.approx(y)
    assert f"--spz-axes {other}" in caplog.text


def test_a_fourth_band_is_left_out_aloud(tmp_path, caplog):
    assert (128 * read(one_splat(tmp_path, 3, degree=4)).sh[0, -1]).tolist() == [43, 44, 45]
    assert "degree 4" in caplog.text


@pytest.mark.parametrize(
    ("stated", "option", "place", "first_band"),
    [
        (None, "rub", [1.5, 2, -0.25], [-1, -4, 7]),
        (4, None, [1.5, 2, -0.25], [-1, -4, 7]),
        (4, "rdf", [1.5, -2, 0.25], [1, 4, 7]),
        (8, None, [1.5, 2, 0.25], [-1, 4, 7]),  # right, up, forward: a mirror image
        (12, None, [1.5, -0.25, -2], [4, -1, 7]),  # right, forward, up
    ],
)
def test_axes_come_from_the_option_or_else_the_file(tmp_path, caplog, stated, option, place, first_band):
    splats = read(one_splat(tmp_path, 3, axes=stated), spz_axes=option)
    np.testing.assert_allclose([splats.means[0], 128 * splats.sh[0, 1:, 0]], [place, first_band], atol=1e-5)
    assert not caplog.messages


@pytest.mark.parametrize("version", [3, 4])
def test_written_files_state_their_axes(tmp_path, version):
    written(path := tmp_path / "a.spz", splats := scene(100), spz_axes="rub", spz_version=version)
    assert path.read_bytes().startswith(b"NGSP\4" if version == 4 else b"\x1f\x8b")
    assert_alike(read(path), splats, PRECISION["a.spz"])
    assert_alike(read(path, spz_axes="rdf"), transform_splats(splats, np.diag([1, -1, -1, 1])), PRECISION["a.spz"])


@pytest.mark.parametrize(("reach", "step"), [(2047, 2**-12), (2048, 2**-11), (-30_000, 2**-8)])
def test_far_splats_do_not_wrap_around(tmp_path, reach, step):
    (splats := scene(100, 0)).means[0, 1] = reach
    said = written(tmp_path / "a.spz", splats)
    assert np.abs(read(tmp_path / "a.spz").means - splats.means).max() <= step / 2
    assert ["positions are rounded" in line for line in said] == [True] * (reach == -30_000)


def test_a_tiny_scene_gets_finer_steps_and_a_vast_one_is_refused(tmp_path):
    splats = scene(100, 0)
    tiny = replace(splats, means=splats.means / 300, log_scales=splats.log_scales - np.float32(np.log(300)))
    written(tmp_path / "a.spz", tiny)
    assert np.abs(read(tmp_path / "a.spz").means - tiny.means).max() < 1e-5
    splats.means[0, 0] = 3e6
    with pytest.raises(SplatworksError, match=r"reaches 3e\+06 from zero.*--crop"):
        written(tmp_path / "b.spz", splats)


@pytest.mark.parametrize("version", [3, 4])
def test_damage_is_noticed(tmp_path, version):
    written(path := tmp_path / "a.spz", scene(100), spz_version=version)
    data = path.read_bytes()
    for damaged in data[:-1], data[:500] + bytes([data[500] ^ 1]) + data[501:]:
        path.write_bytes(damaged)
        with pytest.raises(SplatworksError, match="cut short"):
            read(path)
    with pytest.raises(SplatworksError, match="version 5"):
        read(one_splat(tmp_path, 5))
