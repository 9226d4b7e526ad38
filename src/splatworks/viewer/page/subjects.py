"""Splats, meshes and motion trails, which the browser draws."""

import time

import numpy as np
import viser

from splatworks.viewer.clouds import MOVING_RGB, WORDS, Cloud, FrameCloud
from splatworks.viewer.page.eye import new_node, wxyz_of
from splatworks.viewer.stage import Stage
from splatworks.viewer.surfaces import Surface

# The page takes colours only with everything else, and stalls while it copies them.
_SENT_PER_SECOND, _SHADED_PER_SECOND = 3e6, 1e6  # splats
_SHADING_SECONDS = 0.05
_STEP = 0.01  # of its distance from the subject, that the eye moves before colours are evaluated again
_HEADROOM = 1.25
_TRAILS, _TRAIL_FRAMES = 1000, 4


class SplatDisplay:
    """All splats go in one node, padded with clear ones: the page goes blank for a moment when their number changes."""

    def __init__(self, client: viser.ClientHandle) -> None:
        self._client, self._eye, self._sent_at, self._count = client, np.zeros(3), 0.0, 0
        self._node: viser.GaussianSplatHandle | None = None
        self._shown: tuple[object, ...] = ()

    @property
    def is_ready(self) -> bool:
        """Whether the page has had time to take in the last splats."""
        return time.monotonic() - self._sent_at >= self._count / _SENT_PER_SECOND

    def show(self, clouds: tuple[Cloud, ...], stage: Stage, eye: np.ndarray, overlaid: FrameCloud | None) -> None:
        shown = clouds, stage, overlaid
        if not any(map(len, clouds)):
            if self._node:
                self._node.visible, self._shown = False, shown
            return
        if not (self.is_ready if shown != self._shown else self._is_stale(clouds, stage, eye)):
            return
        parts = [cloud.words(stage, eye) for cloud in clouds]
        if overlaid:
            overlaid.highlight(parts[clouds.index(overlaid)])
        count, room = sum(map(len, parts)), len(self._node.buffer) if self._node else 0
        if not room / 2 < count <= room:
            room = int(_HEADROOM * count) if room else count
        if self._node is None:
            one = np.zeros((1, 3)), np.zeros((1, 3, 3)), np.zeros((1, 3)), np.zeros((1, 1))
            self._node = self._client.scene.add_gaussian_splats(new_node(), *one)
        self._node.buffer = np.concatenate([*parts, np.zeros((room - count, WORDS), np.uint32)])
        self._node.visible = True
        self._shown, self._eye, self._sent_at, self._count = shown, eye, time.monotonic(), count

    def _is_stale(self, clouds: tuple[Cloud, ...], stage: Stage, eye: np.ndarray) -> bool:
        return bool(
            any(cloud.is_view_dependent for cloud in clouds)
            and time.monotonic() - self._sent_at >= _SHADING_SECONDS + self._count / _SHADED_PER_SECOND
            and np.linalg.norm(eye - self._eye) > _STEP * min(float(np.linalg.norm(eye - stage.center)), stage.distance)
        )


class MeshDisplay:
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client = client
        self._node: viser.GlbHandle | None = None
        self._shown: tuple[object, ...] = ()

    def show(self, surface: Surface | None, stage: Stage) -> None:
        if (surface, stage) == self._shown:
            return
        if self._node:
            self._node.remove()
        self._shown, self._node = (surface, stage), None
        if surface:
            self._node = self._client.scene.add_glb(
                new_node(),
                surface.glb,
                scale=stage.scale,
                wxyz=wxyz_of(surface.world_from_glb),
                position=stage.placed(surface.origin),
                cast_shadow=False,
                receive_shadow=False,
            )


class TrailDisplay:
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client = client
        self._node: viser.LineSegmentsHandle | None = None
        self._shown: tuple[object, ...] = ()

    def show(self, frame: FrameCloud | None, stage: Stage) -> None:
        if (frame, stage) == self._shown:
            return
        self._shown = frame, stage
        trails = stage.placed(frame.trails(_TRAILS, _TRAIL_FRAMES) if frame else np.zeros((0, 3))).astype(np.float32)
        if self._node:
            self._node.visible = bool(len(trails))
            if len(trails):
                self._node.points = trails
        elif len(trails):
            self._node = self._client.scene.add_line_segments(
                new_node(), trails, MOVING_RGB, thickness=1.5, thickness_units="screen"
            )
