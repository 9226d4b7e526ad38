"""From the options and the footage to what a run does. Nothing here looks at the clock."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from splatworks.errors import SplatworksError
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.design import StabilizeDesign
from splatworks.jobs.stabilize.fields import Size
from splatworks.kernels.backend import Backend
from splatworks.training.recipe import Recipe

PICTURES = ("source", "splats")
TRACKING_SIDE = 640  # pixels
_GRID_SIDE = 320  # pixels, where depth and fills are worked out; twice that is no better
_REFERENCE_KEYS, _REFERENCE_PIXELS = 40, 640 * 360


@dataclass(frozen=True)
class Preset:
    """The longer side in training, in pixels; and steps and splats for a window of five seconds at 640 x 360."""

    side: int
    steps: int
    splats: int


# By kind of device and picture. The default picture takes little but depth from the scene.
PRESETS = {
    ("cpu", "source"): (Preset(320, 600, 20_000), Preset(640, 1_200, 50_000), Preset(960, 6_000, 100_000)),
    ("cpu", "splats"): (Preset(640, 1_500, 40_000), Preset(1280, 3_000, 70_000), Preset(1920, 12_000, 180_000)),
    ("cuda", "source"): (Preset(640, 1_500, 40_000), Preset(960, 4_000, 80_000), Preset(1280, 9_000, 150_000)),
    ("cuda", "splats"): (Preset(1280, 2_500, 60_000), Preset(1920, 7_000, 130_000), Preset(3840, 15_000, 200_000)),
}


@dataclass(frozen=True)
class Setup:
    """`size` is that of the training pictures, and `grid` that of depth and fills. `period` is the smoothness."""

    backend: Backend
    quality: str
    picture: str
    period: float
    rendering_loss: bool
    design: StabilizeDesign
    size: Size
    grid: Size
    steps: int
    max_splats: int
    seed: int
    scale_steps: bool

    def for_part(self, part: Size, whole: Size) -> "Setup":
        """For the picture within black bars."""
        size = fields.shrunk(part, max(16, round(max(part) * max(self.size) / max(whole))))
        return replace(self, size=size, grid=fields.shrunk(part, _GRID_SIDE))

    def recipe(self, keys: int) -> Recipe:
        """For a window with this many key frames."""
        steps = max(100, round(self.steps * keys / _REFERENCE_KEYS)) if self.scale_steps else self.steps
        return Recipe(steps, self.max_splats, sh_degree=0, seed=self.seed)

    @property
    def settings(self) -> dict[str, Any]:
        """For the report, and to tell whether a resumed run is the same."""
        own = {
            name: getattr(self, name)
            for name in ("quality", "picture", "rendering_loss", "steps", "max_splats", "seed")
        }
        own |= {"smoothness": self.period if self.period < math.inf else "tripod", "device": self.backend.device.type}
        return own | {"working_size": "{} x {}".format(*self.size)} | asdict(self.design)


def check_picture(picture: str) -> None:
    if picture not in PICTURES:
        raise SplatworksError(f"There is no picture {picture!r}. Choose {' or '.join(PICTURES)}.")


def sizes_and_effort(preset: Preset, source: Size, downscale: int | None) -> tuple[Size, Size, int, int]:
    """The training size, the grid, the steps and the splats."""
    size = fields.shrunk(source, max(16, round(max(source) / downscale)) if downscale else preset.side)
    pixels = size[0] * size[1] / _REFERENCE_PIXELS
    splats = max(1000, int(round(preset.splats * pixels**0.6, -3)))
    return size, fields.shrunk(source, _GRID_SIDE), int(round(preset.steps * pixels**0.15, -1)), splats
