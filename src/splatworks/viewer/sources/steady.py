"""A run of `stabilize`: each window's scene, with the shaky and the steady path through it."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from splatworks.capture.arrays import load_arrays
from splatworks.capture.video import frame_number
from splatworks.errors import SplatworksError
from splatworks.formats.splat_ply import read_ply
from splatworks.formats.video import WRITTEN_SUFFIXES
from splatworks.geometry.camera import Camera
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.viewer.clouds import SplatCloud
from splatworks.viewer.exhibit import Exhibit, Source, Track
from splatworks.viewer.sources.cameras import read_cameras
from splatworks.viewer.stage import among

_RGB = {"source": (230, 40, 40), "steady": (20, 110, 255)}
_BACK, _ABOVE = 0.35, 0.08  # of the scene's distance: the first view stands off, to have the paths in it


class Steady(Source):
    """Each shot has a frame of its own, so only the paths of the window on show are drawn."""

    def __init__(self, title: str, folder: Path) -> None:
        super().__init__(title)
        self._run, self._cached = SteadyFolder(folder), lru_cache(2)(self._window)
        self._poses, self.seconds, self._windows = _read_paths(self._run.paths)
        # Only a video beside the folder, whatever a stranger's report names.
        video = folder.resolve().parent / Path(str(self._run.read_report().get("video"))).name
        self.video = video if video.suffix.lower() in WRITTEN_SUFFIXES and video.is_file() else None

        name, self._lens = next(iter(read_cameras(self._run.cameras).items()))
        first = frame_number(name)  # scenes count frames as the source does
        self.numbers = range(first, first + len(self.seconds))
        self.note = "The source's path is red, and the steady one is blue."
        self.at(first)

    def at(self, number: int) -> Exhibit:
        (first, end), index = self._windows.T, number - self.numbers.start
        window = self._cached(int(np.minimum(index - first, end - 1 - index).argmax()))
        return replace(window, riders={name: self._camera(poses[index]) for name, poses in self._poses.items()})

    def _camera(self, world_from_cam: np.ndarray) -> Camera:
        return replace(self._lens, cam_from_world=np.linalg.inv(world_from_cam))

    def _window(self, index: int) -> Exhibit:
        first, end = self._windows[index]
        tracks = {name: Track(_RGB[name], poses[first:end]) for name, poses in self._poses.items()}
        file = self._run.scenes / f"{self.numbers[first]:06d}.ply"
        clouds = (SplatCloud(read_ply(file)),) if file.is_file() else ()
        cameras = [self._camera(pose) for pose in tracks["steady"].world_from_cam]
        stage = among(cameras, clouds[0].points() if clouds else np.zeros((0, 3)))
        forward, centers = (stage.center - stage.eye) / stage.distance, tracks["steady"].world_from_cam[:, :3, 3]
        behind = ((stage.eye - centers) @ forward).max() + _BACK * stage.distance
        eye = stage.eye - behind * forward + _ABOVE * stage.distance * stage.up
        return Exhibit(replace(stage, eye=eye), {"Scene": clouds}, tracks=tracks)


def _read_paths(file: Path) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Poses (N, 4, 4) by the path's name, seconds (N,), and the windows' frame ranges (W, 2)."""
    saved = load_arrays(file, remedy := "Run `stabilize` again with --overwrite.")
    try:
        seconds, windows = np.asarray_chkfinite(saved["seconds"], float), saved["windows"].astype(int)
        poses = {name: np.asarray_chkfinite(saved[f"{name}_world_from_cam"], float) for name in _RGB}
        first, end = windows.T
        if {each.shape for each in poses.values()} != {(*seconds.shape, 4, 4)} or not (
            len(first) and (first >= 0).all() and (first < end).all() and (end <= len(seconds)).all()
        ):
            raise ValueError("its arrays do not fit each other")
    except (ValueError, TypeError) as error:
        raise SplatworksError(f"{file} is damaged ({error}). {remedy}") from None
    return poses, seconds, windows
