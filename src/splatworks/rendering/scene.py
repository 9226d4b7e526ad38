"""Drawing a finished scene from many cameras."""

import numpy as np

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import Splats
from splatworks.kernels.cpu import backend
from splatworks.rendering.drawing import MIN_TRANSMITTANCE, camera_vector, near_plane, spread_for


class Scene:
    """Splats laid out once for the kernels, without gradients."""

    def __init__(self, splats: Splats) -> None:
        backend.prepare(training=True)
        self.splats, self._buffers = splats, backend.Buffers()
        self._table = backend.pack(*(tensor.float() for tensor in splats.tensors))

    def draw(self, camera: Camera, background: tuple[float, float, float], downscale: float = 1.0) -> np.ndarray:
        """(H, W, 3) float32 from 0 to 1. With `downscale`, the camera stands for one that many times larger."""
        splats, camera = self.splats, camera.recentred(self.splats.origin)
        near = near_plane(splats.means.detach().numpy(), camera)
        vector = camera_vector(camera, near, spread_for(splats.antialiased, downscale))
        projection = backend.project(self._table, len(splats), splats.sh.shape[1], vector, self._buffers)
        planes = backend.blend(projection, 3, MIN_TRANSMITTANCE, self._buffers).image.numpy()
        planes = planes[:, : camera.height, : camera.width]
        color = planes[3] * np.array(background, np.float32)[:, None, None]
        color += planes[:3]
        return color.clip(0, 1, out=color).transpose(1, 2, 0)
