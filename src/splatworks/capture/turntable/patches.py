"""Aligning small patches of one picture with another, under an affine warp and a change of exposure."""

import cv2
import numpy as np

_RADIUS = 7
_GRID = np.stack(np.meshgrid(*[np.arange(-_RADIUS, _RADIUS + 1, dtype=np.float32)] * 2)).reshape(2, -1)
_INSIDE = (_GRID**2).sum(0) <= _RADIUS**2 + 3
_GRID = np.vstack([_GRID, np.ones_like(_GRID[:1])])[:, _INSIDE]  # (3, S) homogeneous
_WINDOW = np.exp(-(_GRID[:2] ** 2).sum(0) / (2 * (0.7 * _RADIUS) ** 2))
_WINDOW /= _WINDOW.sum()


def sample(picture: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Patches (K, S) of a float32 picture, for warps (K, 2, 3) from a patch's frame to pixels."""
    x, y = ((warps[:, axis] - (0, 0, 0.5)).astype(np.float32) @ _GRID for axis in (0, 1))
    return cv2.remap(picture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def normalised(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Patches (..., S) whose dot product is their weighted correlation, and their contrast (...)."""
    centred = (patches - (patches @ _WINDOW)[..., None]) * np.sqrt(_WINDOW)
    contrast = np.sqrt(np.einsum("...s,...s->...", centred, centred)) + 1e-3
    return centred / contrast[..., None], contrast


def correlation(patches: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Of K times D patches (K, D, S) with K `normalised` ones (K, S). The patches are spoilt."""
    patches -= patches[:, :, :1].copy()  # or the squares would drown in float32
    products = (patches @ (values * np.sqrt(_WINDOW))[:, :, None])[..., 0]
    mean = patches @ _WINDOW
    return products / np.sqrt(np.maximum(np.square(patches, out=patches) @ _WINDOW - mean**2, 0) + 0.01)


class Templates:
    """K patches of a float32 picture around `xy` (K, 2), with `step` pixels between samples.

    Attributes:
        values, contrast: as from `normalised`.
        firmness: (K,) how fast the patch changes under a shift in its weakest direction, per square pixel.
    """

    def __init__(self, picture: np.ndarray, xy: np.ndarray, step: float = 1.0) -> None:
        self.warps = np.concatenate([np.tile(step * np.eye(2), (len(xy), 1, 1)), xy[:, :, None]], 2)
        self.values, self.contrast = normalised(sample(picture, self.warps))
        slopes = [
            sample(picture, self.warps + nudge) - sample(picture, self.warps - nudge)
            for nudge in np.eye(6)[[2, 5]].reshape(2, 2, 3) * step / 2
        ]
        jacobian = (np.stack(slopes, 1)[:, :, None] * _GRID).reshape(len(xy), 6, -1)
        jacobian = (jacobian - (jacobian @ _WINDOW)[..., None]) * (np.sqrt(_WINDOW) / self.contrast[:, None, None])
        jacobian -= (jacobian @ self.values[:, :, None]) * self.values[:, None]
        self._jacobian = jacobian
        self._inverse = np.linalg.inv(jacobian @ jacobian.transpose(0, 2, 1) + np.diag([0.03, 0.03, 1e-5] * 2))
        self.firmness = 1 / np.linalg.eigvalsh(self._inverse[:, 2::3, 2::3])[:, 1] / step**2

    def align(
        self, picture: np.ndarray, which: np.ndarray, warps: np.ndarray, steps: int = 8
    ) -> tuple[np.ndarray, np.ndarray]:
        """From first `warps` (M, 2, 3) of the patches `which` (M,): their best ones, and the correlation (M,) there."""
        values, descent = self.values[which], (self._inverse[which] @ self._jacobian[which]).astype(np.float32)
        for _ in range(steps):
            change = (descent @ (normalised(sample(picture, warps))[0] - values)[:, :, None]).reshape(-1, 2, 3)
            change = change.clip([-0.2, -0.2, -1.5], [0.2, 0.2, 1.5])
            warps = warps - warps[:, :, :2] @ change
        return warps, (normalised(sample(picture, warps))[0] * values).sum(1)
