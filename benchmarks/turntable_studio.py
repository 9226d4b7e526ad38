"""A cluttered room under fixed lights, and photos of meshes in it, traced by Mitsuba. Metres, with -y up.

Surfaces are lit directly by two soft lamps and by ambient light. Shading is worked out in closed form and only the
share of light that gets through is sampled, so a few rays per pixel leave neither noise nor blurred texture.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import drjit as dr
import mitsuba as mi
import numpy as np
import trimesh
from scipy.stats import qmc

from splatworks.geometry.camera import Camera

sys.path.append(str(Path(__file__).parents[1] / "scripts"))
import make_demo_capture as demo

SAMPLES = 16  # per pixel; each casts one shadow ray
TILE = 3  # the pixels of a tile look in different directions, and pool their shadow rays
# Per lamp: the direction to it, its angular radius, and how many of a pixel's shadow rays go there.
LAMPS = ((-0.7, -0.66, -0.27), 0.15, 8), ((0.7, -0.25, -0.67), 0.35, 3)
LIGHT_PER_RAY, GLOSS, SHININESS = 0.07, 0.12, 40.0
SHADOW_REACH, SHADOW_BIAS = 0.6, 4e-4  # the walls are out of reach, so they keep no light out


@dataclass(frozen=True, eq=False)
class Prop:
    """Vertices (V, 3), faces (F, 3), unit normals (V, 3), uv (V, 2) from the top left, and sRGB texels (H, W, 3)."""

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray
    uv: np.ndarray
    texture: np.ndarray


def papered(shapes: list[trimesh.Trimesh], texture: np.ndarray, size: Any) -> Prop:
    """Flat faces, with a texture `size` metres wide projected along the nearest axis and centred on the origin."""
    whole = trimesh.util.concatenate(shapes)
    vertices, normals = whole.triangles.reshape(-1, 3), whole.face_normals.repeat(3, axis=0)
    x, y, z = vertices.T
    uv = np.choose(abs(normals).argmax(axis=1), np.array([(z, y), (x, -z), (x, y)])).T / size + 0.5
    return Prop(vertices, np.arange(len(vertices)).reshape(-1, 3), normals, uv, texture)


def block(size: Any, base: Any, yaw: float = 0.0, sides: int = 4) -> trimesh.Trimesh:
    """A box, or with more `sides` a cylinder, that stands on the point `base`."""
    shape = trimesh.creation.box() if sides == 4 else trimesh.creation.cylinder(0.5, 1.0, sections=sides)
    shape.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0]))
    shape.apply_translation([0, -0.5, 0]).apply_scale(size)
    return shape.apply_transform(trimesh.transformations.rotation_matrix(yaw, [0, 1, 0])).apply_translation(base)


def collage(rng: np.random.Generator, size: int = 1024) -> np.ndarray:
    """Overlapping labels, dots and lettering."""
    picture = np.full((size, size, 3), rng.uniform(150, 220, 3), np.uint8)
    for _ in range(420):
        corner, extent = rng.integers(0, size, 2), rng.integers(8, size // 9, 2)
        colour = (rng.uniform(40, 200) + rng.uniform(-40, 50, 3)).tolist()
        kind, at = rng.integers(3), corner.tolist()
        if kind == 0:
            cv2.rectangle(picture, at, (corner + extent).tolist(), colour, -1)
        elif kind == 1:
            cv2.circle(picture, at, int(extent[0]) // 3, colour, -1, cv2.LINE_AA)
        else:
            word = "".join(map(chr, rng.integers(65, 91, 5)))
            cv2.putText(picture, word, at, cv2.FONT_HERSHEY_SIMPLEX, extent[0] / 70 + 0.4, colour, 2, cv2.LINE_AA)
    return picture * (0.95 + 0.03 * demo.noise(rng, 6, size))[..., None]


def room(rng: np.random.Generator, table: float) -> list[Prop]:
    """Walls, shelves, lampshades and a table whose top is at y = `table`. The -z side is clear for the camera."""
    floor, things, boards = table + 0.75, [], []
    for bearing in np.radians(np.arange(-100, 101, 8)):
        radius, size = rng.uniform(0.33, 0.6), rng.uniform(0.04, 0.11, 3) * (1, 1.6, 1)
        things.append((size, (radius * np.sin(bearing), table, radius * np.cos(bearing))))
    for bearing in np.radians(np.arange(-90, 91, 30)):
        ahead, along = np.array([[np.sin(bearing), 0, np.cos(bearing)], [np.cos(bearing), 0, -np.sin(bearing)]])
        for height in np.arange(0.1, 2.3, 0.42) + rng.uniform(0, 0.2):
            shelf = 1.55 * ahead + (0, floor - height, 0)
            boards.append(block((0.8, 0.025, 0.28), shelf + np.array([0, 0.025, 0]), bearing))
            things += [(rng.uniform(0.07, 0.16, 3) * (1, 2, 1), shelf + x * along) for x in rng.uniform(-0.35, 0.35, 3)]
        things.append(((0.16, 0.12, 0.16), rng.uniform(0.9, 1.2) * ahead + (0, table - rng.uniform(0.8, 1.3), 0)))
    shapes = [block(size, base, rng.uniform(0, np.pi), rng.choice([4, 24])) for size, base in things]
    papers = [
        (collage(rng), 0.7),
        (collage(rng), 1.3),
        (demo.marbling(rng, demo.RUST, demo.CREAM), 0.35),
        (demo.marbling(rng, demo.TEAL, demo.GOLD), 0.3),
        (demo.glaze(rng, demo.BLUE), 0.4),
    ]
    return [
        papered([block((4, 2.7, 4), (0, floor, 0))], collage(rng), 3.0),
        papered([block((1.4, 0.04, 1.4), (0, table + 0.04, 0))], demo.terrazzo(rng, 900), 1.1),
        papered(boards, demo.wood(rng), 0.6),
        *(papered(shapes[index :: len(papers)], *paper) for index, paper in enumerate(papers)),
    ]


def unit(vectors: Any) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def at_least(values: Any, floor: float) -> Any:
    """LLVM 15 cannot compile `dr.maximum` for x86."""
    return dr.select(values > floor, values, floor)


def shadow_directions() -> np.ndarray:
    """(SAMPLES, TILE², 3) unit vectors: towards each lamp in turn, and then all around for the ambient light."""

    def around(axis: Any, radius: float, rays: int) -> np.ndarray:
        u, v = qmc.Halton(2, scramble=False).random(rays * TILE**2).T
        cosine = 1 - u * (1 - np.cos(radius))
        sine = np.sqrt(1 - cosine**2)
        local = np.c_[sine * np.cos(2 * np.pi * v), sine * np.sin(2 * np.pi * v), cosine]
        turn = trimesh.geometry.align_vectors([0, 0, 1], unit(np.array(axis)))[:3, :3]
        return (local @ turn.T).reshape(TILE**2, rays, 3).swapaxes(0, 1)

    rest = SAMPLES - sum(rays for *_, rays in LAMPS)
    return np.concatenate([*(around(*lamp) for lamp in LAMPS), around((0, -1, 0), np.pi / 2, rest)])


class Studio:
    """Still props, and moving ones of which the first is the object."""

    def __init__(self, moving: list[Prop], still: list[Prop]) -> None:
        mi.set_variant("llvm_ad_rgb")
        self.moving, self.meshes = moving, [self._mesh(prop) for prop in moving + still]
        self.scene = mi.load_dict({"type": "scene"} | {f"prop{i}": mesh for i, mesh in enumerate(self.meshes)})
        self.parameters = mi.traverse(self.scene)
        self.directions = mi.Float(shadow_directions().astype(np.float32).ravel())

    @staticmethod
    def _mesh(prop: Prop) -> Any:
        fields = {"positions": prop.vertices, "normals": prop.normals, "texcoords": prop.uv}
        return demo.mesh_of(demo.material(prop.texture), prop.faces, **fields)

    def move(self, room_from_object: np.ndarray) -> None:
        rotation, shift = room_from_object[:3, :3], room_from_object[:3, 3]
        for index, prop in enumerate(self.moving):
            self.parameters[f"prop{index}.positions"] = demo.rows(prop.vertices @ rotation.T + shift)
            self.parameters[f"prop{index}.normals"] = demo.rows(prop.normals @ rotation.T)
        self.parameters.update()

    def photograph(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """An (H, W, 3) sRGB picture and the (H, W) share of each pixel that the object covers, both uint8."""
        sums = self._trace(camera).reshape(2, 6, camera.height, camera.width)
        linear = 0
        for layer in sums:  # apart, so that no shadow leaks across the object's outline
            arrived, sent = (cv2.blur(plane, (TILE, TILE)) for plane in layer[3:5])
            linear = linear + layer[:3] * (arrived + 1e-4) / (sent + 1e-4)
        srgb = np.clip(np.moveaxis(linear, 0, -1) / SAMPLES, 0, 1) ** (1 / 2.2)
        return np.rint(255 * srgb).astype(np.uint8), np.rint(255 * sums[0, 5] / SAMPLES).astype(np.uint8)

    def _trace(self, camera: Camera) -> np.ndarray:
        """(12, H x W) sums of `_shade`'s values and of 1 over a pixel's rays: those on the object, then the others."""

        def opaque(vector: np.ndarray) -> Any:  # or every camera would compile a kernel of its own
            return mi.Vector3f(*(dr.opaque(mi.Float, float(value)) for value in vector))

        eye, right, down, ahead = map(opaque, [camera.center, *camera.cam_from_world[:3, :3]])
        pixel = dr.arange(mi.UInt32, camera.width * camera.height)
        x, y = pixel % camera.width, pixel // camera.width

        def add_ray(sample: Any, sums: list[Any]) -> tuple[Any, list[Any]]:
            # A lattice, so that no two rays share a row or a column of the pixel.
            u, v = (mi.Float(sample * step % SAMPLES) / SAMPLES + 0.5 / SAMPLES for step in (7, 5))
            view = right * ((x + u - camera.cx) / camera.fx) + down * ((y + v - camera.cy) / camera.fy) + ahead
            ray = mi.Ray3f(mi.Point3f(eye), dr.normalize(view))
            hit = self.scene.ray_intersect(ray, mi.RayFlags.Shading, True)
            values = [*self._shade(hit, -ray.d, sample, x % TILE + y % TILE * TILE), 1.0]
            on_object = hit.shape == mi.ShapePtr(self.meshes[0])
            shares = [dr.select(layer, value, 0.0) for layer in (on_object, ~on_object) for value in values]
            return sample + 1, [total + share for total, share in zip(sums, shares, strict=True)]

        start = dr.zeros(mi.UInt32, len(pixel)), [dr.zeros(mi.Float, len(pixel)) for _ in range(12)]
        _, sums = dr.while_loop(start, lambda sample, _: sample < SAMPLES, add_ray)
        dr.eval(sums)
        return np.array([total.numpy() for total in sums])

    def _shade(self, hit: Any, to_eye: Any, sample: Any, place_in_tile: Any) -> list[Any]:
        """Red, green and blue without shadows; then the light that arrives along one ray, and that would unhindered."""
        normal = dr.mulsign(mi.Vector3f(hit.sh_frame.n), dr.dot(hit.n, to_eye))
        lamp_rays = sum(rays for *_, rays in LAMPS)
        light, shine = float(SAMPLES - lamp_rays), 0.0
        for axis, _, rays in LAMPS:
            to_lamp = mi.Vector3f(*unit(np.array(axis)).tolist())
            lit = rays * at_least(dr.dot(normal, to_lamp), 0)
            light += lit
            shine += lit * at_least(dr.dot(normal, dr.normalize(to_lamp + to_eye)), 1e-3) ** SHININESS
        colour = LIGHT_PER_RAY * (hit.bsdf().eval_features(hit).diffuse_albedo * light + GLOSS * shine)

        direction = dr.gather(mi.Vector3f, self.directions, sample * TILE**2 + place_in_tile)
        cosine, ambient = dr.dot(normal, direction), sample >= lamp_rays
        sent = dr.select(ambient, 2 * abs(cosine), at_least(cosine, 0))
        ray = mi.Ray3f(hit.p + SHADOW_BIAS * normal, dr.mulsign(direction, cosine))
        ray.maxt = SHADOW_REACH
        # Whatever hides the ambient light also reflects some.
        left = dr.select(self.scene.ray_test(ray, False, active=sent > 0), dr.select(ambient, 0.35, 0.0), 1.0)
        return [*colour, sent * left, sent]
