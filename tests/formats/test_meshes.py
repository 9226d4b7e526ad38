"""Mesh files, read back by us and by trimesh, and the layout that glTF 2.0 prescribes."""

import json
import struct
from dataclasses import replace

import numpy as np
import pytest
import trimesh

from splatworks.errors import SplatworksError
from splatworks.formats.glb import write_glb
from splatworks.formats.mesh_ply import read_mesh_ply, write_mesh_ply
from splatworks.geometry.mesh import Mesh, TexturedMesh

FAR = np.array([5e6, -4e6, 300.123])
HEADER = "ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
VERTICES = "end_header\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n"
FACE = "element face 1\nproperty list uchar int vertex_indices\n"


@pytest.fixture
def mesh():
    ball = trimesh.creation.icosphere(1)
    rgb = np.random.default_rng(0).integers(0, 256, ball.vertices.shape, np.uint8)
    return Mesh(np.array(ball.vertices) + np.array([0.3, 0.2, 0.1]), np.array(ball.faces), rgb)


@pytest.mark.parametrize("offset", [0, FAR])
def test_ply_keeps_positions_faces_and_colours(tmp_path, mesh, offset):
    mesh = replace(mesh, vertices=mesh.vertices + offset)
    write_mesh_ply(tmp_path / "a.ply", mesh)
    theirs = trimesh.load(tmp_path / "a.ply", process=False)
    for found in read_mesh_ply(tmp_path / "a.ply"), Mesh(theirs.vertices, theirs.faces, theirs.visual.vertex_colors):
        np.testing.assert_allclose(found.vertices, mesh.vertices, rtol=0, atol=1e-7)
        np.testing.assert_array_equal(found.faces, mesh.faces)
        np.testing.assert_array_equal(found.rgb[:, :3], mesh.rgb)


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_ply_from_another_writer(tmp_path, mesh, encoding):
    trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(tmp_path / "a.ply", encoding=encoding)
    found = read_mesh_ply(tmp_path / "a.ply")
    np.testing.assert_allclose(found.vertices[found.faces], mesh.vertices[mesh.faces], atol=1e-6)
    assert found.rgb is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VERTICES, "no face element"),
        (FACE + VERTICES, "cut short"),
        (FACE + VERTICES + "3 0 1 4\n", "missing"),
        (FACE + VERTICES + "4 0 1 2 3\n", "among its faces"),
        (FACE + "property list uchar float texcoord\n" + VERTICES, "not supported"),
    ],
)
def test_a_bad_ply_is_explained(tmp_path, text, cause):
    (tmp_path / "a.ply").write_text(HEADER + text)
    with pytest.raises(SplatworksError, match=rf"a\.ply.*{cause}"):
        read_mesh_ply(tmp_path / "a.ply")


@pytest.mark.parametrize(("up", "offset"), [((0, -1, 0), 0), ((0, 1, 0), 0), ((0, 0, 2), 0), ((1, -2, 2), FAR)])
def test_glb_stands_upright_with_its_texture_and_smooth_normals(tmp_path, mesh, up, offset):
    mesh = replace(mesh, vertices=mesh.vertices + offset)
    uv = (mesh.normals[:, :2] / 5 + 0.25)[mesh.faces]
    uv[:40] += 0.5  # a seam
    texture = np.dstack([*np.indices((32, 32)) * 8, np.zeros((32, 32))]).astype(np.uint8)
    write_glb(tmp_path / "a.glb", TexturedMesh(mesh, uv, texture), up)

    scene = trimesh.load(tmp_path / "a.glb", process=False)
    (part,), (pose, _) = scene.geometry.values(), scene.graph["Scan"]
    np.testing.assert_allclose(pose[:3, :3] @ up / np.linalg.norm(up), (0, 1, 0), atol=1e-9)
    assert np.linalg.det(pose) == pytest.approx(1)
    in_world = (part.vertices @ pose[:3, :3].T + pose[:3, 3]) @ pose[:3, :3]
    np.testing.assert_allclose(in_world[part.faces], mesh.vertices[mesh.faces], rtol=0, atol=1e-6)
    np.testing.assert_allclose(part.vertex_normals[part.faces], mesh.normals[mesh.faces], atol=1e-6)
    assert len(mesh.vertices) < len(part.vertices) < 2 * len(mesh.vertices)
    assert part.visual.material.metallicFactor == 0
    np.testing.assert_allclose(part.visual.to_color().vertex_colors[part.faces][..., 1::-1], uv * 256, atol=12)

    data = (tmp_path / "a.glb").read_bytes()
    magic, version, size, text_size, kind = struct.unpack_from("<4sIII4s", data)
    assert (magic, version, size, kind, text_size % 4, size % 4) == (b"glTF", 2, len(data), b"JSON", 0, 0)
    document = json.loads(data[20 : 20 + text_size])
    assert struct.unpack_from("<I4s", data, 20 + text_size) == (size - 28 - text_size, b"BIN\0")
    assert all(view["byteOffset"] % 4 == 0 for view in document["bufferViews"])
    assert [document["accessors"][0][end] for end in ("min", "max")] == part.bounds.tolist()
