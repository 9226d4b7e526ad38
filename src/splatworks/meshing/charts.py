"""Splitting a mesh into charts: joined patches that lie flat when seen from one direction."""

import numpy as np
from scipy import sparse

from splatworks.geometry.mesh import Mesh
from splatworks.geometry.neighbours import groups

_LATTICE = np.indices((3, 3, 3)).reshape(3, -1).T - 1
_AXES_AND_DIAGONALS = _LATTICE[np.abs(_LATTICE).sum(1) % 2 == 1]
DIRECTIONS = _AXES_AND_DIAGONALS / np.linalg.norm(_AXES_AND_DIAGONALS, axis=1, keepdims=True)
_LEAST_COSINE = 0.25  # so no face is mirrored, and none is squeezed over fourfold
_SMALL = 0.002  # charts with less than this share of the area join a neighbour where they can


def neighbours(mesh: Mesh) -> np.ndarray:
    """(N, 2), the pairs of faces that share an edge."""
    keys = np.sort(mesh.edges, 1) @ (len(mesh.vertices), 1)
    order = keys.argsort()
    same = np.flatnonzero(np.diff(keys[order]) == 0)
    return np.stack([order[same], order[same + 1]], 1) // 3


def joined(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Charts (F,) from 0 up: the faces with equal `labels` (F,) that a chain of neighbours (N, 2) joins."""
    return groups(len(labels), pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]])


def face_directions(mesh: Mesh, pairs: np.ndarray) -> np.ndarray:
    """(F,) indices into DIRECTIONS, equal over patches as large as the faces' normals allow."""
    count, areas = len(mesh.faces), np.maximum(mesh.areas, 1e-9 * mesh.areas.mean())
    allowed = mesh.area_vectors @ DIRECTIONS.T >= _LEAST_COSINE * mesh.areas[:, None]
    own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    links = sparse.csr_array((np.ones(len(own)), (own, other)), (count, count)) + sparse.eye_array(count)
    spread, smooth = sparse.diags_array(1 / links.sum(1)) @ links, mesh.area_vectors
    for _ in range(30):
        smooth = spread @ smooth
    labels = np.where(allowed, smooth @ DIRECTIONS.T, -np.inf).argmax(1)
    for _ in range(4):
        chart = joined(labels, pairs)
        size = np.bincount(chart, areas)[chart]
        small = size < _SMALL * areas.sum()
        taker, giver = own[small[own]], other[small[own]]
        # Larger charts grow into small ones, a ring of faces at a time.
        while (takes := (size[giver] > size[taker]) & allowed[taker, labels[giver]] & small[taker]).any():
            faces, first = np.unique(taker[takes], return_index=True)
            labels[faces], size[faces] = labels[giver[takes][first]], size[giver[takes][first]]
            small[faces] = False
    return labels


def flattened(mesh: Mesh, labels: np.ndarray) -> np.ndarray:
    """(F, 3, 2), each face as seen from its direction, with y down as in a picture, in the mesh's units."""
    right = np.linalg.svd(DIRECTIONS[:, None])[2][:, 1]
    plane_from_world = np.stack([right, np.cross(right, DIRECTIONS)], 1)
    return np.einsum("fcj,fij->fci", mesh.vertices[mesh.faces], plane_from_world[labels])
