"""Which file a path means, where it may also be a folder. This loads no torch."""

from pathlib import Path

from splatworks.geometry.splats import Splats
from splatworks.runs.folder import RunFolder

SceneSource = str | Path | Splats
_SOG_FILES = "meta.json", "means_l.webp"  # photos may have a meta.json beside them too


def scene_file(scene: str | Path) -> Path:
    """The file itself; or of a folder, its run's own model or the meta.json of an unzipped SOG scene."""
    if not (path := Path(scene)).is_dir():
        return path
    own = RunFolder(path).own_scene
    return path / "meta.json" if not own.exists() and all((path / name).exists() for name in _SOG_FILES) else own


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
