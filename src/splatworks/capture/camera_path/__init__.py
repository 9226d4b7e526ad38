"""A camera pose for every frame of a video."""

from splatworks.capture.camera_path.following import follow_camera
from splatworks.capture.camera_path.types import BRIDGED, FALLBACK, FULL, ROTATION, Lens, Shot

__all__ = ["BRIDGED", "FALLBACK", "FULL", "ROTATION", "Lens", "Shot", "follow_camera"]
