"""Triangle meshes with vertex colours as PLY files."""

from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.formats.ply import read_triangles, read_vertices, write_vertices
from splatworks.geometry.mesh import Mesh

_XYZ, _RGB = ("x", "y", "z"), ("red", "green", "blue")


def write_mesh_ply(path: Path | str, mesh: Mesh) -> None:
    """Write a mesh atomically, as binary. Positions are floats, or doubles where floats would blur them."""
    columns = dict(zip(_XYZ, mesh.vertices.T.astype("f8" if mesh.float32_origin().any() else "f4"), strict=True))
    if mesh.rgb is not None:
        columns |= zip(_RGB, mesh.rgb.T.astype("u1"), strict=True)
    table = np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])
    write_vertices(path, table, [], mesh.faces)


def read_mesh_ply(path: Path | str) -> Mesh:
    """Read a mesh of triangles, ASCII or binary, with its vertex colours if they are bytes."""
    table, faces = read_vertices(path)[0], read_triangles(path)
    names = set(table.dtype.names or ())
    if not names.issuperset(_XYZ):
        raise SplatworksError(f"The vertices of {path} have no x, y and z. Export the mesh again.")
    vertices = np.stack([table[name] for name in _XYZ], 1, dtype=np.float64)
    if not np.isfinite(vertices).all() or ((faces < 0) | (faces >= len(vertices))).any():
        raise SplatworksError(f"{path} has vertices that are missing or not finite. Export or copy the file again.")
    coloured = names.issuperset(_RGB) and all(table.dtype[name] == np.uint8 for name in _RGB)
    return Mesh(vertices, faces, np.stack([table[name] for name in _RGB], 1) if coloured else None)
