"""From frames to shots: tracks are cut into overlapping stretches, which are solved as they come."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from splatworks.capture.camera_path.adjustment import OPTICS_SPREADS, USUAL_OPTICS, limited
from splatworks.capture.camera_path.chain import join
from splatworks.capture.camera_path.hindsight import in_hindsight
from splatworks.capture.camera_path.journal import Journal, packed, unpacked
from splatworks.capture.camera_path.linking import Link, Step, link_frames
from splatworks.capture.camera_path.scene import Optics
from splatworks.capture.camera_path.stretch import ALL_OPTICS, Solution, Stretch
from splatworks.capture.camera_path.tracking import Features, LumaFrame, State
from splatworks.capture.camera_path.types import Shot
from splatworks.threads import read_ahead

STRETCH, OVERLAP = 150, 30  # frames; the last stretch may be half as long again
_SHORTEST = 8  # frames of a stretch that a weak link cuts off
_REACH = 4  # frames on either side of a link in which its tracks are looked for
_FEW = 8  # trusted tracks
_CALIBRATING = 4  # stretches that decide a shot's lens and readout

Frame = tuple[float, np.ndarray] | tuple[float, np.ndarray, np.ndarray | None]


def follow_camera(
    frames: Iterable[Frame], *, pixel_aspect: float = 1.0, seed: int = 0, journal: Journal | None = None
) -> Iterator[Shot]:
    """Yield each shot of a video when it ends. Together they cover every frame once.

    Args:
        frames: seconds, strictly increasing; luma (H, W) uint8 as stored, at most 640 pixels on its long side; and
            optionally a mask (H, W) of the pixels that may be tracked.
        pixel_aspect: a stored pixel's width over its height.
        journal: keeps each shot until the next is asked for. `frames` then begin at its `start`.
    """
    index, saved = (journal.start, journal.state) if journal else (0, None)
    pictures = (LumaFrame(number, float(frame[0]), *frame[1:]) for number, frame in enumerate(frames, index))
    shot: _Growing | None = None
    if journal and saved:
        shot, index = _Growing.restored(journal.first, pixel_aspect, saved, journal.solutions()), index + 1
    # Decoding, tracking and solving each have a thread.
    for step in chain(read_ahead(link_frames(read_ahead(pictures, 8), seed, saved), STRETCH), [None]):
        if shot and (step is None or step.link is Link.CUT or step.size != shot.optics.size):
            yield shot.finish()
            if journal:
                journal.drop(shot.first)
            shot = None
        if step:
            shot, index = shot or _Growing(index, Optics(step.size, pixel_aspect, USUAL_OPTICS)), index + 1
            shot.add(step)
            if journal and step.bookmark:
                shot.save(journal, step.bookmark)


class _Growing:
    """A shot whose frames are still coming."""

    def __init__(self, first: int, optics: Optics) -> None:
        self.first, self.optics = first, optics
        self._times: list[float] = []
        self._repeats: list[bool] = []
        self._features: list[Features] = []
        self._waiting: list[Stretch] = []  # for the optics to be settled
        self._calibrated = self._overlap = 0  # frames
        self._solutions: list[Solution] = []

    def add(self, step: Step) -> None:
        self._times.append(step.time)
        self._repeats.append(step.link is Link.REPEAT)
        if step.link is Link.RESTART:
            self._close_all()
        if step.features:
            self._features.append(step.features)
        if len(self._features) >= 1.5 * STRETCH:
            self._close(STRETCH, OVERLAP)

    def save(self, journal: Journal, bookmark: State) -> None:
        """Unless the optics are not settled yet, which takes the first few stretches."""
        if self._solutions and not self._waiting:
            optics, counts = self.optics, (self._calibrated, self._overlap, *self.optics.size)
            own = {"times": self._times, "repeats": self._repeats, "counts": counts}
            state = {name: np.array(values) for name, values in own.items()} | packed(self._features) | bookmark
            journal.save(self.first, state | {"optics": np.append(optics.values, optics.interval)}, self._solutions)

    @classmethod
    def restored(cls, first: int, pixel_aspect: float, state: State, solutions: list[Solution]) -> "_Growing":
        calibrated, overlap, width, height = state["counts"].tolist()
        shot = cls(first, Optics((width, height), pixel_aspect, state["optics"][:-1], float(state["optics"][-1])))
        shot._times, shot._repeats = state["times"].tolist(), state["repeats"].tolist()
        shot._features, shot._solutions = unpacked(Features, state), solutions
        shot._calibrated, shot._overlap = calibrated, overlap
        return shot

    def finish(self) -> Shot:
        self._close_all()
        self._solve()
        return join(self.first, np.array(self._times), np.array(self._repeats), self._solutions, self.optics)

    def _close_all(self) -> None:
        while self._features:
            self._close(len(self._features), 0)

    def _close(self, length: int, overlap: int) -> None:
        """Make a stretch of the oldest frames, or of those up to a weak link, and keep `overlap` for the next."""
        if not self._overlap:
            self._features = in_hindsight(self._features, self.optics.size)
        if weak := _weak_link(self._features[: length + _SHORTEST], max(self._overlap, _SHORTEST)):
            length, overlap = weak + 1, 1
        self._overlap = overlap
        if not self._calibrated and len(self._times) > 1:
            self.optics = replace(self.optics, interval=float(np.median(np.diff(self._times))))
        is_calibrating = not self._solutions
        self._waiting.append(Stretch(self._features[:length], self.optics, ALL_OPTICS if is_calibrating else ()))
        del self._features[: length - overlap]
        if is_calibrating:
            self.optics = replace(self.optics, values=_agreed(self._waiting))
            self._calibrated += length
        if self._calibrated >= _CALIBRATING * STRETCH:
            self._solve()

    def _solve(self) -> None:
        self._solutions += [stretch.solve(self.optics) for stretch in self._waiting]
        self._waiting = []


def _weak_link(features: list[Features], earliest: int) -> int | None:
    """The first frame that few trusted tracks cross. What lies beyond is better solved afresh than grown from them."""
    if len(features) <= earliest + _SHORTEST:
        return None
    strengths = np.full(len(features), np.nan)
    for frame in range(_REACH, len(features) - _REACH):
        # The best of several frames, since one that is blurred loses tracks only for itself.
        before = np.concatenate([one.ids for one in features[frame - _REACH : frame - 1]])
        strengths[frame] = max(one.trust @ np.isin(one.ids, before) for one in features[frame + 2 : frame + _REACH + 1])
    candidates = strengths[earliest:-_SHORTEST]
    weak = np.flatnonzero(candidates < min(_FEW, 0.12 * np.nanquantile(strengths, 0.75)))
    return earliest + int(weak[0] + np.argmin(candidates[weak[0] :][:_SHORTEST])) if len(weak) else None


def _agreed(stretches: list[Stretch]) -> np.ndarray:
    """The optics' values that all stretches together support, each by how much it knows."""
    prior = np.diag(OPTICS_SPREADS**-2)
    fits = [stretch.fit for stretch in stretches if stretch.fit.information.any()]
    pull = sum(((fit.information + prior) @ (fit.scene.optics.values - USUAL_OPTICS) for fit in fits), np.zeros(6))
    return limited(USUAL_OPTICS + np.linalg.solve(sum((fit.information for fit in fits), prior), pull))
