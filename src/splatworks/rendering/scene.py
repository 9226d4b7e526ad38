"""Drawing a finished scene from many cameras."""

import numpy as np

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import Splats
from splatworks.kernels.backend import Backend
from splatworks.rendering.drawing import MIN_TRANSMITTANCE, near_plane, spread_for, viewport_of


class Scene:
    """Splats laid out once for the kernels, without gradients."""

    def __init__(self, splats: Splats, backend: Backend) -> None:
        backend.prepare(training=True)
        self.splats, self.backend, self._buffers = splats, backend, backend.buffers()
        self.means = splats.means.detach().cpu().double().numpy()
        self._table = backend.pack(*splats.tensors)

    def draw(self, camera: Camera, background: tuple[float, float, float], downscale: float = 1.0) -> np.ndarray:
        """(H, W, 3) float32 from 0 to 1. With `downscale`, the camera stands for one that many times larger."""
        splats, backend, camera = self.splats, self.backend, camera.recentred(self.splats.origin)
        viewport = viewport_of(
            backend, camera, near_plane(self.means, camera), spread_for(splats.antialiased, downscale)
        )
        projection = backend.project(self._table, len(splats), splats.sh.shape[1], viewport, self._buffers)
        planes = backend.blend(projection, 3, MIN_TRANSMITTANCE, self._buffers).image[
            :, : camera.height, : camera.width
        ]
        color = planes[:3].addcmul(planes[3:], backend.upload(np.array(background, np.float32))[:, None, None])
        return color.clamp_(0, 1).cpu().numpy().transpose(1, 2, 0)
