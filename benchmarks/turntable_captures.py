"""Render turntable captures whose truth is known: python benchmarks/turntable_captures.py MESHES OUT [--only NAME ...].

MESHES holds the textured meshes named below. Needs the `synthetic` extra, and LLVM 18 or newer. OUT/<name> gets

    images/                         JPEG photos, named in shooting order
    truth/masks/<stem>.png          the share of each pixel that the object covers, without the platter
    truth/mesh.ply                  the object, in its own frame
    truth/truth.json                `camera`, `platter` (height along up, or null) and, for each of the `images`,
                                    `cam_from_object`, `cam_from_room`, `angle` (radians about up) and `ring`
    truth/supplied/transforms.json  the poses of the camera and of the object, as a user would supply them

Lengths are metres. The object's frame is the room's at angle zero: -y is up and the axis runs through the origin.
"""

import argparse
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from turntable_studio import Prop, Studio, block, demo, papered, room

from splatworks.capture.turntable.charuco import STANDARD_BOARD
from splatworks.geometry.camera import Camera

SIZE, FOCAL, ANGLES = 480, 720.0, 24
UP = np.array([0.0, -1.0, 0.0])
PLATTER_THICKNESS, PAPER_THICKNESS, FLOATING_HEIGHT = 0.02, 2e-4, 0.3


@dataclass(frozen=True)
class Setup:
    """`size` is the object's longest side, `elevations` are degrees and `ellipse` holds the half-axes of its path."""

    mesh: str
    size: float
    elevations: tuple[float, ...]
    platter: str | None = None
    ellipse: tuple[float, float] = (0.0, 0.0)
    z_up: bool = False


SETUPS = {
    "drill": Setup("ycb_035_power_drill/model.obj", 0.187, (5, 18, 32, 45), "grey"),
    "spot": Setup("spot/spot.obj", 0.18, (5, 18, 32, 45), "wood"),
    "cat": Setup("egyptian-cat/cat.glb", 0.22, (-30, -10, 10, 30)),
    "ellipse": Setup("bob/bob_tri.obj", 0.2, (-30, -10, 10, 30), ellipse=(0.05, 0.025)),
    "board": Setup("ycb_006_mustard_bottle/model.obj", 0.15, (20, 35, 50), "board", z_up=True),
}


def load_object(meshes: Path, setup: Setup) -> Prop:
    """Upright, halfway up at y = 0, and a little off the axis."""
    mesh = trimesh.load(meshes / setup.mesh, force="mesh", process=False)
    vertices = Rotation.from_euler("x", 90 if setup.z_up else 180, degrees=True).apply(
        mesh.vertices - mesh.bounds.mean(0)
    )
    vertices = setup.size * (vertices / mesh.extents.max() + (0.04, 0, -0.03))
    # Texture seams split vertices, which must still share a normal.
    points, welded = np.unique(vertices, axis=0, return_inverse=True)
    normals = trimesh.Trimesh(points, welded[mesh.faces], process=False).vertex_normals[welded]
    material = mesh.visual.material
    texture = (getattr(material, "baseColorTexture", None) or material.image).convert("RGB")
    texture.thumbnail((2048, 2048))
    return Prop(vertices, np.array(mesh.faces), normals, mesh.visual.uv * (1, -1) + (0, 1), np.array(texture))


def printed_board(top: float) -> Prop:
    """The standard board on a sheet of paper whose upper side is at y = `top`, laid down askew."""
    square, margin = 156, 48  # texels
    picture = np.pad(STANDARD_BOARD.picture(square), margin, constant_values=255)
    width, depth = np.array(picture.shape[::-1]) * STANDARD_BOARD.square / square
    ink = np.interp(picture, (0, 255), (35, 240))[..., None].repeat(3, axis=2)
    sheet = papered([block((width, PAPER_THICKNESS, depth), (0, top + PAPER_THICKNESS, 0))], ink, (width, depth))
    return replace(
        sheet, vertices=trimesh.transform_points(sheet.vertices + np.array([-0.004, 0, 0.003]), room_from_object(0.4))
    )


def platter(kind: str, subject: Prop, rng: np.random.Generator) -> list[Prop]:
    """What the object stands on."""
    top, width, sheets = subject.vertices[:, 1].max(), 2.1 * np.hypot(*subject.vertices[:, ::2].T).max(), []
    base = (0, top + PLATTER_THICKNESS, 0)
    if kind == "board":
        width, sheets = 1.15 * np.hypot(*STANDARD_BOARD.size), [printed_board(top)]
    disc = block((width, PLATTER_THICKNESS - len(sheets) * PAPER_THICKNESS, width), base, sides=128)
    return [papered([disc], demo.wood(rng) if kind == "wood" else np.full((2, 2, 3), 150), width), *sheets]


def room_from_object(angle: float, ellipse: tuple[float, float] = (0.0, 0.0)) -> np.ndarray:
    """The path runs against the turn, so that no single axis explains the two together."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(angle * UP).as_matrix()
    pose[[0, 2], 3] = np.multiply(ellipse, (np.sin(angle), np.cos(angle) - 1))
    return pose


def stand(elevation: float, swept: np.ndarray, rng: np.random.Generator) -> Camera:
    """A camera in the room, aimed and levelled by eye, that just keeps the (N, 3) points `swept` in its frame."""
    turn = Rotation.from_euler("YXZ", [rng.uniform(-35, 35), -elevation, rng.uniform(-2, 2)], degrees=True).inv()
    local = turn.apply(swept)
    aim = (local.min(axis=0) + local.max(axis=0)) / 2 + 0.025 * np.ptp(local, axis=0) * rng.uniform(-1, 1, 3)
    local -= aim
    nearest = (abs(local[:, :2]).max(axis=1) * FOCAL / (SIZE / 2) - local[:, 2]).max()
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = turn.as_matrix(), (0, 0, nearest * rng.uniform(1.02, 1.12)) - aim
    return Camera(SIZE, SIZE, FOCAL, FOCAL, SIZE / 2, SIZE / 2, pose)


def write_truth(truth: Path, subject: Prop, setup: Setup, shots: dict[str, tuple[int, Camera, float]]) -> None:
    images, frames = {}, []
    for name, (ring, camera, angle) in shots.items():
        motion, cam_from_room = room_from_object(angle, setup.ellipse), camera.cam_from_world
        poses = {"cam_from_object": (cam_from_room @ motion).tolist(), "cam_from_room": cam_from_room.tolist()}
        images[name] = {"ring": ring, "angle": angle} | poses
        room_from_nerf_cam = np.linalg.inv(cam_from_room) * (1, -1, -1, 1)
        matrices = {"transform_matrix": room_from_nerf_cam.tolist(), "object_matrix": motion.tolist()}
        frames.append({"file_path": f"../../images/{name}"} | matrices)
    lens = {key: getattr(camera, key) for key in ("width", "height", "fx", "fy", "cx", "cy")}
    height = float((subject.vertices @ UP).min()) if setup.platter else None
    (truth / "truth.json").write_text(json.dumps({"camera": lens, "platter": height, "images": images}))
    nerf_lens = dict(zip(("w", "h", "fl_x", "fl_y", "cx", "cy"), lens.values(), strict=True))
    (truth / "supplied/transforms.json").write_text(json.dumps(nerf_lens | {"frames": frames}))
    trimesh.Trimesh(subject.vertices, subject.faces).export(truth / "mesh.ply")


def render(meshes: Path, folder: Path, setup: Setup, seed: int) -> None:
    rng, subject = np.random.default_rng(seed), load_object(meshes, setup)
    table = subject.vertices[:, 1].max() + (PLATTER_THICKNESS if setup.platter else FLOATING_HEIGHT)
    studio = Studio([subject, *(platter(setup.platter, subject, rng) if setup.platter else [])], room(rng, table))
    motions = [room_from_object(angle, setup.ellipse) for angle in np.radians(np.arange(0, 360, 10))]
    framed = subject.vertices
    if setup.platter == "board":
        framed = np.r_[framed, [(0.55 * STANDARD_BOARD.size[0], table - PLATTER_THICKNESS, 0)]]
    swept = np.concatenate([trimesh.transform_points(framed, motion) for motion in motions])
    shots = {}
    for ring, elevation in enumerate(setup.elevations):
        camera, steps = stand(elevation, swept, rng), np.arange(ANGLES) + rng.uniform(-0.15, 0.15, ANGLES)
        start = rng.uniform(0, 2 * np.pi) if ring else 0.0
        for angle in start + (steps - steps[0]) * 2 * np.pi / ANGLES:
            shots[f"{len(shots):03}.jpg"] = ring, camera, float(angle)
    for part in "images", "truth/masks", "truth/supplied":
        (folder / part).mkdir(parents=True, exist_ok=True)
    write_truth(folder / "truth", subject, setup, shots)
    for name, (_, camera, angle) in shots.items():
        studio.move(room_from_object(angle, setup.ellipse))
        picture, coverage = studio.photograph(camera)
        Image.fromarray(picture).save(folder / "images" / name, quality=95, subsampling=0)
        Image.fromarray(coverage).save(folder / "truth/masks" / f"{Path(name).stem}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=SETUPS, default=list(SETUPS))
    options = parser.parse_args()
    for name in options.only:
        started = time.perf_counter()
        render(options.meshes, options.out / name, SETUPS[name], seed=list(SETUPS).index(name))
        print(f"{name}: {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
