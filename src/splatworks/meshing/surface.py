"""From a fused volume to the object's mesh: cut from what it stands on, without stray pieces, and coloured."""

from dataclasses import replace

import cv2
import numpy as np

from splatworks.errors import SplatworksError
from splatworks.geometry.mesh import Mesh
from splatworks.geometry.neighbours import groups
from splatworks.meshing.cleaning import above, relaxed
from splatworks.meshing.colours import observe
from splatworks.meshing.cubes import march
from splatworks.meshing.views import look_up
from splatworks.meshing.volume import BLOCK, Volume

_SKIRT_HEIGHT, _SKIRT_REACH = 2.5, 1.5  # voxels: anything this low and this far from something taller is platter
_FLAT = 0.03  # pieces that end below this share of the tallest one's height are platter too


def extract_surface(
    volume: Volume,
    *,
    up: np.ndarray | None = None,
    height: float | None = None,
    skirt: float = 0.0,
    close_base: bool = False,
    min_piece: float = 0.03,
) -> Mesh:
    """The object's surface in the world frame, with vertex colours if the views had any.

    Regions that no view shows follow the silhouettes, smoothed. Without a plane they also stay within the convex hull
    of what was seen.

    Args:
        volume: from `fuse`.
        up: (3,) the unit normal of the plane that the object stands on.
        height: everything at or below this height along `up` goes. None cuts nothing.
        skirt: what lies flatter than this on the plane goes too, except beneath something taller.
        close_base: make a watertight solid, with a flat base on the plane if there is one.
        min_piece: pieces with less than this share of the largest one's seen area go.
    """
    if height is None:
        mesh, heights = march(_within_hull(volume)), None
    else:
        assert up is not None
        level = float(height - up @ volume.origin) / volume.voxel
        mesh = march(_standing(volume, up, level, 0 if close_base else 2, max(skirt / volume.voxel, _SKIRT_HEIGHT)))
        if not close_base:
            mesh = above(mesh, mesh.vertices @ up - level)
        heights = mesh.vertices @ up - level
    if not len(mesh.faces):
        raise _nothing(height)
    shown, rgb = observe(mesh, volume)
    # Silhouettes alone leave steps. The base and the rim of a cut stay where they are.
    loose = ~shown if heights is None else ~shown & (heights > 0.01)
    keep = _substantial(mesh, shown, heights, up, min_piece)
    if not keep.any():
        raise _nothing(height)
    mesh = Mesh(relaxed(mesh, mesh.vertices, loose, 40), mesh.faces, rgb).subset(keep)
    return replace(mesh, vertices=volume.origin + volume.voxel * mesh.vertices)


def _nothing(height: float | None) -> SplatworksError:
    where, check = ("", "") if height is None else (f" above the height {height:.4g}", "the cut, ")
    return SplatworksError(
        f"The mesh is empty: the depth maps agree on no surface{where} within the bounds. "
        f"Check {check}the bounds and the cameras' poses."
    )


def _within_hull(volume: Volume) -> Volume:
    """The solid without what sticks out of the convex hull of the seen surface, such as its shadow below."""
    if not len(volume.measured):
        raise _nothing(None)
    lattice = np.indices((7, 7, 7)).reshape(3, -1) - 3
    lattice = lattice[:, np.abs(lattice).max(0) == 3]
    directions = (lattice / np.linalg.norm(lattice, axis=0)).astype(np.float32)
    measured = volume.measured.astype(np.float32)
    # With this slack the hull clears every measured block, and every distance that its surface depends on.
    limits = np.array([(measured @ way).max() + BLOCK / 2 * np.abs(way).sum() + 1 for way in directions.T], np.float32)

    def distance(positions: np.ndarray) -> np.ndarray:
        parts = np.array_split(positions.astype(np.float32), 1 + len(positions) // 4096)
        return np.concatenate([(directions.T @ part.T - limits[:, None]).max(0) for part in parts])

    return volume.within(distance)


def _standing(volume: Volume, up: np.ndarray, level: float, depth: float, thin: float) -> Volume:
    """The solid down to `depth` voxels below the plane at the grid height `level`, without a `thin` skirt."""
    across = np.linalg.svd(up[None])[2][1:]
    radius = int(np.linalg.norm(volume.shape) / 2) + 1
    start = across @ volume.shape / 2 - radius
    plan = np.indices((2 * radius,) * 2).T + start
    taller = volume.at(plan @ across + (level + thin) * up) < 0
    away = cv2.distanceTransform((~taller).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    def distance(positions: np.ndarray) -> np.ndarray:
        below = level - positions @ up
        x, y = (across @ positions.T - start[:, None]).astype(np.float32)
        skirt = np.minimum(below + thin, look_up(away, x, y, linear=True) - _SKIRT_REACH)
        return np.maximum(below - depth, skirt)

    return volume.within(distance)


def _substantial(
    mesh: Mesh, shown: np.ndarray, heights: np.ndarray | None, up: np.ndarray | None, min_piece: float
) -> np.ndarray:
    """The faces (F,) of pieces that are neither crumbs, nor cavities, nor flat on the plane."""
    piece = groups(len(mesh.vertices), mesh.faces[:, [0, 1, 1, 2]].reshape(-1, 2))
    first = mesh.faces[:, 0]
    areas = np.bincount(piece[first], mesh.areas * shown[first])
    # Measured from a point on the plane, the missing base of a cut piece adds nothing to its volume.
    apex = mesh.vertices[0] if heights is None or up is None else mesh.vertices[0] - heights[0] * up
    areas[np.bincount(piece[first], np.einsum("fi,fi->f", mesh.vertices[first] - apex, mesh.area_vectors)) <= 0] = 0
    if heights is not None:
        tops = np.zeros(len(areas))
        np.maximum.at(tops, piece, heights)
        areas[tops < max(_FLAT * tops[areas >= min_piece * areas.max()].max(), 2 * _SKIRT_HEIGHT)] = 0
    return ((areas > 0) & (areas >= min_piece * areas.max()))[piece[first]]
