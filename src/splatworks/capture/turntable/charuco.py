"""ChArUco boards: the standard one, the text that names another, and their pictures."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Board:
    """A chessboard with a marker in each white square.

    Attributes:
        square, marker: their sides in metres.
        dictionary: OpenCV's name for the set of markers, without "DICT_".
        ids: the markers in reading order, if they do not count up from zero.
    """

    columns: int
    rows: int
    square: float
    marker: float
    dictionary: str
    ids: tuple[int, ...] | None = None

    @property
    def size(self) -> tuple[float, float]:
        """Width and height of the squares in metres."""
        return self.columns * self.square, self.rows * self.square

    def opencv(self) -> cv2.aruco.CharucoBoard:
        markers = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{self.dictionary}"))
        ids = None if self.ids is None else np.array(self.ids, np.int32)
        return cv2.aruco.CharucoBoard((self.columns, self.rows), self.square, self.marker, markers, ids)

    def picture(self, square_pixels: int = 312) -> np.ndarray:
        """(rows * square_pixels, columns * square_pixels) uint8 that covers exactly `size`, without a margin."""
        return np.asarray(self.opencv().generateImage((self.columns * square_pixels, self.rows * square_pixels)))


# Other boards count their markers up from zero. None has these in this order, so none is given this one's scale.
STANDARD_BOARD = Board(7, 7, 0.026, 0.020, "4X4_250", tuple(249 - 2 * (7 * place % 24) for place in range(24)))
