"""From one time step's pictures to its packet. All that the encoder carries over is the decoded state."""

from dataclasses import dataclass

import numpy as np

from splatworks.formats.gsv.packets import Kind, Packet
from splatworks.formats.gsv.payloads import pack_change
from splatworks.geometry import moving
from splatworks.geometry.moving import CONFIDENCE, FIELDS, Change, FirstModel, State
from splatworks.jobs.stream import confidence
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.confidence import Segmenter
from splatworks.jobs.stream.design import StreamDesign
from splatworks.jobs.stream.flow import FlowEstimator, choose_key_cameras, glance_flow
from splatworks.jobs.stream.parts import grouped
from splatworks.jobs.stream.plan import Plan
from splatworks.jobs.stream.quantising import is_sound, steps_for, whole_rows
from splatworks.jobs.stream.seeking import live_splats
from splatworks.jobs.stream.studio import Shots, Studio, grown
from splatworks.jobs.stream.tracking import Tracking
from splatworks.jobs.stream.waking import Waking
from splatworks.runs.costs import Stopwatch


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
        backdrop = self._backdrop_without(np.zeros(len(self._values), bool), ahead)
        share = waking.changing(backdrop, backdrop.changes(ahead))
        likely = waking.whole_things(share > 0.8)
        flows = self._flows(backdrop, waking.means[likely] if likely.any() else waking.means, pair)
        masks = self._masks(flows, pair, self._values[:, :FIELDS])
        in_masks = waking.in_masks(backdrop, masks)
        moves = waking.whole_things(in_masks & (share > 0.5), likely)
        return waking.whole_things(moves, waking.spread(moves, (in_masks & (share > 0.2)) | (share > 0.5)))

    def seek_point(self, number: int, shots: Shots) -> tuple[Packet, State]:
        """The packet, and the state that it decodes to."""
        backdrop = self._backdrop_without((self.model.rows[:, CONFIDENCE] > 0) | (not self.design.confidence), shots)
        with self.clock.stage("masks"):
            hidden = self._waking.since(backdrop, shots, {})
        backdrop = self._backdrop_without(hidden, shots)
        with self.clock.stage("seek_points"):
            values = live_splats(backdrop, shots, self._values[hidden, :FIELDS], self.plan, number)
            values = values[is_sound(values)]
            state = State.at_seek_point(self.model, steps_for(self.studio.pixel_among(values[:, moving.MEANS]), 1.0))
            change = _adding(state, hidden, values, backdrop.light)
        return Packet(Kind.SEEK_POINT, number, pack_change(state, change, seek_point=True)), state.after(change)

    def change(self, number: int, state: State, pair: tuple[Shots, Shots], with_masks: bool) -> tuple[Packet, State]:
        """`state` and the first of the pair are those of the frame before."""
        backdrop, working, flows, masks = self._backdrop_without(state.hidden, pair[1]), state, {}, None
        with_masks &= self.design.confidence
        if with_masks or (self.design.flow and len(state.rows)):
            xyz = state.values()[:, moving.MEANS] if len(state.rows) else self._waking.means
            flows = self._flows(backdrop, xyz, pair)
        if with_masks:
            with self.clock.stage("masks"):
                masks = self._masks(flows, pair, state.values())
                working = self._woken(backdrop, state, pair[1], masks)
            backdrop = backdrop if working is state else self._backdrop_without(working.hidden, pair[1])
        tracking = Tracking(backdrop, working, pair, self.plan, self.design, number)
        if len(working.rows):
            with self.clock.stage("flow"):
                tracking.follow_flow(flows, masks)
            with self.clock.stage("offset"):
                tracking.add_offset()
        with self.clock.stage("residuals"):
            tracking.grow()
            change = tracking.change_from(state)
        return Packet(Kind.CHANGE, number, pack_change(state, change, seek_point=False)), state.after(change)

    def _woken(self, backdrop: Backdrop, state: State, shots: Shots, masks: dict[int, np.ndarray]) -> State:
        """The state with the static splats that have begun to move, as live ones in new parts."""
        studio, table = self.studio, self.studio.pack(state.values())
        blocked = [grown(studio.cover(view, table, len(state.rows)) > 0.5, 1) for view in range(len(studio))]
        woken = self._waking.since(backdrop, shots, masks, blocked) & ~state.hidden
        if not woken.any():
            return state
        values = self._values[woken, :FIELDS]
        working = state.after(_adding(state, woken, values[is_sound(values)], backdrop.light))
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

    def _backdrop_without(self, hidden: np.ndarray, shots: Shots) -> Backdrop:
        """In the light of these pictures."""
        if not np.array_equal(hidden, self._backdrop.hidden):
            with self.clock.stage("backdrop"):
                self._backdrop = Backdrop(self.studio, self._values, hidden, self.first)
        with self.clock.stage("backdrop"):
            return self._backdrop.in_light_of(shots) if self.design.light else self._backdrop


def _adding(state: State, hidden: np.ndarray, values: np.ndarray, light: np.ndarray) -> Change:
    """The change that only hides splats, and adds `values` in new parts."""
    order, parts = grouped(values)
    rows, kept = whole_rows(values[order], state.steps), np.ones(len(state.rows), bool)
    return Change(hidden, kept, 0 * state.twists, 0 * state.rows, rows, parts + len(state.twists), light)
