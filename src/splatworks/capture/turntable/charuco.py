"""ChArUco boards: the standard one, the text that names another, and their pictures."""

import re
from dataclasses import dataclass, replace

import cv2
import numpy as np

from splatworks.errors import SplatworksError

_NUMBER = r"(\d+(?:[.,]\d+)?)\s*(?:mm)?"
_TEXT = re.compile(
    rf"(\d{{1,3}})\s*[x\u00d7]\s*(\d{{1,3}})\s*:\s*{_NUMBER}(?:\s*:\s*{_NUMBER})?(?:\s*:\s*(?:DICT_)?(\w*[a-z]\w*))?",
    re.IGNORECASE,
)
_DICTIONARIES = {name[5:].upper(): name[5:] for name in dir(cv2.aruco) if name.startswith("DICT_")}
_USUAL = (
    "4X4_1000",
    "5X5_1000",
    "6X6_1000",
    "7X7_1000",
    "ARUCO_ORIGINAL",
    "APRILTAG_36h11",
)  # each holds its smaller sets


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

    def markers(self) -> cv2.aruco.Dictionary:
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{self.dictionary}"))

    def opencv(self) -> cv2.aruco.CharucoBoard:
        ids = None if self.ids is None else np.array(self.ids, np.int32)
        return cv2.aruco.CharucoBoard((self.columns, self.rows), self.square, self.marker, self.markers(), ids)

    def picture(self, square_pixels: int = 312) -> np.ndarray:
        """(rows * square_pixels, columns * square_pixels) uint8 that covers exactly `size`, without a margin."""
        return np.asarray(self.opencv().generateImage((self.columns * square_pixels, self.rows * square_pixels)))


# Other boards count their markers up from zero. None has these in this order, so none is given this one's scale.
STANDARD_BOARD = Board(7, 7, 0.026, 0.020, "4X4_250", tuple(249 - 2 * (7 * place % 24) for place in range(24)))


def parse_board(text: str) -> list[Board]:
    """The boards that `COLUMNSxROWS:SQUARE_MM[:MARKER_MM][:DICTIONARY]` or `standard[:SQUARE_MM]` may mean.

    Without a dictionary there is one for each of the usual ones, and the pictures must tell.
    """
    if found := re.fullmatch(rf"standard(?:\s*:\s*{_NUMBER})?", text.strip(), re.IGNORECASE):
        square = _metres(found[1]) if found[1] else STANDARD_BOARD.square
        marker = square * STANDARD_BOARD.marker / STANDARD_BOARD.square
        boards = [replace(STANDARD_BOARD, square=square, marker=marker)]
    elif found := _TEXT.fullmatch(text.strip()):
        square = _metres(found[3])
        marker = _metres(found[4]) if found[4] else 0.75 * square
        if found[5] and found[5].upper() not in _DICTIONARIES:
            raise SplatworksError(
                f"The board {text!r} names no dictionary that OpenCV has. Give one such as 4X4_50, or leave it out."
            )
        names = [_DICTIONARIES[found[5].upper()]] if found[5] else _USUAL
        boards = [Board(int(found[1]), int(found[2]), square, marker, name) for name in names]
    else:
        raise SplatworksError(
            f"The board {text!r} cannot be read. Give COLUMNSxROWS:SQUARE_MM[:MARKER_MM][:DICTIONARY], "
            "such as 5x7:30:22:4X4_50."
        )
    if not (square >= 0.001 and 0.3 * square < marker < square):
        raise SplatworksError(
            f"The board {text!r} has impossible sizes. Give them in millimetres, with markers smaller than the squares."
        )
    boards = [
        b for b in boards if min(b.columns, b.rows) >= 3 and b.columns * b.rows // 2 <= len(b.markers().bytesList)
    ]
    if not boards:
        raise SplatworksError(
            f"The board {text!r} has under 3 squares a side, or more markers than its dictionary. Count its squares."
        )
    return boards


def _metres(millimetres: str) -> float:
    return float(millimetres.replace(",", ".")) / 1000
