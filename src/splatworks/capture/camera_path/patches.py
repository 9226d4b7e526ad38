"""Aligning each feature with the patch that it was born with, so that errors do not add up from frame to frame."""

import cv2
import numpy as np

RADIUS = 6
_Y, _X = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1].reshape(2, -1).astype(np.float32)
_GRID = np.stack([_X, _Y, np.ones_like(_X)])
_STIFFNESS = 1.5  # pixels², against changes of shape, which a plain corner does not determine


class Patches:
    """A fixed number of slots, each with a patch and the linear map (2, 2) from it to the latest frame."""

    def __init__(self, slots: int) -> None:
        self.shapes = np.tile(np.eye(2, dtype=np.float32), (slots, 1, 1))
        self.patches = np.zeros((slots, len(_X)), np.float32)
        self.solvers = np.zeros((slots, 6, len(_X)), np.float32)

    def take(self, image: np.ndarray, slots: np.ndarray, xy: np.ndarray) -> None:
        """Fill `slots` (M,) from the float32 `image` around `xy` (M, 2), in OpenCV's pixel coordinates."""
        if not len(slots):
            return
        self.shapes[slots] = np.eye(2)
        shapes = self.shapes[slots]
        patches, contrast = _normalised(_sample(image, xy, shapes))
        dx, dy = (
            (_sample(image, xy + step, shapes) - _sample(image, xy - step, shapes)) / contrast
            for step in np.eye(2, dtype=np.float32) / 2
        )
        slopes = np.stack([dx * _X, dx * _Y, dx, dy * _X, dy * _Y, dy], 1)
        # Gain and brightness are free, so what they could explain says nothing about motion.
        slopes -= slopes.mean(2, keepdims=True)
        slopes -= (slopes @ patches[:, :, None]) * patches[:, None]
        normal = slopes @ slopes.transpose(0, 2, 1)
        strength = (normal[:, 2, 2] + normal[:, 5, 5] + 1e-6)[:, None, None]
        normal += strength * np.diag(np.array([_STIFFNESS, _STIFFNESS, 1e-3] * 2, np.float32))
        self.patches[slots], self.solvers[slots] = patches, np.linalg.inv(normal) @ slopes

    def align(
        self, image: np.ndarray, slots: np.ndarray, xy: np.ndarray, shapes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Refine `xy` (M, 2) and `shapes` (M, 2, 2) by inverse composition. Returns both, and the correlation (M,)."""
        patches, solvers = self.patches[slots], self.solvers[slots]
        for _ in range(3):
            seen = _normalised(_sample(image, xy, shapes))[0]
            step = shapes @ (solvers @ seen[:, :, None]).reshape(-1, 2, 3)
            xy, shapes = xy - step[:, :, 2].clip(-1, 1), shapes - step[:, :, :2].clip(-0.1, 0.1)
        return xy, shapes, np.einsum("ij,ij->i", seen, patches)


def likeness(old: np.ndarray, before: np.ndarray, new: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The correlations (M,) of two images' patches around `before` and `after` (M, 2)."""
    shapes = np.tile(1.5 * np.eye(2, dtype=np.float32), (len(before), 1, 1))
    a, b = (
        _normalised(_sample(image.astype(np.float32), xy, shapes))[0] for image, xy in ((old, before), (new, after))
    )
    return np.einsum("ij,ij->i", a, b)


def _sample(image: np.ndarray, xy: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    x, y = (np.column_stack([shapes[:, axis], xy[:, axis]]) @ _GRID for axis in range(2))
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _normalised(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    patches = patches - patches.mean(1, keepdims=True)
    contrast = np.sqrt(np.einsum("ij,ij->i", patches, patches))[:, None] + 1e-3
    return patches / contrast, contrast
