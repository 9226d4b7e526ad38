"""What thumbnails tell before any features are found: whether anything turns, and which photos look alike."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from splatworks.capture.picture_files import UnreadablePicture, decode
from splatworks.capture.turntable.refusal import CAMERA_MOVES, nothing_turns

_SIDE, _CELL = 128, 8
_PLAIN = 0.03  # contrast of detail, below which a cell is blank
_COMPARED = 200  # photos that every other one is compared with, at most
_RIM = np.pad(np.zeros((_SIDE // _CELL - 4,) * 2, bool), 2, constant_values=True)


def thumbnail(path: Path, upright: bool = True) -> np.ndarray | None:
    """The picture's detail (128, 128) float32, as contrast that exposure does not change. None if it is unreadable."""
    try:
        gray = decode(path, upright=upright, size=(_SIDE, _SIDE)).rgb.mean(0, dtype=np.float32)
    except UnreadablePicture:
        return None
    level = np.log(gray + 30)  # the offset keeps the noise of dark parts down
    return cv2.GaussianBlur(level, (0, 0), 0.8) - cv2.GaussianBlur(level, (0, 0), 4)


def most_unlike(thumbnails: np.ndarray, count: int) -> list[int]:
    """Up to `count` of the thumbnails (N, 128, 128) that differ most from each other, starting with the first."""
    rows, chosen, gaps = thumbnails[:, ::2, ::2], [0], np.full(len(thumbnails), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.square(rows - rows[chosen[-1]]).mean((1, 2), dtype=np.float64).round(9))
        if not gaps.any():
            break
        chosen.append(int(gaps.argmax()))
    return chosen


def akin(thumbnails: np.ndarray, count: int = 4) -> np.ndarray:
    """For each photo, others (N, count) that have most of its detail in the same place."""
    others = _sample(len(thumbnails))
    kept = _compare(thumbnails, thumbnails[others])[1] - (np.arange(len(thumbnails))[:, None] == others)
    return others[np.argsort(-kept, 1, kind="stable")[:, : min(count, len(others) - 1)]]


def check_something_turns(source: Path, thumbnails: Sequence[np.ndarray]) -> None:
    """Refuse pictures that are all the same, or in which no background stays."""
    if len(thumbnails) < 3:
        return
    sample = np.array([thumbnails[i] for i in _sample(len(thumbnails))])
    changed, kept, calm = _compare(sample, sample)
    if not changed.any():
        raise nothing_turns(source, "its pictures all show the same")
    # A camera that walks also takes a few pictures that are nearly the same.
    partners = ((kept > 0.08) | (calm > 0.55)).sum(1) - 1
    if np.mean(partners >= np.clip(len(thumbnails) // 8, 1, 6)) < 0.2:
        raise nothing_turns(source, CAMERA_MOVES)


def _sample(count: int) -> np.ndarray:
    """Indices in order. They are random, because even steps would miss some of several cameras that take turns."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_COMPARED])


def _compare(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For N and M thumbnails, the shares (3, N, M) of cells that changed, that kept their detail, and of a calm rim."""
    shares = np.zeros((3, len(own), len(others)), np.float32)
    for (row, column), on_rim in np.ndenumerate(_RIM):
        cell = np.s_[:, row * _CELL : (row + 1) * _CELL, column * _CELL : (column + 1) * _CELL]
        a, b = (thumbnails[cell].reshape(-1, _CELL**2) for thumbnails in (own, others))
        detail = np.square(a).mean(1, keepdims=True) + np.square(b).mean(1)
        change = detail - a @ b.T * (2 / _CELL**2)
        changed = (detail > 2 * _PLAIN**2) & (change > 0.3 * detail)
        shares[0] += changed
        shares[1] += (detail > _PLAIN**2 / 2) & (change < 0.1 * detail)
        shares[2] += ~changed & on_rim
    return shares / np.array([_RIM.size, _RIM.size, _RIM.sum()])[:, None, None]
