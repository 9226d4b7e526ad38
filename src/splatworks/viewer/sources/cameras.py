"""Photos' cameras, as the pinholes that a page can look through."""

from collections.abc import Iterable
from pathlib import Path

from splatworks.capture.assemble import in_object_frame
from splatworks.capture.datasets import open_dataset
from splatworks.capture.lens_models import intrinsics
from splatworks.capture.types import Photo
from splatworks.errors import SplatworksError
from splatworks.geometry.camera import Camera

Cameras = dict[str, Camera]


def pinholes_of(photos: Iterable[Photo]) -> Cameras:
    """By name. Distortion is left out."""
    return {p.name: Camera(p.lens.width, p.lens.height, *intrinsics(p.lens), p.cam_from_world) for p in photos}


def read_cameras(path: Path) -> Cameras:
    if not (capture := open_dataset(path, need_images=False)):
        raise SplatworksError(f"{path} has no camera poses. Give a posed data set or a run folder with --cameras.")
    return pinholes_of(in_object_frame(capture, path).photos)
