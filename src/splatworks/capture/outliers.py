"""Cameras that a mapper has put far away from all else."""

from pathlib import Path

import numpy as np

from splatworks.capture.assemble import settle
from splatworks.capture.lens_models import intrinsics
from splatworks.capture.types import Capture

FAR_AWAY = "is placed implausibly far away"
_SUPPLIED = 20  # reaches. Someone may have checked supplied poses, and an overview shot must stay.


def remoteness(centers: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """How far each camera (P, 3) is from their middle, in units of what most cameras and the points (N, 3) reach."""
    middle = np.median(centers, axis=0)
    distance = np.linalg.norm(centers - middle, axis=1)
    to_points = np.median(np.linalg.norm(xyz[:: len(xyz) // 100_000 + 1] - middle, axis=1)) if len(xyz) else 0
    reach = max(np.percentile(distance, 85, method="lower"), to_points)
    return distance / reach if reach > 0 else np.zeros(len(centers))


def without_outliers(capture: Capture, source: Path) -> Capture:
    """The capture less the photos from whose place the scene would be a speck. A long lens may stand further off."""
    if (
        capture.room_from_object or len(capture.photos) < 7
    ):  # around an object that moves, cameras may all be in one place
        return capture
    poses = np.array([photo.cam_from_world for photo in capture.photos])
    centers = -np.einsum("pji,pj->pi", poses[:, :3, :3], poses[:, :3, 3])
    zoom = np.array([intrinsics(p.lens)[0] / max(p.lens.width, p.lens.height) for p in capture.photos])
    far = remoteness(centers, capture.points.xyz if capture.points else np.zeros((0, 3)))
    outliers = far > _SUPPLIED * np.maximum(zoom / np.median(zoom), 1)
    if not outliers.any():
        return capture
    return settle(
        capture, [FAR_AWAY if s and not p.is_test else p for p, s in zip(capture.photos, outliers, strict=True)], source
    )
