"""Render the demo capture: a procedural still life, drawn by Mitsuba, with exact poses and surface points.

Needs the `synthetic` extra. The scene is modelled with +y up and exported with -y up.
"""

import argparse
from pathlib import Path
from typing import Any

import cv2
import mitsuba as mi
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera

WIDTH, HEIGHT, FOCAL = 320, 240, 440.0
VIEWS, SAMPLES, POINTS, TRACK_LENGTH = 32, 64, 3000, 3
TURN_OVER = np.array([1.0, -1.0, -1.0])  # between Mitsuba's world and the exported one, either way
CREAM, BLUE, TEAL, RUST, GOLD = np.array(
    [[238, 230, 212], [30, 62, 140], [38, 116, 120], [184, 74, 48], [226, 170, 64]]
)

Profile = list[tuple[float, float]]


# Textures are (H, W, 3) sRGB arrays in 0..255. They wrap around, so that turned shapes have no seam.


def noise(rng: np.random.Generator, sigma: ArrayLike, size: int = 256) -> np.ndarray:
    """Smooth (size, size) noise of unit variance."""
    field = gaussian_filter(rng.normal(size=(size, size)), sigma, mode="wrap")
    return (field - field.mean()) / field.std()


def blend(under: ArrayLike, over: ArrayLike, amount: np.ndarray) -> np.ndarray:
    amount = np.clip(amount, 0, 1)[..., None]
    return (1 - amount) * under + amount * over


def terrazzo(rng: np.random.Generator, size: int = 1280) -> np.ndarray:
    """Chips are shrunken Voronoi cells, so that no two are alike."""
    pixels = np.indices((size, size)).reshape(2, -1).T
    colours = np.array([[196, 132, 104], [124, 150, 146], [226, 196, 150], [236, 230, 220], [112, 116, 126]])
    picture = blend([200, 192, 180], [214, 207, 196], 0.5 + 0.3 * noise(rng, 14, size))
    for cells, share, gap in (16000, 0.1, 2.5), (4200, 0.42, 5):
        distance, cell = KDTree(rng.uniform(0, size, (cells, 2))).query(pixels, k=2)
        inside = (distance[:, 1] - distance[:, 0] - gap) * (rng.random(cells) < share)[cell[:, 0]]
        chips = rng.choice(colours, cells) * rng.uniform(0.92, 1.04, (cells, 1))
        picture = blend(picture, chips[cell[:, 0]].reshape(size, size, 3), inside.reshape(size, size) / 2)
    return picture


def wood(rng: np.random.Generator) -> np.ndarray:
    rings = np.sin(np.arange(256) * 0.3 + 2.6 * noise(rng, (34, 14)))
    return blend([112, 66, 36], [176, 120, 70], 0.55 + 0.25 * rings + 0.12 * noise(rng, (12, 0.8)))


def glaze(rng: np.random.Generator, ink: np.ndarray) -> np.ndarray:
    """Painted blots between two rings."""
    along = np.linspace(0, 1, 256)[:, None]
    blots = (noise(rng, (4, 5)) - 0.25) * 4 * ((along > 0.22) & (along < 0.58))
    rings = (abs(along - 0.18) < 0.02) | (abs(along - 0.62) < 0.012) | (abs(along - 0.8) < 0.05)
    return blend(CREAM, ink, np.maximum(blots, rings))


def marbling(rng: np.random.Generator, ground: np.ndarray, vein: np.ndarray) -> np.ndarray:
    return blend(ground, vein, 2.5 * np.sin(3 * noise(rng, 17)) - 1.2)


def peel(rng: np.random.Generator, ground: ArrayLike, blush: ArrayLike) -> np.ndarray:
    return blend(ground, blush, 0.45 + 0.3 * noise(rng, (26, 14)) + 0.14 * noise(rng, (9, 1.5)))


def material(picture: np.ndarray, roughness: float | None = None) -> dict[str, Any]:
    """Matt, or glossy if `roughness` is given."""
    linear = ((np.tile(picture, (2, 2, 1)) if picture.ndim == 1 else picture) / 255).astype(np.float32) ** 2.2
    texture = {"type": "bitmap", "bitmap": mi.Bitmap(linear), "raw": True}
    if roughness is None:
        return {"type": "twosided", "side": {"type": "diffuse", "reflectance": texture}}
    return {"type": "twosided", "side": {"type": "roughplastic", "diffuse_reflectance": texture, "alpha": roughness}}


def placed(at: ArrayLike, scale: ArrayLike = 1.0, yaw: float = 0, tilt: float = 0) -> Any:
    return mi.ScalarTransform4f().translate(at).rotate([0, 1, 0], yaw).rotate([1, 0, 0], tilt).scale(scale)


def rows(values: np.ndarray) -> Any:
    return mi.TensorXf(values.astype(np.float32).reshape(-1, values.shape[-1]))


def mesh_of(bsdf: dict[str, Any], faces: np.ndarray, **fields: np.ndarray) -> Any:
    """`fields` are Mitsuba's: positions, and perhaps normals and texcoords."""
    faces = mi.TensorXu(faces.astype(np.uint32).reshape(-1, 3))
    mesh = mi.Mesh("mesh", faces, **{name: rows(values) for name, values in fields.items()})
    mesh.set_bsdf(mi.load_dict(bsdf))
    return mesh


def turned(profile: Profile, bsdf: dict[str, Any], to_world: Any, flat_texture: bool = False, steps: int = 64) -> Any:
    """The mesh swept by a smooth curve through (radius, height) pairs as it turns about y."""
    lengths = np.r_[0, np.linalg.norm(np.diff(profile, axis=0), axis=1).cumsum()]
    u, v = np.meshgrid(*[np.linspace(0, 1, steps)] * 2)
    radius, height = np.moveaxis(PchipInterpolator(lengths / lengths[-1], profile)(v), -1, 0)
    radius = np.maximum(radius, 1e-4)
    xyz = np.stack([radius * np.sin(2 * np.pi * u), height, radius * np.cos(2 * np.pi * u)], axis=-1)
    uv = xyz[..., ::2] / (2 * radius.max()) + 0.5 if flat_texture else np.stack([u, v], axis=-1)
    corner = np.arange(steps * steps).reshape(steps, steps)[:-1, :-1].reshape(-1, 1)
    faces = corner + np.array([0, 1, steps + 1, 0, steps + 1, steps])
    matrix = np.array(to_world.matrix)
    return mesh_of(bsdf, faces, positions=xyz @ matrix[:3, :3].T + matrix[:3, 3], texcoords=uv)


def book(cover: np.ndarray, at: ArrayLike, half_size: ArrayLike, yaw: float) -> list[dict[str, Any]]:
    """Two boards, a spine and the pages between them."""
    whole, cloth = placed(at, half_size, yaw), material(cover)
    parts = [([0, y, 0], [1, 0.14, 1], cloth) for y in (-0.86, 0.86)]
    parts += [([-1.01, 0, 0], [0.02, 0.99, 1], cloth), ([-0.02, 0, 0], [0.97, 0.8, 0.96], material(CREAM))]
    return [{"type": "cube", "to_world": whole @ placed(centre, size), "bsdf": bsdf} for centre, size, bsdf in parts]


def still_life(rng: np.random.Generator) -> Any:
    board = [(1.0, 0), (1.03, 0.04), (1.0, 0.08), (0.93, 0.08), (0, 0.08)]
    vase = [(0.2, 0), (0.33, 0.16), (0.42, 0.48), (0.32, 0.76), (0.15, 0.95), (0.14, 1.08), (0.21, 1.22), (0.17, 1.21)]
    vase += [(0.1, 1.06), (0, 0.9)]
    cup = [(0.13, 0), (0.22, 0.08), (0.28, 0.3), (0.265, 0.31), (0.2, 0.11), (0, 0.05)]
    pear = [(0, 0), (0.14, 0.03), (0.23, 0.19), (0.17, 0.37), (0.11, 0.49), (0.07, 0.58), (0, 0.61)]
    apple = [(0, 0.03), (0.11, 0), (0.2, 0.1), (0.235, 0.25), (0.19, 0.38), (0.1, 0.42), (0, 0.37)]
    ball = [(np.sin(angle), 1 - np.cos(angle)) for angle in np.linspace(0, np.pi, 16)]
    stalk, bark = [(0.014, 0), (0.014, 0.07), (0.02, 0.13), (0, 0.14)], material(np.array([70, 48, 28]))
    things = [
        {"type": "rectangle", "to_world": placed([0, 0, 0], 8.0, tilt=-90), "bsdf": material(terrazzo(rng))},
        turned(board, material(wood(rng)), placed([0.3, 0, 0.15]), flat_texture=True),
        turned(vase, material(glaze(rng, BLUE), 0.16), placed([0.1, 0.08, -0.3])),
        turned(pear, material(peel(rng, [150, 176, 52], [222, 186, 62])), placed([0.85, 0.08, 0.1])),
        turned(stalk, bark, placed([0.85, 0.67, 0.1], tilt=18)),
        turned(apple, material(peel(rng, [168, 22, 28], [224, 112, 52]), 0.28), placed([0.0, 0.08, 0.62])),
        turned(stalk, bark, placed([0.0, 0.44, 0.62], yaw=80, tilt=20)),
        turned(ball, material(peel(rng, [240, 122, 18], [246, 156, 30])), placed([0.56, 0.08, 0.66], 0.19)),
        turned(ball, material(marbling(rng, TEAL, CREAM), 0.2), placed([0.95, 0, -1.0], 0.23)),
        *book(marbling(rng, TEAL, GOLD), [-1.15, 0.08, -0.2], [0.42, 0.08, 0.6], yaw=-8),
        *book(marbling(rng, RUST, CREAM), [-1.1, 0.225, -0.25], [0.35, 0.065, 0.5], yaw=16),
        turned(cup, material(glaze(rng, TEAL)), placed([-1.08, 0.29, -0.35])),
        {"type": "constant", "radiance": {"type": "rgb", "value": [0.38, 0.41, 0.45]}},
        {"type": "sphere", "center": [-6, 10, 6], "radius": 1.6, "emitter": {
            "type": "area", "radiance": {"type": "rgb", "value": [52, 48, 42]}}},
    ]  # fmt: skip
    return mi.load_dict({"type": "scene"} | {f"thing{index}": thing for index, thing in enumerate(things)})


def viewpoint(index: int) -> tuple[Any, Camera]:
    """Mitsuba's sensor and the same camera in the exported world. It looks down enough to keep the horizon out."""
    turn = 2 * np.pi * index / VIEWS
    pitch = np.radians(41 + 8 * np.sin(5 * turn - 1.2) + 2 * np.sin(2 * turn))
    target = np.array([-0.05, 0.25, 0])
    back = np.array([np.sin(turn) * np.cos(pitch), np.sin(pitch), np.cos(turn) * np.cos(pitch)])
    eye = target + (5.5 + 0.25 * np.sin(3 * turn)) * back
    to_world = mi.ScalarTransform4f().look_at(eye, target, [0, 1, 0])
    sensor = {"type": "perspective", "to_world": to_world, "fov": np.degrees(2 * np.arctan(WIDTH / 2 / FOCAL))}
    sensor |= {
        "film": {"type": "hdrfilm", "width": WIDTH, "height": HEIGHT},
        "sampler": {"type": "ldsampler", "sample_count": SAMPLES},
    }
    # Mitsuba's camera axes are left, up and forward.
    rotation = Rotation.from_matrix((TURN_OVER[:, None] * np.array(to_world.matrix)[:3, :3] * [-1, -1, 1]).T)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation.as_matrix(), -rotation.apply(TURN_OVER * eye)
    return mi.load_dict(sensor), Camera(WIDTH, HEIGHT, FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2, pose)


def photograph(scene: Any, sensor: Any, seed: Any) -> np.ndarray:
    """An (H, W, 3) uint8 sRGB picture, with the last of the sampling noise filtered out."""
    integrator = mi.load_dict({"type": "path", "max_depth": 3})
    linear = np.array(mi.render(scene, sensor=sensor, integrator=integrator, seed=seed))
    srgb = np.array(mi.Bitmap(linear).convert(mi.Bitmap.PixelFormat.RGB, mi.Struct.Type.UInt8, srgb_gamma=True))
    return cv2.fastNlMeansDenoising(srgb, h=2.5, templateWindowSize=5, searchWindowSize=11)


def sees(scene: Any, camera: Camera, point: np.ndarray) -> bool:
    xy, depth = camera.project(point)
    if depth <= 0 or not (1 < xy[0] < WIDTH - 1 and 1 < xy[1] < HEIGHT - 1):
        return False
    distance = np.linalg.norm(point - camera.center)
    ray = mi.Ray3f(TURN_OVER * camera.center, TURN_OVER * (point - camera.center) / distance)
    return bool(abs(scene.ray_intersect(ray).t - distance) < 0.01)


def surface_points(
    scene: Any, views: list[tuple[Any, Camera]], pictures: list[np.ndarray], rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray, list[int]]]:
    """Position, colour and sighting views of points under corners in the pictures, where SfM would find them."""
    points = []
    for index, ((sensor, camera), picture) in enumerate(zip(views, pictures, strict=True)):
        nearest = sorted(range(VIEWS), key=lambda other: np.linalg.norm(views[other][1].center - camera.center))
        corners = cv2.goodFeaturesToTrack(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), 600, 0.002, 4)[:, 0]
        for corner in rng.permutation(corners):
            ray, _ = sensor.sample_ray(0, 0.5, ((corner + 0.5) / (WIDTH, HEIGHT)).tolist(), [0.5, 0.5])
            point = TURN_OVER * np.array(scene.ray_intersect(ray).p)
            assert np.abs(camera.project(point)[0] - corner - 0.5).max() < 0.01, "the pose is not the renderer's"
            track = [other for other in nearest[:8] if sees(scene, views[other][1], point)][:TRACK_LENGTH]
            if len(track) == TRACK_LENGTH:
                points.append((point.round(3), picture[int(corner[1]), int(corner[0])], track))
            if len(points) >= POINTS * (index + 1) / VIEWS:
                break
    return points


def write_model(folder: Path, cameras: list[Camera], points: list[tuple[np.ndarray, np.ndarray, list[int]]]) -> None:
    """Write a COLMAP text model."""
    sightings: list[list[str]] = [[] for _ in cameras]
    point_lines, image_lines = [], []
    for number, (xyz, rgb, track) in enumerate(points, 1):
        references = [f"{view + 1} {len(sightings[view])}" for view in track]
        point_lines.append(" ".join(map(str, [number, *xyz, *rgb, 0, *references])))
        for view in track:
            x, y = cameras[view].project(xyz)[0]
            sightings[view].append(f"{x:.1f} {y:.1f} {number}")
    for view, camera in enumerate(cameras):
        wxyz = np.roll(Rotation.from_matrix(camera.cam_from_world[:3, :3]).as_quat(), 1)
        pose = " ".join(f"{value:.10f}" for value in [*wxyz, *camera.cam_from_world[:3, 3]])
        image_lines += [f"{view + 1} {pose} 1 {view:02}.jpg", " ".join(sightings[view])]
    lens = f"1 PINHOLE {WIDTH} {HEIGHT} {FOCAL} {FOCAL} {WIDTH / 2} {HEIGHT / 2}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in ("cameras", [lens]), ("images", image_lines), ("points3D", point_lines):
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "src/splatworks/demo_capture")
    options = parser.parse_args()
    mi.set_variant("scalar_rgb")
    rng = np.random.default_rng(0)
    scene, views = still_life(rng), [viewpoint(index) for index in range(VIEWS)]
    (options.output / "images").mkdir(parents=True, exist_ok=True)
    pictures = [photograph(scene, sensor, seed) for seed, (sensor, _) in enumerate(views)]
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(options.output / f"images/{index:02}.jpg", quality=90, optimize=True)
    points = surface_points(scene, views, pictures, rng)
    write_model(options.output / "sparse/0", [camera for _, camera in views], points)


if __name__ == "__main__":
    main()
