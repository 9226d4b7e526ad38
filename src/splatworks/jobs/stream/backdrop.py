"""The static splats, drawn once for each camera, so that no training step has to draw them."""

import copy
from dataclasses import dataclass, replace

import cv2
import numpy as np

from splatworks.capture.start_points.neighbours import directions
from splatworks.geometry import light, moving
from splatworks.jobs.stream.lighting import cell_levels, fit_light
from splatworks.jobs.stream.studio import CELL, GLANCE, Shots, Studio, changed, glance, grown

_BEHIND = 1.06  # times the static depth; a point up to there is part of that surface
_REACH = 2.5  # standard deviations


@dataclass(frozen=True, eq=False)
class Plate:
    """One camera's view of the static splats.

    Attributes:
        color: (H, W, 3) float32, over white, in the scene's colour.
        empty: the glance that the camera would record with nothing else there.
        flaw: (H, W, 3) int16, by which the camera's picture of those splats differs from their drawing.
        depth: a flat glance; infinite where there is nothing.
        splats: indices of the static splats that reach the picture.
        cells, depths, reaches: for each of those, the nearest cell, its depth, and how many cells it spreads over.
        terms: (rows * columns, TERMS), those of the light at what each cell shows.
        levels: (rows * columns,), each cell's in the first frame; 0 unless it showed only static splats.
        gain: (rows, columns), this frame's light, which `empty` is in and `color` is not.
    """

    color: np.ndarray
    empty: np.ndarray
    flaw: np.ndarray
    depth: np.ndarray
    splats: np.ndarray
    cells: np.ndarray
    depths: np.ndarray
    reaches: np.ndarray
    terms: np.ndarray
    levels: np.ndarray
    gain: np.ndarray

    def lit(self, picture: np.ndarray) -> np.ndarray:
        """A uint8 picture of the static splats, in this frame's light."""
        gain = cv2.resize(cv2.merge([self.gain] * 3), picture.shape[1::-1])
        return cv2.multiply(picture, gain, dtype=cv2.CV_8U)


class Backdrop:
    """The splats of the first-frame model, `values` (N, fields), that are not `hidden`. `first` are its pictures."""

    def __init__(self, studio: Studio, values: np.ndarray, hidden: np.ndarray, first: Shots) -> None:
        self.studio, self.hidden, static = studio, hidden, values[~hidden]
        self.table, self.count = studio.pack(static), len(static)
        gone, means = studio.pack(values[hidden, : moving.FIELDS]), static[:, moving.MEANS].copy()
        sizes = np.exp(static[:, moving.LOG_SCALES].max(1))
        self.plates, self.light = list[Plate](), np.zeros(light.TERMS, np.int64)
        for view, picture in enumerate(first.pictures):
            revealed = grown(studio.cover(view, gone, int(hidden.sum())) > 0.03, 1)
            color, empty, flaw, depth = self._pictures(view, picture, revealed)
            cells = self._cells(view, empty, depth, revealed)
            self.plates.append(Plate(color, empty, flaw, depth, *self._places(view, means, sizes), *cells))

    def in_light_of(self, shots: Shots) -> "Backdrop":
        """A copy in the light that these pictures show."""
        lit, plates = copy.copy(self), self.plates
        now = [cell_levels(shot, plate.gain.shape) for shot, plate in zip(shots.glances, plates, strict=True)]
        lit.light = fit_light(*map(np.concatenate, ([p.terms for p in plates], [p.levels for p in plates], now)))
        plates = [replace(p, gain=light.gains(p.terms, lit.light).reshape(p.gain.shape)) for p in plates]
        lit.plates = [replace(plate, empty=plate.lit(plate.empty)) for plate in plates]
        return lit

    def changes(self, shots: Shots) -> list[np.ndarray]:
        """For each camera, where its glance shows something else than the static splats. With none, everywhere."""
        if not self.count:
            return [np.ones(shot.shape[:2], bool) for shot in shots.glances]
        return [changed(shot, plate.empty) for shot, plate in zip(shots.glances, self.plates, strict=True)]

    def sees(self, view: int, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points (N, 3) are in view and not behind a static surface, and their pixels in the flat glance."""
        seen, pixels, depth = self.studio.locate(view, xyz)
        clear = depth < _BEHIND * self.plates[view].depth[pixels]
        return seen[clear], pixels[clear]

    def votes(
        self, xyz: np.ndarray, masks: dict[int, np.ndarray], blocked: list[np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """How many of the views that have masks see each point (N, 3) inside theirs, and how many see it at all."""
        inside, seeing = np.zeros((2, len(xyz)), np.int32)
        for view, mask in masks.items():
            seen, pixels = self.sees(view, xyz)
            counts = True if blocked is None else ~blocked[view].ravel()[pixels]
            inside[seen] += mask.ravel()[pixels] & counts
            seeing[seen] += counts
        return inside, seeing

    def _pictures(
        self, view: int, picture: np.ndarray, revealed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        studio, camera = self.studio, self.studio.cameras[view]
        planes = np.zeros((5, camera.height, camera.width), np.float32)
        planes[4] = 1
        if self.count:
            image = studio.draw(self.table, self.count, studio.viewport(camera, 1), 4)[1].image
            planes = image[:, : camera.height, : camera.width].cpu().numpy()
        color = cv2.merge(list(planes[:3] + planes[4]))
        drawn = studio.recorded(view, color)
        # Where the first frame shows the static splats, its picture is a better guide to them than their drawing.
        empty = picture.copy()
        cv2.copyTo(drawn, revealed.view(np.uint8).repeat(GLANCE, 0).repeat(GLANCE, 1), empty)
        depth_sum, transmittance = planes[3:, ::GLANCE, ::GLANCE]
        depth = np.where(transmittance < 0.5, depth_sum / np.maximum(1 - transmittance, 0.5), np.inf)
        return color, glance(empty), empty.astype(np.int16) - drawn, depth.ravel()

    def _cells(
        self, view: int, empty: np.ndarray, depth: np.ndarray, revealed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        camera, side = self.studio.cameras[view].downscaled(CELL), CELL // GLANCE
        shape, centers = (camera.height, camera.width), np.s_[side // 2 :: side, side // 2 :: side]
        depths = depth.reshape(revealed.shape)[centers].ravel()
        known = np.isfinite(depths)
        along = directions(camera, np.indices(shape)[::-1].reshape(2, -1).T + 0.5)
        terms = self.studio.light_field.terms(camera.center + along * np.where(known, depths, 0)[:, None])
        clear = (
            known & ~grown(revealed | (self.studio.counted[view][::GLANCE, ::GLANCE] == 0), side // 2)[centers].ravel()
        )
        return terms * known[:, None], cell_levels(empty, shape) * clear, np.ones(shape, np.float32)

    def _places(
        self, view: int, means: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        camera, (x, y, depth) = self.studio.cameras[view], self.studio.project(view, means)
        x, y = x * (GLANCE / CELL), y * (GLANCE / CELL)
        column, row = x.clip(0, camera.width // CELL - 1), y.clip(0, camera.height // CELL - 1)
        reaches = _REACH * camera.fx / CELL * sizes / np.maximum(depth, self.studio.near) + 1.5
        reaches -= np.hypot(x - column, y - row)
        splats = np.flatnonzero((depth > self.studio.near) & (reaches > 0))
        cells = row[splats].astype(np.intp) * (camera.width // CELL) + column[splats].astype(np.intp)
        return splats, cells, depth[splats], reaches[splats]
