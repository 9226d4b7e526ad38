"""A pose for each photo by itself, where no axis explains them. Imports pycolmap, so it is for the child only."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from splatworks.capture.poses import diagnosis
from splatworks.capture.poses.examining import Device
from splatworks.capture.poses.mapping import build_model
from splatworks.capture.poses.matching import create_database, match_photos
from splatworks.capture.poses.solve import drop_far_flung, first_guess, poses_of
from splatworks.capture.turntable.matches import Matches


def free_poses(
    matches: Matches, devices: Sequence[Device], work: Path, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Poses (N, 4, 4) that are NaN where there is none, and `lens` and `lenses` as in `Spin`. None if all fails."""
    kinds, database = list(dict.fromkeys(devices)), work / "matches.db"
    lens = np.array([kinds.index(device) for device in devices])
    cameras = [first_guess(kind, k + 1) for k, kind in enumerate(kinds)]
    if not database.exists():
        create_database(database, cameras, lens.tolist(), matches.features.__getitem__)
    inliers = match_photos(database, matches.features.__getitem__, matches.pool, seed, matches.indices)
    linked = int(np.bincount(diagnosis.linked_groups(matches.count, inliers)).max())
    if linked < max(3, matches.count / 3):
        return None
    model = build_model(database, work, linked, seed)
    drop_far_flung(model)
    placed = sorted(image_id - 1 for image_id in model.reg_image_ids())
    if len(placed) < 3:
        return None
    poses, lenses = np.full((matches.count, 4, 4), np.nan), np.array([camera.params for camera in cameras])
    poses[placed] = poses_of(model, placed)
    for k in np.unique(lens[placed]).tolist():
        lenses[k, 0] = model.camera(k + 1).params[0]
    return poses, lens, lenses
