"""Finding a ChArUco board in photos, and the scale that it gives.

The board's corners become features like any other, each with a made-up descriptor of its own. So they match over any
angle, and those of a board that lies beside the turntable are set aside with the rest of the background.
"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.capture.poses.features import NORM, Features
from splatworks.capture.turntable.charuco import Board
from splatworks.capture.turntable.points import Cloud
from splatworks.capture.turntable.spin import UP

_LEAST = 4  # corners in a photo
_LEAST_IN_ALL = 6


@dataclass(frozen=True)
class Gauge:
    """Metres per unit of a model, and the board's height along `UP` in those units if it lies level."""

    metres: float
    height: float | None
    corners: int


class BoardFinder:
    """Finds the inner corners of one board. `legacy` is the layout that OpenCV drew before 4.6."""

    def __init__(self, board: Board, legacy: bool = False) -> None:
        self.board, self._pattern = board, board.opencv()
        self._pattern.setLegacyPattern(legacy)
        self._places = np.asarray(self._pattern.getChessboardCorners(), np.float64).reshape(-1, 3)
        # Eight of 128 entries are set: unlike any real descriptor, and unlike each other.
        draws = np.random.default_rng(0).random((len(self._places), 128))
        self._descriptors = ((draws.argsort(1) < 8) * round(NORM / 8**0.5)).astype(np.uint8)

    @classmethod
    def among(cls, boards: Sequence[Board], pictures: Iterable[np.ndarray], pool: Executor) -> "BoardFinder | None":
        """The finder for the board that the pictures (3, H, W) show best, if they show any."""
        finders = [cls(board, legacy) for board in boards for legacy in (False, True)[: 2 - board.rows % 2]]
        counts = np.sum(
            list(pool.map(lambda rgb: [len(finder.corners(rgb).xy) for finder in finders], pictures)), axis=0
        )
        return finders[int(np.argmax(counts))] if np.any(counts) else None

    def corners(self, rgb: np.ndarray) -> Features:
        """The corners that a picture (3, H, W) shows."""
        options = cv2.aruco.CharucoParameters()
        options.minMarkers = 1  # the object hides many
        gray = cv2.cvtColor(cv2.merge(list(rgb)), cv2.COLOR_RGB2GRAY)
        found, ids, _, markers = cv2.aruco.CharucoDetector(self._pattern, options).detectBoard(gray)
        xy, index = np.zeros((0, 2)), np.zeros(0, int)
        if ids is not None and len(ids) >= _LEAST and len(markers) >= 3:
            xy, index = np.reshape(found, (-1, 2)).astype(np.float64) + 0.5, np.ravel(ids)
            # Corners that are hidden, or belong to another layout, do not lie where the others say.
            fits = cv2.findHomography(self._places[index, :2], xy, cv2.RANSAC, 0.003 * np.hypot(*gray.shape))[1]
            kept = np.zeros(len(xy), bool) if fits is None else (fits.ravel() > 0) & (fits.mean() > 0.6)
            xy, index = xy[kept], index[kept]
        return Features(xy, self._descriptors[index], np.full((len(xy), 3), 128, np.uint8))

    def gauge(self, features: Sequence[Features], cloud: Cloud) -> Gauge | None:
        """What the corners among a cloud's points tell. None if they are too few, or do not form the board."""
        corner_of = {descriptor.tobytes(): k for k, descriptor in enumerate(self._descriptors)}
        descriptors = np.concatenate([own.descriptors for own in features])[cloud.feature]
        corner = np.array([corner_of.get(descriptor.tobytes(), -1) for descriptor in descriptors], int)
        # One row for each sighting, so that well-seen corners count for more.
        found, corner = cloud.xyz[cloud.point[corner >= 0]], corner[corner >= 0]
        fits = np.ones(len(corner), bool)
        for _ in range(5):
            if len(np.unique(corner[fits])) < _LEAST_IN_ALL:
                return None
            a, b = found - found[fits].mean(0), self._places[corner] - self._places[corner[fits]].mean(0)
            left, stretches, right = np.linalg.svd(a[fits].T @ b[fits])
            metres = (b[fits] ** 2).sum() / stretches.sum()
            errors = np.linalg.norm(metres * a @ left @ right - b, axis=1)
            fits = errors <= 3 * np.median(errors)
        if np.median(errors) > 0.05 * self.board.square or stretches[1] < 0.01 * stretches[0]:
            return None
        is_level = abs(left[:, 2] @ UP) > np.cos(np.radians(5))
        return Gauge(metres, float(np.mean(found[fits] @ UP)) if is_level else None, len(np.unique(corner[fits])))
