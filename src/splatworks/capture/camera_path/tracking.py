"""Following corners from frame to frame, evenly spread over the picture.

Lucas-Kanade flow carries each feature to the next frame, and its own patch then corrects it. A feature may go unseen
for a few frames, so that a blurred one does not end all tracks.
"""

import json
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from splatworks.capture.camera_path.patches import RADIUS, Patches, likeness
from splatworks.capture.camera_path.trust import Jury

State = dict[str, np.ndarray]

LEAST_FEATURES = 10
_CELLS = 600  # each is given a feature if it has a corner
_LEAST_CELL = 9  # pixels
_LEAST_CORNER = 2e-5  # as OpenCV measures the smaller eigenvalue
_FIRM_CORNER = 2e-4  # weaker ones are often noise, or slide along an edge
_ALIKE = 0.8  # correlation of a patch with a sharp frame
_SAME = 0.95  # likewise, beyond doubt
_MISSES = 3
_SCOUTS = 48  # features that give the rough motion, drawn by their votes
_STILL = 0.05  # pixels that features move by in a frame that repeats the one before
_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.05)


@dataclass(frozen=True, eq=False)
class LumaFrame:
    """A frame: its index, seconds, luma (H, W) uint8, and where (H, W) it may be tracked."""

    index: int
    time: float
    luma: np.ndarray
    usable: np.ndarray | None = None

    @cached_property
    def smooth(self) -> np.ndarray:
        return cv2.GaussianBlur(self.luma.astype(np.float32), (5, 5), 0.7)

    @cached_property
    def sharpness(self) -> float:
        """Fine detail over contrast. Shake blurs along one direction, so the weaker direction tells."""
        bends = min(cv2.norm(cv2.Sobel(self.luma, cv2.CV_16S, dx, 2 - dx)) for dx in (0, 2))
        return bends / self.luma.size**0.5 / (float(cv2.meanStdDev(self.luma)[1][0, 0]) + 1)

    @cached_property
    def allowed(self) -> np.ndarray:
        """(H, W) bool: where a whole patch is usable."""
        usable = np.ones_like(self.luma) if self.usable is None else self.usable.astype(np.uint8)
        square = np.ones((2 * RADIUS + 1,) * 2, np.uint8)
        return cv2.erode(usable, square, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)).view(bool)

    @cached_property
    def landmarks(self) -> tuple[np.ndarray, np.ndarray | None]:
        """ORB features: places (M, 2) and descriptors."""
        orb = cv2.ORB.create(700, nlevels=3, edgeThreshold=16, fastThreshold=10)
        keys, descriptors = orb.detectAndCompute(cv2.equalizeHist(self.luma), self.allowed.view(np.uint8))
        return np.array([key.pt for key in keys], np.float32), descriptors

    def allows(self, xy: np.ndarray) -> np.ndarray:
        x, y = np.nan_to_num(xy).clip(0, np.subtract(self.luma.shape[::-1], 1)).round().astype(int).T
        return self.allowed[y, x]


@dataclass(frozen=True, eq=False)
class Features:
    """What one frame shows: tracks `ids` (M,) at pixels `xy` (M, 2), and the `trust` (M,) that each is background."""

    index: int
    time: float
    ids: np.ndarray
    xy: np.ndarray
    trust: np.ndarray
    firmness: np.ndarray  # (M,) as in `Jury`
    sharpness: float


@dataclass(frozen=True, eq=False)
class Match:
    """Where the tracker's live `slots` (M,) lie in a new picture, and which of them were `seen` there."""

    picture: LumaFrame
    slots: np.ndarray
    xy: np.ndarray
    shapes: np.ndarray
    seen: np.ndarray
    share: float  # of the features in the last picture that are seen again
    repeats: bool


class Tracker:
    """Features that start in `picture`. Places are in OpenCV's coordinates, with pixel centres at whole numbers."""

    def __init__(self, picture: LumaFrame, seed: int) -> None:
        self.picture, self.usual_sharpness = picture, picture.sharpness
        self._size = np.array(picture.luma.shape[::-1])
        self._cell = max(_LEAST_CELL, round((picture.luma.size / _CELLS) ** 0.5))
        self._patches = Patches(_CELLS)
        self._ids = np.full(_CELLS, -1)
        self._xy = np.zeros((_CELLS, 2), np.float32)
        self._misses = np.zeros(_CELLS)
        self._jury = Jury(_CELLS, self._size, np.random.default_rng(seed % 2**64))
        self._shift = np.zeros(2, np.float32)  # half of the last frame's motion, as a guess at the next
        self._born = self._since_search = self._after_search = 0
        self._search()

    def features(self) -> Features:
        """Those of the latest picture."""
        slots, picture = np.flatnonzero((self._ids >= 0) & (self._misses == 0)), self.picture
        xy, trust, firmness = self._xy[slots] + 0.5, self._jury.trust(slots), self._jury.firmness[slots]
        return Features(picture.index, picture.time, self._ids[slots], xy, trust, firmness, picture.sharpness)

    def state(self) -> State:
        """A copy of all that `restore` needs."""
        numbers = self.usual_sharpness, self._born, self._since_search, self._after_search
        text = json.dumps([*numbers, self._jury.random.bit_generator.state])
        return {name: array.copy() for name, array in self._arrays().items()} | {"tracker": np.array(text)}

    def restore(self, state: State) -> None:
        """Go on as the tracker did that was at the same picture."""
        *numbers, self._jury.random.bit_generator.state = json.loads(str(state["tracker"]))
        self.usual_sharpness, self._born, self._since_search, self._after_search = numbers
        for name, array in self._arrays().items():
            array[:] = state[name]

    def _arrays(self) -> State:
        patches, jury = self._patches, self._jury
        arrays = self._ids, self._xy, self._misses, self._shift, patches.shapes, patches.patches, patches.solvers
        return {f"tracker_{i}": array for i, array in enumerate((*arrays, jury.ages, jury.stray, jury.firmness))}

    def match(self, picture: LumaFrame) -> Match | None:
        """Look for the features in another picture, without moving on to it."""
        slots = np.flatnonzero(self._ids >= 0)
        if len(slots) < LEAST_FEATURES:
            return None
        motion = self._rough_motion(picture, slots)
        match = self._follow(picture, slots, motion, relit=False)
        # A flash, a jolt, or frames lost in between.
        if match.share < 0.5 and (found := _motion_by_landmarks(self.picture, picture)) is not None:
            again = self._follow(picture, slots, found, relit=True)
            if again.share > match.share:
                match, motion = again, found
        if match.share < 0.5 and picture.sharpness < 0.8 * self.usual_sharpness:
            match = max(match, self._follow_blurred(picture, slots, motion), key=lambda one: one.share)
        return match if match.share >= 0.12 and match.seen.sum() >= LEAST_FEATURES else None

    def advance(self, match: Match) -> None:
        """Move on to a matched picture."""
        slots, seen, picture = match.slots, match.seen, match.picture
        stepped = seen & (self._misses[slots] == 0)
        self._jury.judge(slots[stepped], self._xy[slots[stepped]], match.xy[stepped])
        self._shift = np.median(match.xy[seen] - self._xy[slots[seen]], axis=0) / 2
        blurred = picture.sharpness < 0.6 * self.usual_sharpness
        self.usual_sharpness += 0.15 * (picture.sharpness - self.usual_sharpness)
        self.picture, self._xy[slots], self._patches.shapes[slots] = picture, match.xy, match.shapes
        self._misses[slots] = np.where(seen, 0, self._misses[slots] + (0.4 if blurred else 1))
        self._ids[slots[(self._misses[slots] >= _MISSES) | ~picture.allows(match.xy)]] = -1
        if not blurred:
            stretch = (match.shapes**2).sum((1, 2)) / 2
            outgrown = seen & ((stretch > 1.7) | (np.linalg.det(match.shapes) < 0.65))
            self._patches.take(picture.smooth, slots[outgrown], match.xy[outgrown])
        self._since_search += 1
        is_due = self._since_search >= 5 or seen.sum() < 0.85 * self._after_search
        if (is_due and not blurred) or seen.sum() < 0.4 * self._after_search:
            self._search()

    def _rough_motion(self, picture: LumaFrame, slots: np.ndarray) -> np.ndarray:
        """A similarity (2, 3) from the last picture to this one, by a few trusted features."""
        stray = self._jury.stray[slots]
        slots = slots[stray <= max(1, np.sort(stray)[LEAST_FEATURES - 1])]
        votes = np.cumsum(self._jury.votes(slots, self._xy[slots]))
        before = self._xy[slots[np.searchsorted(votes, (np.arange(_SCOUTS) + 0.5) / _SCOUTS * votes[-1])]]
        after = _flow(self.picture.luma, picture.luma, before, before + self._shift, window=21, levels=4)
        motion = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=3, maxIters=100)[0]
        return motion if _is_plausible(motion) else np.eye(2, 3)

    def _follow(self, picture: LumaFrame, slots: np.ndarray, motion: np.ndarray, *, relit: bool) -> Match:
        before, linear = self._xy[slots], motion[:, :2].astype(np.float32)
        guess = before @ linear.T + motion[:, 2].astype(np.float32)
        if relit:
            old = cv2.warpAffine(self.picture.luma, motion, self._size.tolist(), borderMode=cv2.BORDER_REPLICATE)
            flowed = _flow(_levelled(old), _levelled(picture.luma), guess, guess, window=15, levels=2)
        else:
            flowed = _flow(self.picture.luma, picture.luma, before, guess, window=13, levels=2)
        carried = linear @ self._patches.shapes[slots]
        xy, shapes, alike = self._patches.align(picture.smooth, slots, flowed, carried)
        inside, recent = picture.allows(guess), self._misses[slots] == 0
        # Blur and noise lower every correlation, and an occlusion only some.
        usual = np.median(alike[inside]) if inside.any() else 1.0
        seen = alike > np.clip(1 - 3 * (1 - usual), 0.65, _ALIKE)
        seen &= picture.allows(xy) & (np.abs(xy - flowed).max(1) < 2)
        unmistakable = (alike > _SAME) & (self._jury.firmness[slots] > 0.5)  # a mark on a plain wall has no company
        seen &= unmistakable | _move_together(before, xy - guess, seen, 3 * self._cell)
        moved = np.linalg.norm(xy - before, axis=1)[seen & recent]
        share = len(moved) / max(1, recent.sum())
        repeats = share > 0.9 and np.quantile(moved, 0.75) < _STILL and np.abs(motion[:, 2]).max() < 1
        xy, shapes = np.where(seen[:, None], xy, guess), np.where(seen[:, None, None], shapes, carried)
        return Match(picture, slots, xy, shapes, seen, share, bool(repeats))

    def _follow_blurred(self, picture: LumaFrame, slots: np.ndarray, motion: np.ndarray) -> Match:
        """Go by coarse shapes alone, for a frame in which the patches are smeared."""
        before, linear = self._xy[slots], motion[:, :2].astype(np.float32)
        guess = before @ linear.T + motion[:, 2].astype(np.float32)
        old = cv2.warpAffine(self.picture.luma, motion, self._size.tolist(), borderMode=cv2.BORDER_REPLICATE)
        old, new = (cv2.blur(cv2.pyrDown(luma), (3, 3)) for luma in (old, picture.luma))
        xy = 2 * _flow(old, new, guess / 2, guess / 2, window=21, levels=2)
        back = 2 * _flow(new, old, xy / 2, xy / 2, window=21, levels=2)
        seen = (np.abs(back - guess).max(1) < 0.5) & (likeness(old, guess / 2, new, xy / 2) > 0.85) & picture.allows(xy)
        share = float(seen[self._misses[slots] == 0].mean()) if seen.any() else 0.0
        xy = np.where(seen[:, None], xy, guess)
        return Match(picture, slots, xy, linear @ self._patches.shapes[slots], seen, share if share > 0.3 else 0, False)

    def _search(self) -> None:
        """Thin out features that have crowded together, and give every empty cell its best corner."""
        cell, (height, width) = self._cell, self.picture.luma.shape
        live = np.flatnonzero(self._ids >= 0)
        live = live[np.argsort(self._ids[live])]
        crowd = (self._xy[live] // (0.6 * cell)).astype(int) @ (1, width)
        self._ids[np.delete(live, np.unique(crowd, return_index=True)[1])] = -1

        taken = np.zeros((height, width), np.uint8)
        x, y = self._xy[self._ids >= 0].round().astype(int).T
        taken[y, x] = 1
        crowded = cv2.dilate(taken, np.ones((2 * round(0.6 * cell) + 1,) * 2, np.uint8))
        corners = cv2.cornerMinEigenVal(self.picture.smooth / 255, 5)
        is_peak = corners >= cv2.dilate(corners, np.ones((7, 7), np.uint8))
        y, x = np.nonzero(is_peak & (corners > _LEAST_CORNER) & (crowded == 0) & self.picture.allowed)
        order = np.argsort(-corners[y, x], kind="stable")
        best = order[np.sort(np.unique((y // cell * width + x // cell)[order], return_index=True)[1])]
        slots = np.flatnonzero(self._ids < 0)[: len(best)]
        self._xy[slots] = np.stack([x, y], 1)[best[: len(slots)]]
        self._jury.firmness[slots] = 1 / (1 + _FIRM_CORNER / corners[y, x][best[: len(slots)]])
        self._ids[slots] = self._born + np.arange(len(slots))
        self._jury.ages[slots] = self._jury.stray[slots] = self._misses[slots] = 0
        self._patches.take(self.picture.smooth, slots, self._xy[slots])
        self._born += len(slots)
        self._since_search, self._after_search = 0, int(((self._ids >= 0) & (self._misses == 0)).sum())


def _flow(
    old: np.ndarray, new: np.ndarray, xy: np.ndarray, guess: np.ndarray, *, window: int, levels: int
) -> np.ndarray:
    flowed, found, _ = cv2.calcOpticalFlowPyrLK(
        old, new, xy, guess.copy(), winSize=(window, window), maxLevel=levels, criteria=_STOP,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_LK_GET_MIN_EIGENVALS, minEigThreshold=1e-6,
    )  # fmt: skip
    return np.where(found.reshape(-1, 1), flowed.reshape(-1, 2), guess)


def _levelled(luma: np.ndarray) -> np.ndarray:
    """The picture with the same brightness and contrast everywhere."""
    detail = luma - cv2.blur(luma.astype(np.float32), (31, 31))
    return (128 + 30 * detail / (cv2.blur(np.abs(detail), (31, 31)) + 1)).clip(0, 255).astype(np.uint8)


def _move_together(xy: np.ndarray, flow: np.ndarray, seen: np.ndarray, reach: float) -> np.ndarray:
    """Which features have company: patches that merely look alike scatter, and true matches do not."""
    together = seen & (np.abs(flow).max(1) < 1.5)
    doubtful = np.flatnonzero(seen & ~together)
    places, flows = xy @ (1, 1j), flow @ (1, 1j)
    near = np.abs(places[doubtful, None] - places[seen]) < reach
    alike = np.abs(flows[doubtful, None] - flows[seen]) < 1 + 0.2 * np.abs(flows[doubtful, None])
    together[doubtful] = (near & alike).sum(1) >= 3
    return together


def _motion_by_landmarks(old: LumaFrame, new: LumaFrame) -> np.ndarray | None:
    """A similarity (2, 3) between pictures that may be far apart, or None if they have nothing in common."""
    (before, old_codes), (after, new_codes) = old.landmarks, new.landmarks
    if old_codes is None or new_codes is None or min(len(before), len(after)) < LEAST_FEATURES:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(old_codes, new_codes)
    if len(matches) < LEAST_FEATURES:
        return None
    a, b = np.array([(match.queryIdx, match.trainIdx) for match in matches]).T
    motion, inliers = cv2.estimateAffinePartial2D(before[a], after[b], ransacReprojThreshold=5)
    return motion if _is_plausible(motion) and inliers.sum() >= LEAST_FEATURES else None


def _is_plausible(motion: np.ndarray | None) -> bool:
    return motion is not None and 0.7 < motion[0, 0] < 1.4 and abs(motion[0, 1]) < 0.6
