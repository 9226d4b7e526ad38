"""What is inside packets: the first-frame model, and the change that leads to a frame."""

import struct
from dataclasses import astuple

import numpy as np

from splatworks.formats.gsv.lists import ListReader, Lists, ListWriter
from splatworks.formats.limits import MAX_SPLATS
from splatworks.formats.reading import Damaged
from splatworks.geometry import moving
from splatworks.geometry.light import MAX_FACTOR
from splatworks.geometry.moving import COLUMNS, CONFIDENCE, FIELDS, MAX_VALUE, SURE, Change, FirstModel, State, Steps
from splatworks.geometry.splats import SH_COUNTS

_MODEL = struct.Struct("<3ddIHH")  # origin, near, splats, harmonics, cameras
_STEPS = struct.Struct("<5f")
_ADDED = struct.Struct("<I")
# A splat's context, by how many of its residuals so far were not 0. The last is for splats that have none to code.
_BUSY = np.array([0, 1, 1, 2, 2, *[3] * FIELDS, 4], np.uint8)


def pack_model(model: FirstModel) -> bytes:
    count, columns = model.rows.shape
    _code_rows(lists := ListWriter(), model.rows)
    head = _MODEL.pack(*model.origin, model.near, count, (columns - COLUMNS) // 3 + 1, len(model.tints))
    tints = model.tints.astype("<f4").tobytes()
    return (head + _STEPS.pack(*astuple(model.steps)) + tints + lists.to_bytes()).ljust(count, b"\0")


def unpack_model(payload: bytes) -> FirstModel:
    *origin, near, count, harmonics, cameras = _MODEL.unpack_from(payload.ljust(_MODEL.size))
    start = _MODEL.size + _STEPS.size
    end = start + 48 * cameras
    if harmonics not in SH_COUNTS or not count or max(count, end) > len(payload):
        raise Damaged("it states impossible sizes")
    _check_count(count)
    tints = np.frombuffer(payload[start:end], "<f4").reshape(cameras, 3, 4).astype(np.float32)
    if not (np.isfinite([*origin, near]).all() and near > 0 and np.isfinite(tints).all()):
        raise Damaged("it holds impossible numbers")
    rows = _code_rows(ListReader(payload[end:]), np.zeros((count, COLUMNS + 3 * harmonics - 3), np.int8))
    return FirstModel(_checked(rows), _steps(payload[_MODEL.size :]), np.array(origin), near, tints)


def pack_change(state: State, change: Change, *, seek_point: bool) -> bytes:
    """`state` is the frame before, or what a segment starts from."""
    _code_change(lists := ListWriter(), state, change)
    head = _STEPS.pack(*astuple(state.steps)) * seek_point + _ADDED.pack(len(change.added))
    return (head + lists.to_bytes()).ljust(len(change.added), b"\0")


def next_state(model: FirstModel, state: State | None, payload: bytes) -> State:
    """The frame that a payload leads to from `state`, which is None at a seek point."""
    start = _STEPS.size * (state is None)
    state = state or State.at_seek_point(model, _steps(payload))
    (added,) = _ADDED.unpack_from(payload.ljust(start + _ADDED.size), start)
    if added > len(payload):
        raise Damaged("it states impossible sizes")
    _check_count(len(model.rows) + len(state.rows) + added)
    live = np.zeros(state.rows.shape, np.int8)
    new = np.zeros((added, COLUMNS), np.int8)
    blank = Change(state.hidden, np.ones(len(live), bool), state.twists, live, new, new[:, 0], state.light)
    state = state.after(_code_change(ListReader(payload[start + _ADDED.size :]), state, blank))
    _checked(state.rows, MAX_VALUE << moving.FINE_BITS)
    return state


def _check_count(splats: int) -> None:
    if splats > MAX_SPLATS:
        raise Damaged(f"it has {splats:,} splats, and the limit is {MAX_SPLATS:,}")


def _steps(data: bytes) -> Steps:
    values = _STEPS.unpack_from(data.ljust(_STEPS.size, b"\0"))
    if not all(0 < value < 1e28 for value in values):
        raise Damaged("a step is impossible")
    return Steps(*values)


def _checked(rows: np.ndarray, limit: int = MAX_VALUE) -> np.ndarray:
    confidence = rows[:, CONFIDENCE]
    if len(rows) and (max(rows.max(), -rows.min()) > limit or confidence.min() < 0 or confidence.max() > SURE):
        raise Damaged("a splat is out of range")
    return rows


def _code_differences(lists: Lists, numbers: np.ndarray) -> np.ndarray:
    differences = numbers.copy()  # several times faster than np.diff on short lists
    differences[1:] -= numbers[:-1]
    return lists.code(differences).cumsum()


def _code_rows(lists: Lists, rows: np.ndarray) -> np.ndarray:
    """Whole splats. Neighbours in the list lie close together and look alike, and so do the channels of a colour."""
    coded = np.empty(rows.shape[::-1], np.int64)
    for column, numbers in enumerate(rows.T):
        is_color = column >= moving.COLOR.start and column != CONFIDENCE
        is_red = column == moving.COLOR.start or (column >= COLUMNS and column % 3 == 0)
        guess = coded[column - 1] if is_color and not is_red else 0
        follows = column < moving.MEANS.stop or moving.COLOR.start <= column < COLUMNS
        coded[column] = guess + (_code_differences(lists, numbers - guess) if follows else lists.code(numbers - guess))
    return np.ascontiguousarray(coded.T)


def _code_set(lists: Lists, members: np.ndarray) -> np.ndarray:
    """A mask (N,), by the gaps between the places where it holds."""
    places = np.flatnonzero(members)
    count = int(lists.code(np.array([len(places)]))[0])
    if not 0 <= count <= len(members):
        raise Damaged("a set is too large")
    gaps = lists.code(np.resize(np.diff(places, prepend=-1) - 1, count))
    places, members = (gaps + 1).cumsum() - 1, np.zeros(len(members), bool)
    if count and (gaps.min() < 0 or places[-1] >= len(members)):
        raise Damaged("a set is out of range")
    members[places] = True
    return members


def _code_change(lists: Lists, state: State, change: Change) -> Change:
    hidden, kept = _code_set(lists, change.hidden), ~_code_set(lists, ~change.kept)
    twists = np.column_stack([_code_differences(lists, column) for column in change.twists.T])
    if (np.abs(twists) > np.repeat([moving.MAX_SHIFT, moving.MAX_TURN], 3)).any():
        raise Damaged("a part moves too far")
    residuals = _code_residuals(lists, state.rows[kept, CONFIDENCE], change.residuals[: kept.sum()])
    parts = _code_differences(lists, change.added_parts)
    if len(parts) and (np.diff(parts, prepend=0).min() < 0 or parts[-1] >= len(twists) + len(parts)):
        raise Damaged("a part is out of range")
    added, light = _code_rows(lists, change.added), lists.code(change.light)
    if np.abs(light).max() > MAX_FACTOR:
        raise Damaged("its light is out of range")
    return Change(hidden, kept, twists, residuals, added, parts, light)


def _code_residuals(lists: Lists, confidence: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Column by column, and only for splats that move. One that has changed already is likely to change more."""
    coded = np.zeros(residuals.shape[::-1], np.int64)
    coded[CONFIDENCE] = _code_differences(lists, residuals[:, CONFIDENCE])
    changes = np.where(confidence + coded[CONFIDENCE] > 0, 0, len(_BUSY) - 1).astype(np.uint8)
    for column, numbers in zip(coded[:FIELDS], residuals.T[:FIELDS], strict=True):
        contexts = _BUSY.take(changes)
        for context in range(_BUSY[-1]):
            members = (contexts == context).nonzero()[0]
            column[members] = lists.code(numbers[members])
        changes += column != 0
    return coded.T
