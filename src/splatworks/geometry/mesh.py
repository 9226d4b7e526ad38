"""The Mesh and TexturedMesh values."""

from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def area_vectors(self) -> np.ndarray:
        """(F, 3), each face's outward normal times its area."""
        a, b, c = (self.vertices.take(corner, 0) for corner in self.faces.T)
        return np.cross(b - a, c - a) / 2

    @cached_property
    def areas(self) -> np.ndarray:
        """(F,)."""
        return np.linalg.norm(self.area_vectors, axis=1)

    @cached_property
    def normals(self) -> np.ndarray:
        """(V, 3) unit normals, weighted by area. A vertex that has none gets +z."""
        corners, count = self.faces.ravel(), len(self.vertices)
        sums = np.stack([np.bincount(corners, part.repeat(3), count) for part in self.area_vectors.T], 1)
        sums[~sums.any(1), 2] = 1
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    @property
    def edges(self) -> np.ndarray:
        """(3 F, 2) directed edges; those of face f are the rows 3 f to 3 f + 2."""
        return self.faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)

    def float32_origin(self) -> np.ndarray:
        """(3,) to count from in float32: zero, or the mesh's middle if it lies so far out that four bits are lost."""
        if not len(self.vertices):
            return np.zeros(3)
        low, high = self.vertices.min(0), self.vertices.max(0)
        middle = (low + high) / 2
        return middle if np.abs(middle).max() > 16 * np.linalg.norm(high - low) else np.zeros(3)

    def subset(self, keep: np.ndarray) -> "Mesh":
        """The faces where `keep` (F,) is true, with only the vertices that they use."""
        faces, used = self.faces[keep], np.zeros(len(self.vertices), bool)
        used[faces] = True
        return Mesh(self.vertices[used], (used.cumsum() - 1)[faces], None if self.rgb is None else self.rgb[used])


@dataclass(frozen=True, eq=False)
class TexturedMesh:
    """A mesh with a picture laid over it. Its vertices stay joined across the picture's seams.

    Attributes:
        mesh: the triangles.
        uv: (F, 3, 2) for each corner, from (0, 0) at the texture's top left to (1, 1) at its bottom right.
        texture: (H, W, 3) uint8 sRGB.
    """

    mesh: Mesh
    uv: np.ndarray
    texture: np.ndarray
