"""The 3DGS PLY layout, checked against positions in the file as well as by round trips."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from splatworks.errors import SplatworksError
from splatworks.formats.ply import write_vertices
from splatworks.formats.splat_ply import read_ply, write_ply
from splatworks.geometry.splats import Splats

BASE = {"rot_0": 1, "rot_1": 2, "rot_2": 3, "rot_3": 4, "x": 5, "y": 6, "z": 7, "opacity": 8}
BASE |= {"scale_2": -3, "scale_1": -2, "scale_0": -1, "f_dc_0": 10, "f_dc_1": 11, "f_dc_2": 12}


def random_splats(count, sh_count=16):
    generator = torch.Generator().manual_seed(0)
    return Splats(*(torch.randn(count, *shape, generator=generator) for shape in [(3,), (4,), (3,), (), (sh_count, 3)]))


def foreign_file(folder, without=(), comments=(), kind="f4", **changes):
    columns = {name: value for name, value in (BASE | changes).items() if name not in without}
    vertices = np.zeros(max(map(np.size, columns.values())), [(name, kind) for name in columns])
    for name, value in columns.items():
        vertices[name] = value
    write_vertices(folder / "foreign.ply", vertices, list(comments))
    return folder / "foreign.ply"


@pytest.mark.parametrize(("count", "sh_count"), [(0, 16), (1, 1), (7, 4), (7, 9), (5000, 16)])
def test_round_trip_is_exact(tmp_path, count, sh_count):
    splats = replace(random_splats(count, sh_count), origin=np.array([0.1, 5412345.678901234, 0]), antialiased=True)
    splats.means.requires_grad_()
    write_ply(tmp_path / "a.ply", splats)
    again = read_ply(tmp_path / "a.ply")
    assert all(torch.equal(a, b) and a.is_contiguous() for a, b in zip(again.tensors, splats.tensors, strict=True))
    assert again.origin.tolist() == splats.origin.tolist()
    assert again.antialiased


def test_written_layout_is_the_standard_one(tmp_path):
    splats = random_splats(2)
    write_ply(tmp_path / "a.ply", splats)
    header, body = (tmp_path / "a.ply").read_bytes().split(b"end_header\n")
    rest = " ".join(f"f_rest_{i}" for i in range(45))
    names = f"x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 {rest} opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
    properties = [f"property float {name}" for name in names.split()]
    assert header.decode().splitlines() == ["ply", "format binary_little_endian 1.0", "element vertex 2", *properties]
    means, wxyz, scales, logit, sh = (tensor[1].numpy() for tensor in splats.tensors)
    expected = [*means, 0, 0, 0, *sh[0], *sh[1:, 0], *sh[1:, 1], *sh[1:, 2], logit, *scales, *wxyz]
    np.testing.assert_array_equal(np.frombuffer(body, "<f4")[62:], expected)


def test_properties_are_read_by_name(tmp_path):
    splats = read_ply(foreign_file(tmp_path, label=99, **{f"f_rest_{i}": i for i in reversed(range(9))}))
    sh = [[10, 11, 12], [0, 3, 6], [1, 4, 7], [2, 5, 8]]
    assert [tensor[0].tolist() for tensor in splats.tensors] == [[5, 6, 7], [1, 2, 3, 4], [-1, -2, -3], 8, sh]
    assert not splats.antialiased and not splats.origin.any()


@pytest.mark.parametrize("layout", [{"without": ["scale_2"]}, {"comments": ["SplatRenderMode: 2dgs"]}])
def test_surfels_are_read_in_both_layouts_and_written_thin(tmp_path, layout):
    write_ply(tmp_path / "a.ply", read_ply(foreign_file(tmp_path, **layout)))
    again = read_ply(tmp_path / "a.ply")
    assert again.surfels and again.log_scales.tolist() == [[-1, -2, -7]]
    assert b"property float scale_2" in (tmp_path / "a.ply").read_bytes()


def test_linear_and_saturated_opacities(tmp_path):
    linear = read_ply(foreign_file(tmp_path, ["opacity"], opacity_linear=[0, 0.25, 1, 1.5, np.nan])).opacity_logits
    saturated = read_ply(foreign_file(tmp_path, opacity=[-np.inf, np.inf])).opacity_logits
    assert linear.isfinite().all() and saturated.isfinite().all()
    assert linear.sigmoid().tolist() == pytest.approx([0, 0.25, 1, 1], abs=1e-6)
    assert saturated.sigmoid().tolist() == pytest.approx([0, 1], abs=1e-6)


def test_only_far_doubles_are_recentred(tmp_path):
    east = 5412345.0 + np.array([0.001, 0.002, 3.0, np.nan])
    splats = read_ply(foreign_file(tmp_path, kind="f8", x=east))
    np.testing.assert_allclose(splats.means.numpy() + splats.origin, [[x, 6, 7] for x in east[:3]], rtol=0, atol=1e-6)
    assert not read_ply(foreign_file(tmp_path, kind="f8", x=[0.0, 3.0])).origin.any()


def test_invalid_splats_are_dropped_and_counted(tmp_path, caplog):
    splats = random_splats(6)
    splats.means[0, 1], splats.sh[2, 15, 2], splats.wxyz[3] = torch.nan, torch.inf, 0
    write_ply(tmp_path / "a.ply", splats)
    assert torch.equal(read_ply(tmp_path / "a.ply").sh, splats.sh[[1, 4, 5]])
    assert read_ply(foreign_file(tmp_path, x=[1, 2, 3], scale_1=[0, np.nan, 0])).means[:, 0].tolist() == [1, 3]
    written, read = caplog.messages
    assert "3 of 6" in written and "1 of 3" in read


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"without": set(BASE) - set("xyz")}, "plain point cloud"),
        ({"without": BASE, "packed_position": 1}, "no chunk element"),
        ({"without": ["scale_1"]}, "scale_1"),
        ({"without": ["opacity", "rot_3"]}, "opacity, rot_3"),
        ({f"f_rest_{i}": 0 for i in range(12)}, "12 f_rest"),
        ({"comments": ["Splatworks origin: 1 nan 2"]}, "origin"),
        ({"comments": ["Splatworks origin: 1 2"]}, "origin"),
    ],
)
def test_other_kinds_are_named(tmp_path, options, cause):
    with pytest.raises(SplatworksError, match=rf"foreign\.ply.*{cause}"):
        read_ply(foreign_file(tmp_path, **options))
