"""The page's camera, in world terms."""

import itertools

import numpy as np
import viser
from scipy.spatial.transform import Rotation
from viser import _messages

from splatworks.geometry.camera import Camera
from splatworks.rendering.drawing import NEAR_SHARE
from splatworks.viewer.stage import DISTANCE, Stage, field_of

_ROOT = "/stage"  # the node that holds everything in stage coordinates
_MAX_NEAR = 0.95  # viser puts pictures at a distance of 1
_numbers = itertools.count()


def new_node() -> str:
    """A name on the stage. One that was used before would inherit the old node's pose."""
    return f"{_ROOT}/{next(_numbers)}"


def wxyz_of(turn: Rotation) -> np.ndarray:
    return np.roll(turn.as_quat(), 1)


class Eye:
    """`stage` is the one that the page is on, from the first `enter`."""

    stage: Stage

    def __init__(self, client: viser.ClientHandle) -> None:
        self._client, self._root = client, client.scene.add_frame(_ROOT, show_axes=False)
        self._kept: Stage | None = None
        self._up: tuple[int, ...] | None = None
        self._followed: np.ndarray | None = None

    def enter(self, offered: Stage, up: tuple[int, ...] | None, near: float | None) -> None:
        """Go to the stage's first view, unless the present stage serves. `up` overrules its own."""
        is_new = not (self._kept and self._kept.suits(offered))
        if is_new or up != self._up:
            self._kept = kept = offered if is_new or not self._kept else self._kept
            self.stage, self._up = kept.standing(np.array(up, float)) if up else kept, up
            self._root.wxyz = wxyz_of(self.stage.page_from_stage)
            self._client.camera.far = 10 * self.stage.reach
            self.reset()
        self._client.camera.near = min(near * self.stage.scale if near else NEAR_SHARE * DISTANCE, _MAX_NEAR)

    def reset(self) -> None:
        self._go(self.stage.eye, self.stage.center, self.stage.up, self.stage.field)

    def look_through(self, camera: Camera) -> None:
        stage, (right, down, forward) = self.stage, camera.cam_from_world[:3, :3]
        depth = max((stage.center - camera.center) @ forward, stage.distance / 2)
        # The nearest to the scene's up that gives the camera's roll, because the user goes on to orbit about it.
        up = stage.up - (stage.up @ right) * right
        self._go(camera.center, camera.center + depth * forward, up if up @ down < -0.05 else -down, field_of(camera))

    def follow(self, camera: Camera | None) -> None:
        """Look through the camera whenever it has moved."""
        pose = camera.cam_from_world if camera else None
        if camera and (self._followed is None or (self._followed != pose).any()):
            self.look_through(camera)
        self._followed = pose

    def camera(self) -> Camera:
        """At the size of the page's picture."""
        own, stage, pose = self._client.camera, self.stage, np.eye(4)
        stage_from_page = stage.page_from_stage.inv()
        pose[:3, :3] = (stage_from_page * Rotation.from_quat(np.roll(own.wxyz, -1))).as_matrix().T
        pose[:3, 3] = -pose[:3, :3] @ (stage_from_page.apply(own.position) / stage.scale + stage.center)
        width, height = max(own.image_width, 2), max(own.image_height, 2)
        focal = height / 2 / np.tan(own.fov / 2)
        return Camera(width, height, focal, focal, width / 2, height / 2, pose)

    def _go(self, eye: np.ndarray, target: np.ndarray, up: np.ndarray, field: float) -> None:
        own, turn = self._client.camera, self.stage.page_from_stage
        eye, target, up = turn.apply([*self.stage.placed(np.array([eye, target])), up / np.linalg.norm(up)])
        with self._client.atomic():
            own.position, own.look_at, own.up_direction, own.fov = eye, target, up, field
            # Those setters send only what differs from the page's last report, which may be of an earlier pose.
            send = self._client._websock_connection.queue_message
            send(_messages.SetCameraPositionMessage(tuple(eye.tolist())))
            send(_messages.SetCameraLookAtMessage(tuple(target.tolist())))
            send(_messages.SetCameraUpDirectionMessage(tuple(up.tolist())))
            send(_messages.SetCameraFovMessage(field))
        self._followed = None
