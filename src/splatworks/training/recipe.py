"""What a training run does, and when."""

import math
from dataclasses import dataclass

import numpy as np

LEVELS = ((0.15, 4), (0.5, 2))  # until this share of the steps, pictures are this many times smaller
SMALLEST_SIDE = 96  # pixels; no level makes the longer side shorter


@dataclass(frozen=True)
class Recipe:
    """The settings of one run.

    Attributes:
        steps: how many, of one view each.
        max_splats: a hard limit.
        downscale: the working resolution is this many times smaller than the capture's.
        exposure: fit exposure and colour to each photo.
        refine_poses: adjust the pose of each photo.
    """

    steps: int
    max_splats: int
    downscale: float = 1.0
    sh_degree: int = 3
    exposure: bool = True
    refine_poses: bool = False
    antialiased: bool = False
    seed: int = 0

    def level(self, step: int, side: int) -> int:
        """How many times smaller than the working size a picture is at this step, given its longer working side."""
        level = next((level for until, level in LEVELS if step < until * self.steps), 1)
        while level > 1 and side < level * SMALLEST_SIDE:
            level //= 2
        return level

    def random(self, purpose: str, index: int) -> np.random.Generator:
        """A generator that depends on its arguments and the seed alone, so a resumed run needs no random state."""
        return np.random.default_rng([self.seed % 2**64, index, *purpose.encode()])


def decay(first: float, last: float, progress: float) -> float:
    """From `first` to `last` by a constant factor, as progress runs from 0 to 1."""
    return first * math.pow(last / first, min(max(progress, 0.0), 1.0))
