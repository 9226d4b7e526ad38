"""The file in which the child process hands over the poses it found."""

import json
from pathlib import Path

import numpy as np

from splatworks.capture.arrays import load_arrays
from splatworks.capture.picture_files import unread_pictures
from splatworks.capture.types import Capture, Lens, Photo, Points, Tracks
from splatworks.files import atomic


def save_result(path: Path, photos: list[Photo], points: Points, left_out: dict[str, str]) -> None:
    """Write everything but the pictures' paths, so that the run and the photos can be moved."""
    assert points.tracks is not None
    text = json.dumps({"lenses": {photo.name: vars(photo.lens) for photo in photos}, "left_out": left_out})
    with atomic(path) as partial:
        poses = np.array([photo.cam_from_world for photo in photos])
        np.savez(partial, text=text, poses=poses, xyz=points.xyz, rgb=points.rgb, **vars(points.tracks))


def load_result(path: Path, kind: str, folder: Path, masks: dict[str, Path | None]) -> Capture:
    """The capture, for pictures in `folder` with these masks by name."""
    file = load_arrays(path, f"Delete {path.parent}, and run the command again.")
    text = json.loads(str(file["text"]))
    lenses = {name: Lens(**{**lens, "params": tuple(lens["params"])}) for name, lens in text["lenses"].items()}
    photos = [
        Photo(name, lens, pose, folder / name, masks[name], upright=True)
        for (name, lens), pose in zip(lenses.items(), file["poses"], strict=True)
    ]
    points = Points(file["xyz"], file["rgb"], Tracks(file["point"], file["photo"], file["xy"]))
    return Capture(kind, photos, points, text["left_out"] | (unread_pictures(folder) if kind == "photos" else {}))
