"""Which filmed frames show each part of a steady frame.

The frame itself comes first. Its gaps are filled from the frames around it, then from the splats, and what nothing saw
continues its surroundings.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.capture.camera_path import BRIDGED
from splatworks.formats.footage import Planes
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.aligning import misalignment
from splatworks.jobs.stabilize.design import StabilizeDesign
from splatworks.jobs.stabilize.settling import settled_xy
from splatworks.jobs.stabilize.sight import FEATHER, Filmed, Sight

_LAST_RESORT = 1e-3  # weight of what a frame shows but may show wrongly
_NEEDED = 0.02  # weight from which a layer is worth aligning
_MAX_LAYERS = 6
_PROBES, _LEAST_PROBES = 300, 3
_RECENT = 0.15  # seconds away at which a frame is worth half
_STALE = 0.2, 0.5  # seconds over which what moves in another frame becomes a ghost, unless it meets its like
_CLASH = 20.0, 40.0  # grey levels of difference over which it is no longer its like


@dataclass(frozen=True, eq=False)
class Layer:
    """A frame's part in a steady one, on the grid.

    Attributes:
        xy: (h, w, 2), where in that frame to look, in the lens's pixels.
        weight: (h, w).
        gain, lift: its colours times the one plus the other, (h, w, 3), match the steady frame's.
    """

    planes: Planes
    xy: np.ndarray
    weight: np.ndarray
    gain: float = 1.0
    lift: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Layers:
    """The frame's `own` layer, the `others`, and colours (h, w, 3) for the `rest`. Weights need not add up to 1."""

    own: Layer
    others: list[Layer]
    rest: np.ndarray | None
    rest_weight: np.ndarray | None


class _Canvas:
    """The layers so far. `wanted` is what they leave to later ones, and `shown` how well any of them shows a pixel."""

    def __init__(self, like: np.ndarray) -> None:
        self._sums = np.zeros((*like.shape, 3), np.float32)
        self.total, self.wanted, self.shown = np.zeros_like(like), np.ones_like(like), np.zeros_like(like)

    def colours(self) -> np.ndarray:
        return fields.times(self._sums, 1 / (self.total + 1e-12))

    def add(self, colours: np.ndarray, sure: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """Returns the layer's weight."""
        weight = self.wanted * sure + _LAST_RESORT * (1 - self.shown) * shown
        self._sums, self.total = self._sums + fields.times(colours, weight), self.total + weight
        self.wanted, self.shown = self.wanted * (1 - sure), np.maximum(self.shown, shown)
        return weight


def layers_of(
    sight: Sight, frames: Mapping[int, Filmed], draw: Callable[[], np.ndarray | None], design: StabilizeDesign
) -> Layers:
    """`draw` gives the scene's colours and alpha on the grid, (h, w, 4), if there is a scene."""
    filmed, canvas = frames[sight.frame], _Canvas(sight.nearness)
    xy = settled_xy(sight, frames) if design.settle else sight.filmed_xy(sight.frame)
    shown = sight.shown(xy)
    sure = shown * (1 - sight.obstacles(sight.frame, filmed)[1]) if design.uncover else shown
    own = Layer(filmed.planes, xy, canvas.add(fields.sample(filmed.colours, xy, sight.extent), sure, shown))
    others = list[Layer]()
    unused = {n: each for n, each in frames.items() if n != sight.frame and sight.course.shot.model[n] != BRIDGED}
    while len(others) < _MAX_LAYERS and (other := _best_frame(sight, canvas, unused)) is not None:
        others.append(_fitted_layer(sight, other, unused.pop(other), canvas, design))
    known = fields.ramp(canvas.shown, 0, 0.3)
    if known.min() == 1:
        return Layers(own, others, None, None)
    colours = canvas.colours()
    rest = fields.spread(colours, known)
    if (splats := draw()) is not None:
        trusted, drawn = fields.ramp(splats[..., 3], 0.7, 0.97), np.ascontiguousarray(splats[..., :3])
        drawn = drawn + fields.spread(colours - drawn, known * trusted)
        rest = fields.spread(rest + fields.times(drawn - rest, trusted), np.maximum(known, trusted))
    return Layers(own, others, rest, (1 - known) / np.maximum(known, 1e-3) * np.maximum(canvas.total, _LAST_RESORT))


def _best_frame(sight: Sight, canvas: _Canvas, choices: Mapping[int, Filmed]) -> int | None:
    """The one that shows most of what is wanted for its distance in time, if any shows enough to matter."""
    gaps, course = np.flatnonzero(canvas.wanted > 0.5), sight.course
    if not (len(gaps) and choices):
        return None
    probes, frames, projector = gaps[:: len(gaps) // _PROBES + 1], np.array(list(choices)), course.projector
    points = np.column_stack([sight.rays.reshape(-1, 2)[probes], np.ones(len(probes)), sight.nearness.ravel()[probes]])
    local = np.einsum("cij,pj->cpi", sight.other_from_steady(frames)[:, :3], points).astype(np.float32)
    rays, apart = (
        local[..., :2] / np.maximum(local[..., 2:], 0.05),
        np.abs(course.times[frames] - course.times[sight.frame]),
    )
    seen = fields.inside(projector.lens.project(rays), sight.extent, FEATHER * max(sight.extent) / 2)
    for row in np.flatnonzero(seen.any(1) & (apart > _STALE[0])):
        moving = projector.look_up(choices[frames[row]].movers, rays[row, None])[0]
        seen[row] &= moving < sight.movers.ravel()[probes] + 0.5
    merit = np.where(seen.sum(1) >= _LEAST_PROBES, seen.sum(1), 0) / (1 + apart / _RECENT)
    return int(frames[merit.argmax()]) if merit.max() > 0 else None


def _fitted_layer(sight: Sight, other: int, filmed: Filmed, canvas: _Canvas, design: StabilizeDesign) -> Layer:
    """That frame, moved and lit to meet the canvas where they overlap, and added to it."""
    xy, have, (moving, hidden) = sight.filmed_xy(other), canvas.colours(), sight.obstacles(other, filmed)
    elsewhere = moving * (1 - sight.movers)  # what moves here and now is continued from where it moved just before
    trusted = 1 - (np.maximum(elsewhere, hidden) if design.uncover else elsewhere)
    if design.align:
        rough, shown = fields.sample(filmed.colours, xy, sight.extent), sight.shown(xy)
        needed = (canvas.wanted * trusted + 1 - canvas.shown) * shown > _NEEDED
        xy = sight.shifted(xy, misalignment(have, rough, shown * (1 - canvas.wanted) * trusted, needed))
    colours, shown = fields.sample(filmed.colours, xy, sight.extent), sight.shown(xy)
    overlap = shown * (1 - canvas.wanted) * trusted
    within = (overlap > 0.5).view(np.uint8)
    ours, theirs = (cv2.meanStdDev(each[..., 0], mask=within)[1].item() + 0.5 for each in (have, colours))
    gain = min(ours / theirs, 2.0)
    difference = have - gain * colours
    if moving.max() > 0.05:
        clash = cv2.blur(np.abs(difference[..., 0] - cv2.mean(difference, within)[0]) * overlap, (5, 5))
        clash = fields.spread(cv2.dilate(clash, fields.disc(4)), overlap)
        stale = fields.ramp(np.abs(sight.course.times[other] - sight.course.times[sight.frame]), *_STALE)
        real = 1 - np.float32(stale) * np.maximum(elsewhere, moving * fields.ramp(clash, *_CLASH))
        shown, overlap = shown * real, overlap * real
    lift = fields.spread(difference, overlap + 1e-9, levels=2)
    return Layer(filmed.planes, xy, canvas.add(gain * colours + lift, shown * trusted, shown), gain, lift)
