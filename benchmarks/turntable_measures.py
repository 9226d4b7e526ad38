"""How near a scan comes to the truth that turntable_captures.py wrote, or to a real capture's reference.

`measure` scores a run's folder. The other functions take its parts, so they also serve results held in memory.
"""

import csv
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import trimesh
from mesh_measures import diagonal, distances_to, fit_to_surface, moved, read_mesh, sample, seen_surface
from PIL import Image
from scipy.spatial.transform import Rotation

from splatworks.capture.colmap import read_colmap
from splatworks.capture.lenses import prepare_lenses, rays
from splatworks.capture.types import Lens, Photo
from splatworks.geometry.camera import Camera
from splatworks.geometry.mesh import Mesh

SAMPLES = 50_000  # on each surface; a mean distance is then known to 1/200 of the distances' spread

# Posed photos, or `cam_from_world` (4, 4) by the photo's name. Bare poses are taken to have the true lens.
Posed = Iterable[Photo] | Mapping[str, np.ndarray]
Ring = Mapping[str, float]  # degrees by the photo's name, in shooting order


class Truth:
    """A capture's `truth` folder. `cameras`, by name, and `photos` are posed in the object's frame."""

    def __init__(self, folder: Path | str) -> None:
        self.folder, self.masks = Path(folder), Path(folder) / "masks"
        record = json.loads((self.folder / "truth.json").read_text())
        pinhole, images = record["camera"], record["images"]
        width, height, *params = (pinhole[key] for key in ("width", "height", "fx", "fy", "cx", "cy"))
        self.lens, self.mesh = Lens("PINHOLE", width, height, tuple(params)), read_mesh(self.folder / "mesh.ply")
        self.cameras = {name: Camera(**pinhole, cam_from_world=at["cam_from_object"]) for name, at in images.items()}
        self.photos = [
            Photo(name, self.lens, camera.cam_from_world, self.folder.parent / "images" / name)
            for name, camera in self.cameras.items()
        ]
        self.rings = [
            {name: float(np.degrees(at["angle"])) for name, at in images.items() if at["ring"] == ring}
            for ring in sorted({at["ring"] for at in images.values()})
        ]

    @cached_property
    def seen(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and normals, (N, 3) each, spread evenly over the surface that at least one camera sees."""
        return seen_surface(self.mesh, self.cameras.values(), SAMPLES)

    def rgba(self, name: str) -> np.ndarray:
        """(H, W, 4) uint8: a photo, and the share of each pixel that the object covers."""
        return np.dstack([Image.open(self.folder.parent / "images" / name), read_mask(self.masks, name)])


def read_mask(folder: Path, name: str) -> np.ndarray:
    return np.array(Image.open(folder / f"{Path(name).stem}.png").convert("L"))


def photos_of(run: Path | str) -> list[Photo]:
    return read_colmap(Path(run) / "cameras", None).photos


def by_stem(posed: Posed, lens: Lens | None = None) -> dict[str, Photo]:
    """Stems, because masked copies of the photos have another suffix."""
    photos = [Photo(name, lens, pose) for name, pose in posed.items()] if isinstance(posed, Mapping) else posed
    return {Path(photo.name).stem: photo for photo in photos}


def align(truth: Truth, posed: Posed, icp: Mesh | None = None) -> np.ndarray:
    """`truth_from_result`, a (4, 4) similarity, from the cameras; refined by ICP if the result's mesh is given.

    Points of the true object are triangulated with the result's cameras, from the pixels where they truly appear.
    Unlike a fit to the cameras' positions, that is hardly moved by an error of focal length.
    """
    points, found = sample(truth.mesh, 200)[0], by_stem(posed, truth.lens)
    prepare_lenses(found.values())
    matrices, vectors = np.zeros((len(points), 3, 3)), np.zeros((len(points), 3))
    for name, camera in truth.cameras.items():
        if photo := found.get(Path(name).stem):
            xy = camera.resized(photo.lens.width, photo.lens.height).project(points)[0]
            world_from_cam = np.linalg.inv(photo.cam_from_world)
            directions = rays(photo.lens, xy) @ world_from_cam[:3, :3].T
            across = np.eye(3) - directions[:, :, None] * directions[:, None, :]
            matrices, vectors = matrices + across, vectors + across @ world_from_cam[:3, 3]
    placed = np.linalg.solve(matrices, vectors[..., None])[..., 0]
    fit = trimesh.registration.procrustes(placed, points, reflection=False, return_cost=False)
    return fit if icp is None else fit_to_surface(*(part[::8] for part in truth.seen), moved(icp, fit)) @ fit


def scale_error(truth_from_result: np.ndarray) -> float:
    """By what share the object is too large in a metric result."""
    return float(1 / np.cbrt(np.linalg.det(truth_from_result[:3, :3])) - 1)


@dataclass(frozen=True)
class Chamfer:
    """Mean distances as shares of the object's diagonal, with no cut-off. `l1` is the mean of the other two."""

    l1: float
    accuracy: float
    completeness: float


def chamfer(truth: Truth, mesh: Mesh, truth_from_result: np.ndarray | None = None) -> Chamfer:
    """Accuracy is from all of the mesh to the true surface; completeness from the seen true surface to the mesh."""
    mesh, size = mesh if truth_from_result is None else moved(mesh, truth_from_result), diagonal(truth.mesh)
    accuracy = float(distances_to(truth.mesh, sample(mesh, SAMPLES)[0]).mean() / size)
    completeness = float(distances_to(mesh, truth.seen[0]).mean() / size)
    return Chamfer((accuracy + completeness) / 2, accuracy, completeness)


def mask_iou(reference: Path, found: Path | Mapping[str, np.ndarray]) -> float:
    """The mean over a folder of masks, at a threshold of one half. A mask that was not found scores 0.

    `found` is a folder, or (H, W) arrays by name: uint8 up to 255, or else up to 1. They are resized if need be.
    """
    if not isinstance(found, Mapping):
        found = {path.name: read_mask(found, path.name) for path in found.glob("*.png")}
    masks, scores = {Path(name).stem: mask for name, mask in found.items()}, []
    for path in sorted(reference.glob("*.png")):
        true = read_mask(reference, path.name) > 127
        mask = masks.get(path.stem, np.zeros((1, 1)))
        share = mask.astype(np.float32) / (255 if mask.dtype == np.uint8 else 1)
        ours = cv2.resize(share, true.shape[::-1]) > 0.5
        scores.append((true & ours).sum() / (true | ours).sum())
    return float(np.mean(scores))


@dataclass(frozen=True)
class AngleErrors:
    """Degrees, over the photos of all rings. `step_*` compare consecutive photos; `unposed` counts those left out."""

    rms: float
    max: float
    step_rms: float
    step_max: float
    unposed: int


def turn_angles(cam_from_worlds: np.ndarray) -> np.ndarray:
    """(N,) degrees from the first of (N, 4, 4) poses of one ring, about their common axis, whose sign is arbitrary."""
    turns = Rotation.from_matrix(cam_from_worlds[0, :3, :3].T @ cam_from_worlds[:, :3, :3]).as_quat()
    axis = np.linalg.svd(turns[:, :3])[2][0]
    return np.degrees(2 * np.arctan2(turns[:, :3] @ axis, turns[:, 3]))


def angle_errors(rings: Iterable[Ring], posed: Posed) -> AngleErrors:
    """Against `Truth.rings`, `reference_angles` or `even_steps`. Each ring's mean offset and sense do not count."""
    found, errors, unposed = by_stem(posed), [], 0
    for ring in rings:
        names = [name for name in ring if Path(name).stem in found]
        unposed += len(ring) - len(names)
        if len(names) > 1:
            turned = turn_angles(np.array([found[Path(name).stem].cam_from_world for name in names]))
            senses = [np.unwrap(sense * turned - [ring[name] for name in names], period=360) for sense in (1, -1)]
            offsets = min(senses, key=np.std)
            errors.append(offsets - offsets.mean())
    both = np.concatenate(errors), np.concatenate([np.diff(ring) for ring in errors])
    return AngleErrors(*(float(x) for each in both for x in (np.sqrt(np.mean(each**2)), abs(each).max())), unposed)


def reference_angles(path: Path) -> list[Ring]:
    """One ring, from a CSV file with the columns `image` and `degrees`."""
    return [{row["image"]: float(row["degrees"]) for row in csv.DictReader(path.read_text().splitlines())}]


def even_steps(images: Path, degrees: float) -> list[Ring]:
    """One ring, of a folder's photos in the order of their names."""
    return [{path.name: index * degrees for index, path in enumerate(sorted(images.iterdir()))}]


def object_psnr(truth: Truth, name: str, rendered: np.ndarray) -> float:
    """Decibels of an (H, W, 3) picture over white, from 0 to 1, inside the bounding box of the true mask."""
    rgba = truth.rgba(name)
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(rgba[..., 3]))
    over_white = 1 + rgba[..., 3:] / 255 * (rgba[..., :3] / 255 - 1)
    return float(-10 * np.log10(max(np.mean((rendered - over_white)[y : y + height, x : x + width] ** 2), 1e-10)))


def held_out_psnr(truth: Truth, scene: object, posed: Posed, holdout: int = 8) -> float:
    """The mean `object_psnr` of a scene file or `Splats` over every `holdout`th photo, from the result's cameras."""
    from splatworks.kernels.devices import CPU  # these load torch, which no other measure needs
    from splatworks.runs.scenes import open_scene, photograph

    opened, found, names = open_scene(scene, CPU), by_stem(posed, truth.lens), sorted(truth.cameras)[::holdout]
    return float(np.mean([object_psnr(truth, name, photograph(opened, found[Path(name).stem])) for name in names]))


def measure(truth: Truth, run: Path, holdout: int | None = None) -> dict[str, float]:
    """Every measure of a run; those named `*_icp` follow ICP. PSNR needs the `holdout` that the run was given."""
    photos, mesh = photos_of(run), read_mesh(run / "mesh.ply")
    figures = {"iou": mask_iou(truth.masks, run / "masks")}
    figures |= {f"angle_{key}": value for key, value in vars(angle_errors(truth.rings, photos)).items()}
    for suffix, fit in ("", align(truth, photos)), ("_icp", align(truth, photos, mesh)):
        figures |= {f"chamfer_{key}{suffix}": value for key, value in vars(chamfer(truth, mesh, fit)).items()}
        figures[f"scale_error{suffix}"] = scale_error(fit)
    return figures | ({"psnr": held_out_psnr(truth, run / "scene.ply", photos, holdout)} if holdout else {})


def write_masked(truth: Truth, folder: Path, dilation: int = 0) -> list[Photo]:
    """Write the photos as <stem>.png with the true masks, grown by `dilation` pixels, as alpha. Returns them posed."""
    folder.mkdir(parents=True, exist_ok=True)
    disc, photos = (np.hypot(*np.indices((2 * dilation + 1,) * 2) - dilation) <= dilation).astype(np.uint8), []
    for photo in truth.photos:
        rgba, path = truth.rgba(photo.name), folder / f"{Path(photo.name).stem}.png"
        rgba[..., 3] = cv2.dilate(rgba[..., 3].copy(), disc)
        Image.fromarray(rgba).save(path, compress_level=1)
        photos.append(Photo(path.name, photo.lens, photo.cam_from_world, path))
    return photos
