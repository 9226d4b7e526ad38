"""From a quality and a capture to a recipe. Nothing here looks at the clock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatworks.geometry.camera import Camera


@dataclass(frozen=True)
class Preset:
    """`steps` and `splats` are for the reference capture, and grow with the number and size of the pictures."""

    max_pixels: int
    steps: int
    splats: int


PRESETS = {
    "cpu": {
        "draft": Preset(max_pixels=150_000, steps=500, splats=15_000),
        "standard": Preset(max_pixels=1_000_000, steps=6_000, splats=70_000),
        "best": Preset(max_pixels=2_500_000, steps=15_000, splats=180_000),
    },
    "cuda": {
        "draft": Preset(max_pixels=1_000_000, steps=1_500, splats=40_000),
        "standard": Preset(max_pixels=2_500_000, steps=6_000, splats=100_000),
        "best": Preset(max_pixels=9_000_000, steps=15_000, splats=200_000),
    },
}
EXPORT_ROOM = 1.6  # times the usual splats for a SAGS run's PLY, where one splat cannot change shape with the view
_REFERENCE_VIEWS, _REFERENCE_PIXELS = 50, 150_000


def typical_pixels(cameras: Sequence[Camera]) -> float:
    return float(np.median([camera.width * camera.height for camera in cameras]))


def working_downscale(preset: Preset, cameras: Sequence[Camera]) -> int:
    """The least whole factor that brings a typical picture within the preset's pixels."""
    return max(1, math.ceil(math.sqrt(typical_pixels(cameras) / preset.max_pixels)))


def steps_and_splats(
    preset: Preset, cameras: Sequence[Camera], downscale: float, compression: float = 1.0
) -> tuple[int, int]:
    views = min(max(len(cameras) / _REFERENCE_VIEWS, 0.25), 40)
    pixels = typical_pixels(cameras) / downscale**2 / _REFERENCE_PIXELS
    steps = preset.steps * views**0.6 * pixels**0.15
    splats = preset.splats * views**0.6 * pixels**0.6 / math.sqrt(compression)
    return max(100, int(round(steps, -1))), max(1000, int(round(splats, -3)))
