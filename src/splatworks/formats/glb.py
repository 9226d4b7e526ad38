"""Textured meshes as binary glTF 2.0."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from splatworks.errors import SplatworksError
from splatworks.formats.gltf.container import write_container
from splatworks.geometry.mesh import TexturedMesh

_FLOAT, _UNSIGNED_INT = 5126, 5125
_VERTEX_DATA, _INDEX_DATA = 34962, 34963
_LINEAR, _LINEAR_MIPMAP_LINEAR, _CLAMP_TO_EDGE = 9729, 9987, 33071


def read_glb_shape(path: Path, glb: bytes) -> tuple[np.ndarray, int, np.ndarray]:
    """From a file's bytes: all vertices (V, 3) in its frame, the number of triangles, and the first mesh's pose."""
    import trimesh

    try:
        scene: Any = trimesh.load_scene(io.BytesIO(glb), "glb", process=False, skip_materials=True)
        nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
        parts = [(pose, mesh) for pose, name in nodes if isinstance(mesh := scene.geometry[name], trimesh.Trimesh)]
        vertices = np.concatenate([trimesh.transform_points(mesh.vertices, pose) for pose, mesh in parts])
        if not (np.isfinite(vertices).all() and np.ptp(vertices, axis=0).any()):
            raise ValueError("no shape")
    except Exception as error:  # trimesh lets through whatever a damaged file causes
        raise SplatworksError(
            f"{path} holds no mesh that can be read: it is damaged, empty, compressed or refers to other files. "
            "Export it again as one uncompressed .glb."
        ) from error
    return vertices, sum(len(mesh.faces) for _, mesh in parts), parts[0][0]


def write_glb(path: Path | str, textured: TexturedMesh, up: np.ndarray) -> None:
    """Write a mesh atomically, turned about the world's origin so that `up` (3,) becomes glTF's +y.

    The turn is the rotation of the only node. If float32 would blur the vertices, they count from its translation.
    """
    from scipy.spatial.transform import Rotation

    up, mesh = up / np.linalg.norm(up), textured.mesh
    # glTF wants an object's front to face +z. Ours, which the first photo shows, faces -z: a half turn about x.
    upside_down = np.allclose(up, (0, -1, 0))
    gltf_from_world = Rotation.from_quat([1, 0, 0, 0]) if upside_down else Rotation.align_vectors([0, 1, 0], up)[0]
    origin = mesh.float32_origin()
    # glTF has one texture position for a vertex, so those on a seam are doubled. They keep one normal.
    uv = textured.uv.reshape(-1, 2).astype("<f4")
    keys = np.column_stack([mesh.faces.ravel(), uv.view("<i4")])
    _, corners, indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    vertices = mesh.faces.ravel()[corners]
    positions = (mesh.vertices[vertices] - origin).astype("<f4")
    arrays = [positions, mesh.normals[vertices].astype("<f4"), uv[corners], indices.ravel().astype("<u4")]
    picture = io.BytesIO()
    Image.fromarray(textured.texture).save(picture, "JPEG", quality=95, subsampling=0)
    parts = [*(array.tobytes() for array in arrays), picture.getvalue()]
    node = {"rotation": gltf_from_world.as_quat().tolist(), "translation": gltf_from_world.apply(origin).tolist()}
    write_container(Path(path), _document(arrays, [len(part) for part in parts], node), parts)


def _document(arrays: list[np.ndarray], sizes: list[int], node: dict[str, Any]) -> dict[str, Any]:
    """The description of positions, normals, texture positions and indices, and of the picture that follows them."""
    views = [{"buffer": 0, "byteOffset": sum(sizes[:i]), "byteLength": size} for i, size in enumerate(sizes)]
    accessors: list[dict[str, Any]] = []
    for index, array in enumerate(arrays):
        kind, component, target = (
            ("SCALAR", _UNSIGNED_INT, _INDEX_DATA)
            if array.ndim == 1
            else (f"VEC{array.shape[1]}", _FLOAT, _VERTEX_DATA)
        )
        views[index]["target"] = target
        accessors.append({"bufferView": index, "componentType": component, "count": len(array), "type": kind})
    accessors[0] |= {"min": arrays[0].min(0).tolist(), "max": arrays[0].max(0).tolist()}
    surface = {"baseColorTexture": {"index": 0}, "metallicFactor": 0, "roughnessFactor": 1}
    primitive = {"attributes": {"POSITION": 0, "NORMAL": 1, "TEXCOORD_0": 2}, "indices": 3, "material": 0}
    return {
        "asset": {"version": "2.0", "generator": "Splatworks"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": "Scan", "mesh": 0, **node}],
        "meshes": [{"name": "Scan", "primitives": [primitive]}],
        "materials": [{"name": "Scan", "pbrMetallicRoughness": surface, "doubleSided": True}],
        "textures": [{"source": 0, "sampler": 0}],
        "samplers": [
            {"magFilter": _LINEAR, "minFilter": _LINEAR_MIPMAP_LINEAR, "wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE}
        ],
        "images": [{"bufferView": len(arrays), "mimeType": "image/jpeg"}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": sum(sizes)}],
    }
