"""The Mesh value."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles.

    Attributes:
        vertices: (V, 3) float64.
        faces: (F, 3) indices, anticlockwise from outside.
        rgb: (V, 3) uint8 sRGB, or None.
    """

    vertices: np.ndarray
    faces: np.ndarray
    rgb: np.ndarray | None = None
