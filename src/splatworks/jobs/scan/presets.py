"""From a quality and a capture to the two recipes of a scan. Nothing here looks at the clock."""

import math
from collections.abc import Sequence

from splatworks.geometry.camera import Camera
from splatworks.runs.presets import Preset, typical_pixels

SURVEY = Preset(max_pixels=60_000, steps=1_200, splats=14_000)
PRESETS = {
    "cpu": {
        "draft": Preset(max_pixels=80_000, steps=1_000, splats=20_000),
        "standard": Preset(max_pixels=400_000, steps=4_000, splats=32_000),
        "best": Preset(max_pixels=1_500_000, steps=10_000, splats=80_000),
    },
    "cuda": {
        "draft": Preset(max_pixels=400_000, steps=2_000, splats=30_000),
        "standard": Preset(max_pixels=2_000_000, steps=8_000, splats=60_000),
        "best": Preset(max_pixels=8_000_000, steps=20_000, splats=100_000),
    },
}
ROOM_FACTOR = 1.3  # times the surfels, where the room and the platter need some too
_REFERENCE_VIEWS, _REFERENCE_PIXELS = 72, 150_000


def working_downscale(preset: Preset, cameras: Sequence[Camera]) -> float:
    """The least factor, in quarters, that brings a typical picture within the preset's pixels."""
    return max(1.0, math.ceil(4 * math.sqrt(typical_pixels(cameras) / preset.max_pixels)) / 4)


def steps_and_splats(preset: Preset, cameras: Sequence[Camera], downscale: float) -> tuple[int, int]:
    """More views of one object add little to it, so they count for less than those of a scene."""
    views = min(max(len(cameras) / _REFERENCE_VIEWS, 0.25), 20)
    pixels = typical_pixels(cameras) / downscale**2 / _REFERENCE_PIXELS
    return int(round(preset.steps * views**0.3, -1)), max(2000, int(round(preset.splats * pixels**0.6, -3)))
