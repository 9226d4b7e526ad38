"""Dense optical flow, by OpenCV's Dense Inverse Search."""

import cv2
import numpy as np

_LEAST_SIDE = 64  # pixels; it refuses pictures too small for its pyramid


def dense_flow(first: np.ndarray, second: np.ndarray, *, shrunk: bool = False) -> np.ndarray:
    """(H, W, 2), how far right and down each pixel of one uint8 picture (H, W) lies in the other.

    Pictures that are `shrunk` already get a quicker search that goes down to their own pixels.
    """
    height, width = first.shape
    margins = 0, max(0, _LEAST_SIDE - height), 0, max(0, _LEAST_SIDE - width)
    first, second = (cv2.copyMakeBorder(picture, *margins, cv2.BORDER_REPLICATE) for picture in (first, second))
    estimator = cv2.DISOpticalFlow.create(
        cv2.DISOPTICAL_FLOW_PRESET_FAST if shrunk else cv2.DISOPTICAL_FLOW_PRESET_MEDIUM
    )
    if shrunk:
        estimator.setFinestScale(0)
    return np.ascontiguousarray(estimator.calc(first, second, np.zeros(0, np.float32))[:height, :width])
