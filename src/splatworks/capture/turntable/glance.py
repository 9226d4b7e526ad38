"""What thumbnails tell before any features are found: whether anything turns, and which photos look alike."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from splatworks.capture.picture_files import UnreadablePicture, decode
from splatworks.capture.turntable.refusal import CAMERA_MOVES, nothing_turns

_SIDE, _CELL = 128, 8
_PLAIN = 0.03  # contrast of detail, below which a cell is blank
_RIM = np.pad(np.zeros((_SIDE // _CELL - 4,) * 2, bool), 2, constant_values=True)


def thumbnail(path: Path, upright: bool = True) -> np.ndarray | None:
    """The picture's detail (128, 128) float32, as contrast that exposure does not change. None if it is unreadable."""
    try:
        gray = decode(path, upright=upright, size=(_SIDE, _SIDE)).rgb.mean(0, dtype=np.float32)
    except UnreadablePicture:
        return None
    level = np.log(gray + 30)  # the offset keeps the noise of dark parts down
    return cv2.GaussianBlur(level, (0, 0), 0.8) - cv2.GaussianBlur(level, (0, 0), 4)


def unlikeness(thumbnails: np.ndarray) -> np.ndarray:
    """The mean squared difference (N, N) of thumbnails (N, 128, 128)."""
    rows = thumbnails[:, ::2, ::2].reshape(len(thumbnails), -1)
    return _squared_differences(rows.astype(np.float64))[0].round(9)


def akin(thumbnails: np.ndarray, count: int = 4) -> np.ndarray:
    """For each photo, the others (N, count) that have most of its detail in the same place."""
    kept = _compare(thumbnails)[1] - np.eye(len(thumbnails))
    return np.argsort(-kept, 1, kind="stable")[:, : min(count, len(kept) - 1)]


def check_something_turns(source: Path, thumbnails: Sequence[np.ndarray]) -> None:
    """Refuse pictures that are all the same, or in which no background stays."""
    if len(thumbnails) < 3:
        return
    changed, kept, calm = _compare(np.array(thumbnails))
    if not changed.any():
        raise nothing_turns(source, "its pictures all show the same")
    # A camera that walks also takes a few pictures that are nearly the same.
    partners = ((kept > 0.08) | (calm > 0.55)).sum(1) - 1
    if np.mean(partners >= np.clip(len(thumbnails) // 8, 1, 6)) < 0.2:
        raise nothing_turns(source, CAMERA_MOVES)


def _compare(thumbnails: np.ndarray) -> np.ndarray:
    """For all pairs, the shares (3, N, N) of cells that changed, that kept their detail, and of a calm rim."""
    count, side = len(thumbnails), _SIDE // _CELL
    cells = thumbnails.reshape(count, side, _CELL, side, _CELL).transpose(1, 3, 0, 2, 4).reshape(side**2, count, -1)
    shares = np.zeros((3, count, count), np.float32)
    for cell, on_rim in zip(cells, _RIM.ravel(), strict=True):
        change, detail = _squared_differences(cell)
        changed = (detail > 2 * _PLAIN**2) & (change > 0.3 * detail)
        shares[0] += changed
        shares[1] += (detail > _PLAIN**2 / 2) & (change < 0.1 * detail)
        shares[2] += ~changed & on_rim
    return shares / np.array([side**2, side**2, _RIM.sum()])[:, None, None]


def _squared_differences(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For all pairs of rows (N, K): the mean square of their difference, and the sum of their own; both (N, N)."""
    products = rows @ rows.T / rows.shape[1]
    both = products.diagonal() + products.diagonal()[:, None]
    return np.maximum(both - 2 * products, 0), both
