"""From trained splats to the whole numbers of a stream."""

import numpy as np

from splatworks.geometry import moving
from splatworks.geometry.moving import Steps

MIN_LOGIT, MAX_LOGIT = -3.5, 6.0  # a fainter splat is dropped; a more opaque one looks the same


def steps_for(pixel: float, coarseness: float) -> Steps:
    """For splats among which a pixel is this wide. They are exact in float32, as a file holds them."""
    return Steps(*(float(np.float32(coarseness * step)) for step in (0.3 * pixel, 1 / 24, 0.1, 0.4, 0.05)))


def is_sound(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values).all(1) & (values[:, moving.OPACITY] > MIN_LOGIT) & values[:, moving.WXYZ].any(1)


def whole_rows(values: np.ndarray, steps: Steps) -> np.ndarray:
    """(N, COLUMNS) for sound splats (N, fields) that are sent whole. They are sure to move."""
    values = values[:, : moving.FIELDS].copy()
    wxyz = values[:, moving.WXYZ]
    wxyz /= np.copysign(np.linalg.norm(wxyz, axis=1), wxyz[:, 0])[:, None]
    values[:, moving.OPACITY] = values[:, moving.OPACITY].clip(max=MAX_LOGIT)
    return np.column_stack([steps.rounded(values), np.full(len(values), moving.SURE)])
