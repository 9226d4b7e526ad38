"""What is known of a video's camera: its lens, and its pose in every frame of a shot."""

from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np

from splatworks.capture.arrays import load_arrays
from splatworks.files import atomic

# How a frame's pose was found.
FULL = 0  # in 3D
ROTATION = 1  # a pan or a still camera: there is no parallax to go by
FALLBACK = 2  # there is parallax, but no 3D model fits it, so the pose only turns
BRIDGED = 3  # nothing could be tracked, so the pose is interpolated


@dataclass(frozen=True)
class RadialLens:
    """A pinhole with radial distortion. Pixel centres lie at +0.5; x is right and y down.

    Near the axis, a ray at radius r moves to r (1 + k1 r²). Farther out, barrel distortion levels off, so it never
    folds back, and k1 = -1/3 is close to an equidistant fisheye.
    """

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    k1: float

    @property
    def rational(self) -> tuple[float, float]:
        """a and b of the exact factor (1 + a r²) / (1 + b r²); OpenCV's rational model calls them k1 and k4."""
        k1 = float(self.k1)
        below = max(-1.8 * k1, 0.0)  # which makes it a Padé approximant of the arc tangent
        return k1 + below, below

    def project(self, rays: np.ndarray) -> np.ndarray:
        """Pixels (..., 2) of rays (..., 2) given as x/z and y/z, in the rays' own precision."""
        x, y, (a, b) = rays[..., 0], rays[..., 1], self.rational
        square = x * x + y * y
        factor = (1 + a * square) / (1 + b * square)
        return np.stack(
            [x * factor * float(self.fx) + float(self.cx), y * factor * float(self.fy) + float(self.cy)], -1
        )

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """The inverse of `project`."""
        x, y = (pixels[..., 0] - float(self.cx)) / float(self.fx), (pixels[..., 1] - float(self.cy)) / float(self.fy)
        (a, b), bent, scale = self.rational, x * x + y * y, np.ones_like(x)
        for _ in range(7 if self.k1 else 0):  # Newton's method
            square = bent * scale * scale
            below = 1 + b * square
            factor = (1 + a * square) / below
            scale = scale - (scale * factor - 1) / (factor + 2 * (a - b) * square / (below * below))
        return np.stack([x * scale, y * scale], -1)


@dataclass(frozen=True, eq=False)
class Shot:
    """The N frames between two cuts.

    A static point shows in frame t at `p + offsets[t](p)`, where p is its pixel in the camera `world_from_cam[t]`.

    Attributes:
        first: the index of its first frame in the video.
        times: (N,) seconds.
        readout: seconds from the top row to the bottom row; negative if the bottom is read first.
        world_from_cam: (N, 4, 4) at the middle row's time, in one continuous chain.
        model: (N,) uint8: `FULL`, `ROTATION`, `FALLBACK` or `BRIDGED`.
        depths: (N,) the median depth of the points that each frame sees. The scale may drift along the shot.
        offsets: (N, rows, columns, 2) pixels, to be interpolated bilinearly on a grid whose corner nodes are the
            frame's corners. They hold the rolling shutter and whatever else the rigid camera misses.
    """

    first: int
    times: np.ndarray
    lens: RadialLens
    readout: float
    world_from_cam: np.ndarray
    model: np.ndarray
    depths: np.ndarray
    offsets: np.ndarray

    def save(self, path: Path) -> None:
        """Write a NumPy archive."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)} | {"lens": astuple(self.lens)}
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> "Shot":
        """Read what `save` wrote."""
        saved = load_arrays(path)
        arrays = {field.name: saved[field.name] for field in fields(cls)}
        width, height, *optics = arrays.pop("lens").tolist()
        first, readout = int(arrays.pop("first")), float(arrays.pop("readout"))
        return cls(first=first, lens=RadialLens(int(width), int(height), *optics), readout=readout, **arrays)
