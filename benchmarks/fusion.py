"""Time and error of meshing alone: python benchmarks/fusion.py MESH [--noise PIXELS ...].

The mesh is drawn as 100 depth maps of 704 x 704, from four heights. The noise is smooth over about two pixels.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from mesh_measures import diagonal, distances_to, rasterise, read_mesh, sample
from scipy.spatial.transform import Rotation

from splatworks.formats.glb import write_glb
from splatworks.formats.mesh_ply import write_mesh_ply
from splatworks.geometry.camera import Camera
from splatworks.geometry.mesh import Mesh
from splatworks.meshing import DepthView, bake_texture, extract_surface, fuse

SIDE = 704


def views_of(mesh: Mesh, noise: float) -> list[DepthView]:
    centre = (mesh.vertices.min(0) + mesh.vertices.max(0)) / 2
    distance = 3.5 * np.linalg.norm(mesh.vertices - centre, axis=1).max()
    rng, views = np.random.default_rng(0), []
    paint = rng.integers(0, 256, (len(mesh.faces), 3), np.uint8)
    for index in range(100):
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("yx", (3.6 * index, 25 * (index % 4) - 25), degrees=True).as_matrix()
        pose[:3, 3] = (0, 0, distance) - pose[:3, :3] @ centre
        camera = Camera(SIDE, SIDE, 1.6 * SIDE, 1.6 * SIDE, SIDE / 2, SIDE / 2, pose)
        depth, face = rasterise(mesh, camera)
        ripples = cv2.GaussianBlur(rng.normal(size=depth.shape), (0, 0), 2)
        views.append(DepthView(camera, depth + noise * distance / camera.fx * ripples / ripples.std(), paint[face]))
    return views


def chamfer(a: Mesh, b: Mesh) -> float:
    return sum(distances_to(one, sample(other, 20_000)[0]).mean() for one, other in ((a, b), (b, a))) / 2


def measure(truth: Mesh, noise: float, folder: Path) -> str:
    views, clock = views_of(truth, noise), [time.perf_counter()]
    volume = fuse(views, np.array([truth.vertices.min(0), truth.vertices.max(0)]))
    clock.append(time.perf_counter())
    mesh = extract_surface(volume)
    write_mesh_ply(folder / "mesh.ply", mesh)
    clock.append(time.perf_counter())
    textured = bake_texture(mesh, volume.views)
    write_glb(folder / "mesh.glb", textured, np.array([0, -1, 0]))
    clock.append(time.perf_counter())
    error = chamfer(mesh, truth)
    return (
        f"noise {noise:g}: grid {volume.shape}, {len(mesh.faces):,} faces; "
        f"fusion, surface and texture {np.diff(clock).round(1)} s; "
        f"Chamfer-L1 {error / volume.voxel:.3f} voxels, {error / diagonal(truth):.4%} of the diagonal; "
        f"decimated {chamfer(textured.mesh, truth) / volume.voxel:.3f} voxels; "
        + ", ".join(f"{path.name} {path.stat().st_size / 1e6:.1f} MB" for path in sorted(folder.iterdir()))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mesh", type=Path)
    parser.add_argument("--noise", type=float, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for noise in arguments.noise:
            print(measure(read_mesh(arguments.mesh), noise, Path(folder)))
