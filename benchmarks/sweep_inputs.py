"""Inputs of any size for sweep.py, made from a few real captures.

python benchmarks/sweep_inputs.py DATA KIND NUMBER OUTPUT
"""

import itertools
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import stream_studio
from convert import random_scene
from scipy.spatial.transform import Rotation

import splatworks
from splatworks.capture.colmap import write_colmap
from splatworks.capture.datasets import open_dataset
from splatworks.capture.lens_models import intrinsics
from splatworks.capture.types import Lens, Photo
from splatworks.capture.video import read_frames
from splatworks.formats.losses import Losses
from splatworks.formats.splat_files import write_arrays
from splatworks.formats.video import write_video
from splatworks.geometry.camera import Camera
from splatworks.geometry.paths import path_through
from splatworks.kernels.devices import CPU
from splatworks.runs.scenes import WHITE, open_scene, to_bytes


def scaled(picture: np.ndarray, pixels: int) -> np.ndarray:
    scale = (pixels / picture.shape[0] / picture.shape[1]) ** 0.5
    return cv2.resize(
        picture, [2 * round(scale * side / 2) for side in picture.shape[1::-1]], interpolation=cv2.INTER_CUBIC
    )


def camera_of(photo: Photo) -> Camera:
    return Camera(photo.lens.width, photo.lens.height, *intrinsics(photo.lens), photo.cam_from_world)


def posed(data: Path, output: Path, count: int, pixels: int) -> None:
    """Pictures of the fox's scene along a path, with their poses and no points."""
    run = splatworks.reconstruct(data / "fox-small", output.with_name("fox-run"), quality="draft", resume=True)
    real = [camera_of(photo) for photo in open_dataset(data / "fox-small").photos]
    scene, photos = open_scene(run.scene, CPU), []
    (output / "images").mkdir(parents=True)
    for index, camera in enumerate(path_through(real, count)):
        picture = scaled(to_bytes(scene.draw(camera, WHITE)), pixels)
        cv2.imwrite(str(output / "images" / f"{index:04}.jpg"), picture[..., ::-1])
        camera = camera.resized(*picture.shape[1::-1])
        lens = Lens("PINHOLE", camera.width, camera.height, (camera.fx, camera.fy, camera.cx, camera.cy))
        photos.append(Photo(f"{index:04}.jpg", lens, camera.cam_from_world))
    write_colmap(output / "sparse" / "0", photos)


def bare(folder: Path, output: Path, pixels: int, count: int | None = None) -> None:
    output.mkdir()
    for file in sorted(folder.iterdir())[:count]:
        cv2.imwrite(str(output / f"{file.stem}.jpg"), scaled(cv2.imread(str(file)), pixels))


def unposed(data: Path, output: Path, count: int) -> None:
    posed(data, output, count, 130_000)
    shutil.rmtree(output / "sparse")


def turntable(data: Path, output: Path, count: int) -> None:
    """One turn of the dinosaur's scan, before a photo of a building."""
    images, folder = data / "turntable-dinosaur" / "images", output.with_name("dinosaur-run")
    run = splatworks.scan(images, folder, quality="draft", resume=True)
    first, scene = (
        camera_of(open_dataset(folder, need_images=False).photos[0]).downscaled(1.5),
        open_scene(run.scene, CPU),
    )
    room = cv2.resize(cv2.imread(str(min((data / "south-building" / "images").iterdir()))), (first.width, first.height))
    output.mkdir()
    for index in range(count):
        turn = np.eye(4)
        turn[:3, :3] = Rotation.from_euler("y", 2 * np.pi * index / count).as_matrix()
        planes = scene.planes(replace(first, cam_from_world=first.cam_from_world @ turn)).numpy().transpose(1, 2, 0)
        cv2.imwrite(
            str(output / f"{index:04}.jpg"), to_bytes((planes[..., 2::-1] + planes[..., 3:] * room / 255).clip(0, 1))
        )


def video(data: Path, output: Path, count: int, pixels: int) -> None:
    """The street clip, forwards and backwards for as long as it takes."""
    frames = [scaled(f.rgb(), min(pixels, 640 * 360)) for f in read_frames(data / "shaky-street-forward" / "video.mp4")]
    endless = itertools.cycle(frames + frames[-2:0:-1])
    write_video(output, (scaled(frame, pixels) for frame in itertools.islice(endless, count)), fps=30)


def rig(output: Path, count: int, pixels: int, cameras: int = 9) -> None:
    size = 16 * round((1.5 * pixels) ** 0.5 / 16), 16 * round((pixels / 1.5) ** 0.5 / 16)
    output.mkdir()
    stream_studio.write_capture(output, stream_studio.cameras(cameras, 100, size), [stream_studio.CIRCLING], count)


KINDS = {
    "posed-photos": lambda data, number, output: posed(data, output, number, 130_000),
    "posed-pixels": lambda data, number, output: posed(data, output, 24, number),
    "bare-photos": lambda data, number, output: unposed(data, output, number),
    "bare-pixels": lambda data, number, output: bare(data / "fox" / "images", output, number, 24),
    "turntable-pixels": lambda data, number, output: bare(data / "turntable-dinosaur" / "images", output, number),
    "turntable-photos": lambda data, number, output: turntable(data, output, number),
    "rig-cameras": lambda data, number, output: rig(output, 15, 240 * 160, number),
    "rig-frames": lambda data, number, output: rig(output, number, 96 * 64),
    "rig-pixels": lambda data, number, output: rig(output, 6, number),
    "video-frames.mp4": lambda data, number, output: video(data, output, number, 320 * 180),
    "video-pixels.mp4": lambda data, number, output: video(data, output, 30, number),
    "splats.ply": lambda data, number, output: write_arrays(output, random_scene(number), Losses()),
}

if __name__ == "__main__":
    data, kind, number, output = sys.argv[1:]
    KINDS[kind](Path(data), int(number), Path(output))
