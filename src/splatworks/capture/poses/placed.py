"""From a model to arrays, and placing further photos in it. Imports pycolmap, so it is for the child process only."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pycolmap

from splatworks.capture.poses.features import Features
from splatworks.capture.poses.repeats import Links
from splatworks.capture.types import Points, Tracks

_LEAST_POINTS = 30  # that must agree with a repeat's pose
_MAX_ERROR = 3.0  # working pixels


class Placed(NamedTuple):
    """A photo's lens in working pixels and its (4, 4) pose. Its `features` (M,) are sightings of `points` (M,)."""

    camera: pycolmap.Camera
    cam_from_world: np.ndarray
    features: np.ndarray
    points: np.ndarray


def placed_in(model: pycolmap.Reconstruction, photos: Sequence[int]) -> tuple[dict[int, Placed], np.ndarray]:
    """The placed ones of the `photos` that the model's images stand for, and the points (N, 3) that they index."""
    ids, placed = np.array(sorted(model.point3D_ids()), np.int64), {}
    for image_id in sorted(model.reg_image_ids()):
        image = model.image(image_id)
        features = np.array(image.get_observation_point2D_idxs(), int)
        points = ids.searchsorted([point.point3D_id for point in image.get_observation_points2D()])
        placed[photos[image_id - 1]] = Placed(image.camera, _matrix(image.cam_from_world()), features, points)
    return placed, np.array([model.point3D(point_id).xyz for point_id in ids.tolist()]).reshape(-1, 3)


def place_repeat(xy: np.ndarray, links: Links, keys: Mapping[int, Placed], xyz: np.ndarray, seed: int) -> Placed | None:
    """The photo with features at `xy` (F, 2), if enough of them match sightings in its keys."""
    point_of, camera = np.full(len(xy), -1), None
    for i in sorted(links.keys() & keys.keys()):
        _, matched, sighted = np.intersect1d(links[i][:, 0], keys[i].features, return_indices=True)
        point_of[links[i][matched, 1]], camera = keys[i].points[sighted], keys[i].camera
    features = np.flatnonzero(point_of >= 0)
    if camera is None or len(features) < _LEAST_POINTS:
        return None
    search = pycolmap.AbsolutePoseEstimationOptions()
    search.ransac.mergedict({"random_seed": seed, "max_error": _MAX_ERROR, "min_num_trials": 30})
    polish = pycolmap.AbsolutePoseRefinementOptions(loss_function_scale=0.5)
    found = pycolmap.estimate_and_refine_absolute_pose(xy[features], xyz[point_of[features]], camera, search, polish)
    if not found or found["num_inliers"] < max(_LEAST_POINTS, len(features) / 2):
        return None
    features = features[found["inlier_mask"]]
    return Placed(camera, _matrix(found["cam_from_world"]), features, point_of[features])


def points_of(
    placed: Mapping[int, Placed], xyz: np.ndarray, features_of: Callable[[int], Features], scales: Sequence[float]
) -> Points:
    """With their mean colours, and tracks in full-size pixels whose photos count in the order of `placed`."""
    xy, colours = [], []
    for i, photo in placed.items():
        features = features_of(i)
        xy.append(features.xy[photo.features] / scales[i])
        colours.append(features.rgb[photo.features])
    point = np.concatenate([photo.points for photo in placed.values()])
    rgb = np.stack([np.bincount(point, channel) / np.bincount(point) for channel in np.concatenate(colours).T], 1)
    tracks = Tracks(point, np.repeat(np.arange(len(xy)), list(map(len, xy))), np.concatenate(xy))
    return Points(xyz, rgb.round().astype(np.uint8), tracks)


def _matrix(pose: pycolmap.Rigid3d) -> np.ndarray:
    return np.vstack([pose.matrix(), (0, 0, 0, 1)])
