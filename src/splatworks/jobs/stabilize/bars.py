"""Black bars around the picture. They belong to the screen and not to the scene, so they stay where they are."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from splatworks.formats.footage import Footage, Planes

Box = tuple[int, int, int, int]  # x, y, width and height in luma pixels

_BLACK = 0.08  # of white; tape transfers lift it
_LIT, _TEXT = 0.2, 0.4  # shares of a line that a picture lights at least, and subtitles at most
_WIDEST = 0.42  # of a side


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


def inset(footage: Footage, box: Box) -> Inset:
    own = {field.name: getattr(footage, field.name) for field in fields(footage)}
    own["coding"] = replace(footage.coding, width=box[2], height=box[3])
    return Inset(**own, whole=footage, corner=box[:2])


def whole_box(footage: Footage) -> Box:
    return 0, 0, footage.width, footage.height


def inside_bars(footage: Footage, start: int, stop: int) -> Box:
    """The picture of these frames. Most footage shows in its first one that it has no bars."""
    weights = footage.coding.ycc_from_rgb[0]
    black = weights[3] + _BLACK * weights[:3].sum()
    columns, rows, count = np.zeros(footage.width), np.zeros(footage.height), 0
    for luma, *_ in footage.frames(start, stop):
        across, down = (luma[::4] > black).mean(0), (luma[:, ::4] > black).mean(1)
        if min(across[0], across[-1], down[0], down[-1]) > _LIT:
            return whole_box(footage)
        columns, rows, count = columns + across, rows + down, count + 1
    (left, right), (top, bottom) = ((_bar(lit / count), len(lit) - _bar(lit[::-1] / count)) for lit in (columns, rows))
    # Cut between chroma samples.
    left, top = left + left % 2, top + top % 2
    right, bottom = right - right % 2 * (right < footage.width), bottom - bottom % 2 * (bottom < footage.height)
    return (left, top, right - left, bottom - top) if min(right - left, bottom - top) >= 16 else whole_box(footage)


def _bar(lit: np.ndarray) -> int:
    """The first lines that are a bar, given the share of each line that is lit over time.

    Shake blurs every edge of the scene over many lines, and a bar's not at all. Subtitles may light part of a bar.
    """
    lit = lit[: int(_WIDEST * len(lit))]
    if len(lit) < 4:
        return 0
    rises = np.where(np.maximum.accumulate(lit)[:-2] < _TEXT, lit[2:] - lit[:-2], 0)
    last = int(rises.argmax())
    if rises[last] < _LIT or np.median(lit[: last + 1]) > _LIT / 4:
        return 0
    return last + 1 + int(lit[last + 1] < 0.8 * lit[last + 2])
