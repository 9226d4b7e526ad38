"""The child process of `find_poses`: features, matches, a model, and its frame."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pycolmap
from pycolmap import Reconstruction

from splatworks import progress
from splatworks.capture.child import child_threads
from splatworks.capture.outliers import FAR_AWAY
from splatworks.capture.poses import diagnosis, framing
from splatworks.capture.poses.examining import Device, examine, examine_all, load_features
from splatworks.capture.poses.features import Features
from splatworks.capture.poses.mapping import build_model
from splatworks.capture.poses.matching import create_database, match_photos
from splatworks.capture.poses.pairs import Pair
from splatworks.capture.poses.placed import place_repeat, placed_in, points_of
from splatworks.capture.poses.repeats import find_repeats
from splatworks.capture.poses.result import save_result
from splatworks.capture.types import Lens, Photo

_LEAST_SHARE = 1 / 3  # of the photos that must be placed


def solve(source: str, folder: str, names: list[str], masks: list[str | None], result: str, seed: int) -> None:
    """Pose the pictures `folder/name` and write `result`. Work in progress is kept beside that file."""
    work = Path(result).parent
    caches = {name: work / "features" / f"{i}.npz" for i, name in enumerate(names)}
    with child_threads() as pool:
        jobs = {
            name: partial(examine, Path(folder) / name, Path(mask) if mask else None, caches[name])
            for name, mask in zip(names, masks, strict=True)
        }
        readable, left_out = examine_all(Path(folder), jobs, pool)
        names, devices = list(readable), list(readable.values())

        def features_of(i: int) -> Features:
            return load_features(caches[names[i]])

        repeats = find_repeats(features_of, devices, pool, seed)
        keys = [i for i in range(len(names)) if i not in repeats]
        model, reasons = _map_keys(Path(source), work, keys, devices, features_of, pool, seed)
        placed, xyz = placed_in(model, keys)
        found = pool.map(lambda i: place_repeat(features_of(i).xy, repeats[i], placed, xyz, seed), repeats)
        outcomes = dict(zip(repeats, found, strict=True))

    reasons |= {i: reasons.get(min(repeats[i]), diagnosis.NO_FIT) for i in repeats if not outcomes[i]}
    left_out |= {names[i]: reason for i, reason in reasons.items()}
    placed = dict(sorted((placed | {i: photo for i, photo in outcomes.items() if photo}).items()))
    points = points_of(placed, xyz, features_of, [device.scale for device in devices])
    assert points.tracks is not None
    poses, xyz = framing.stand_upright(np.array([p.cam_from_world for p in placed.values()]), xyz, points.tracks)
    photos = [
        Photo(names[i], _full_size(placed[i].camera, devices[i]), pose) for i, pose in zip(placed, poses, strict=True)
    ]
    progress.log.info("Placed %d of %d pictures, with %d points and a mean error of %.2f pixels.",
                      len(placed), len(caches), len(xyz), model.compute_mean_reprojection_error())  # fmt: skip
    save_result(Path(result), photos, replace(points, xyz=xyz), dict(sorted(left_out.items())))


def _map_keys(
    source: Path,
    work: Path,
    keys: Sequence[int],
    all_devices: Sequence[Device],
    any_features: Callable[[int], Features],
    pool: Executor,
    seed: int,
) -> tuple[Reconstruction, dict[int, str]]:
    """The model, whose image k + 1 is photo `keys[k]`, and the reason for each key that it lacks."""

    def features_of(k: int) -> Features:
        return any_features(keys[k])

    database, count, devices = work / "matches.db", len(keys), [all_devices[i] for i in keys]
    if not database.exists():
        lenses = {device: k for k, device in enumerate(dict.fromkeys(devices))}
        cameras = [first_guess(device, k + 1) for device, k in lenses.items()]
        create_database(database, cameras, [lenses[device] for device in devices], features_of)
    inliers = match_photos(database, features_of, pool, seed)
    if _only_turns(database, inliers, devices):
        raise diagnosis.no_parallax(source)
    counts = [len(features_of(i).xy) for i in range(count)]
    linked = int(np.bincount(diagnosis.linked_groups(count, inliers)).max())
    needed = max(3, _LEAST_SHARE * count)
    model = build_model(database, work, linked, seed) if linked >= needed else Reconstruction()
    strays = drop_far_flung(model)
    placed = sorted(image_id - 1 for image_id in model.reg_image_ids())
    if len(placed) < needed:
        raise diagnosis.too_few_placed(source, len(placed), counts, inliers, len(all_devices) - count)
    reasons = diagnosis.why_not_placed(placed, counts, inliers) | dict.fromkeys(strays, FAR_AWAY)
    return model, {keys[k]: reason for k, reason in reasons.items()}


def first_guess(device: Device, camera_id: int) -> pycolmap.Camera:
    """The device's camera in working pixels, before anything is measured."""
    width, height = device.working_size
    focal = device.focal or max(device.width, device.height)
    params = device.scale * np.array([focal, device.width / 2, device.height / 2, 0])
    camera = pycolmap.Camera(camera_id=camera_id, model="SIMPLE_RADIAL", width=width, height=height, params=params)
    camera.has_prior_focal_length = device.focal is not None
    return camera


def _full_size(camera: pycolmap.Camera, device: Device) -> Lens:
    params = camera.params.copy()
    params[:3] /= device.scale  # the focal length and the principal point, in both radial models
    return Lens(camera.model.name, device.width, device.height, tuple(params.tolist()))


def _only_turns(path: Path, inliers: dict[Pair, int], devices: Sequence[Device]) -> bool:
    firm = [pair for pair, number in inliers.items() if number >= 30]
    firm = firm[:: len(firm) // 100 + 1]
    with pycolmap.Database.open(path) as database:

        def matches(i: int, j: int) -> list[np.ndarray]:
            both = database.read_two_view_geometry(i + 1, j + 1).inlier_matches.T
            return [
                database.read_keypoints(k + 1)[index, :2] - np.array(devices[k].working_size) / 2
                for k, index in zip((i, j), both, strict=True)
            ]

        return diagnosis.only_turns((matches(*pair) for pair in firm), len(firm))


def poses_of(model: Reconstruction, placed: Sequence[int]) -> np.ndarray:
    """`cam_from_world` (P, 4, 4) of the photos with these indices."""
    return np.array([[*model.image(i + 1).cam_from_world().matrix(), (0, 0, 0, 1)] for i in placed])


def drop_far_flung(model: Reconstruction) -> list[int]:
    """Take absurdly distant photos out of the model and return their indices."""
    if not model.num_points3D():
        return []
    placed = sorted(image_id - 1 for image_id in model.reg_image_ids())
    far = framing.far_flung(poses_of(model, placed), np.array([point.xyz for point in model.points3D.values()]))
    strays = [i for i, is_far in zip(placed, far, strict=True) if is_far]
    for i in strays:
        model.deregister_frame(model.image(i + 1).frame_id)
    return strays
