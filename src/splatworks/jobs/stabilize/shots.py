"""The video's shots with their poses, found once and kept in the run folder."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks import progress
from splatworks.capture.camera_path import Shot, follow_camera
from splatworks.formats.footage import Footage
from splatworks.geometry.gravity import gravity
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.bars import Box, Inset, inset, inside_bars, whole_box
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.jobs.stabilize.masks import Masks
from splatworks.jobs.stabilize.presets import TRACKING_SIDE
from splatworks.jobs.stabilize.screen import stored_from_shown
from splatworks.training import checkpoint


def saved_shots(run: SteadyFolder) -> Iterator[tuple[Shot, Box]]:
    """Each with the part of the frame that its lens is for."""
    first = 0
    while (path := run.work_file("shot", first)).exists():
        x, y, width, height = checkpoint.load(run.work_file("bars", first))["box"].tolist()
        yield (shot := Shot.load(path)), (x, y, width, height)
        first += len(shot.times)


def find_shots(run: SteadyFolder, footage: Footage, masks: Masks, seed: int) -> None:
    """Save those that are not saved yet."""
    start = sum(len(shot.times) for shot, _ in saved_shots(run))
    for found in _followed(inset(footage, whole_box(footage)), range(start, len(footage)), masks, seed):
        frames = range(found.first, found.first + len(found.times))
        box = inside_bars(footage, frames.start, frames.stop)
        for shot in [found] if box == whole_box(footage) else _followed(inset(footage, box), frames, masks, seed):
            checkpoint.save(run.work_file("bars", shot.first), {"box": np.array(box)})
            shot.save(run.work_file("shot", shot.first))


def _followed(footage: Inset, frames: range, masks: Masks, seed: int) -> Iterator[Shot]:
    if not frames:
        return
    size, chosen = fields.shrunk((footage.width, footage.height), TRACKING_SIDE), (frames.start, frames.stop)
    aspect = footage.pixel_aspect * (footage.width / size[0]) / (footage.height / size[1])
    with progress.task("Following the camera", len(frames)) as update:

        def pictures() -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
            each = zip(frames, footage.frames(*chosen), masks.frames(footage, *chosen, size), strict=True)
            for frame, planes, usable in each:
                yield footage.seconds[frame], footage.small_luma(planes, size), usable
                update(frame - frames.start)

        for shot in follow_camera(pictures(), pixel_aspect=aspect, seed=seed):
            yield _upright(replace(shot, first=frames.start + shot.first), footage)


def _upright(shot: Shot, footage: Footage) -> Shot:
    """In a world with -y up."""
    shown_from_world = (shot.world_from_cam @ stored_from_shown(footage))[:, :3, :3].swapaxes(1, 2)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.align_vectors((0, 1, 0), gravity(shown_from_world))[0].as_matrix()
    return replace(shot, world_from_cam=turn @ shot.world_from_cam, points=shot.points @ turn[:3, :3].T)
