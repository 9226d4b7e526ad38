"""Posing the photos of an object that turns in front of a still background.

The work is done in a child process, `solve` for bare pictures and `posed` for a data set, by these modules in turn:

    glance      Thumbnails, which refuse a capture that never changes or that changes all over.
    stillness   Features that stay in place against several very different photos are the background's.
    keys        Of a long capture, the photos that are fitted together. The others are placed last.
    rings       The axis and angles of each stand, from pairs. Under a long lens those confuse angle with depth, so
                angles are stretched to a whole turn if the last photos match the first and the tracks agree.
    joining     Rings share their axis. Other photos are placed by a search over the angle.
    free_poses  COLMAP's poses as the start, where no axis explains the photos.
    adjustment  Of the `Spin`, with shake and slide only as far as the data ask for them.
    following   Further tracks from patches, where features are few.
    placing     Runs the five before it. Stands share a focal length unless they differ by over 3%, and a radial term
                and the principal point are freed if they clearly fit better.
    markers     The scale that a board gives.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.capture import video
from splatworks.capture.assemble import with_object_poses
from splatworks.capture.child import run_child
from splatworks.capture.datasets import open_dataset
from splatworks.capture.limits import MAX_TURNTABLE_PHOTOS, check_count
from splatworks.capture.poses.inputs import claim, gather, scratch_folder
from splatworks.capture.turntable.handover import load_turntable
from splatworks.capture.turntable.refusal import nothing_turns
from splatworks.capture.turntable.types import Turntable
from splatworks.capture.types import Capture
from splatworks.errors import SplatworksError

__all__ = ["Turntable", "pose_turntable"]

_METHOD = "turntable 3"  # raise it to have older work redone
_FRAMES = 120


def pose_turntable(source: Path, run: Path, *, seed: int, board: str | None = None, keep: bool = False) -> Turntable:
    """Pose a folder of photos, a video or a posed data set of a turning object, with points and their tracks.

    A video's frames go to `run/images`. Work is kept in `run/work/poses`, and a later call continues from it unless
    an argument or the input has changed.

    Args:
        board: a ChArUco board on the platter, as `parse_board` reads it. The standard one is found without.
        keep: refuse to replace another video's frames.
    """
    if board is not None:
        from splatworks.capture.turntable.charuco import parse_board

        parse_board(board)
    result = scratch_folder(run) / "turntable.json"
    if capture := open_dataset(source):
        if board is not None:
            progress.log.warning("%s has poses, which give the scale, so the board is not used.", source)
        return _posed(source, capture, result)
    kind, folder, masks = gather(source, run, [_METHOD, seed, board], _choose_frames, keep, MAX_TURNTABLE_PHOTOS)
    if not result.exists():
        shots = [(name, folder / name, mask) for name, mask in masks.items()]
        run_child(f"{__name__}.solve", "solve", source=source, shots=shots, board=board, result=result,
                  seed=seed % 2**31)  # fmt: skip
    return load_turntable(result, kind, folder, masks)


def _choose_frames(source: Path) -> list[int]:
    chosen = video.choose_frames(source, limit=_FRAMES, small_subject=True)
    if len(chosen) < 3:
        raise nothing_turns(source, "its picture hardly changes")
    return chosen


def _posed(source: Path, capture: Capture, result: Path) -> Turntable:
    capture, motion = _with_motion(source, replace(capture, points=None))
    check_count(source, len(capture.photos), MAX_TURNTABLE_PHOTOS, "pictures for a scan", "Keep a few hundred")
    if len(capture.photos) < 3:
        raise SplatworksError(
            f"{source} has {len(capture.photos)} posed pictures, and a scan takes at least 3. Add more."
        )
    entries = [
        {"name": photo.name, "path": photo.path, "mask": photo.mask_path, "upright": photo.upright,
         "lens": vars(photo.lens), "pose": photo.cam_from_world, "room_from_object": motion.get(photo.name)}
        for photo in capture.photos
    ]  # fmt: skip
    files = [path for photo in capture.photos for path in (photo.path, photo.mask_path) if path]
    facts = [
        (e["name"], e["lens"], np.asarray(e["pose"]).tolist(), np.asarray(e["room_from_object"]).tolist())
        for e in entries
    ]
    claim(result.parent, files, [_METHOD, facts])
    if not result.exists():
        run_child(f"{__name__}.posed", "solve", source=source, entries=entries, result=result)
    given = {photo.name: photo for photo in capture.photos}
    turntable = load_turntable(result, capture.kind, source, dict.fromkeys(given))
    found = turntable.capture
    photos = [replace(given[photo.name], cam_from_world=photo.cam_from_world) for photo in found.photos]
    return replace(turntable, capture=replace(found, photos=photos, left_out=capture.left_out | found.left_out))


def _with_motion(source: Path, capture: Capture) -> tuple[Capture, dict[str, np.ndarray]]:
    """The capture less the photos whose object has no usable pose, and `room_from_object` by name if it gives any."""
    stated = capture.room_from_object
    if not stated:
        return capture, {}
    capture = with_object_poses(capture, source)
    motion = {photo.name: np.asarray(stated[photo.name]) for photo in capture.photos}
    if len(motion) > 1 and np.ptp(list(motion.values()), axis=0).max() < 1e-6:
        raise nothing_turns(source, "every frame has the same object_matrix")
    return capture, motion
