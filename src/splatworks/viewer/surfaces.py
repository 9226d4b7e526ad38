"""Meshes as the page takes them: binary glTF, and where to put it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.formats.glb import read_glb_shape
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
    vertices, triangles, first_pose = read_glb_shape(path, glb := path.read_bytes())
    turn = Rotation.from_matrix(first_pose[:3, :3]).inv() if of_scan else Rotation.identity()
    return Surface(glb, turn.apply(vertices), triangles, world_from_glb=turn)
