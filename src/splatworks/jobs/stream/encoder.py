"""From one time step's pictures to its packet. All that the encoder carries over is the decoded state."""

from dataclasses import dataclass

import numpy as np
import torch

from splatworks.formats.gsv.packets import Kind, Packet
from splatworks.formats.gsv.payloads import pack_change
from splatworks.geometry import moving
from splatworks.geometry.moving import COLUMNS, CONFIDENCE, FIELDS, SURE, Change, FirstModel, State
from splatworks.jobs.stream import confidence, motion
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.confidence import Segmenter
from splatworks.jobs.stream.design import StreamDesign
from splatworks.jobs.stream.flow import FlowEstimator, choose_key_cameras, glance_flow
from splatworks.jobs.stream.parts import Parts, grouped, joined
from splatworks.jobs.stream.quantising import is_sound, steps_for, whole_rows
from splatworks.jobs.stream.residuals import fit_residuals
from splatworks.jobs.stream.seeding import seeds
from splatworks.jobs.stream.seeking import SEED_SIZE, live_splats
from splatworks.jobs.stream.studio import GLANCE, Shots, Studio, grown
from splatworks.jobs.stream.waking import Waking
from splatworks.jobs.stream.windows import windows_for
from splatworks.runs.folder import Stopwatch
from splatworks.training.density import split

LEAST_BUDGET = 300
SPLITS = 0.02  # share of the budget that may split in a frame
SEEDS = 0.1  # and that may be seeded
UNEXPLAINED = 0.2  # an error, from 0 to 1, that calls for new splats
LEAST_WEIGHT = 0.3  # pixels that a splat must fill in all views together
TURNOVER = 0.01


@dataclass(frozen=True)
class Plan:
    """What the encoder spends on a frame.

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


@dataclass(frozen=True)
class Method:
    """The design, with the two models that it uses. Without a `segmenter`, masks are fused in 3D."""

    design: StreamDesign
    flow: FlowEstimator
    segmenter: Segmenter | None


class Encoder:
    """Encodes frames against a first-frame model, whose pictures are `first`."""

    def __init__(self, studio: Studio, model: FirstModel, first: Shots, plan: Plan, method: Method) -> None:
        self.studio, self.model, self.first, self.plan, self.method = studio, model, first, plan, method
        self.design, self.clock, self._values = method.design, Stopwatch(), model.values()
        self._waking = Waking(self._values)
        self._backdrop = Backdrop(studio, self._values, model.rows[:, CONFIDENCE] > 0, first)

    def first_confidence(self, ahead: Shots) -> np.ndarray:
        """(N,) bool, which of the model's splats move between its pictures and later ones."""
        pair, waking = (self.first, ahead), self._waking
        backdrop = self._backdrop_without(np.zeros(len(self._values), bool))
        share = waking.changing(backdrop, backdrop.changes(ahead))
        likely = waking.whole_things(share > 0.8)
        flows = self._flows(backdrop, waking.means[likely] if likely.any() else waking.means, pair)
        masks = self._masks(flows, pair, self._values[:, :FIELDS])
        in_masks = waking.in_masks(backdrop, masks)
        moves = waking.whole_things(in_masks & (share > 0.5), likely)
        return waking.whole_things(moves, waking.spread(moves, (in_masks & (share > 0.2)) | (share > 0.5)))

    def seek_point(self, number: int, shots: Shots) -> tuple[Packet, State]:
        random = self._random(number)
        backdrop = self._backdrop_without((self.model.rows[:, CONFIDENCE] > 0) | (not self.design.confidence))
        with self.clock.stage("masks"):
            hidden = self._waking.since(backdrop, shots, {})
        backdrop = self._backdrop_without(hidden)
        with self.clock.stage("seek_points"):
            changes = self._changes(backdrop, shots)
            values = live_splats(
                backdrop, shots, changes, self._values[hidden, :FIELDS], budget=self._budget(changes),
                passes=self.plan.seek_passes, random=random,
            )  # fmt: skip
            values = values[is_sound(values)]
            state = State.at_seek_point(self.model, steps_for(self._pixel(values), 1.0))
            change = _adding(state, hidden, values)
        return Packet(Kind.SEEK_POINT, number, pack_change(state, change, seek_point=True)), state.after(change)

    def change(self, number: int, state: State, pair: tuple[Shots, Shots], with_masks: bool) -> tuple[Packet, State]:
        """`state` and the first of the pair are those of the frame before."""
        backdrop, working, flows, masks = self._backdrop_without(state.hidden), state, {}, None
        with_masks &= self.design.confidence
        if with_masks or (self.design.flow and len(state.rows)):
            xyz = state.values()[:, moving.MEANS] if len(state.rows) else self._waking.means
            flows = self._flows(backdrop, xyz, pair)
        if with_masks:
            with self.clock.stage("masks"):
                masks = self._masks(flows, pair, state.values())
                working = self._woken(backdrop, state, pair[1], masks)
        change = self._tracked(number, state, working, pair, flows, masks)
        return Packet(Kind.CHANGE, number, pack_change(state, change, seek_point=False)), state.after(change)

    def _tracked(
        self,
        number: int,
        state: State,
        working: State,
        pair: tuple[Shots, Shots],
        flows: dict[int, np.ndarray],
        masks: dict[int, np.ndarray] | None,
    ) -> Change:
        """`working` is the state with the splats that have just woken, which follow the others."""
        studio, design, plan, random, shots = self.studio, self.design, self.plan, self._random(number), pair[1]
        backdrop, values, old = self._backdrop_without(working.hidden), working.values(), len(state.rows)
        changes, pixel = self._changes(backdrop, shots), self._pixel(values)
        levels, twists, pull = working.rows[:, CONFIDENCE], working.twists, np.zeros(len(values))
        wanted = dict(enumerate(changes))
        if not len(values):
            windows = []
        else:
            with self.clock.stage("flow"):
                parts = Parts(working, pixel)
                guide = motion.guided(studio, parts, values, flows if design.flow else {}, pair)
            with self.clock.stage("masks"):
                levels = self._levels(levels, values, parts, guide, masks, pixel)
            with self.clock.stage("windows"):
                moved = values[:, moving.MEANS] + parts.displacements(guide)
                windows = windows_for(backdrop, shots.pictures, changes, moved[levels > 0])
            with self.clock.stage("offset"):
                speed = design.offset * pixel * parts.sums(levels / SURE) / parts.sums(np.ones(len(levels)))
                found = motion.corrected(
                    studio, parts, values, guide * (parts.sums(levels) > 0)[:, None], windows=windows,
                    passes=plan.offset_passes if design.offset else 1, speed=speed, random=random,
                )  # fmt: skip
            twists, pull = parts.rounded(found.twists), found.pull
            values = np.where(levels[:, None] > 0, working.values(working.twisted(twists)), values)
            wanted = {v: ~grown(errors < UNEXPLAINED, 1) & changes[v] for v, errors in found.errors.items()}

        with self.clock.stage("growth"):
            budget = self._budget(changes)
            count = min(
                int(SEEDS * budget), plan.max_live - len(values), sum(map(np.count_nonzero, wanted.values())) // 4
            )
            new = seeds(backdrop, shots, changes, wanted, count=max(count, 0), size=SEED_SIZE, random=random)
            start = np.concatenate([_split(values, pull * (levels > 0), budget), new])
            windows = windows or (windows_for(backdrop, shots.pictures, changes, new[:, :3]) if len(new) else [])
        trained, kept = start, np.ones(len(start), bool)
        if windows:
            with self.clock.stage("residuals"):
                trust = np.pad(levels, (0, len(start) - len(levels)), constant_values=SURE).astype(np.float32) / SURE
                trained, weight = fit_residuals(
                    studio, start, trust, np.arange(len(start)) >= old, windows=windows, passes=plan.residual_passes,
                    steps=state.steps, pixel=pixel, offset=design.offset, sparsity=plan.compression, random=random,
                )  # fmt: skip
            excess = min(TURNOVER, max(0.0, len(start) / budget - 1 + TURNOVER))
            kept = is_sound(trained) & (weight > max(LEAST_WEIGHT, np.quantile(weight, excess))) | (trust == 0)

        own, added = kept[:old], trained[old:][kept[old:]]
        residuals = np.zeros((own.sum(), COLUMNS), np.int64)
        residuals[:, :FIELDS] = state.steps.rounded((trained[:old] - values[:old])[own]) * (levels[:old][own, None] > 0)
        residuals[:, CONFIDENCE] = (levels[:old] - state.rows[:, CONFIDENCE])[own]
        order, added_parts = joined(added, trained[:old][own, :3], state.parts[own], len(state.twists))
        rows = whole_rows(added[order], state.steps)
        return Change(working.hidden & ~state.hidden, own, twists[: len(state.twists)], residuals, rows, added_parts)

    def _levels(
        self,
        levels: np.ndarray,
        values: np.ndarray,
        parts: Parts,
        guide: np.ndarray,
        masks: dict[int, np.ndarray] | None,
        pixel: float,
    ) -> np.ndarray:
        """The live splats' confidence in this frame. One whose part starts to move does not wait for masks."""
        if masks is not None:
            levels = np.rint(SURE * confidence.fitted(levels / SURE, masks, self.studio, values, parts)).astype(
                np.int64
            )
        moves = np.linalg.norm(guide[:, :3], axis=1) > self.design.flow_threshold * pixel
        return np.where(moves[parts.of_splats], SURE, levels)

    def _woken(self, backdrop: Backdrop, state: State, shots: Shots, masks: dict[int, np.ndarray]) -> State:
        studio, table = self.studio, self.studio.pack(state.values())
        blocked = [grown(studio.cover(view, table, len(state.rows)) > 0.5, 1) for view in range(len(studio))]
        woken = self._waking.since(backdrop, shots, masks, blocked) & ~state.hidden
        if not woken.any():
            return state
        values = self._values[woken, :FIELDS]
        working = state.after(_adding(state, woken, values[is_sound(values)]))
        working.twists[: len(state.twists)] = state.twists
        return working

    def _flows(self, backdrop: Backdrop, xyz: np.ndarray, pair: tuple[Shots, Shots]) -> dict[int, np.ndarray]:
        with self.clock.stage("flow"):
            views = choose_key_cameras(backdrop, xyz, self.design.key_cameras)
            return {view: glance_flow(self.method.flow, *(shots.pictures[view] for shots in pair)) for view in views}

    def _masks(
        self, flows: dict[int, np.ndarray], pair: tuple[Shots, Shots], values: np.ndarray
    ) -> dict[int, np.ndarray]:
        masks = confidence.flow_masks(flows, pair, self.design.flow_threshold)
        if not self.design.consistent_masks:
            return masks
        if self.method.segmenter:
            return confidence.segmented(masks, pair[0], self.method.segmenter)
        return confidence.fused(masks, self.studio, values) if len(values) else masks

    def _backdrop_without(self, hidden: np.ndarray) -> Backdrop:
        if not np.array_equal(hidden, self._backdrop.hidden):
            with self.clock.stage("backdrop"):
                self._backdrop = Backdrop(self.studio, self._values, hidden, self.first)
        return self._backdrop

    def _changes(self, backdrop: Backdrop, shots: Shots) -> list[np.ndarray]:
        changes = backdrop.changes(shots)
        return changes if self.design.confidence else [np.ones_like(change) for change in changes]

    def _budget(self, changes: list[np.ndarray]) -> int:
        if not self.design.confidence:
            return len(self._values)
        pixels = GLANCE**2 * np.mean([np.count_nonzero(change) for change in changes])
        return int(min(max(self.plan.density * pixels, LEAST_BUDGET), self.plan.max_live))

    def _pixel(self, values: np.ndarray) -> float:
        """A pixel's typical width among these splats, or with none among the model's."""
        return self.studio.pixel_angle * (self.studio.distance(values[:, moving.MEANS]) or self.studio.typical_distance)

    def _random(self, number: int) -> np.random.Generator:
        return np.random.default_rng([self.plan.seed % 2**64, number])


def _adding(state: State, hidden: np.ndarray, values: np.ndarray) -> Change:
    """The change that only hides splats, and adds `values` in new parts."""
    order, parts = grouped(values)
    rows, kept = whole_rows(values[order], state.steps), np.ones(len(state.rows), bool)
    return Change(hidden, kept, 0 * state.twists, 0 * state.rows, rows, parts + len(state.twists))


def _split(values: np.ndarray, pull: np.ndarray, budget: int) -> np.ndarray:
    """The splats, of which those that are pulled hardest have split within the budget, and then the new halves."""
    count = int(min(SPLITS * budget, max(0, budget - len(values)), np.count_nonzero(pull)))
    parents, values = np.argsort(-pull, kind="stable")[:count], values.copy()
    first, second = split(torch.from_numpy(values[parents]))
    values[parents] = first.numpy()
    return np.concatenate([values, second.numpy()])
