"""Black bars around the picture. They belong to the screen and not to the scene, so they stay where they are."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from splatworks.formats.footage import Footage, Planes

_BLACK, _RINGING = 5, 40  # levels of 255 that a bar's line averages and reaches, at most
_LEAST_SHARE = 0.2  # of a side; less than this is a light in the dark, not a picture


@dataclass(frozen=True, eq=False)
class Inset(Footage):
    """The part of the `whole` footage from the luma pixel `corner`, x and y. Its frames are that part alone."""

    whole: Footage
    corner: tuple[int, int]

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Planes]:
        return (
            [np.ascontiguousarray(part) for part in self._parts(planes)] for planes in self.whole.frames(start, stop)
        )

    def framed(self, start: int, frames: Iterator[Planes]) -> Iterator[Planes]:
        """New frames from `start` on, each within the bars of the old one."""
        if (self.width, self.height) == (self.whole.width, self.whole.height):
            yield from frames
            return
        for new, planes in zip(frames, self.whole.frames(start), strict=False):
            for part, plane in zip(self._parts(planes), new, strict=True):
                part[:] = plane
            yield planes

    def _parts(self, planes: Planes) -> Planes:
        (x, y), steps = self.corner, [(1, 1), self.chroma_step, self.chroma_step]
        each = zip(planes, steps, self.coding.shapes, strict=True)
        return [plane[y // down :, x // across :][:rows, :columns] for plane, (across, down), (rows, columns) in each]


def inside_bars(footage: Footage) -> Inset:
    """Without the lines at each edge that are black in every frame. Most footage shows at once that it has none."""
    size, weights = (footage.width, footage.height), footage.coding.ycc_from_rgb[0]
    black, level = weights[3], weights[:3].sum() / 255
    lit = [np.zeros(side, bool) for side in size]
    for luma, *_ in footage.frames():
        for axis, lines in enumerate(lit):
            lines |= (luma.mean(axis) > black + _BLACK * level) | (luma.max(axis) > black + _RINGING * level)
        if all(lines[0] and lines[-1] for lines in lit):
            break
    (x, width), (y, height) = map(_lit_span, lit)
    own = {field.name: getattr(footage, field.name) for field in fields(footage)}
    return Inset(**own | {"coding": replace(footage.coding, width=width, height=height)}, whole=footage, corner=(x, y))


def _lit_span(lit: np.ndarray) -> tuple[int, int]:
    """The first line and their number, cut between chroma samples."""
    lines = np.flatnonzero(lit)
    start, stop = (int(lines[0]), int(lines[-1]) + 1) if len(lines) else (0, 0)
    start, stop = start + start % 2, stop if stop == len(lit) else stop - stop % 2
    return (start, stop - start) if stop - start > max(16, _LEAST_SHARE * len(lit)) else (0, len(lit))
