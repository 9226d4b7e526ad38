"""Exact depth maps of spheres and boxes, for tests of meshing."""

from dataclasses import dataclass, field

import numpy as np

from splatworks.geometry.camera import Camera
from splatworks.meshing import DepthView

UP = np.array([0.0, 0.0, 1.0])
BOUNDS = np.array([[-1.1] * 3, [1.1] * 3])


@dataclass
class Sphere:
    centre: tuple
    radius: float

    def hit(self, start, rays):
        offset, squares = start - self.centre, (rays**2).sum(-1)
        middle = -(rays @ offset) / squares
        return middle - np.sqrt(middle**2 - (offset @ offset - self.radius**2) / squares)

    def distance(self, points):
        return np.linalg.norm(points - self.centre, axis=-1) - self.radius


@dataclass
class Box:
    centre: tuple
    half: tuple
    world_from_box: np.ndarray = field(default_factory=lambda: np.eye(3))

    def hit(self, start, rays):
        start, rays = (start - self.centre) @ self.world_from_box, rays @ self.world_from_box
        middle, reach = -start / rays, np.abs(self.half / rays)
        enters, leaves = (middle - reach).max(-1), (middle + reach).min(-1)
        return np.where(enters < leaves, enters, np.nan)

    def distance(self, points):
        beyond = np.abs((points - self.centre) @ self.world_from_box) - self.half
        return np.linalg.norm(beyond.clip(0), axis=-1) + beyond.max(-1).clip(max=0)


def paint(points):
    """The colour of the solids, from 0 to 1."""
    return 0.5 + 0.3 * np.sin(9 * points)


def orbit(elevations=(-50, 0, 50), steps=8, size=96):
    """Cameras four units from the origin, where a pixel is 2.5 / size wide."""
    cameras = []
    for ring, elevation in enumerate(np.radians(elevations)):
        for angle in 2 * np.pi * (np.arange(steps) + 0.37 * ring + 0.1) / steps:
            back = np.array([np.cos(angle) * np.cos(elevation), np.sin(angle) * np.cos(elevation), np.sin(elevation)])
            right = np.array([-np.sin(angle), np.cos(angle), 0])
            pose = np.eye(4)
            pose[:3, :3], pose[2, 3] = [right, np.cross(right, back), -back], 4
            cameras.append(Camera(size + 8, size, 1.6 * size, 1.62 * size, size / 2 + 3.3, size / 2 - 0.8, pose))
    return cameras


def view_of(solids, camera):
    """With a green background."""
    pixels = np.indices((camera.width, camera.height)).T + 0.5
    local = np.dstack([(pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(pixels.shape[:2])])
    rays = local @ camera.cam_from_world[:3, :3]
    with np.errstate(invalid="ignore", divide="ignore"):
        depth = np.fmin.reduce([solid.hit(camera.center, rays) for solid in solids])[..., None]
    rgb = np.where(np.isnan(depth), (0, 1, 0), paint(camera.center + depth * rays))
    return DepthView(camera, depth[..., 0], (255 * rgb).round().astype(np.uint8))


def views_of(solids, *args, **options):
    return [view_of(solids, camera) for camera in orbit(*args, **options)]


def is_closed(mesh):
    """Whether every edge is used exactly once in each direction."""
    forth, back = (np.sort(edges @ (len(mesh.vertices), 1)) for edges in (mesh.edges, mesh.edges[:, ::-1]))
    return np.array_equal(forth, back) and np.diff(forth).all()


def volume_of(mesh):
    return (mesh.vertices[mesh.faces[:, 0]] * mesh.area_vectors).sum() / 3
