"""The video's shots with their poses, found once and kept in the run folder."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks import progress
from splatworks.capture.camera_path import Shot, follow_camera
from splatworks.capture.poses.framing import gravity
from splatworks.formats.footage import Footage
from splatworks.formats.video_pictures import upright
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.jobs.stabilize.masks import Masks
from splatworks.jobs.stabilize.presets import TRACKING_SIDE


def saved_shots(run: SteadyFolder) -> Iterator[Shot]:
    first = 0
    while (path := run.work_file("shot", first)).exists():
        yield (shot := Shot.load(path))
        first += len(shot.times)


def find_shots(run: SteadyFolder, footage: Footage, masks: Masks, seed: int) -> None:
    """Save those that are not saved yet."""
    start = sum(len(shot.times) for shot in saved_shots(run))
    if start == len(footage):
        return
    size = fields.shrunk((footage.width, footage.height), TRACKING_SIDE)
    aspect = footage.pixel_aspect * (footage.width / size[0]) / (footage.height / size[1])
    with progress.task("Following the camera", len(footage) - start) as update:

        def frames() -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
            each = zip(
                footage.seconds[start:], footage.frames(start), masks.frames(start, len(footage), size), strict=True
            )
            for done, (seconds, planes, usable) in enumerate(each):
                yield seconds, footage.small_luma(planes, size), usable
                update(done)

        for shot in follow_camera(frames(), pixel_aspect=aspect, seed=seed):
            shot = _upright(replace(shot, first=start + shot.first), footage)
            shot.save(run.work_file("shot", shot.first))


def _upright(shot: Shot, footage: Footage) -> Shot:
    """In a world with -y up."""
    shown = upright(fields.centres((2, 2), (2, 2)), footage.display_matrix)
    right, down = (np.append(step, 0) for step in (shown[0, 1] - shown[0, 0], shown[1, 0] - shown[0, 0]))
    shown_from_world = np.array([right, down, (0, 0, 1)]) @ shot.world_from_cam[:, :3, :3].swapaxes(1, 2)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.align_vectors((0, 1, 0), gravity(shown_from_world))[0].as_matrix()
    return replace(shot, world_from_cam=turn @ shot.world_from_cam, points=shot.points @ turn[:3, :3].T)
