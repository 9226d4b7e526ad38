"""Pictures of a scene from given cameras, or a fly-through."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.capture.assemble import in_object_frame
from splatworks.capture.datasets import open_dataset
from splatworks.capture.lenses import prepare_lenses, views_of
from splatworks.capture.picture_files import PHOTO_SUFFIXES, UNREAD_FILES
from splatworks.capture.types import Capture, Photo
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.video import WRITTEN_SUFFIXES, check_video_name, write_video
from splatworks.geometry.camera import Camera
from splatworks.geometry.paths import orbit, path_through
from splatworks.kernels import devices
from splatworks.rendering.scene import Scene
from splatworks.runs.pictures import picture_paths, write_pictures
from splatworks.runs.scenes import SceneSource, cameras_of, open_scene, photograph, to_bytes
from splatworks.runs.settings import Frames, check_free
from splatworks.runs.sources import stream_file

FPS = 30
SECONDS, MAX_SECONDS = 6, 3600
_SHOWS = "color", "motion", "confidence"
_VIDEO_SIDE = 1920  # pixels, at most
_FRAMED = 100_000  # splats, at most, that an orbit is fitted to
_OTHER_MEDIA = ".apng", ".svg", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".3gp", ".ogv", ".mxf"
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
    seconds: float | None = None,
    frames: Frames = None,
    show: str = "color",
    device: str = "auto",
    overwrite: bool = False,
) -> Rendered:
    """Draw a scene: one PNG for each camera if `output` is a folder, or a fly-through if it names a video.

    For a stream, each camera gets a folder with one PNG for each frame, and in a fly-through the stream plays.

    Args:
        scene: a scene or stream file, a run folder or splats.
        cameras: a posed data set, which needs no pictures. By default the cameras of the scene's own run. A video
            stays near them; with none, it circles the scene.
        background: "white" or "black".
        seconds: the length of a video. By default 6, or as long as the stream's frames last.
        frames: for a stream, "A:B:STEP". By default all.
        show: for a stream, "color", or the "motion" or "confidence" map.
    """
    if background not in _BACKGROUNDS:
        raise SplatworksError(f"There is no background {background!r}. Choose {' or '.join(_BACKGROUNDS)}.")
    if seconds is not None and not 0 < seconds <= MAX_SECONDS:
        raise SplatworksError(f"A fly-through cannot last {seconds} seconds. Choose up to {MAX_SECONDS}.")
    output, color = Path(output), _BACKGROUNDS[background]
    is_video = _names_video(output)
    scene_at, numbers, rate = _open(scene, frames, show, device)
    capture = cameras_of(scene) if cameras is None else open_dataset(Path(cameras), need_images=False)
    if capture and cameras is not None:
        capture = in_object_frame(capture, Path(cameras))
    if capture is None and (cameras is not None or not is_video):
        raise SplatworksError(
            f"{cameras or 'The scene'} has no camera poses. Give a posed data set or a run folder with --cameras, "
            f"or end the output's name in {', '.join(WRITTEN_SUFFIXES)} for a fly-through."
        )
    files = [output] if is_video or capture is None else picture_paths(capture.photos, output)
    if rate and not is_video:
        files = [file.with_suffix("") / f"{number:06d}.png" for number in numbers for file in files]
    check_free(files, overwrite)

    prepare_lenses(capture.photos if capture else [])
    if is_video or capture is None:
        fps = rate if rate and not seconds else FPS
        count = len(numbers) if rate and not seconds else max(1, round((seconds or SECONDS) * fps))
        scenes = (scene_at(numbers[index * len(numbers) // count]) for index in range(count))
        write_video(output, _frames(scenes, _path(scene_at(numbers[0]), capture, count), color), fps=fps)
        return Rendered(files, count)
    write_pictures("Rendering", (photograph(scene_at(n), p, color) for n in numbers for p in capture.photos), files)
    return Rendered(files, len(files))


def _names_video(output: Path) -> bool:
    """Otherwise it names a folder. A name that promises any other picture or video is refused."""
    if (suffix := output.suffix.lower()) in WRITTEN_SUFFIXES:
        check_video_name(output)
        return True
    if (suffix in PHOTO_SUFFIXES or suffix in _OTHER_MEDIA or UNREAD_FILES.fullmatch(suffix)) and not output.is_dir():
        raise SplatworksError(
            f"Cannot write {output}: render makes no single {suffix} file. Give a folder, which gets a PNG for each "
            f"camera, or end the name in {', '.join(WRITTEN_SUFFIXES)} for a fly-through."
        )
    return False


def _open(
    scene: SceneSource, frames: Frames, show: str, device: str
) -> tuple[Callable[[int], Scene], range, float | None]:
    """The scene by frame number, the numbers, and how many make a second. A still scene has one, and no rate."""
    if show not in _SHOWS:
        raise SplatworksError(f"Cannot show {show!r}. Choose {', '.join(_SHOWS)}.")
    backend = devices.choose(device)
    if (path := stream_file(scene)) is None:
        if frames is not None or show != "color":
            raise SplatworksError("--frames and --show are for streams. Leave them out, or give a .gsv file.")
        still = open_scene(scene, backend)
        return lambda _: still, range(1), None
    from splatworks.runs.streams import FrameScene, open_checked

    stream, numbers = open_checked(path, frames)
    scene_at = lru_cache(1)(lambda number: FrameScene(stream.frame(number), backend, show))
    return scene_at, numbers, float(stream.fps / numbers.step)


def _path(scene: Scene, capture: Capture | None, count: int) -> list[Camera]:
    if capture is None:
        return orbit(scene.means[:: len(scene) // _FRAMED + 1] + scene.origin, count, width=1280, height=720)
    return path_through([_forward_camera(photo) for photo in capture.photos], count)


def _forward_camera(photo: Photo) -> Camera:
    cameras = [view.camera for view in views_of(photo)]
    return max(cameras, key=lambda camera: camera.cam_from_world[2, :3] @ photo.cam_from_world[2, :3])


def _frames(
    scenes: Iterator[Scene], path: Sequence[Camera], background: tuple[float, float, float]
) -> Iterator[np.ndarray]:
    with progress.task("Rendering", len(path)) as update:
        for done, (scene, camera) in enumerate(zip(scenes, path, strict=True)):
            downscale = max(1.0, max(camera.width, camera.height) / _VIDEO_SIDE)
            yield to_bytes(scene.draw(camera.downscaled(downscale), background, downscale))
            update(done + 1)
