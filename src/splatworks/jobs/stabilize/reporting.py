"""What a run tells: its paths, its cameras, the stretches that got less than the whole method, and the reports."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks import progress
from splatworks.capture.camera_path import BRIDGED, FALLBACK, FULL, ROTATION
from splatworks.capture.colmap import write_colmap
from splatworks.capture.types import Lens, Photo
from splatworks.capture.video import frame_name
from splatworks.files import atomic
from splatworks.formats.footage import Footage, open_footage
from splatworks.formats.video import write_video
from splatworks.geometry.camera import Camera
from splatworks.jobs.stabilize import fields, guard
from splatworks.jobs.stabilize.course import Course
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.jobs.stabilize.screen import as_shown, stored_from_shown
from splatworks.jobs.stabilize.smoothing import nudges_between
from splatworks.report import Figure, Plot, write_report
from splatworks.runs.costs import Stopwatch
from splatworks.runs.reporting import report_of

_MODELS = {FULL: "3d", ROTATION: "rotation", FALLBACK: "fallback", BRIDGED: "bridged"}
_GUARDED = {guard.TURNED: "fallback", guard.UNTOUCHED: "untouched"}
_WARNINGS = {
    "fallback": "could not be reconstructed, and are steadied by turning the camera alone",
    "bridged": "show nothing to follow, and take their correction from the frames around them",
    "untouched": "are left as they were, because every correction made them shakier",
}
_MOST_CAMERAS = 1000
_SHAKE_SIDE = 640  # pixels along the longer side that shake is stated at
_SHOWN_SIDE, _COMPARED_SIDE = 800, 960


class Record:
    """Collects each shot's results. Poses and lenses are kept as a player shows the video."""

    def __init__(self, footage: Footage) -> None:
        self.footage, self.notes, self._size = footage, list[str](), (0, 0)
        self._arrays: list[dict[str, np.ndarray]] = []
        self._shots: list[dict[str, Any]] = []
        self._stretches: list[dict[str, Any]] = []

    def add(self, course: Course, levels: np.ndarray, shakes: np.ndarray) -> None:
        footage, shot, lens = self.footage, course.shot, course.shot.lens
        first, count = footage.first + shot.first, len(shot.times)
        x, y, width, height = course.box
        across, down = width / lens.width, height / lens.height
        stored = lens.fx * across, lens.fy * down, x + lens.cx * across, y + lens.cy * down
        shown, turn = as_shown(Camera(footage.width, footage.height, *stored), footage), stored_from_shown(footage)
        self._size, intrinsics = (shown.width, shown.height), (shown.fx, shown.fy, shown.cx, shown.cy, *lens.rational)
        self._shots.append(
            {"frames": f"{first}:{first + count}", "focal_length": intrinsics[0], "distortion": lens.k1}
            | {"readout_seconds": shot.readout, "windows": len(course.windows), "size": f"{width} x {height}"}
        )
        self._arrays.append({
            "source_world_from_cam": course.filmed @ turn, "steady_world_from_cam": course.steady @ turn,
            "seconds": shot.times, "depths": shot.depths, "intrinsics": np.tile(intrinsics, (count, 1)),
            "shakes": _SHAKE_SIDE * shakes,
            "windows": shot.first + np.array([(window.core.start, window.core.stop) for window in course.windows]),
            "shots": np.array([(shot.first, shot.first + count)]),
        })  # fmt: skip
        for model, frames in groupby(
            _GUARDED.get(level) or _MODELS[m] for m, level in zip(shot.model, levels, strict=True)
        ):
            stop = first + len(list(frames))
            self._stretches.append({"frames": f"{first}:{stop}", "model": model})
            if model in _WARNINGS:
                progress.log.warning("Frames %d:%d %s.", first, stop, _WARNINGS[model])
            first = stop

    def write(self, run: SteadyFolder, output: Path, settings: dict[str, Any], clock: Stopwatch) -> None:
        footage = self.footage
        arrays = {name: np.concatenate([each[name] for each in self._arrays]) for name in self._arrays[0]}
        shakes = arrays.pop("shakes")
        with atomic(run.paths) as partial:
            np.savez(partial, allow_pickle=False, **arrays)
        write_colmap(run.cameras, _photos(footage, self._size, arrays))
        summary: dict[str, Any] = {"frames": len(footage), "shots": len(self._shots)}
        summary["scenes"] = run.publish_scenes(footage.first)
        if len(measured := shakes[np.isfinite(shakes[:, 0])]):
            summary["shake_before"], summary["shake_after"] = np.sqrt(np.square(measured).mean(0))
        for note in self.notes:
            progress.log.warning("%s", note)
        capture = {"path": footage.path, "size": f"{footage.width} x {footage.height}", "bits": footage.bits}
        sections: dict[str, Any] = {"video": output.name, "notes": self.notes, "settings": settings, "capture": capture}
        sections |= {"shots": self._shots, "stretches": self._stretches}
        figures = _figures(footage, open_footage(output), arrays)
        report = report_of("stabilize", summary, sections, clock) | {"sizes": {output.name: output.stat().st_size}}
        write_report(run.path, report, title=output.name, figures=figures, plots=_plots(arrays, shakes))


def _photos(footage: Footage, size: fields.Size, arrays: dict[str, np.ndarray]) -> list[Photo]:
    """The source's cameras."""
    photos = []
    for index in range(0, len(footage), -(-len(footage) // _MOST_CAMERAS)):
        *pinhole, above, below = arrays["intrinsics"][index].tolist()
        lens = Lens("FULL_OPENCV", *size, (*pinhole, above, 0, 0, 0, 0, below, 0, 0))
        photos.append(
            Photo(frame_name(footage.first + index), lens, np.linalg.inv(arrays["source_world_from_cam"][index]))
        )
    return photos


def _figures(source: Footage, steady: Footage, arrays: dict[str, np.ndarray]) -> list[Figure]:
    """The frame of each third that was moved most, where any fault shows best."""
    nudges = nudges_between(arrays["source_world_from_cam"], arrays["steady_world_from_cam"], arrays["depths"])
    figures = []
    for third in np.array_split(np.arange(len(source)), min(3, len(source))):
        index = int(third[np.linalg.norm(nudges[third], axis=1).argmax()])
        before, after = (each.shown(next(each.frames(index, index + 1)), _SHOWN_SIDE) for each in (source, steady))
        figures.append(Figure(f"Frame {source.first + index}", {"Source": before, "Steady": after}))
    return figures


def _plots(arrays: dict[str, np.ndarray], shakes: np.ndarray) -> list[Plot]:
    """Each shot starts from zero, in the axes of its first steady camera."""
    tracks: dict[str, list[np.ndarray]] = {"Source": [], "Steady": []}
    for start, stop in arrays["shots"]:
        first_from_world = np.linalg.inv(arrays["steady_world_from_cam"][start])
        for label, parts in tracks.items():
            poses = first_from_world @ arrays[f"{label.lower()}_world_from_cam"][start:stop]
            angles = Rotation.from_matrix(poses[:, :3, :3]).as_euler("YXZ", suppress_warnings=True)
            positions = poses[:, :3, 3] / np.median(arrays["depths"][start:stop])
            parts.append(np.hstack([np.degrees(np.unwrap(angles, axis=0)), positions]))
    titles = "Turn to the right", "Tilt upwards", "Roll", "Move to the right", "Move downwards", "Move forwards"
    seconds = arrays["seconds"]
    plots = [
        Plot(title, "Seconds", "Degrees" if axis < 3 else "Scene depths",
             {label: (seconds, np.concatenate(parts)[:, axis]) for label, parts in tracks.items()})
        for axis, title in enumerate(titles)
    ]  # fmt: skip
    series = {"Source": (seconds, shakes[:, 0]), "Steady": (seconds, shakes[:, 1])}
    return [*plots, Plot("Shake of tracked corners", "Seconds", f"Pixels of {_SHAKE_SIDE}, a frame squared", series)]


def write_comparison(path: Path, source: Footage, steady: Footage) -> None:
    """The source on the left and the result on the right, as players show them, at the usual rate."""
    with progress.task("Comparing", len(source)) as update:

        def pair(index: int, before: list[np.ndarray], after: list[np.ndarray]) -> np.ndarray:
            update(index)
            left, right = source.shown(before, _COMPARED_SIDE), steady.shown(after, _COMPARED_SIDE)
            return np.hstack([left, fields.resized(right, fields.size_of(left))])  # an odd size may have grown

        write_video(path, map(pair, range(len(source)), source.frames(), steady.frames()), fps=source.rate)
