"""Pictures of a scene from given cameras, or a fly-through."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.capture.assemble import in_object_frame
from splatworks.capture.datasets import open_dataset
from splatworks.capture.lenses import prepare_lenses, views_of
from splatworks.capture.types import Capture, Photo
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.video import VIDEO_SUFFIXES, write_video
from splatworks.geometry.camera import Camera
from splatworks.geometry.paths import orbit, path_through
from splatworks.kernels import devices
from splatworks.rendering.scene import Scene
from splatworks.runs.pictures import picture_paths, write_pictures
from splatworks.runs.scenes import SceneSource, cameras_of, open_scene, photograph, to_bytes

FPS = 30
MAX_SECONDS = 3600
_VIDEO_SIDE = 1920  # pixels, at most
_BACKGROUNDS = {"white": (1.0, 1.0, 1.0), "black": (0.0, 0.0, 0.0)}


@dataclass(frozen=True)
class Rendered:
    """The files that were written, and how many pictures they hold."""

    files: list[Path]
    pictures: int


@file_errors()
@devices.memory_errors("Use --device cpu.")
def render(
    scene: SceneSource,
    output: str | Path,
    *,
    cameras: str | Path | None = None,
    background: str = "white",
    seconds: float = 6.0,
    device: str = "auto",
    overwrite: bool = False,
) -> Rendered:
    """Draw a scene: one PNG for each camera if `output` is a folder, or a fly-through if it names a video.

    Args:
        scene: a scene file, a run folder or splats.
        cameras: a posed data set, which needs no pictures. By default the cameras of the scene's own run. A video
            stays near them; with none, it circles the scene.
        background: "white" or "black".
        seconds: the length of a video.
    """
    if background not in _BACKGROUNDS:
        raise SplatworksError(f"There is no background {background!r}. Choose {' or '.join(_BACKGROUNDS)}.")
    if not 0 < seconds <= MAX_SECONDS:
        raise SplatworksError(f"A fly-through cannot last {seconds} seconds. Choose up to {MAX_SECONDS}.")
    output, drawable = Path(output), open_scene(scene, devices.choose(device))
    capture = cameras_of(scene) if cameras is None else open_dataset(Path(cameras), need_images=False)
    if capture and cameras is not None:
        capture = in_object_frame(capture, Path(cameras))
    is_video = output.suffix.lower() in VIDEO_SUFFIXES
    if capture is None and (cameras is not None or not is_video):
        raise SplatworksError(
            f"{cameras or 'The scene'} has no camera poses. Give a posed data set or a run folder with --cameras, "
            f"or end the output's name in {', '.join(VIDEO_SUFFIXES)} for a fly-through."
        )
    files = [output] if is_video or capture is None else picture_paths(capture.photos, output)
    if not overwrite and (found := next((file for file in files if file.exists()), None)):
        raise SplatworksError(f"{found} exists already. Choose another output, or add --overwrite.")

    prepare_lenses(capture.photos if capture else [])
    if is_video or capture is None:
        count = max(1, round(seconds * FPS))
        write_video(output, _frames(drawable, _path(drawable, capture, count), _BACKGROUNDS[background]), fps=FPS)
        return Rendered(files, count)
    write_pictures("Rendering", (photograph(drawable, p, _BACKGROUNDS[background]) for p in capture.photos), files)
    return Rendered(files, len(files))


def _path(scene: Scene, capture: Capture | None, count: int) -> list[Camera]:
    if capture is None:
        return orbit(scene.means + scene.origin, count, width=1280, height=720)
    return path_through([_forward_camera(photo) for photo in capture.photos], count)


def _forward_camera(photo: Photo) -> Camera:
    cameras = [view.camera for view in views_of(photo)]
    return max(cameras, key=lambda camera: camera.cam_from_world[2, :3] @ photo.cam_from_world[2, :3])


def _frames(scene: Scene, path: Sequence[Camera], background: tuple[float, float, float]) -> Iterator[np.ndarray]:
    with progress.task("Rendering", len(path)) as update:
        for done, camera in enumerate(path):
            downscale = max(1.0, max(camera.width, camera.height) / _VIDEO_SIDE)
            yield to_bytes(scene.draw(camera.downscaled(downscale), background, downscale))
            update(done + 1)
