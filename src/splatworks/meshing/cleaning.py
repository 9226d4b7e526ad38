"""Cutting a mesh, smoothing values on it, and asking what lies near it."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from splatworks.geometry.mesh import Mesh


def above(mesh: Mesh, heights: np.ndarray) -> Mesh:
    """The part of an uncoloured mesh where the vertices' `heights` (V,) are positive, with faces split at zero."""
    high = (heights > 0)[mesh.faces]
    count = high.sum(1)
    split = (count == 1) | (count == 2)
    tip_is_high = count[split] == 1
    tip = (high[split] == tip_is_high[:, None]).argmax(1)
    a, b, c = np.take_along_axis(mesh.faces[split], (tip[:, None] + np.arange(3)) % 3, 1).T
    ends, index = np.unique(np.sort(np.stack([np.r_[a, a], np.r_[b, c]], 1), 1), axis=0, return_inverse=True)
    (first, second), (start, end) = heights[ends.T], mesh.vertices[ends.T]
    vertices = np.concatenate([mesh.vertices, start + (first / (first - second))[:, None] * (end - start)])
    ab, ac = len(mesh.vertices) + index.reshape(2, -1)
    tips, rests = np.stack([a, ab, ac], 1)[tip_is_high], np.stack([ab, b, c, ab, c, ac], 1)[~tip_is_high]
    faces = np.concatenate([mesh.faces[count == 3], tips, rests.reshape(-1, 3)])
    return Mesh(vertices, faces).subset(np.ones(len(faces), bool))


def relaxed(mesh: Mesh, values: np.ndarray, loose: np.ndarray, rounds: int) -> np.ndarray:
    """Values (V, C) in which those of the `loose` (V,) vertices have `rounds` times become their neighbours' mean."""
    edges, values = Mesh(mesh.vertices, mesh.faces[loose[mesh.faces].any(1)]).edges, values.astype(np.float64)
    links = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (len(values),) * 2)[loose]
    counts, among, own = links.sum(1)[:, None], links[:, loose], values[loose]
    from_others = links @ values - among @ own
    for _ in range(rounds):
        own = (among @ own + from_others + own) / (counts + 1)
    values[loose] = own
    return values


def near_surface(mesh: Mesh, points: np.ndarray, distance: float) -> np.ndarray:
    """Which of the points (N, 3) lie within `distance` of a vertex. Those of a fused mesh are about a voxel apart."""
    points = np.asarray(points, dtype=np.float64)
    near = np.isfinite(points).all(1)
    tree = KDTree(mesh.vertices, balanced_tree=False, compact_nodes=False)
    near[near] = np.isfinite(tree.query(points[near], distance_upper_bound=distance)[0])
    return near
