"""What the encoder spends on a frame."""

from dataclasses import dataclass

import numpy as np

from splatworks.jobs.stream.studio import GLANCE

LEAST_BUDGET = 300  # splats


@dataclass(frozen=True)
class Plan:
    """The same for every frame of a stream.

    Attributes:
        segment: frames from one seek point to the next.
        seek_passes, offset_passes, residual_passes: through the cameras.
        density: live splats for each pixel that a camera typically sees change.
        max_live: the most live splats that it grows to.
        compression: above 1 for sparser residuals.
    """

    segment: int
    seek_passes: int
    offset_passes: int
    residual_passes: int
    density: float
    max_live: int
    compression: float = 1.0
    seed: int = 0

    def budget(self, changes: list[np.ndarray]) -> int:
        """Of live splats, given where each camera's glance has changed."""
        pixels = GLANCE**2 * np.mean([np.count_nonzero(change) for change in changes])
        return int(min(max(self.density * pixels, LEAST_BUDGET), self.max_live))

    def random(self, frame: int) -> np.random.Generator:
        """One that depends on the frame and the seed alone, so that a resumed run needs no random state."""
        return np.random.default_rng([self.seed % 2**64, frame])
