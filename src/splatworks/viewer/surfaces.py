"""Meshes as the page takes them: binary glTF, and where to put it."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.errors import SplatworksError
from splatworks.geometry.mesh import Mesh

GLTF_UP = np.array([0.0, 1.0, 0.0])
_CLAY = 0.45, 0.43, 0.4, 1.0  # linear RGBA


@dataclass(frozen=True, eq=False)
class Surface:
    """A mesh. A point p of the glTF file `glb` lies at `world_from_glb.apply(p) + origin`."""

    glb: bytes
    vertices: np.ndarray  # (V, 3) in the world
    triangles: int
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    world_from_glb: Rotation = field(default_factory=Rotation.identity)


def surface_of(mesh: Mesh, *, colored: bool = True) -> Surface:
    import trimesh

    origin, colored = np.median(mesh.vertices, axis=0), colored and mesh.rgb is not None
    material = trimesh.visual.material.PBRMaterial(
        baseColorFactor=None if colored else _CLAY, metallicFactor=0.0, roughnessFactor=0.8, doubleSided=True
    )
    visual = trimesh.visual.TextureVisuals(material=material)
    if colored and mesh.rgb is not None:
        linear = np.rint(255 * (mesh.rgb / 255) ** 2.2).astype(np.uint8)  # as glTF wants vertex colours
        visual.vertex_attributes["color"] = np.pad(linear, ((0, 0), (0, 1)), constant_values=255)
    shape = trimesh.Trimesh(
        mesh.vertices - origin, mesh.faces, vertex_normals=mesh.normals, visual=visual, process=False
    )
    return Surface(trimesh.exchange.gltf.export_glb(shape.scene()), mesh.vertices, len(mesh.faces), origin)


def read_surface(path: Path, *, of_scan: bool = False) -> Surface:
    """A .glb in its own frame; or, for a scan's, turned back into that of the scan's other files."""
    import trimesh

    glb = path.read_bytes()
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
    turn = Rotation.from_matrix(parts[0][0][:3, :3]).inv() if of_scan else Rotation.identity()
    return Surface(glb, turn.apply(vertices), sum(len(mesh.faces) for _, mesh in parts), world_from_glb=turn)
