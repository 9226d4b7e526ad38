"""Opening a saved scene, and photographing it."""

from pathlib import Path

import numpy as np

from splatworks.capture.datasets import open_dataset
from splatworks.capture.lenses import through_lens, views_of
from splatworks.capture.types import Capture, Photo
from splatworks.formats.splat_files import read_splats
from splatworks.geometry.splats import Splats
from splatworks.kernels.backend import Backend
from splatworks.rendering.scene import Scene, scene_of
from splatworks.runs.folder import RunFolder

WHITE = (1.0, 1.0, 1.0)
SceneSource = str | Path | Splats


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


def scene_file(scene: str | Path) -> Path:
    """The file itself; or of a folder, its run's own model or the meta.json of an unzipped SOG scene."""
    if not (path := Path(scene)).is_dir():
        return path
    own = RunFolder(path).own_scene
    return path / "meta.json" if not own.exists() and (path / "meta.json").exists() else own


def stream_file(scene: SceneSource) -> Path | None:
    """The .gsv file, if the scene is one or is the folder of a run that last wrote one."""
    if isinstance(scene, Splats):
        return None
    run = RunFolder(path := Path(scene))
    if not path.is_dir():
        return path if path.suffix.lower() == ".gsv" else None
    times = [file.stat().st_mtime_ns if file.exists() else 0 for file in (run.video, run.own_scene)]
    return run.video if times[0] > times[1] else None


def run_of(scene: SceneSource) -> RunFolder | None:
    """The run that made this scene, if the scene still lies in its folder."""
    if isinstance(scene, Splats):
        return None
    path = Path(scene)
    run = RunFolder(path if path.is_dir() else path.parent)
    return run if run.cameras.is_dir() and path in (run.path, run.scene, run.compact_scene, run.video) else None


def cameras_of(scene: SceneSource) -> Capture | None:
    """That run's cameras, without their pictures."""
    run = run_of(scene)
    return open_dataset(run.cameras, need_images=False) if run else None


def photograph(scene: Scene, photo: Photo, background: tuple[float, float, float] = WHITE) -> np.ndarray:
    """The picture (H, W, 3), from 0 to 1, that the photo's own lens would take."""
    return through_lens(photo, [scene.draw(view.camera, background) for view in views_of(photo)])


def to_bytes(picture: np.ndarray) -> np.ndarray:
    return (picture * np.float32(255) + np.float32(0.5)).astype(np.uint8, order="C")
