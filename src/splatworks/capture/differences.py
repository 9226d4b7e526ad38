"""Comparing a fixed camera's pictures, as (H, W, 3) uint8."""

import cv2
import numpy as np

from splatworks.capture.pictures import planes_over_white
from splatworks.capture.types import Picture


def over_white(picture: Picture) -> np.ndarray:
    return cv2.merge(list(planes_over_white(picture)))


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(H, W) uint8, the largest difference in any channel."""
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return cv2.max(cv2.max(red, green), blue)
