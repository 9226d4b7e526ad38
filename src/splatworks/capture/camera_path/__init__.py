"""A camera pose for every frame of a video."""

from splatworks.capture.camera_path.following import follow_camera
from splatworks.capture.camera_path.types import BRIDGED, FALLBACK, FULL, ROTATION, RadialLens, Shot

__all__ = ["BRIDGED", "FALLBACK", "FULL", "ROTATION", "RadialLens", "Shot", "follow_camera"]
