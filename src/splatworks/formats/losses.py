"""What was lost on the way into or out of a file."""

from pathlib import Path

import numpy as np

from splatworks.geometry.splats import SH_COUNTS, SplatArrays
from splatworks.progress import log

HARMONICS = "cannot hold view-dependent colour, so only the base colour is kept"
SURFELS = "cannot mark surfels, so they become thin 3D Gaussians, which look nearly the same"
FILTER = "cannot mark the anti-aliasing filter, so small splats will be drawn a little bolder"


class Losses:
    """Collects them from any thread, and over several files, so that each kind is told once."""

    def __init__(self) -> None:
        self._notes: list[tuple[str, int, int]] = []

    def note(self, text: str) -> None:
        self._notes.append((text, 1, 0))

    def count(self, text: str, affected: np.ndarray) -> None:
        """`affected` (N,) marks splats. Their number takes the place of {} in the text."""
        self._notes.append((text, int(np.count_nonzero(affected)), len(affected)))

    def clipped(self, values: np.ndarray, low: float, high: float, what: str) -> np.ndarray:
        """The values (N, ...) within those bounds, with a count of the splats that had any outside."""
        inside = values.clip(low, high)
        changed = np.zeros(len(values), bool)
        changed[np.flatnonzero(inside != values) // (values[:1].size or 1)] = True
        self.count(f"clipped {what} in {{}} splats", changed)
        return inside

    def held_bases(self, stored: int) -> int:
        """How many of a file's harmonics are read."""
        if stored > SH_COUNTS[-1]:
            self.note("left out the harmonics of degree 4, as Splatworks holds them up to degree 3")
        return min(stored, SH_COUNTS[-1])

    def unmarked(self, splats: SplatArrays, *, surfels: bool, antialiased: bool, origin: bool) -> None:
        """Note what the scene has, among the things that a format cannot mark."""
        if surfels and splats.surfels:
            self.note(SURFELS)
        if antialiased and splats.antialiased:
            self.note(FILTER)
        if origin and splats.origin.any():
            offset = " ".join(map(repr, splats.origin.tolist()))
            self.note(f"cannot hold a far origin, so add {offset} to its positions to get the scene's own")

    def tell(self, path: Path) -> list[str]:
        """Log a warning for each kind, and return those."""
        sums: dict[str, np.ndarray] = {}
        for text, *numbers in self._notes:
            sums[text] = sums.get(text, 0) + np.array(numbers)
        lines = [f"{path}: " + text.replace("{}", f"{n:,} of {total:,}") for text, (n, total) in sums.items() if n]
        for line in lines:
            log.warning("%s", line)
        return lines
