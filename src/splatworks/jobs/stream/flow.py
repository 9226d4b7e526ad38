"""Optical flow, and the choice of the key cameras that it is computed on."""

from collections.abc import Callable

import cv2
import numpy as np

from splatworks.capture.flow import dense_flow
from splatworks.errors import SplatworksError
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.studio import GLANCE, glance

FlowEstimator = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From two pictures (H, W, 3) uint8 RGB to how many pixels (H, W, 2) each one of the first moves right and down."""


def dis_flow(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """OpenCV's Dense Inverse Search, on the mixture of channels that changes most: brightness alone can miss things."""
    change = (after[::4, ::4].astype(np.float32) - before[::4, ::4]).reshape(-1, 3)
    mixture = np.linalg.eigh(np.einsum("ni,nj->ij", change, change) + 1.0)[1][:, -1]
    mixture /= np.abs(mixture).sum()
    matrix = np.append(mixture, -255 * mixture.clip(max=0).sum())[None]
    return dense_flow(cv2.transform(before, matrix), cv2.transform(after, matrix))


def glance_flow(estimator: FlowEstimator, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The estimator's flow as a glance, in a glance's pixels. What is not finite counts as none."""
    flow = np.asarray(estimator(before, after), np.float32)
    if flow.shape != (*before.shape[:2], 2):
        raise SplatworksError(
            f"The flow estimator returned shape {flow.shape} for pictures of shape {before.shape}. Return (H, W, 2)."
        )
    return np.nan_to_num(glance(np.ascontiguousarray(flow)), posinf=0, neginf=0) / GLANCE


def choose_key_cameras(backdrop: Backdrop, xyz: np.ndarray, count: int) -> list[int]:
    """Those that together best pin down how points (N, 3) move: each sees many, and from a new direction."""
    studio, xyz = backdrop.studio, xyz[:: len(xyz) // 200 + 1]
    rays = xyz - studio.centers[:, None]
    rays /= np.linalg.norm(rays, axis=2, keepdims=True) + 1e-30
    gains = np.zeros((len(studio), len(xyz), 3, 3))
    for view, gain in enumerate(gains):
        seen = backdrop.sees(view, xyz)[0]
        gain[seen] = np.eye(3) - rays[view, seen, :, None] * rays[view, seen, None]
    known, chosen = np.tile(0.1 * np.eye(3), (len(xyz), 1, 1)), list[int]()
    while len(chosen) < min(count, len(studio)):
        merit = np.linalg.slogdet(known + gains)[1].sum(1)
        merit[chosen] = -np.inf
        chosen.append(int(merit.argmax()))
        known += gains[chosen[-1]]
    return sorted(chosen)
