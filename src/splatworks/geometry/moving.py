"""A moving scene as whole numbers, and the rule that takes it from one frame to the next.

A frame is the first-frame model, less the splats that are *hidden*, plus the *live* splats. Live splats come in
*parts*: runs of neighbours in their list that share a rigid motion. All of this is integer arithmetic, so an encoder
and every decoder hold exactly the same scene.
"""

from dataclasses import dataclass

import numpy as np

from splatworks.geometry.light import TERMS, LightField

# A row's columns. The first FIELDS are those of a kernel table, in steps. The first-frame model's rows go on with the
# higher harmonics.
MEANS, WXYZ, LOG_SCALES, OPACITY, COLOR = slice(0, 3), slice(3, 7), slice(7, 10), 10, slice(11, 14)
FIELDS, CONFIDENCE, COLUMNS = 14, 14, 15
SURE = 7  # the confidence of a splat that certainly moves; with 0 it keeps still
SHIFT_BITS, TURN_BITS = 1, 8  # a part's shift counts in half steps, and its turn in 1/256 radians
FINE_BITS = 3  # live splats count in eighths of a step, so that rounding a twist leaves little to correct
MAX_SHIFT, MAX_TURN = 2**24, 2**TURN_BITS
MAX_VALUE = 2**28  # of any number in a row, in steps
_FINE = np.array([1 << FINE_BITS] * FIELDS + [1])


@dataclass(frozen=True)
class Steps:
    """What one unit of a row is worth: in world units for `position`, and else in the encodings of `Splats`."""

    position: float
    rotation: float
    log_scale: float
    opacity_logit: float
    color: float

    @property
    def fields(self) -> np.ndarray:
        """(FIELDS,) float32."""
        return np.repeat(np.array(list(vars(self).values()), np.float32), (3, 4, 3, 1, 3))

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Values (N, FIELDS) in whole steps."""
        return np.clip(np.rint(values / self.fields), -MAX_VALUE, MAX_VALUE).astype(np.int64)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """(N, FIELDS) float32 from rows."""
        return rows[:, :FIELDS].astype(np.float32) * self.fields


@dataclass(frozen=True, eq=False)
class FirstModel:
    """The first frame's splats, with what holds for the whole stream.

    Attributes:
        rows: (N, COLUMNS + 3 (K - 1)) for K harmonics, which count in steps of colour.
        origin: (3,) float64, the world point that positions count from.
        near: the distance of the near plane, in world units.
        tints: (V, 3, 4) float32, from the scene's colour to each training camera's. Only an encoder needs them.
    """

    rows: np.ndarray
    steps: Steps
    origin: np.ndarray
    near: float
    tints: np.ndarray

    def light_field(self) -> LightField:
        return LightField(self.rows[:, MEANS], self.steps.position)

    def values(self) -> np.ndarray:
        """(N, 11 + 3 K) float32, the fields of a kernel table."""
        higher = self.rows[:, COLUMNS:].astype(np.float32) * np.float32(self.steps.color)
        return np.hstack([self.steps.values(self.rows), higher])


@dataclass(frozen=True, eq=False)
class Change:
    """From one frame to the next.

    Attributes:
        hidden: (N,) bool, the splats of the first-frame model that are hidden from now on, and were not before.
        kept: (L,) bool, the live splats that stay.
        twists: (P, 6), each part's shift and turn.
        residuals: (kept, COLUMNS) in steps, added after the twists. A splat whose confidence becomes 0 has no other.
        added: (A, COLUMNS) in steps, new live splats.
        added_parts: (A,) ascending, their parts. New parts follow the P old ones without a gap.
        light: (TERMS,), the frame's own.
    """

    hidden: np.ndarray
    kept: np.ndarray
    twists: np.ndarray
    residuals: np.ndarray
    added: np.ndarray
    added_parts: np.ndarray
    light: np.ndarray


@dataclass(frozen=True, eq=False)
class State:
    """One frame.

    Attributes:
        hidden: (N,) bool.
        rows: (L, COLUMNS), the live splats, with FINE_BITS more in their fields.
        parts: (L,) ascending, from 0 and without a gap.
        twists: (P, 6), those that led here; 0 for new parts.
        travel: (L, 3), the change of each live splat's position since the frame before; 0 for new ones.
        light: (TERMS,), the factors of the gain on static splats.
    """

    steps: Steps
    hidden: np.ndarray
    rows: np.ndarray
    parts: np.ndarray
    twists: np.ndarray
    travel: np.ndarray
    light: np.ndarray

    @classmethod
    def at_seek_point(cls, model: FirstModel, steps: Steps) -> "State":
        """What a segment starts from: the whole first-frame model, and nothing live."""
        rows, twists, travel = (np.zeros((0, width), np.int64) for width in (COLUMNS, 6, 3))
        hidden, parts, light = np.zeros(len(model.rows), bool), np.zeros(0, np.int64), np.zeros(TERMS, np.int64)
        return cls(steps, hidden, rows, parts, twists, travel, light)

    @property
    def unit(self) -> float:
        """Of positions and `travel`, in world units."""
        return self.steps.position / 2**FINE_BITS

    def values(self, rows: np.ndarray | None = None) -> np.ndarray:
        """(L, FIELDS) float32, of these rows or else the state's own."""
        return self.steps.values(self.rows if rows is None else rows) * np.float32(2**-FINE_BITS)

    def centers(self) -> np.ndarray:
        """(P, 3), each part's mean position rounded down, about which it turns."""
        sizes = np.bincount(self.parts)
        if not len(sizes):
            return np.zeros((0, 3), np.int64)
        return np.add.reduceat(self.rows[:, MEANS], sizes.cumsum() - sizes) // sizes[:, None]

    def twisted(self, twists: np.ndarray) -> np.ndarray:
        """The rows, each moved with its part. Turns are applied to first order."""
        # NumPy is slow along short rows, so this works on columns.
        rows, own, sizes = self.rows.copy(), self.rows[:, : WXYZ.stop].T.copy(), np.bincount(self.parts)
        shift, turn, center = np.hstack([twists, self.centers()]).T.repeat(sizes, 1).reshape(3, 3, -1)
        arms, w, xyz = own[MEANS] - center, own[WXYZ.start], own[WXYZ.start + 1 :]
        own[MEANS] += _shifted((shift << TURN_BITS + FINE_BITS - SHIFT_BITS) + _cross(turn, arms), TURN_BITS)
        own[WXYZ] += _shifted(np.vstack([-(turn * xyz).sum(0), w * turn + _cross(turn, xyz)]), TURN_BITS + 1)
        rows[:, : WXYZ.stop] = own.T
        return rows

    def after(self, change: Change) -> "State":
        kept = np.flatnonzero(change.kept)
        rows = self.twisted(change.twists).take(kept, 0)
        still = np.flatnonzero(rows[:, CONFIDENCE] + change.residuals[:, CONFIDENCE] <= 0)
        rows[still] = self.rows[kept[still]]
        rows += _FINE * change.residuals
        travel = np.pad(rows[:, MEANS] - self.rows[:, MEANS].take(kept, 0), ((0, len(change.added)), (0, 0)))
        parts = np.concatenate([self.parts[kept], change.added_parts])
        order, used = parts.argsort(kind="stable"), np.bincount(parts, minlength=len(change.twists)) > 0
        twists = np.pad(change.twists, ((0, len(used) - len(change.twists)), (0, 0)))[used]
        hidden = self.hidden | change.hidden if change.hidden.any() else self.hidden
        rows, travel = np.concatenate([rows, _FINE * change.added]).take(order, 0), travel.take(order, 0)
        return State(self.steps, hidden, rows, (used.cumsum() - 1)[parts[order]], twists, travel, change.light)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of vectors (3, N)."""
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def _shifted(values: np.ndarray, bits: int) -> np.ndarray:
    """Divided by 2 ** bits, with halves rounded up."""
    return values + (1 << bits - 1) >> bits
