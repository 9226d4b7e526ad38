"""Which filmed frames show each part of a steady frame, worked out on a coarse grid.

The frame itself comes first. Its gaps are filled from the frames around it, then from the splats, and what nothing saw
continues its surroundings. Colours are Y'CbCr, scaled to 8 bits.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.capture.camera_path import BRIDGED
from splatworks.formats.footage import Planes
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.course import Course
from splatworks.jobs.stabilize.design import StabilizeDesign
from splatworks.jobs.stabilize.optics import carry, relative
from splatworks.jobs.stabilize.scenery import in_one_piece
from splatworks.jobs.stabilize.settling import trembling

_FEATHER = 0.012  # of the longer side, over which a frame fades out at its edge
_HIDDEN = 0.003, 0.006  # of the longer side; parallax behind something nearer, from unnoticed to hidden
_LAST_RESORT = 1e-3  # weight of what a frame shows but may show wrongly
_MAX_LAYERS = 6
_PROBES = 400
_RECENT = 0.15  # seconds away at which a frame is worth half


@dataclass(frozen=True, eq=False)
class Filmed:
    """A source frame: its `planes`, their `colours` on the grid and `luma` at the lens's size, and through the
    pinhole its `nearness` and `movers`."""

    planes: Planes
    colours: np.ndarray
    luma: np.ndarray
    nearness: np.ndarray
    movers: np.ndarray


@dataclass(frozen=True, eq=False)
class Layer:
    """A frame's part in a steady one.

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


@dataclass(frozen=True, eq=False)
class Sight:
    """What a steady frame looks at: on the grid, the `nearness` and `movers` along its `rays`."""

    course: Course
    frame: int
    rays: np.ndarray
    nearness: np.ndarray
    movers: np.ndarray

    @classmethod
    def of(cls, course: Course, frame: int, grid: fields.Size, nearness: np.ndarray, movers: np.ndarray) -> "Sight":
        """From the pinhole's `nearness` at the steady pose, and its `movers` at the filmed one."""
        optics, rays = course.optics, course.optics.rays(grid)
        nearness = optics.look_up(nearness, rays)
        typical = np.full_like(nearness, 1 / course.shot.depths[frame])
        movers = optics.look_up(movers, carry(rays, typical, relative(course.filmed[frame], course.steady[frame])).rays)
        return cls(course, frame, rays, in_one_piece(nearness, movers), movers)

    def filmed_xy(self, other: int) -> np.ndarray:
        rays = carry(self.rays, self.nearness, self.other_from_steady(other)).rays
        return self.course.optics.filmed_xy(rays, self.course.offsets(other))

    def other_from_steady(self, other: int | np.ndarray) -> np.ndarray:
        return relative(self.course.filmed[other], self.course.steady[self.frame])

    def doubts(self, other: int, filmed: Filmed, uncover: bool) -> np.ndarray:
        """From 0 to 1, where that frame shows something else: what moves, or what is nearer."""
        optics, pose = self.course.optics, self.other_from_steady(other)
        carried = carry(self.rays, self.nearness, pose)
        doubts = np.zeros_like(self.movers) if other == self.frame else optics.look_up(filmed.movers, carried.rays)
        if uncover:
            arm = fields.length(*cv2.split(fields.affine(carried.rays, (-pose[2, 3],) * 2, (pose[0, 3], pose[1, 3]))))
            parallax = (optics.look_up(filmed.nearness, carried.rays) - carried.nearness) * arm
            doubts = np.maximum(doubts, fields.ramp(parallax * (optics.lens.fx / max(optics.extent)), *_HIDDEN))
        return doubts * (1 - self.movers)  # what moves now is best continued from where it moved just before


def layers_of(sight: Sight, frames: Mapping[int, Filmed], splats: np.ndarray | None, design: StabilizeDesign) -> Layers:
    """`splats` (h, w, 4) are the scene's colours and alpha on the grid."""
    filmed, extent = frames[sight.frame], sight.course.optics.extent
    xy = _settled_xy(sight, frames) if design.settle else sight.filmed_xy(sight.frame)
    shown = _shown(xy, extent)
    sure = shown * (1 - sight.doubts(sight.frame, filmed, design.uncover))
    own = Layer(filmed.planes, xy, sure + _LAST_RESORT * shown)
    canvas = _Canvas(fields.sample(filmed.colours, xy, extent), own.weight, 1 - sure, shown)
    others, unused = list[Layer](), [n for n in frames if n != sight.frame and sight.course.shot.model[n] != BRIDGED]
    while len(others) < _MAX_LAYERS and (other := _best_frame(sight, canvas.wanted, unused)) is not None:
        unused.remove(other)
        others.append(_fitted_layer(sight, other, frames[other], canvas, design))
    rest_weight = (1 - fields.ramp(canvas.shown, 0, 0.3)) * np.maximum(canvas.total, _LAST_RESORT)
    if not rest_weight.any():
        return Layers(own, others, None, None)
    colours, known = canvas.colours(), fields.ramp(canvas.shown, 0, 0.3)
    rest = fields.spread(colours, known)
    if splats is not None:
        trusted, drawn = fields.ramp(splats[..., 3], 0.7, 0.97), np.ascontiguousarray(splats[..., :3])
        drawn = drawn + fields.spread(colours - drawn, known * trusted)
        rest = fields.spread(rest + fields.times(drawn - rest, trusted), np.maximum(known, trusted))
    return Layers(own, others, rest, rest_weight / np.maximum(known, 1e-3))


class _Canvas:
    """The layers so far. `wanted` is what they leave to later ones, and `shown` how well any of them shows a pixel."""

    def __init__(self, colours: np.ndarray, weight: np.ndarray, wanted: np.ndarray, shown: np.ndarray) -> None:
        self._sums, self.total, self.wanted, self.shown = fields.times(colours, weight), weight, wanted, shown

    def colours(self) -> np.ndarray:
        return fields.times(self._sums, 1 / (self.total + 1e-12))

    def add(self, colours: np.ndarray, sure: np.ndarray, shown: np.ndarray) -> np.ndarray:
        """Returns the layer's weight."""
        weight = self.wanted * sure + _LAST_RESORT * (1 - self.shown) * shown
        self._sums, self.total = self._sums + fields.times(colours, weight), self.total + weight
        self.wanted, self.shown = self.wanted * (1 - sure), np.maximum(self.shown, shown)
        return weight


def _shown(xy: np.ndarray, extent: fields.Size) -> np.ndarray:
    """From 0 outside a filmed frame to 1 inside. It fades only where there is a gap to hide the edge of."""
    here, shown = fields.centres(fields.size_of(xy), extent), np.ones(xy.shape[:2], np.float32)
    for axis, side in enumerate(extent):
        there, own = xy[..., axis], here[0, :, 0][None] if axis == 0 else here[:, 0, 1][:, None]
        for depth, own_depth in (there, own), (side - there, side - own):
            np.minimum(shown, depth / np.minimum(own_depth - 0.01, _FEATHER * max(extent)), out=shown)
    return fields.ramp(shown, 0, 1)


def _settled_xy(sight: Sight, frames: Mapping[int, Filmed]) -> np.ndarray:
    course, extent, three = sight.course, sight.course.optics.extent, range(sight.frame - 1, sight.frame + 2)
    if not all(frame in frames and course.shot.model[frame] != BRIDGED for frame in three):
        return sight.filmed_xy(sight.frame)
    places, usable = (
        [sight.filmed_xy(frame) for frame in three],
        (1 - sight.movers) * np.float32(course.trust[sight.frame]),
    )
    for xy in places:
        usable *= fields.inside(xy, extent, _FEATHER * max(extent) / 3)
    here = fields.centres(fields.size_of(usable), extent)
    first, own, last = (fields.warped(frames[n].luma, xy - here, extent) for n, xy in zip(three, places, strict=True))
    before, now, after = course.times[three]
    return _shifted(places[1], trembling(first, own, last, usable, (now - before) / (after - before)), extent)


def _shifted(xy: np.ndarray, shift: np.ndarray, extent: fields.Size) -> np.ndarray:
    """The places that lie `shift` pixels of the grid from each one."""
    size = fields.size_of(xy)
    here = fields.centres(size, extent)
    moves = fields.sample(xy - here, fields.centres(size, size) + shift, size)
    return here + fields.affine(shift, (extent[0] / size[0], extent[1] / size[1])) + moves


def _best_frame(sight: Sight, wanted: np.ndarray, choices: list[int]) -> int | None:
    """The one that shows most of what is wanted for its distance in time, if any shows enough to matter."""
    gaps, course = np.flatnonzero(wanted > 0.5), sight.course
    if not (len(gaps) and choices):
        return None
    probes, frames = gaps[:: len(gaps) // _PROBES + 1], np.array(choices)
    points = np.column_stack([sight.rays.reshape(-1, 2)[probes], np.ones(len(probes)), sight.nearness.ravel()[probes]])
    local = np.einsum("cij,pj->cpi", sight.other_from_steady(frames)[:, :3], points).astype(np.float32)
    xy = course.optics.lens.project(local[..., :2] / np.maximum(local[..., 2:], 0.05))
    counts = fields.inside(xy, course.optics.extent, _FEATHER * max(course.optics.extent) / 2).sum(1)
    merit = counts / (1 + np.abs(course.times[frames] - course.times[sight.frame]) / _RECENT)
    return int(frames[merit.argmax()]) if merit.max() > 0 else None


def _fitted_layer(sight: Sight, other: int, filmed: Filmed, canvas: _Canvas, design: StabilizeDesign) -> Layer:
    """That frame, moved and lit to meet the canvas where they overlap, and added to it."""
    extent, xy, have = sight.course.optics.extent, sight.filmed_xy(other), canvas.colours()
    trusted = 1 - sight.doubts(other, filmed, design.uncover)
    colours, overlap = fields.sample(filmed.colours, xy, extent), _shown(xy, extent) * (1 - canvas.wanted) * trusted
    if design.align:
        flow = fields.flow_between(_detail(have, overlap), _detail(colours, overlap))
        xy = _shifted(xy, fields.spread(flow, overlap), extent)
        colours = fields.sample(filmed.colours, xy, extent)
    shown = _shown(xy, extent)
    overlap = shown * (1 - canvas.wanted) * trusted
    contrasts = [
        cv2.meanStdDev(each[..., 0], mask=(overlap > 0.5).view(np.uint8))[1].item() for each in (have, colours)
    ]
    gain = float(np.clip((contrasts[0] + 0.5) / (contrasts[1] + 0.5), 0, 2))
    lift = fields.spread(have - gain * colours, overlap + 1e-9, levels=2)
    return Layer(filmed.planes, xy, canvas.add(gain * colours + lift, shown * trusted, shown), gain, lift)


def _detail(colours: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """uint8 brightness without its broad changes, fading to grey with the weight, so that flow sees no edge there."""
    luma = colours[..., 0] * weight
    broad = cv2.blur(luma, (9, 9)) / (cv2.blur(weight, (9, 9)) + 1e-3)
    return cv2.convertScaleAbs(np.maximum(luma - broad * weight + 128, 0))
