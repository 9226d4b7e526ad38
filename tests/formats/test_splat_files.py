"""Every splat format: round trips within its precision, and what it says of the things it cannot hold."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from splat_samples import NAMES, PRECISION, assert_alike, read, scene, written

from splatworks import threads
from splatworks.errors import SplatworksError
from splatworks.formats import splat_values
from splatworks.formats.glb import write_glb
from splatworks.formats.mesh_ply import write_mesh_ply
from splatworks.formats.sog.codebooks import levels_for, palette_for
from splatworks.formats.splat_files import files_of, holds_splats, read_splats, write_splats
from splatworks.geometry.mesh import Mesh, TexturedMesh

FAR = np.array([512345.25, -5412345.5, 321.0])


@pytest.mark.parametrize(("count", "degree"), [(1, 1), (257, 0), (300, 2), (600, 3)])
@pytest.mark.parametrize("name", NAMES)
def test_round_trip_within_the_formats_precision(tmp_path, monkeypatch, name, count, degree):
    monkeypatch.setattr(splat_values, "BLOCK", 256)
    splats = scene(count, degree)
    said = written(tmp_path / name, splats)
    again = read(tmp_path / name)
    assert_alike(again, splats, PRECISION[name])
    assert again.sh_degree == (0 if name == "a.splat" else degree)
    assert ["view-dependent colour" in line for line in said] == [True] * (again.sh_degree < degree)
    assert set(tmp_path.iterdir()) <= set(files_of(tmp_path / name))


@pytest.mark.parametrize("name", NAMES)
def test_tensors_upper_case_names_and_repeatability(tmp_path, name):
    splats, path = scene(50).as_tensors(), tmp_path / "Ünï 场景" / name.upper()
    splats.means.requires_grad_()
    write_splats(path, splats)
    first = path.read_bytes()
    write_splats(path, splats)
    assert holds_splats(path) and path.read_bytes() == first
    again = read_splats(path)
    assert len(again) == 50 and all(t.dtype == torch.float32 and t.is_contiguous() for t in again.tensors)


@pytest.mark.parametrize("mark", ["surfels", "antialiased", "both", "origin"])
@pytest.mark.parametrize("name", NAMES)
def test_marks_are_kept_or_their_loss_is_told(tmp_path, name, mark):
    splats = scene(40, 0)
    splats = replace(splats, surfels=mark in ("surfels", "both"), antialiased=mark in ("antialiased", "both"))
    splats = replace(splats, origin=FAR * (mark == "origin"))
    said, again = " ".join(written(tmp_path / name, splats)), read(tmp_path / name)
    bare = name in ("a.splat", "a.spz")
    assert (again.surfels, "cannot mark surfels" in said) == (splats.surfels and not bare, splats.surfels and bare)
    lost = splats.antialiased and name == "a.splat"
    assert (again.antialiased, "anti-aliasing" in said) == (splats.antialiased and not lost, lost)
    if mark == "origin":
        assert ("add 512345.25 -5412345.5 321.0" in said) == bare
        assert_alike(replace(again, origin=FAR) if bare else again, splats, PRECISION[name])
    if splats.surfels:
        assert (again.log_scales[:, 2] < again.log_scales[:, :2].min(1) - 4.9).all()


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_near_origin_joins_the_positions(tmp_path, name):
    splats = replace(scene(40, 0), origin=np.array([0.5, -1, 0.25]))
    assert written(tmp_path / name, splats) == []
    again = read(tmp_path / name)
    assert not again.origin.any()
    assert_alike(again, splats, PRECISION[name] | {"means": 2e-3})


@pytest.mark.parametrize("name", NAMES)
def test_invalid_splats_are_left_out_and_counted(tmp_path, name):
    splats = scene(20)
    splats.means[0, 1], splats.sh[2, 15, 2], splats.wxyz[3], splats.opacity_logits[5] = np.nan, np.inf, 0, np.nan
    assert "left out 4 of 20 splats" in written(tmp_path / name, splats)[0]
    assert_alike(read(tmp_path / name), splats[np.r_[1, 4, 6:20]], PRECISION[name])


@pytest.mark.parametrize("name", ["a.splat", "a.glb"])
def test_invalid_splats_in_a_file_are_left_out_and_counted(tmp_path, caplog, name):
    splats = scene(20, 0)
    written(path := tmp_path / name, splats)
    path.write_bytes(path.read_bytes().replace(splats.means[7, 2].tobytes(), np.float32(np.nan).tobytes()))
    assert len(read(path)) == 19 and "left out 1 of 20 splats" in caplog.text


@pytest.mark.parametrize(
    ("name", "field", "value", "held", "what"),
    [
        ("a.splat", "dc", 9, 1.772, "the base colour"),
        ("a.splat", "scale", 200, 88, "scales"),
        ("a.glb", "scale", 200, 88, "scales"),
        ("a.spz", "dc", -9, -3.333, "the base colour"),
        ("a.spz", "scale", -15, -10, "scales"),
        ("a.spz", "scale", 9, 5.94, "scales"),
        ("a.spz", "rest", 3, 0.992, "view-dependent colour"),
        ("a.compressed.ply", "rest", -7, -4, "view-dependent colour"),
        ("a.compressed.ply", "dc", 9, 9, None),
        ("a.sog", "scale", -25, -25, None),
        ("a.sog", "rest", 7, 7, None),
    ],
)
def test_values_out_of_range_are_clipped_and_counted_and_never_wrap(tmp_path, name, field, value, held, what):
    def column(splats):
        return {"dc": splats.sh[:, 0, 1], "rest": splats.sh[:, -1, 1], "scale": splats.log_scales[:, 1]}[field]

    column(splats := scene(300, int(field == "rest")))[:2] = value
    said, found = written(tmp_path / name, splats), column(read(tmp_path / name))
    assert (found.max() if value > 0 else found.min()) == pytest.approx(held, abs=0.01)
    assert [f"clipped {what}" in line and "in 2 of 300 splats" in line for line in said] == [True] * bool(what)


@pytest.mark.parametrize("name", NAMES)
def test_extreme_values_survive(tmp_path, name):
    splats = scene(300, 0)
    splats.opacity_logits[:2], splats.wxyz[2:4] = (-90, 90), splats.wxyz[2:4] * np.array([[1e-30], [1e30]])
    splats.wxyz[4:8] = np.eye(4) * (1, -1, 1, -1)
    written(tmp_path / name, splats)
    assert_alike(read(tmp_path / name), splats, PRECISION[name])


@pytest.mark.parametrize("name", NAMES[1:])
def test_only_a_plain_ply_may_be_empty(tmp_path, name):
    with pytest.raises(SplatworksError, match="no splats"):
        written(tmp_path / name, scene(0))
    assert not any(tmp_path.iterdir())


def test_meshes_and_other_files_hold_no_splats(tmp_path):
    mesh = Mesh(np.eye(3), np.array([[0, 1, 2]]))
    write_mesh_ply(tmp_path / "mesh.ply", mesh)
    textured = TexturedMesh(mesh, np.zeros((1, 3, 2)), np.zeros((2, 2, 3), np.uint8))
    write_glb(tmp_path / "mesh.glb", textured, np.array([0, 0, 1]))
    causes = {"mesh.ply": "mesh", "mesh.glb": "mesh", "a.ksplat": "KSPLAT", "lod-meta.json": "levels of detail"}
    for name, cause in (causes | {"a.gsv": "stream", "transforms.json": "not named as a scene"}).items():
        assert not holds_splats(tmp_path / name)
        with pytest.raises(SplatworksError, match=f"{name} is .*{cause}"):
            read_splats(tmp_path / name)


@pytest.mark.parametrize("name", NAMES)
def test_missing_empty_and_foreign_files_are_named(tmp_path, name):
    for content in None, b"", b"<!doctype html>\n" * 64:
        if content is not None:
            (tmp_path / name).write_bytes(content)
        assert holds_splats(tmp_path / name)
        with pytest.raises(SplatworksError, match=name):
            read(tmp_path / name)


def test_a_splat_file_starts_with_what_is_largest_and_most_opaque(tmp_path):
    splats = scene(300, 0)
    splats.log_scales[::2] += 4  # so that the weights have both signs
    written(tmp_path / "a.splat", splats)
    weights = splats.log_scales.sum(1) - np.log1p(np.exp(-splats.opacity_logits))
    assert (read(tmp_path / "a.splat").means == splats.means[np.argsort(-weights)]).all()


def test_a_sog_is_the_same_on_any_number_of_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(splat_values, "BLOCK", 256)
    for cores in 1, 3:
        monkeypatch.setattr(threads, "usable_cores", lambda cores=cores: cores)
        written(tmp_path / f"{cores}.sog", scene(3000, 1))
    assert (tmp_path / "1.sog").read_bytes() == (tmp_path / "3.sog").read_bytes()


def test_levels_beat_even_steps_and_keep_outliers():
    numbers = np.append(np.random.default_rng(0).laplace(size=30_000), 1e6).astype(np.float32)
    levels, codes = levels_for(numbers)
    assert levels[codes[-1]] == 1e6 and (np.diff(levels) >= 0).all()
    assert np.std(levels[codes] - numbers) < 0.6 * np.ptp(numbers[:-1]) / 255 / 12**0.5


def test_a_palette_finds_clusters_and_favours_heavy_splats():
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(100, 9))[rng.integers(0, 100, 6000)] + rng.normal(0, 0.05, (6000, 9))).astype("f4")
    palette, labels = palette_for(vectors, np.where(np.arange(6000) < 200, 100.0, 1), 1024)
    errors = np.square(palette[labels] - vectors).mean(1) ** 0.5
    assert len(palette) <= 1024 and errors[200:].mean() < 0.05 and errors[:200].mean() < 0.4 * errors[200:].mean()


def test_a_sog_of_equal_splats(tmp_path):
    written(tmp_path / "a.sog", splats := scene(1)[np.zeros(3000, int)])
    np.testing.assert_allclose(read(tmp_path / "a.sog").sh, splats.sh, atol=1e-4)
