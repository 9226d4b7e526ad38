"""The constants and options that decide how splats are drawn."""

from dataclasses import dataclass

import numpy as np

from splatworks.geometry.camera import Camera
from splatworks.kernels.backend import Backend, Viewport

FILTER_VARIANCE = 0.3  # square pixels, as in the original 3DGS and the viewers that follow it
# About a pixel's own width. Surfels pile up edge-on at an outline, so a wider filter would make the surface shrink.
SURFEL_SPREAD = 0.01, 0.06
MIN_TRANSMITTANCE = 1e-4  # a pixel takes no more splats once it lets less light through
NEAR_SHARE = 0.01  # of the typical distance
SURE_LOGIT = 20.0  # of a surfel that is known to be the object's
MAX_SIDE = 32768  # pixels


def spread_for(antialiased: bool, downscale: float = 1.0, surfels: bool = False) -> tuple[float, float]:
    """(dilation, blur) in square pixels, so that a picture `downscale` times smaller looks like the shrunk full one."""
    if antialiased:
        return SURFEL_SPREAD if surfels else (0.0, FILTER_VARIANCE)
    # Shrinking averages over a pixel, a box of variance 1/12, which keeps each splat's total weight.
    return FILTER_VARIANCE / downscale**2, (1 - 1 / downscale**2) / 8


@dataclass(frozen=True, eq=False)
class SurfelView:
    """What surfels need besides a camera: a typical depth of theirs, and the (4, 4) pose for those that stand still."""

    depth: float
    cam_from_room: np.ndarray


def viewport_of(
    backend: Backend, camera: Camera, near: float, spread: tuple[float, float], surfels: SurfelView | None = None
) -> Viewport:
    """A camera as the kernels take it."""
    if max(camera.width, camera.height) > MAX_SIDE:
        raise ValueError(f"pictures are limited to {MAX_SIDE} pixels a side; got {camera.width} x {camera.height}")
    lens = camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height, near, *spread
    more = (*surfels.cam_from_room[:3].ravel(), surfels.depth) if surfels else ()
    vector = np.concatenate([camera.cam_from_world[:3].ravel(), lens, more], dtype=np.float32)
    return Viewport(backend.upload(vector), camera.width, camera.height)


def near_plane(points: np.ndarray, camera: Camera) -> float:
    """A near plane that suits a scene of any size: a hundredth of the typical distance to its points, (N, 3)."""
    sample = points[:: max(1, len(points) // 1000)]
    return NEAR_SHARE * float(np.median(np.linalg.norm(sample - camera.center, axis=1))) if len(sample) else 0.01
