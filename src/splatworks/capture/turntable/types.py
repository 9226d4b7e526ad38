"""What a turntable capture is once it has been posed."""

from dataclasses import dataclass, field

import numpy as np

from splatworks.capture.types import Capture


@dataclass(frozen=True, eq=False)
class Turntable:
    """Photos of a rigid object that moves in a still room. The dictionaries are keyed by the photos' names.

    Attributes:
        capture: posed in the object's frame. Its points are those that move with the object.
        source: where the poses come from: "pictures", "board" or "supplied".
        cam_from_room: (4, 4) each. Unless they were supplied, the room's frame is the object's at angle zero.
        stands: which of the camera's resting places, counted from zero, each photo was taken from. Only photos of
            one stand are sure to agree about the room. None if `cam_from_room` holds for all photos together.
        angles: radians, right-handed about `up`, without jumps of a whole turn within a stand. None if the object
            does not turn about one axis.
        up: (3,) unit vector in the object's frame. With found poses it is -y, and the axis runs through the origin.
        on_axis: whether an angle is all that tells the photos of a stand apart. An object turned by hand also slides.
        platter: the platter's height along `up`, where a board gives it.
        metric: whether lengths are known to be metres.
        pivot: (3,) a point of the axis in the object's frame.
        error: the mean distance in pixels from a feature to its point, for poses that were found.
    """

    capture: Capture
    source: str
    cam_from_room: dict[str, np.ndarray]
    stands: dict[str, int] | None
    angles: dict[str, float] | None
    up: np.ndarray
    on_axis: bool
    platter: float | None = None
    metric: bool = False
    pivot: np.ndarray = field(default_factory=lambda: np.zeros(3))
    error: float | None = None
