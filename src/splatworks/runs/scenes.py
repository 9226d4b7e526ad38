"""Opening a saved scene, and photographing it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from splatworks.capture.datasets import open_dataset
from splatworks.capture.lenses import through_lens, views_of
from splatworks.capture.types import Capture, Photo
from splatworks.capture.video import frame_number
from splatworks.formats.splat_files import read_splats
from splatworks.geometry.splats import Splats
from splatworks.kernels.backend import Backend
from splatworks.rendering.scene import Scene, scene_of
from splatworks.runs.sources import SceneSource, run_of, scene_file, steady_frames, steady_run_of
from splatworks.threads import in_threads

WHITE = (1.0, 1.0, 1.0)
_STRIP = 2**17  # pixels whose values stay in the cache from one step to the next


def open_scene(scene: SceneSource, backend: Backend) -> Scene:
    """From a scene file, a run folder, or splats in memory."""
    if isinstance(scene, Splats):
        return scene_of(scene, backend)
    path = scene_file(scene)
    if path.suffix.lower() != ".sags":
        return scene_of(read_splats(path), backend)
    from splatworks.formats.sags import read_sags
    from splatworks.rendering.sags.scene import SagsScene

    return SagsScene(read_sags(path), backend)


def cameras_of(scene: SceneSource) -> Capture | None:
    """That run's cameras, without their pictures. For a scene of `stabilize`, only those of its own frames."""
    run = run_of(scene)
    capture = open_dataset(run.cameras, need_images=False) if run else None
    if capture is None or isinstance(scene, Splats) or not (steady := steady_run_of(Path(scene))):
        return capture
    frames = steady_frames(steady, scene_file(scene))
    photos = [photo for photo in capture.photos if frame_number(photo.name) in frames]
    return replace(capture, photos=photos) if photos else None


def photograph(scene: Scene, photo: Photo, background: tuple[float, float, float] = WHITE) -> np.ndarray:
    """The picture (H, W, 3), from 0 to 1, that the photo's own lens would take."""
    return through_lens(photo, [scene.draw(view.camera, background) for view in views_of(photo)])


def to_bytes(picture: np.ndarray) -> np.ndarray:
    """A picture (H, W, C) or (H, W) from 0 to 1, as contiguous uint8."""
    result = np.empty(picture.shape, np.uint8)

    def fill(rows: slice) -> None:  # by channel, as that is how a render lies in memory
        for plane, values in zip(np.atleast_3d(result[rows]).T, np.atleast_3d(picture[rows]).T, strict=True):
            plane[:] = values * np.float32(255) + np.float32(0.5)

    in_threads(fill, strips(picture))
    return result


def strips(picture: np.ndarray, pixels: int = _STRIP) -> list[slice]:
    """A picture's rows, in runs of about that many pixels."""
    height, step = len(picture), -(-pixels // picture.shape[1])
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]
