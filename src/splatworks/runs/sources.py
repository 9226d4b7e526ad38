"""Which file a path means, where it may also be a folder. This loads no torch."""

from pathlib import Path

from splatworks.errors import SplatworksError
from splatworks.geometry.splats import Splats
from splatworks.runs.folder import RunFolder
from splatworks.runs.settings import frame_range

SceneSource = str | Path | Splats
_SOG_FILES = "meta.json", "means_l.webp"  # photos may have a meta.json beside them too


def check_exists(scene: Path) -> None:
    if not scene.exists():
        raise SplatworksError(f"{scene} does not exist. Give a scene or stream file, or a run folder.")


def scene_file(scene: str | Path) -> Path:
    """The file itself; or of a folder, its run's own model or only scene, or the meta.json of an unzipped SOG scene."""
    check_exists(path := Path(scene))
    if not path.is_dir():
        return path
    if _is_steady(run := RunFolder(path)):
        return _only_scene(run)
    if run.own_scene.exists():
        return run.own_scene
    if run.start.is_file():
        raise SplatworksError(f"{path} holds no scene yet, as its run is unfinished. Continue that with --resume.")
    return path / "meta.json" if all((path / name).exists() for name in _SOG_FILES) else run.own_scene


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
    if steady := steady_run_of(path):
        return steady if steady.cameras.is_dir() else None
    run = RunFolder(path if path.is_dir() else path.parent)
    return run if run.cameras.is_dir() and path in (run.path, run.scene, run.compact_scene, run.video) else None


def steady_run_of(path: Path) -> RunFolder | None:
    """The run of `stabilize` that this is the folder of, or one of the scenes of."""
    if path.is_dir():
        return run if _is_steady(run := RunFolder(path)) else None
    run = RunFolder(path.resolve().parent.parent)
    return run if _is_steady(run) and path.resolve() in _steady_scenes(run) else None


def steady_frames(run: RunFolder, scene: Path) -> range:
    """The frames that a scene of `stabilize` stands for: up to the next scene, and within its shot's world."""
    first = int(scene.resolve().stem)
    ends = [int(other.stem) for other in _steady_scenes(run)]
    ends += [frame_range(shot["frames"]).stop for shot in run.read_report().get("shots", [])]
    return range(first, min((end for end in ends if end > first), default=frame_range(None).stop))


def _is_steady(run: RunFolder) -> bool:
    return run.paths.is_file() and run.report.is_file() and run.read_report()["job"] == "stabilize"


def _steady_scenes(run: RunFolder) -> list[Path]:
    return sorted(file for file in run.scenes.glob("*.ply") if file.stem.isdecimal())


def _only_scene(run: RunFolder) -> Path:
    scenes = _steady_scenes(run)
    if not scenes:
        raise SplatworksError(
            f"{run.path} has nothing in scenes/: `stabilize` makes scenes only where the camera travels. "
            "Give another scene or run."
        )
    if len(scenes) > 1:
        raise SplatworksError(f"{run.path} has {len(scenes)} scenes in scenes/. Give one of them, such as {scenes[0]}.")
    return scenes[0]
