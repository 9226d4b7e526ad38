"""What is sent to the page, and where it first looks, without a browser."""

from dataclasses import replace

import numpy as np
import pytest
import sags_reference
import signposts
import torch
from scenes import random_camera, random_splats
from scipy.spatial.transform import Rotation
from signposts import PLACES, camera_at, signpost

import splatworks
from splatworks import SplatworksError
from splatworks.formats.glb import write_glb
from splatworks.formats.ply import write_vertices
from splatworks.formats.sags import write_sags
from splatworks.geometry.mesh import TexturedMesh
from splatworks.kernels.formulas.harmonics import sh_basis
from splatworks.viewer.clouds import SplatCloud
from splatworks.viewer.sources import streams
from splatworks.viewer.sources.opening import open_source
from splatworks.viewer.stage import DISTANCE, among, around


def unpacked(words):
    """Centres, the covariances' upper triangles, and RGBA."""
    return words[:, :3].view(np.float32), words[:, 4:7].view(np.float16), words[:, 7:].view(np.uint8)


def assert_packs(words, splats, stage, eye):
    means, wxyz, log_scales, logits, sh = (tensor.detach().double().numpy() for tensor in splats.tensors)
    centers, covariances, rgba = unpacked(words)
    means = means + splats.origin
    np.testing.assert_allclose(centers, stage.placed(means), atol=2e-3)
    axes = Rotation.from_quat(np.roll(wxyz, -1, 1)).as_matrix() * np.exp(log_scales)[:, None] * stage.scale
    expected = (axes @ axes.mT)[:, *np.triu_indices(3)]
    assert (np.abs(covariances - expected).max(1) <= 5e-3 * expected.max(1) + 1e-7).all()
    rays = (means - eye) / np.linalg.norm(means - eye, axis=1, keepdims=True)
    rgb = 0.5 + np.einsum("kn,nkc->nc", sh_basis(rays.T)[: sh.shape[1]], sh)
    np.testing.assert_allclose(rgba, 255 * np.column_stack([rgb.clip(0, 1), 1 / (1 + np.exp(-logits))]), atol=1)


@pytest.mark.parametrize("degree, size", [(0, 1e-4), (1, 1), (2, 1e5), (3, 1)])
def test_splats_keep_their_shape_and_colour_at_any_size_and_place(degree, size):
    rng = np.random.default_rng(degree)
    splats = random_splats(rng, random_camera(rng, 900, 600), 17_000, degree=degree).mapped(torch.detach)
    splats = replace(splatworks.transform_splats(splats, np.diag([size] * 3 + [1])), origin=np.array([4e6, 5e6, 9]))
    cloud = SplatCloud(splats)
    stage = around(cloud.points())
    for eye in stage.eye, 2 * stage.center - stage.eye:
        assert_packs(cloud.words(stage, eye), splats, stage, eye)


def test_strays_are_drawn_in_and_do_not_spoil_the_view():
    splats = signpost()
    splats.means[0], splats.log_scales[0], splats.means[1] = torch.tensor([0, 0, 1e7]), np.log(1e5), torch.nan
    cloud = SplatCloud(splats)
    stage = around(cloud.points())
    centers, covariances, rgba = unpacked(cloud.words(stage, stage.eye))
    assert np.abs(stage.center).max() < 0.3 and 2 < stage.distance < 5
    assert np.abs(centers).max() <= 40 * DISTANCE and rgba[1, 3] == 0
    assert np.sqrt(covariances[0, 0]) / centers[0, 2] == pytest.approx(0.01, rel=0.01)


def test_a_compact_scene_is_decoded_for_each_viewpoint(tmp_path):
    compact = sags_reference.patterned_scene(60, neighbours=3, midpoints=2)
    write_sags(tmp_path / "scene.sags", compact)
    exhibit = open_source(tmp_path).at(0)
    for offset in (0, 0, -3.0), (3.0, 1, 0):
        eye, expected = compact.origin + offset, sags_reference.splats_of(compact, np.array(offset))
        words = exhibit.subjects["Scene"][0].words(exhibit.stage, eye)
        assert_packs(words, replace(expected, origin=compact.origin), exhibit.stage, eye)


@pytest.mark.parametrize("name", ["a.ply", "a.compressed.ply", "a.SPLAT", "a.spz", "a.sog", "a.glb", "a.gltf"])
def test_a_file_with_no_cameras_is_framed_upright(tmp_path, name):
    splatworks.write_splats(tmp_path / name, signpost())
    exhibit = open_source(tmp_path / name).at(0)
    stage, cloud = exhibit.stage, exhibit.subjects["Scene"][0]
    forward, rays = (stage.center - stage.eye) / stage.distance, PLACES - stage.eye
    angles = np.arccos(rays @ forward / np.linalg.norm(rays, axis=1))
    assert stage.up.tolist() == [0, -1, 0] and forward[2] > 0.8 and 0.3 < angles.max() / (stage.field / 2) < 1
    centers, _, rgba = unpacked(cloud.words(stage, stage.eye))
    np.testing.assert_allclose(centers[rgba[:, 0] > 200].mean(0), stage.placed(PLACES[0]), atol=0.2)


def test_a_textured_mesh_alone_has_y_up(tmp_path):
    textured = TexturedMesh(signposts.signpost_mesh(), np.zeros((24, 3, 2)), np.zeros((8, 8, 3), np.uint8))
    write_glb(tmp_path / "mesh.glb", textured, np.array([0, -1, 0]))
    exhibit = open_source(tmp_path / "mesh.glb").at(0)
    heights = (exhibit.subjects["Mesh"].vertices - exhibit.stage.center) @ exhibit.stage.up
    assert heights.max() == pytest.approx(0.9, abs=0.01) and heights.min() == pytest.approx(-0.9, abs=0.01)
    assert exhibit.subjects["Mesh"].vertices[heights.argmax()] == pytest.approx((0, 0.95, 0), abs=1e-5)


def test_cameras_that_walk_ahead_look_at_what_is_before_them():
    cameras = [camera_at(0, distance) for distance in (6, 5, 4)]
    stage = among(cameras, SplatCloud(signpost()).points())
    assert np.abs(stage.center).max() < 0.1 and stage.up @ (0, -1, 0) > 0.99


def test_a_stream_keeps_places_for_hidden_splats_and_survives_being_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "POLL_SECONDS", 0)
    splatworks.write_gsv(file := tmp_path / "a.gsv", signposts.stream_packets(6), fps=10)
    source = open_source(file)
    exhibit = source.at(3)
    (cloud,), stage = exhibit.subjects["Scene"], exhibit.stage
    centers, _, rgba = unpacked(cloud.words(stage, stage.eye))
    assert (rgba[:, 3] > 0).tolist() == [True] * 12 + [False] * 12 + [True] * 24
    np.testing.assert_allclose(centers[36:].mean(0), stage.placed(PLACES[1] + (0, 0.3, 0)), atol=0.1)
    np.testing.assert_allclose(np.diff(cloud.trails(5, 2), axis=1).mean((0, 1)), (0, 0.2, 0), atol=0.01)

    splatworks.write_gsv(file, signposts.stream_packets(4, first=30)[:-1], fps=10, overwrite=True)
    assert source.current().numbers == range(30, 34) and source.is_growing
    file.write_bytes(file.read_bytes()[:-3] + b"bad")
    assert (damaged := open_source(file)).numbers == range(30, 33) and "damaged" in damaged.note


def test_a_report_cannot_name_any_other_file_as_its_video(tmp_path):
    (tmp_path / "runs").mkdir()
    run = signposts.write_steady_run(tmp_path / "runs" / "steady.mp4")
    assert open_source(run).video == tmp_path / "runs" / "steady.mp4"
    for name in "../private.mp4", "notes.txt":
        (run.parent / name).write_text("private")
        signposts.write_report(run, "stabilize", video=name)
        assert open_source(run).video is None


@pytest.mark.parametrize(
    "name, words",
    [
        ("missing.ply", "does not exist"),
        ("folder", "holds no scene"),
        ("points.ply", "point cloud"),
        ("empty.ply", "holds no splats"),
        ("steady.run", "path.npz is damaged"),
        ("junk.mp4", "no folder junk.run"),
        ("junk.txt", "supported format"),
        *((f"junk{suffix}", "junk") for suffix in (".ply", ".glb", ".sags", ".gsv", ".spz")),
    ],
)
def test_bad_input_is_refused_before_anything_listens(tmp_path, name, words):
    path = tmp_path / name
    if name.startswith("junk"):
        path.write_bytes(b"junk" * 30)
    elif name == "folder":
        path.mkdir()
    elif name == "points.ply":
        write_vertices(path, np.zeros(3, [(axis, "f4") for axis in "xyz"]), [])
    elif name == "empty.ply":
        splatworks.write_ply(path, signpost().mapped(lambda tensor: tensor[:0]))
    elif name == "steady.run":
        (signposts.write_steady_run(tmp_path / "steady.mp4") / "path.npz").write_bytes(b"PK\3\4")
    with pytest.raises(SplatworksError, match=words):
        splatworks.view(path, port=0, browser=False)
