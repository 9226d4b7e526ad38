"""The COLMAP database of verified matches. Imports pycolmap, so it is for the child process only.

Photo i is image i + 1 in the database, and lens k is camera k + 1.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import lru_cache
from pathlib import Path

import numpy as np
import pycolmap

from splatworks import progress
from splatworks.capture.poses import pairs
from splatworks.capture.poses.features import Features
from splatworks.capture.poses.vocabulary import Filed, learn_words, match_filed
from splatworks.files import atomic

_BATCH = 64  # pairs to a transaction, which is all that a kill can lose
_AT_HAND = 256  # photos whose features stay in memory


def create_database(
    path: Path, cameras: Sequence[pycolmap.Camera], camera_of: Sequence[int], features_of: Callable[[int], Features]
) -> None:
    """Write the cameras and every photo's feature positions."""
    with atomic(path) as partial, pycolmap.Database.open(partial) as database, pycolmap.DatabaseTransaction(database):
        for camera in cameras:
            database.write_camera(camera, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for i, k in enumerate(camera_of):
            image = pycolmap.Image(name=str(i), camera_id=k + 1, image_id=i + 1)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=i + 1, rig_id=k + 1)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)
            database.write_keypoints(i + 1, features_of(i).xy.astype(np.float32))


def match_photos(
    path: Path,
    features_of: Callable[[int], Features],
    pool: Executor,
    seed: int,
    matches_of: Callable[[pairs.Pair], np.ndarray] | None = None,
) -> dict[pairs.Pair, int]:
    """Match the pairs worth trying, skipping those in the database, and return the verified matches of each.

    `matches_of` takes the place of `match_filed`.
    """
    features_of = lru_cache(_AT_HAND)(features_of)
    options = pycolmap.TwoViewGeometryOptions(min_num_inliers=pairs.MIN_INLIERS)
    options.ransac.mergedict({"random_seed": seed, "max_error": 3.0, "max_num_trials": 2000, "min_num_trials": 30})
    inliers: dict[pairs.Pair, int] = {}

    with pycolmap.Database.open(path) as database:
        images = sorted(database.read_all_images(), key=lambda image: image.image_id)
        cameras = [database.read_camera(image.camera_id) for image in images]
        words = learn_words(lambda i: features_of(i).descriptors, len(images), seed)
        filed = lru_cache(_AT_HAND)(lambda i: Filed.of(features_of(i).descriptors, words))

        def verify(pair: pairs.Pair) -> tuple[np.ndarray, pycolmap.TwoViewGeometry]:
            i, j = pair
            a, b = features_of(i), features_of(j)
            matches = matches_of(pair) if matches_of else match_filed(filed(i), filed(j))
            return matches, pycolmap.estimate_two_view_geometry(cameras[i], a.xy, cameras[j], b.xy, matches, options)

        def run(description: str, wanted: list[pairs.Pair]) -> None:
            todo = [(i, j) for i, j in wanted if not database.exists_two_view_geometry(i + 1, j + 1)]
            if todo:
                with progress.task(description, len(todo)) as update:
                    for start in range(0, len(todo), _BATCH):
                        batch = todo[start : start + _BATCH]
                        with pycolmap.DatabaseTransaction(database):
                            for (i, j), (matches, geometry) in zip(batch, pool.map(verify, batch), strict=True):
                                database.write_matches(i + 1, j + 1, matches)
                                database.write_two_view_geometry(i + 1, j + 1, geometry)
                        update(start + len(batch))
            for i, j in wanted:
                inliers[i, j] = len(database.read_two_view_geometry(i + 1, j + 1).inlier_matches)

        alike = pairs.likeness_of(
            list(pool.map(lambda i: pairs.signature(features_of(i).descriptors, words), range(len(images))))
        )
        run("Matching photos", pairs.first_pairs(alike))
        run("Closing loops", pairs.further_pairs(alike, inliers, close_loops=True))
        run("Linking stray photos", pairs.further_pairs(alike, inliers, close_loops=False))
    return inliers
