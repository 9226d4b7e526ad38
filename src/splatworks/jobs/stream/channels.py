"""Blending other values than colour, such as motion and confidence, and carrying pictures back to the splats."""

import numpy as np
import torch
from torch import Tensor

from splatworks.jobs.stream.studio import GLANCE, Studio
from splatworks.kernels import layout
from splatworks.training.gaussians import MIN_TRANSMITTANCE


class Channels:
    """A table's splats in one camera's glance. It is valid until the studio's next drawing."""

    def __init__(self, studio: Studio, view: int, table: Tensor, count: int) -> None:
        self._studio, self._count, camera = studio, count, studio.glances[view]
        self._pixels = np.s_[: camera.height, : camera.width]
        self._projection = studio.backend.project(table, count, 1, studio.viewport(camera, GLANCE), studio.buffers)

    def blend(self, *values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Up to three values (N,), each summed with the blend weights, as (C, H, W); and alpha (H, W)."""
        backend, features = self._studio.backend, np.zeros((self._count, 3), np.float32)
        for channel, value in enumerate(values):
            features[:, channel] = value
        self._blended = backend.blend(
            self._projection, backend.upload(features), MIN_TRANSMITTANCE, self._studio.buffers
        )
        planes = self._blended.image[:, *self._pixels].cpu().numpy()
        return planes[: len(values)].copy(), 1 - planes[3]

    def lift(self, *pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """After `blend`: up to three pictures (H, W), summed with each splat's weights, as (C, N); and the weights."""
        backend, d_image = self._studio.backend, torch.zeros_like(self._blended.image)
        d_image[: len(pictures), *self._pixels] = backend.upload(np.array(pictures, np.float32))
        screen = backend.blend_backward(self._projection, self._blended, d_image, self._studio.buffers)
        fields = screen.transpose(0, 1)[layout.WEIGHT : layout.CHANNELS + len(pictures)].flatten(1)
        sums = fields[:, : self._count].cpu().numpy().copy()
        return sums[layout.CHANNELS - layout.WEIGHT :], sums[0]
