"""Fewer triangles for the same surface."""

import numpy as np
from scipy.spatial import KDTree

from splatworks.geometry.mesh import Mesh


def decimate(mesh: Mesh, max_faces: int) -> Mesh:
    """About `max_faces` triangles or fewer, by the edge collapses that move the surface least."""
    if len(mesh.faces) <= max_faces:
        return mesh
    from fast_simplification import simplify

    # The library's thresholds are absolute, so it always gets triangles of the same size.
    centre, unit = mesh.vertices.mean(0), 30 * np.sqrt(mesh.areas.mean())
    vertices, faces, *_ = simplify(
        (mesh.vertices - centre) / unit, mesh.faces, target_count=max_faces, agg=4, preserve_border=True
    )
    vertices = vertices * unit + centre
    rgb = (
        None if mesh.rgb is None else mesh.rgb[KDTree(mesh.vertices, 32, False, balanced_tree=False).query(vertices)[1]]
    )
    coarse = Mesh(vertices, faces.astype(np.int64), rgb)
    # Collapsing a thin fin can leave two faces back to back.
    _, which, counts = np.unique(np.sort(faces, 1), axis=0, return_inverse=True, return_counts=True)
    return coarse.subset(counts[which.ravel()] == 1)
