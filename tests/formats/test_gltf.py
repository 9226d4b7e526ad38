"""glTF as other writers lay it out, from documents built here, and what the specification asks of ours."""

import base64
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from splat_samples import EXACT, assert_alike, read, scene, written

from splatworks.errors import SplatworksError
from splatworks.geometry.transform import transform_splats

K = "KHR_gaussian_splatting"
HALF_TURN = np.diag([-1.0, -1, 1, 1])


@pytest.fixture
def ours(tmp_path):
    """The document of `scene(50)`, beside its buffer."""
    written(tmp_path / "my scene.gltf", scene(50))
    return json.loads((tmp_path / "my scene.gltf").read_text())


def loaded(folder, document):
    (folder / "b.gltf").write_text(json.dumps(document))
    return read(folder / "b.gltf")


def covariances(splats):
    axes = Rotation.from_quat(splats.wxyz[:, [1, 2, 3, 0]]).as_matrix() * np.exp(splats.log_scales)[:, None]
    return axes @ axes.transpose(0, 2, 1)


def test_ours_has_y_up_linear_values_and_bounds(tmp_path, ours):
    data, splats, (primitive,) = (tmp_path / "my scene.bin").read_bytes(), scene(50), ours["meshes"][0]["primitives"]

    def stored(name):
        view = ours["bufferViews"][ours["accessors"][primitive["attributes"][name]]["bufferView"]]
        return np.frombuffer(data, "<f4", view["byteLength"] // 4, view["byteOffset"]).reshape(50, -1)

    np.testing.assert_array_equal(stored("POSITION"), splats.means * (-1, -1, 1))
    np.testing.assert_allclose(stored(f"{K}:SCALE"), np.exp(splats.log_scales))
    np.testing.assert_allclose(np.linalg.norm(stored(f"{K}:ROTATION"), axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(stored(f"{K}:SH_DEGREE_1_COEF_0"), -splats.sh[:, 1])
    assert ours["accessors"][0]["max"] == stored("POSITION").max(0).tolist()
    assert ours["buffers"] == [{"byteLength": len(data), "uri": "my%20scene.bin"}] and primitive["mode"] == 0


def test_interleaved_quantised_sparse_and_indexed(tmp_path):
    row = [("xyz", "<i2", 4), ("xyzw", "i1", 4), ("scale", "<u2", 3), ("opacity", "u1", 2), ("dc", "<f4", 3)]
    rows = np.array([((n, 200, -300, 9), (-128, 0, 0, 0), (1, 2, 4), (51, 9), (n, 0, 1)) for n in range(3)], row)
    data = bytes(4) + rows.tobytes() + bytes([2, 0, 2, 0]) + np.array([7, 8, 9], "<f4").tobytes()
    fields = {
        "POSITION": (0, 5122, "VEC3", False),
        f"{K}:ROTATION": (8, 5120, "VEC4", True),
        f"{K}:SCALE": (12, 5123, "VEC3", False),
        f"{K}:OPACITY": (18, 5121, "SCALAR", True),
        f"{K}:SH_DEGREE_0_COEF_0": (20, 5126, "VEC3", False),
    }
    keys = "byteOffset", "componentType", "type", "normalized"
    accessors = [{"bufferView": 0, "count": 3, **dict(zip(keys, field, strict=True))} for field in fields.values()]
    where, what = {"bufferView": 1, "componentType": 5121}, {"bufferView": 1, "byteOffset": 4}
    accessors[4]["sparse"] = {"count": 1, "indices": where, "values": what}
    primitive = {"attributes": {name: i for i, name in enumerate(fields)}, "indices": 5, "mode": 0}
    views = [{"byteOffset": 4, "byteLength": 96, "byteStride": 32}, {"byteOffset": 100, "byteLength": 16}]
    document = {
        "asset": {"version": "2.0"},
        "extensionsRequired": ["KHR_mesh_quantization", K],
        "nodes": [{"mesh": 0, "scale": [0.01] * 3}],
        "meshes": [{"primitives": [primitive | {"extensions": {K: {"kernel": "ellipse"}}}]}],
        "accessors": [*accessors, where | {"count": 2, "type": "SCALAR"}],
        "bufferViews": [view | {"buffer": 0} for view in views],
        "buffers": [{"byteLength": len(data), "uri": "data:;base64," + base64.b64encode(data).decode()}],
    }
    splats = loaded(tmp_path, document)
    np.testing.assert_allclose(splats.means + splats.origin, [[-0.02, -2, -3], [0, -2, -3]], atol=1e-6)
    np.testing.assert_allclose(np.exp(splats.log_scales), [[0.01, 0.02, 0.04]] * 2, rtol=1e-5)
    np.testing.assert_allclose(np.abs(splats.wxyz), [[0, 0, 1, 0]] * 2, atol=1e-6)
    np.testing.assert_allclose(splats.opacity_logits, np.log(0.25), rtol=1e-5)
    assert splats.sh[:, 0].tolist() == [[7, 8, 9], [0, 0, 1]]


def test_nested_nodes_instances_and_several_primitives(tmp_path, caplog, ours):
    turn, outer, inner = Rotation.from_rotvec([0.3, -1, 0.5]), np.eye(4), np.eye(4)
    outer[:3, :3], outer[:3, 3] = 2 * turn.as_matrix(), (1, 2, 3)
    inner[:3, :3], inner[:3, 3] = turn.as_matrix().T[[1, 2, 0]], (0, 5, 0)
    (whole,) = ours["meshes"][0]["primitives"]
    plain = whole | {"attributes": {k: v for k, v in whole["attributes"].items() if "COEF" not in k or "E_0" in k}}
    ours["meshes"].append({"primitives": [plain, {"attributes": {"POSITION": 0}}]})
    parent = {"mesh": 0, "children": [1, 2], "rotation": turn.as_quat().tolist(), "translation": [1, 2, 3]}
    ours["nodes"] = [parent | {"scale": [2, 2, 2]}, {"mesh": 0, "matrix": inner.T.ravel().tolist()}, {"mesh": 1}]
    ours["nodes"].append({"mesh": 0})  # in no scene
    splats, rough = loaded(tmp_path, ours), EXACT | {"means": 1e-5}
    assert len(splats) == 150 and "left out its meshes" in caplog.text
    assert_alike(splats[:50], transform_splats(scene(50), HALF_TURN @ outer @ HALF_TURN), rough)
    assert_alike(splats[50:100], transform_splats(scene(50), HALF_TURN @ outer @ inner @ HALF_TURN), rough)
    assert not splats.sh[100:, 1:].any() and (splats.sh[100:, 0] == splats.sh[:50, 0]).all()


@pytest.mark.parametrize("scale", [[1, 2, 0.5], [1, -2, 0.5], [-1, -1, -1]])
def test_nodes_that_stretch_or_mirror(tmp_path, ours, scale):
    ours["nodes"][0]["scale"], before = scale, scene(50)
    after, matrix = loaded(tmp_path, ours), np.diag(scale)
    np.testing.assert_allclose(after.means, before.means * scale, atol=1e-6)
    np.testing.assert_allclose(covariances(after), matrix @ covariances(before) @ matrix, atol=1e-7)
    np.testing.assert_allclose(after.sh[:, 1:4], before.sh[:, 1:4] * np.sign(scale)[[1, 2, 0], None], atol=1e-6)


def test_linear_colours_become_srgb(tmp_path, caplog, ours):
    ours["meshes"][0]["primitives"][0]["extensions"][K]["colorSpace"] = "lin_rec709_display"
    linear, srgb = (0.5 + 0.2820948 * splats.sh[:, 0] for splats in (scene(50), loaded(tmp_path, ours)))
    np.testing.assert_allclose(((srgb + 0.055) / 1.055) ** 2.4, linear, atol=1e-5)
    assert "converted to sRGB" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"extensionsUsed": [', f'"extensionsRequired": ["{K}_compression_spz_2", ', "compression_spz_2"),
        ('"extensionsUsed": [', '"extensionsRequired": ["EXT_meshopt_compression", ', "meshopt"),
        ('"ellipse"', '"cone"', "kernel cone"),
        ("srgb_rec709", "p3", "colour space p3"),
        ("SH_DEGREE_2_COEF_4", "OTHER", "lack .*SH_DEGREE_2_COEF_4"),
        ('"mesh": 0', '"mesh": 0, "children": [0]', "tree"),
        ('"mesh": 0', '"mesh": 3', "mesh 3"),
        ('"mesh": 0', '"mesh": 0, "rotation": [0, 0, 0, 0]', "not finite"),
        ('"count": 50', '"count": 51', "too short"),
        ('"VEC4"', '"VEC3"', "not a VEC4"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, ours, old, new, cause):
    with pytest.raises(SplatworksError, match=rf"b\.gltf.*{cause}"):
        loaded(tmp_path, json.loads(json.dumps(ours).replace(old, new)))
