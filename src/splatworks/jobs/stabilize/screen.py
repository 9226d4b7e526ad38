"""Cameras as a player shows the video. The work is done on the stored pixels, which a phone leaves on their side.

No camera sees a mirror image, so a video that is shown mirrored gives the plain one, with the same way up.
"""

import numpy as np

from splatworks.formats.footage import Footage
from splatworks.formats.video_pictures import shown_size, upright
from splatworks.geometry.camera import Camera


def stored_from_shown(footage: Footage) -> np.ndarray:
    """(4, 4), the turn about the camera's axis."""
    places = upright(np.array([[(0, 0), (1, 0)], [(0, 1), (1, 1)]]), footage.display_matrix)
    (x, y), turn = places[1, 0] - places[0, 0], np.eye(4)
    turn[:2, :2] = (y, x), (-x, y)
    return turn


def as_shown(camera: Camera, footage: Footage) -> Camera:
    """A camera for the stored pixels, upright and with square pixels."""
    camera = camera.resized(*shown_size(camera.width, camera.height, footage.pixel_aspect))
    turn, size = stored_from_shown(footage).T, np.array([camera.width, camera.height])
    (width, height), (fx, fy) = (np.abs(turn[:2, :2]) @ each for each in (size, (camera.fx, camera.fy)))
    cx, cy = turn[:2, :2] @ ((camera.cx, camera.cy) - size / 2) + (width / 2, height / 2)
    return Camera(width, height, fx, fy, cx, cy, turn @ camera.cam_from_world)
