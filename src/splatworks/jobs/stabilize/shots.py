"""The video's shots with their poses, found once and kept in the run folder."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_limits

from splatworks import progress
from splatworks.capture.camera_path import Journal, Shot, follow_camera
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
    """Save those that are not saved yet. A shot that turns out to have black bars is followed again within them."""

    def followed(box: Box, frames: range) -> Iterator[Shot]:
        journal = Journal(run.journals / "-".join(map(str, box)), frames.start)
        return _followed(inset(footage, box), journal, frames.stop, masks, seed)

    start, whole = sum(len(shot.times) for shot, _ in saved_shots(run)), whole_box(footage)
    for found in followed(whole, range(start, len(footage))) if start < len(footage) else ():
        frames = range(found.first, found.first + len(found.times))
        box = inside_bars(footage, frames.start, frames.stop)
        for shot in [found] if box == whole else followed(box, frames):
            checkpoint.save(run.work_file("bars", shot.first), {"box": np.array(box)})
            shot.save(run.work_file("shot", shot.first))


def _followed(footage: Inset, journal: Journal, stop: int, masks: Masks, seed: int) -> Iterator[Shot]:
    size, start = fields.shrunk((footage.width, footage.height), TRACKING_SIDE), journal.start
    aspect = footage.pixel_aspect * (footage.width / size[0]) / (footage.height / size[1])
    # With more threads, BLAS rounds by their number, and is slower on matrices this small.
    with threadpool_limits(1, "blas"), progress.task("Following the camera", stop - start) as update:

        def pictures() -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
            each = zip(footage.frames(start, stop), masks.frames(footage, start, stop, size), strict=True)
            for done, (planes, usable) in enumerate(each):
                yield footage.seconds[start + done], footage.small_luma(planes, size), usable
                update(done)

        for shot in follow_camera(pictures(), pixel_aspect=aspect, seed=seed, journal=journal):
            yield _upright(shot, footage)


def _upright(shot: Shot, footage: Footage) -> Shot:
    """In a world with -y up."""
    shown_from_world = (shot.world_from_cam @ stored_from_shown(footage))[:, :3, :3].swapaxes(1, 2)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.align_vectors((0, 1, 0), gravity(shown_from_world))[0].as_matrix()
    return replace(shot, world_from_cam=turn @ shot.world_from_cam)
