"""Distances between triangle meshes, and what cameras see of one."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera
from splatworks.geometry.mesh import Mesh


def read_mesh(path: Path) -> Mesh:
    mesh = trimesh.load(path, force="mesh", process=False)
    rgb = np.array(mesh.visual.vertex_colors[:, :3]) if mesh.visual.kind == "vertex" else None
    return Mesh(np.array(mesh.vertices), np.array(mesh.faces), rgb)


def moved(mesh: Mesh, new_from_old: np.ndarray) -> Mesh:
    return replace(mesh, vertices=trimesh.transform_points(mesh.vertices, new_from_old))


def diagonal(mesh: Mesh) -> float:
    """Of the bounding box."""
    return float(np.linalg.norm(np.ptp(mesh.vertices, axis=0)))


def sample(mesh: Mesh, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points (count, 3) spread evenly by area, and their faces (count,). The same mesh gives the same points."""
    triangles, rng = mesh.vertices[mesh.faces], np.random.default_rng(0)
    areas = trimesh.triangles.area(triangles).cumsum()
    faces = np.searchsorted(areas, (np.arange(count) + 0.5) / count * areas[-1])
    return np.einsum("nk,nkc->nc", rng.dirichlet(np.ones(3), count), triangles[faces]), faces


def face_normals(mesh: Mesh) -> np.ndarray:
    """(F, 3) unit vectors, or zero for faces without area."""
    return trimesh.util.unitize(trimesh.triangles.cross(mesh.vertices[mesh.faces]))


def tree_of(points: np.ndarray) -> KDTree:
    return KDTree(points, compact_nodes=False, balanced_tree=False)  # far quicker for queries off a surface


def distances_to(mesh: Mesh, points: np.ndarray) -> np.ndarray:
    """(N,) from points (N, 3) to the surface: to the nearest of the triangles that own a few marks near each."""
    marks, faces = sample(mesh, 200_000)
    marks, faces = np.r_[marks, mesh.vertices[mesh.faces].mean(axis=1)], np.r_[faces, : len(mesh.faces)]
    _, near = tree_of(marks).query(points, k=6)
    # trimesh's tolerances are absolute, and would take small triangles for lines.
    scale = 1e3 / diagonal(mesh)
    triangles, points = scale * mesh.vertices[mesh.faces], scale * points
    closest = np.array([trimesh.triangles.closest_point(triangles[faces[column]], points) for column in near.T])
    return np.linalg.norm(closest - points, axis=2).min(axis=0) / scale


@numba.njit(cache=True)
def _fill(xy, z, faces, depth, owner):
    height, width = depth.shape
    for face, (a, b, c) in enumerate(faces):
        ax, ay, bx, by, cx, cy = xy[a, 0], xy[a, 1], xy[b, 0], xy[b, 1], xy[c, 0], xy[c, 1]
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if area == 0 or min(z[a], z[b], z[c]) <= 0:
            continue
        for row in range(int(max(min(ay, by, cy), 0)), int(min(max(ay, by, cy) + 1, height))):
            for column in range(int(max(min(ax, bx, cx), 0)), int(min(max(ax, bx, cx) + 1, width))):
                x, y = column + 0.5 - ax, row + 0.5 - ay
                u, v = (x * (cy - ay) - y * (cx - ax)) / area, (y * (bx - ax) - x * (by - ay)) / area
                if min(u, v, 1 - u - v) >= 0:
                    here = 1 / ((1 - u - v) / z[a] + u / z[b] + v / z[c])
                    if here < depth[row, column]:
                        depth[row, column], owner[row, column] = here, face


def rasterise(mesh: Mesh, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """The depth and the face at each pixel's centre, (H, W) each: infinity and -1 where there is none."""
    depth, owner = np.full((camera.height, camera.width), np.inf), np.full((camera.height, camera.width), -1)
    xy, z = camera.project(mesh.vertices)
    _fill(xy, np.ascontiguousarray(z), np.ascontiguousarray(mesh.faces, np.int64), depth, owner)
    return depth, owner


def seen_surface(mesh: Mesh, cameras: Iterable[Camera], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of `count` even samples, those whose outside at least one camera sees: points and normals, (N, 3) each."""
    points, faces = sample(mesh, count)
    normals, seen, slack = face_normals(mesh)[faces], np.zeros(count, bool), 0.004 * diagonal(mesh)
    for camera in cameras:
        facing = np.flatnonzero(~seen & (np.einsum("nc,nc->n", normals, camera.center - points) > 0))
        xy, z = camera.project(points[facing])
        framed = (z > 0) & ((xy >= 0) & (xy < (camera.width, camera.height))).all(axis=1)
        columns, rows = xy[framed].astype(int).T
        seen[facing[framed]] = z[framed] < rasterise(mesh, camera)[0][rows, columns] + slack
    return points[seen], normals[seen]


def fit_to_surface(points: np.ndarray, normals: np.ndarray, mesh: Mesh, rounds: int = 20) -> np.ndarray:
    """The small similarity (4, 4) that lays `mesh` on the surface with these points and normals, by ICP.

    Pairs start from the points, so stray parts of the mesh do not pull; distant pairs, as at holes, are left out.
    """
    marks, fit, centre = sample(mesh, 200_000)[0], np.eye(4), points.mean(axis=0)
    tree = tree_of(marks)
    for _ in range(rounds):
        gaps, nearest = tree.query(trimesh.transform_points(points, np.linalg.inv(fit)))
        kept = gaps <= 3 * np.median(gaps)
        arms, along = trimesh.transform_points(marks[nearest[kept]], fit) - centre, normals[kept]
        slopes = np.c_[np.cross(arms, along), along, (arms * along).sum(axis=1)]
        change = np.linalg.lstsq(slopes, ((points[kept] - centre - arms) * along).sum(axis=1))[0]
        step = np.eye(4)
        step[:3, :3] = np.exp(change[6]) * Rotation.from_rotvec(change[:3]).as_matrix()
        step[:3, 3] = centre + change[3:6] - step[:3, :3] @ centre
        fit = step @ fit
    return fit
