"""From one frame's live splats to the next's: motion, confidence, growth, residuals and pruning."""

import numpy as np
import torch
from scipy.special import expit

from splatworks.capture.differences import difference
from splatworks.geometry.moving import COLOR, COLUMNS, CONFIDENCE, FIELDS, MEANS, OPACITY, SURE, Change, State
from splatworks.geometry.splats import SH_DC
from splatworks.jobs.stream import confidence, motion
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.design import StreamDesign
from splatworks.jobs.stream.parts import Parts, joined
from splatworks.jobs.stream.plan import Plan
from splatworks.jobs.stream.quantising import is_sound, whole_rows
from splatworks.jobs.stream.residuals import fit_residuals
from splatworks.jobs.stream.seeding import seeds
from splatworks.jobs.stream.studio import CHANGE, Shots, grown
from splatworks.jobs.stream.windows import Window, windows_for
from splatworks.training.density import split

SPLITS, SEEDS = 0.02, 0.1  # shares of the budget that may split, and be seeded, in one frame
TURNOVER = 0.01  # share of the splats, those with least weight in the pictures, that make room at the budget
UNEXPLAINED = 0.2  # an error, from 0 to 1, that calls for new splats
PIXELS_PER_SEED = 4  # of glances
LEAST_WEIGHT = 0.3  # pixels that a splat must fill in all views together


class Tracking:
    """One frame's work, in the order of the methods.

    `state` is that of the frame before, followed by the splats that have just woken. `pair` is that frame's pictures
    and this one's.
    """

    def __init__(
        self, backdrop: Backdrop, state: State, pair: tuple[Shots, Shots], plan: Plan, design: StreamDesign, number: int
    ) -> None:
        self._backdrop, self._studio, self._state, self._pair = backdrop, backdrop.studio, state, pair
        self._plan, self._design, self._random = plan, design, plan.random(number)
        self._values, self._levels, self._twists = state.values(), state.rows[:, CONFIDENCE], state.twists
        self._changes, self._pixel = backdrop.changes(pair[1]), self._studio.pixel_among(self._values[:, MEANS])
        self._budget, self._windows = plan.budget(self._changes), list[Window]()
        self._pull, self._wanted = np.zeros(len(self._values)), dict(enumerate(self._changes))

    def follow_flow(self, flows: dict[int, np.ndarray], masks: dict[int, np.ndarray] | None) -> None:
        """Find the flow-guided motion and the confidence. A part that starts to move does not wait for masks."""
        studio, values, levels = self._studio, self._values, self._levels
        self._parts = parts = Parts(self._state, self._pixel)
        guide = motion.guided(studio, parts, values, flows if self._design.flow else {}, self._pair)
        if masks is not None:
            levels = np.rint(SURE * confidence.fitted(levels / SURE, masks, studio, values, parts)).astype(np.int64)
        moves = np.linalg.norm(guide[:, :3], axis=1) > self._design.flow_threshold * self._pixel
        self._levels = np.where(moves[parts.of_splats], SURE, levels)
        self._guide = guide * (parts.sums(self._levels) > 0)[:, None]

    def add_offset(self) -> None:
        """Splats in pixels that stay unexplained become sure to move, whatever the flow said."""
        parts, levels, values, state = self._parts, self._levels, self._values, self._state
        self._look_at((values[:, MEANS] + parts.displacements(self._guide))[levels > 0])
        speed = self._design.offset * self._pixel * parts.sums(levels / SURE) / np.bincount(parts.of_splats)
        found = motion.corrected(
            self._studio, parts, values, self._guide, windows=self._windows, speed=speed, random=self._random,
            passes=self._plan.offset_passes if self._design.offset else 1,
        )  # fmt: skip
        unexplained = {view: ~grown(errors < UNEXPLAINED, 1) for view, errors in found.errors.items()}
        wrong, seeing = self._backdrop.votes(values[:, MEANS], unexplained)
        self._levels = levels = np.where((wrong >= 2) & (wrong > 0.3 * seeing), SURE, levels)
        self._twists, self._pull = parts.rounded(found.twists), found.pull * (levels > 0)
        self._values = np.where(levels[:, None] > 0, state.values(state.twisted(self._twists)), values)
        self._wanted = {view: mask & self._changes[view] for view, mask in unexplained.items()}

    def grow(self) -> None:
        """Split the splats that are pulled hardest, and seed new ones where the pictures stay unexplained."""
        values, budget = self._values.copy(), self._budget
        count = min(int(SPLITS * budget), max(0, budget - len(values)), int(np.count_nonzero(self._pull)))
        parents = np.argsort(-self._pull, kind="stable")[:count]
        values[parents], halves = (half.numpy() for half in split(torch.from_numpy(values[parents])))
        needed = sum(map(np.count_nonzero, self._wanted.values())) // PIXELS_PER_SEED
        count = max(0, min(int(SEEDS * budget), self._plan.max_live - len(values) - count, needed))
        new = seeds(self._backdrop, self._pair[1], self._changes, self._wanted, count=count, random=self._random)
        self._grown = np.concatenate([values, halves, new])
        if len(new) and not self._windows:
            self._look_at(new[:, MEANS])

    def change_from(self, before: State) -> Change:
        """Fit the residuals, prune and round. `before` is the frame before as a decoder has it."""
        old, trained, kept = len(before.rows), self._grown, np.ones(len(self._grown), bool)
        levels = np.pad(self._levels, (0, len(trained) - len(self._levels)), constant_values=SURE)
        if self._windows and len(trained):
            trained, weight = fit_residuals(
                self._studio, trained, levels.astype(np.float32) / SURE, np.arange(len(trained)) >= old,
                windows=self._windows, plan=self._plan, steps=before.steps, pixel=self._pixel,
                offset=self._design.offset, random=self._random,
            )  # fmt: skip
            excess = min(TURNOVER, max(0.0, len(trained) / self._budget - 1 + TURNOVER))
            kept = (weight > max(LEAST_WEIGHT, np.quantile(weight, excess))) | (levels == 0)
        kept &= is_sound(trained) & ~self._have_left(trained)
        stays, added = np.flatnonzero(kept[:old]), trained[old:][kept[old:]]
        residuals = np.zeros((len(stays), COLUMNS), np.int64)
        residuals[:, :FIELDS] = before.steps.rounded(trained[stays] - self._values[stays]) * (levels[stays, None] > 0)
        residuals[:, CONFIDENCE] = levels[stays] - before.rows[stays, CONFIDENCE]
        order, parts = joined(added, trained[stays, MEANS], before.parts[stays], len(before.twists))
        hidden, twists = self._state.hidden & ~before.hidden, self._twists[: len(before.twists)]
        rows = whole_rows(added[order], before.steps)
        return Change(hidden, kept[:old], twists, residuals, rows, parts, self._backdrop.light)

    def _have_left(self, values: np.ndarray) -> np.ndarray:
        """(L,) bool: the splats that would show in most cameras, where those see the backdrop unchanged."""
        colors = (0.5 + SH_DC * values[:, COLOR]).clip(0, 1)[None]
        opacity, (against, seeing) = expit(values[:, OPACITY]), np.zeros((2, len(values)), int)
        for view, plate in enumerate(self._backdrop.plates if len(values) else []):
            seen, pixels = self._backdrop.sees(view, np.nan_to_num(values[:, MEANS]))
            seeing[seen] += 1
            if (unchanged := ~grown(self._changes[view], 1).ravel()[pixels]).any():
                seen, behind = seen[unchanged], plate.empty.reshape(1, -1, 3)[:, pixels[unchanged]]
                contrast = difference(self._studio.recorded(view, colors[:, seen]), behind)[0]
                against[seen] += opacity[seen] * contrast > 2 * CHANGE
        return (against >= 2) & (against > 0.6 * seeing)

    def _look_at(self, xyz: np.ndarray) -> None:
        self._windows = windows_for(self._backdrop, self._pair[1].pictures, self._changes, xyz)
