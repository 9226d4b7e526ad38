"""What the cameras say about where the object and the room are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatworks.capture.turntable.types import Turntable
from splatworks.capture.types import View
from splatworks.geometry.rigid import turn_about
from splatworks.training.start import origin_for


@dataclass(frozen=True, eq=False)
class Site:
    """Lengths and places are in the object's frame, counted from the world point `origin`.

    Attributes:
        center: (3,), where the cameras look.
        distance: theirs from there, typically.
        radius: of the ball there that just fills a typical picture's longer side.
        room_from_object: (4, 4) by photo.
        stands: by photo, a number that those from one place in the room share.
        on_axis, platter: as in `Turntable`.
    """

    origin: np.ndarray
    up: np.ndarray
    center: np.ndarray
    distance: float
    radius: float
    room_from_object: dict[str, np.ndarray]
    stands: dict[str, int]
    on_axis: bool
    platter: float | None

    def cam_from_room(self, view: View) -> np.ndarray:
        object_from_room = np.linalg.inv(self.room_from_object[view.photo.name])
        return view.camera.recentred(self.origin).cam_from_world @ object_from_room


def site_of(turntable: Turntable, views: Sequence[View], points: np.ndarray) -> Site:
    """For these views, and points (N, 3) on what turns."""
    cameras = [view.camera for view in views]
    centers, directions = np.array([(c.center, c.cam_from_world[2, :3]) for c in cameras]).swapaxes(0, 1)
    # The point nearest to all optical axes. Where they are nearly parallel, the points decide.
    across = np.eye(3) - directions[:, :, None] * directions[:, None]
    middle = np.median(points, axis=0)
    center = (
        middle
        + np.linalg.solve(across.mean(0) + 0.01 * np.eye(3), (across @ (centers - middle)[..., None]).mean(0))[:, 0]
    )
    distance = float(np.median(np.linalg.norm(centers - center, axis=1)))
    radius = distance * float(np.median([max(c.width / c.fx, c.height / c.fy) / 2 for c in cameras]))
    origin = origin_for(center, distance)

    photos = {view.photo.name: view.photo for view in views}
    motions = {name: np.linalg.inv(turntable.cam_from_room[name]) @ p.cam_from_world for name, p in photos.items()}
    places = {name: np.linalg.inv(turntable.cam_from_room[name])[:3, 3] for name in photos}
    stands = turntable.stands
    if stands is None:
        cells = np.round(np.array(list(places.values())) / (0.05 * distance))
        stands = dict(zip(photos, np.unique(cells, axis=0, return_inverse=True)[1].tolist(), strict=True))
    else:
        turns = _spreading_turns(stands, places, center, turntable.up)
        motions = {name: turns[stands[name]] @ motion for name, motion in motions.items()}
    shift = np.eye(4)
    shift[:3, 3] = origin
    motions = {name: np.linalg.inv(shift) @ motion @ shift for name, motion in motions.items()}
    return Site(
        origin, turntable.up, center - origin, distance, radius, motions, stands, turntable.on_axis, turntable.platter
    )


def _spreading_turns(
    stands: dict[str, int], places: dict[str, np.ndarray], center: np.ndarray, up: np.ndarray
) -> dict[int, np.ndarray]:
    """A turn of the room about `up` for each stand, which spaces them evenly around the object.

    The object cannot tell how they really lie. This way each sees its own part of the room, which then needs no depth.
    """
    arms = {stands[name]: np.cross(up, place - center) for name, place in places.items()}
    first = next(iter(arms.values()))
    azimuths = {stand: np.arctan2(np.cross(first, arm) @ up, first @ arm) for stand, arm in arms.items()}
    return {s: turn_about(center, up, 2 * np.pi * i / len(arms) - azimuths[s]) for i, s in enumerate(arms)}
