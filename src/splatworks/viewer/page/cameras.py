"""Cameras and their paths in the scene."""

from collections.abc import Callable

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera
from splatworks.viewer.exhibit import Rgb, Track
from splatworks.viewer.page.eye import new_node, wxyz_of
from splatworks.viewer.stage import DISTANCE, Stage, field_of

_MOST = 200  # each is a node, and the page slows down with more
_RGB = 20, 110, 255
_SIZE, _RIDER_SIZE = 0.025 * DISTANCE, 0.015 * DISTANCE
_CLEARANCE = 3  # sizes; a camera nearer to the eye is hidden, as it would fill the view


def _frustum(client: viser.ClientHandle, camera: Camera, size: float, rgb: Rgb) -> viser.CameraFrustumHandle:
    return client.scene.add_camera_frustum(
        new_node(),
        field_of(camera),
        camera.width / camera.height,
        scale=size,
        color=rgb,
        thickness=1.5,
        thickness_units="screen",
        variant="filled",
        cast_shadow=False,
        receive_shadow=False,
    )


def _place(node: viser.CameraFrustumHandle, camera: Camera, stage: Stage) -> None:
    node.wxyz = wxyz_of(Rotation.from_matrix(camera.cam_from_world[:3, :3].T))
    node.position = stage.placed(camera.center)


class CameraDisplay:
    """`clicked` gets a camera's index."""

    def __init__(self, client: viser.ClientHandle, clicked: Callable[[int], None]) -> None:
        self._client, self._clicked, self._centers = client, clicked, np.zeros((0, 3))
        self._nodes: list[viser.CameraFrustumHandle] = []
        self._shown: tuple[object, ...] = ()

    def show(self, cameras: dict[str, Camera], stage: Stage, eye: np.ndarray) -> None:
        if (cameras, stage) != self._shown:
            while self._nodes:
                self._nodes.pop().remove()
            chosen = list(enumerate(cameras.values()))[:: max(1, -(-len(cameras) // _MOST))]
            self._nodes = [self._add(index, camera, stage) for index, camera in chosen]
            self._shown, self._centers = (cameras, stage), np.reshape([c.center for _, c in chosen], (-1, 3))
        for node, distance in zip(self._nodes, np.linalg.norm(self._centers - eye, axis=1), strict=True):
            node.visible = bool(distance * stage.scale > _CLEARANCE * _SIZE)

    def _add(self, index: int, camera: Camera, stage: Stage) -> viser.CameraFrustumHandle:
        node = _frustum(self._client, camera, _SIZE, _RGB)
        _place(node, camera, stage)
        node.on_click(lambda _: self._clicked(index))
        return node


class TrackDisplay:
    """Shake is mostly rotation, so a path is drawn twice: thickly the camera's, and thinly that of a point ahead."""

    def __init__(self, client: viser.ClientHandle) -> None:
        self._client = client
        self._lines: list[viser.LineSegmentsHandle] = []
        self._riders: dict[str, viser.CameraFrustumHandle] = {}
        self._shown: tuple[object, ...] = ()

    def show(self, tracks: dict[str, Track], riders: dict[str, Camera], stage: Stage, eye: np.ndarray) -> None:
        if (tracks, stage) != self._shown:
            for old in *self._lines, *self._riders.values():
                old.remove()
            self._shown, self._lines, self._riders = (tracks, stage), [], {}
            for name, track in tracks.items():
                self._riders[name] = _frustum(self._client, riders[name], _RIDER_SIZE, track.rgb)
                centers, forward = stage.placed(track.world_from_cam[:, :3, 3]), track.world_from_cam[:, :3, 2]
                self._add_line(centers, track.rgb, 3)
                self._add_line(centers + 0.15 * DISTANCE * forward, track.rgb, 1.2)
        clear = {
            name: np.linalg.norm(c.center - eye) * stage.scale > _CLEARANCE * _RIDER_SIZE for name, c in riders.items()
        }
        for name, node in self._riders.items():
            _place(node, riders[name], stage)
            node.visible = bool(clear[name])
        for line in self._lines:
            line.visible = all(clear.values())

    def _add_line(self, points: np.ndarray, rgb: Rgb, pixels: float) -> None:
        if len(points) > 1:
            segments, scene = np.stack([points[:-1], points[1:]], 1), self._client.scene
            self._lines.append(
                scene.add_line_segments(new_node(), segments, rgb, thickness=pixels, thickness_units="screen")
            )
