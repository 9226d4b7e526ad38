"""A camera pose for every frame of a video."""

from splatworks.capture.camera_path.following import follow_camera
from splatworks.capture.camera_path.journal import Journal
from splatworks.capture.camera_path.types import BRIDGED, FALLBACK, FULL, ROTATION, RadialLens, Shot

__all__ = ["BRIDGED", "FALLBACK", "FULL", "ROTATION", "Journal", "RadialLens", "Shot", "follow_camera"]
