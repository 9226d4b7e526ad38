"""Drawing a finished scene from many cameras."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import Splats
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Blended, Projection, Viewport
from splatworks.rendering.drawing import (
    MIN_TRANSMITTANCE,
    NEAR_SHARE,
    SURE_LOGIT,
    SurfelView,
    near_plane,
    spread_for,
    viewport_of,
)


class Scene(ABC):
    """A scene laid out once for the kernels, without gradients. `means` (N, 3) count from `origin`."""

    near: float | None = None  # the near plane's distance, if the scene has its own

    def __init__(self, backend: Backend, means: Tensor, origin: np.ndarray, antialiased: bool) -> None:
        self.backend, self.origin, self.antialiased = backend, origin, antialiased
        self._prepare()
        self.means, self._buffers = means.detach().cpu().double().numpy(), backend.buffers()

    def __len__(self) -> int:
        return len(self.means)

    def _prepare(self) -> None:
        self.backend.prepare(training=True)

    @abstractmethod
    def project(self, viewport: Viewport) -> Projection:
        """The splats on the screen of a camera that counts from `origin`."""

    def projected(self, camera: Camera, downscale: float = 1.0) -> Projection:
        camera = camera.recentred(self.origin)
        return self.project(self._viewport(camera, self.near or near_plane(self.means, camera), downscale))

    def blend(self, camera: Camera, channels: int = 3, downscale: float = 1.0) -> tuple[Projection, Blended]:
        """Valid until the next drawing. With `downscale`, the camera stands for one that many times larger."""
        projection = self.projected(camera, downscale)
        return projection, self.backend.blend(projection, channels, MIN_TRANSMITTANCE, self._buffers)

    def _viewport(self, camera: Camera, near: float, downscale: float) -> Viewport:
        return viewport_of(self.backend, camera, near, spread_for(self.antialiased, downscale))

    def planes(self, camera: Camera, channels: int = 3, downscale: float = 1.0) -> Tensor:
        """(channels + 1, H, W): red, green, blue, perhaps depth, and then transmittance."""
        return self.blend(camera, channels, downscale)[1].image[:, : camera.height, : camera.width]

    def draw(self, camera: Camera, background: tuple[float, float, float], downscale: float = 1.0) -> np.ndarray:
        """(H, W, 3) float32 from 0 to 1."""
        planes = self.planes(camera, 3, downscale)
        color = planes[:3].addcmul(planes[3:], self.backend.upload(np.array(background, np.float32))[:, None, None])
        return color.clamp_(0, 1).cpu().numpy().transpose(1, 2, 0)

    def depth(self, camera: Camera, downscale: float = 1.0) -> np.ndarray:
        """(H, W), the weighted mean depth along the camera's z axis; NaN where under half the pixel is covered."""
        depth_sum, transmittance = self.planes(camera, 4, downscale)[3:]
        return (depth_sum / (1 - transmittance)).where(transmittance < 0.5, np.nan).cpu().numpy()


class SplatScene(Scene):
    def __init__(self, splats: Splats, backend: Backend) -> None:
        super().__init__(backend, splats.means, splats.origin, splats.antialiased)
        self._table, self._sh_bases = backend.pack(*splats.tensors), splats.sh.shape[1]

    def project(self, viewport: Viewport) -> Projection:
        return self.backend.project(self._table, len(self), self._sh_bases, viewport, self._buffers)


class SurfelScene(SplatScene):
    """Its `depth` is the median, which lies on a surface also at an edge."""

    def __init__(self, splats: Splats, backend: Backend) -> None:
        super().__init__(splats, backend)
        self._table[:, layout.OBJECT_LOGIT] = SURE_LOGIT

    def _prepare(self) -> None:
        self.backend.prepare_surfels(training=False)

    def _viewport(self, camera: Camera, near: float, downscale: float) -> Viewport:
        spread = spread_for(self.antialiased, downscale, surfels=True)
        return viewport_of(self.backend, camera, near, spread, SurfelView(near / NEAR_SHARE, camera.cam_from_world))

    def planes(self, camera: Camera, channels: int = 3, downscale: float = 1.0) -> Tensor:
        image = super().planes(camera, 3, downscale)
        color, transmittance = image[layout.COLOR : -1], image[-1:]
        if channels == 3:
            return image[layout.COLOR :]
        return torch.cat([color, image[layout.MEDIAN] * (1 - transmittance), transmittance])


def scene_of(splats: Splats, backend: Backend) -> SplatScene:
    return (SurfelScene if splats.surfels else SplatScene)(splats, backend)
