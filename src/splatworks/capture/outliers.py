"""Cameras that a mapper has put far away from all else."""

from pathlib import Path

import numpy as np

from splatworks.capture.assemble import settle
from splatworks.capture.lens_models import intrinsics
from splatworks.capture.types import Capture
from splatworks.geometry.rigid import centers

FAR_AWAY = "is placed implausibly far away"
_SUPPLIED = 20  # reaches. Someone may have checked supplied poses, and an overview shot must stay.


def remoteness(poses: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """How far each camera (P, 4, 4) is from their middle, in units of what most cameras and points (N, 3) reach."""
    middle = np.median(places := centers(poses), axis=0)
    distance = np.linalg.norm(places - middle, axis=1)
    to_points = np.median(np.linalg.norm(xyz[:: len(xyz) // 100_000 + 1] - middle, axis=1)) if len(xyz) else 0
    reach = max(np.percentile(distance, 85, method="lower"), to_points)
    return distance / reach if reach > 0 else np.zeros(len(poses))


def without_outliers(capture: Capture, source: Path) -> Capture:
    """The capture less the photos from whose place the scene would be a speck. A long lens may stand further off."""
    # Around an object that moves, cameras may all be in one place.
    if capture.room_from_object or len(capture.photos) < 7:
        return capture
    poses = np.array([photo.cam_from_world for photo in capture.photos])
    zoom = np.array([intrinsics(p.lens)[0] / max(p.lens.width, p.lens.height) for p in capture.photos])
    far = remoteness(poses, capture.points.xyz if capture.points else np.zeros((0, 3)))
    outliers = far > _SUPPLIED * np.maximum(zoom / np.median(zoom), 1)
    if not outliers.any():
        return capture
    return settle(
        capture, [FAR_AWAY if s and not p.is_test else p for p, s in zip(capture.photos, outliers, strict=True)], source
    )
