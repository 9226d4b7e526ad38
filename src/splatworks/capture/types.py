"""What a capture is once it has been read. Coordinates are float64, in the capture's own frame."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from splatworks.geometry.camera import Camera

# Reasons for leaving something out that never was one of the capture's photos, so that `--holdout N` does not count it.
MISSING, NO_POSE, NO_FOOTAGE = "is missing", "has no pose", "has no footage"
IN_NO_SPLIT = "is in neither the training nor the test split"
UNSUPPORTED = "is not in a supported picture format"
UNCOUNTED = frozenset({MISSING, NO_POSE, NO_FOOTAGE, IN_NO_SPLIT, UNSUPPORTED})


@dataclass(frozen=True)
class Lens:
    """A COLMAP camera model by name, with its parameters in COLMAP's order, for pictures of this size."""

    model: str
    width: int
    height: int
    params: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Photo:
    """One posed picture.

    Attributes:
        name: unique in its capture; a relative path with forward slashes.
        lens: at the size that the file decodes to.
        cam_from_world: (4, 4).
        path: None where only the camera is known.
        mask_path: a picture whose black pixels are to be ignored.
        is_test: whether it belongs to the data set's own test split.
        upright: whether the pose refers to the picture after EXIF rotation instead of the stored pixels.
    """

    name: str
    lens: Lens
    cam_from_world: np.ndarray
    path: Path | None = None
    mask_path: Path | None = None
    is_test: bool = False
    upright: bool = False


@dataclass(frozen=True, eq=False)
class View:
    """A pinhole view cut from a photo. An ordinary lens gives one; a very wide one gives several."""

    photo: Photo
    camera: Camera


@dataclass(frozen=True, eq=False)
class Picture:
    """Decoded pixels, all uint8 and contiguous.

    Attributes:
        rgb: (3, H, W), already multiplied by `alpha`.
        alpha: (H, W), where 0 is empty space. None if opaque.
        mask: (H, W), where 0 is ignored and 255 counts. None if every pixel counts.
    """

    rgb: np.ndarray
    alpha: np.ndarray | None = None
    mask: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Tracks:
    """M sightings of points in photos.

    Attributes:
        point: (M,) index into the points.
        photo: (M,) index into the capture's photos.
        xy: (M, 2) pixels of the photo, with its lens distortion.
    """

    point: np.ndarray
    photo: np.ndarray
    xy: np.ndarray


@dataclass(frozen=True, eq=False)
class Points:
    """A point cloud: `xyz` (N, 3) and `rgb` (N, 3) uint8."""

    xyz: np.ndarray
    rgb: np.ndarray
    tracks: Tracks | None = None


@dataclass(frozen=True, eq=False)
class Capture:
    """Posed photos sorted by name.

    Attributes:
        kind: "colmap", "transforms", "llff", "photos" or "video".
        left_out: the reason, by name, for every picture that is not among `photos`.
        depth_range: nearest and farthest depth, where the data set states them.
        room_from_object: by name, the pose (4, 4) of a moving object where the data set gives one, or what is wrong
            with it. The photos' poses are then the room's.
    """

    kind: str
    photos: list[Photo]
    points: Points | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    depth_range: tuple[float, float] | None = None
    room_from_object: dict[str, np.ndarray | str] = field(default_factory=dict)
