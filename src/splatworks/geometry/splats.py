"""The Splats value."""

from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

SH_COUNTS = (1, 4, 9, 16)
SH_DC = 0.28209479177387814  # base colour = 0.5 + SH_DC * sh[:, 0]


@dataclass(frozen=True, eq=False)
class Splats:
    """N 3D Gaussians, in the encodings that are optimised and stored.

    Attributes:
        means: (N, 3) centres, relative to `origin`.
        wxyz: (N, 4) rotations as quaternions of any non-zero length.
        log_scales: (N, 3) natural logarithms of the standard deviations.
        opacity_logits: (N,) opacities before the sigmoid.
        sh: (N, K, 3) spherical harmonics of the RGB colour, with K = 1, 4, 9 or 16.
        origin: (3,) float64 world position that `means` count from. It keeps geo-referenced scenes precise.
        antialiased: whether the scene is meant to be drawn with the anti-aliasing filter.
    """

    means: Tensor
    wxyz: Tensor
    log_scales: Tensor
    opacity_logits: Tensor
    sh: Tensor
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    antialiased: bool = False

    def __post_init__(self) -> None:
        n = len(self.means)
        for name, shape in ("means", (n, 3)), ("wxyz", (n, 4)), ("log_scales", (n, 3)), ("opacity_logits", (n,)):
            if getattr(self, name).shape != shape:
                raise ValueError(f"{name} must have shape {shape}; got {tuple(getattr(self, name).shape)}")
        if self.sh.shape not in [(n, k, 3) for k in SH_COUNTS]:
            raise ValueError(f"sh must have shape ({n}, K, 3) with K in {SH_COUNTS}; got {tuple(self.sh.shape)}")

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return SH_COUNTS.index(self.sh.shape[1])

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The five parameter tensors, in the order of the constructor."""
        return self.means, self.wxyz, self.log_scales, self.opacity_logits, self.sh
