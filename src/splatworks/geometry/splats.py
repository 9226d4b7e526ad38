"""The Splats value."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

SH_COUNTS = (1, 4, 9, 16)
SH_DC = 0.28209479177387814  # base colour = 0.5 + SH_DC * sh[:, 0]


@dataclass(frozen=True, eq=False)
class Splats:
    """N 3D Gaussians or 2D surfels, in the encodings that are optimised and stored.

    Attributes:
        means: (N, 3) centres, relative to `origin`.
        wxyz: (N, 4) rotations as quaternions of any non-zero length.
        log_scales: (N, 3) natural logarithms of the standard deviations.
        opacity_logits: (N,) opacities before the sigmoid.
        sh: (N, K, 3) spherical harmonics of the RGB colour, with K = 1, 4, 9 or 16.
        origin: (3,) float64 world position that `means` count from. It keeps geo-referenced scenes precise.
        antialiased: whether the scene is meant to be drawn with the anti-aliasing filter.
        surfels: whether the splats are flat discs across their first two axes. The third scale is then ignored.
    """

    means: Tensor
    wxyz: Tensor
    log_scales: Tensor
    opacity_logits: Tensor
    sh: Tensor
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    antialiased: bool = False
    surfels: bool = False

    def __post_init__(self) -> None:
        n = len(self.means)
        for name, shape in ("means", (n, 3)), ("wxyz", (n, 4)), ("log_scales", (n, 3)), ("opacity_logits", (n,)):
            if getattr(self, name).shape != shape:
                raise ValueError(f"{name} must have shape {shape}; got {tuple(getattr(self, name).shape)}")
        if self.sh.shape not in [(n, k, 3) for k in SH_COUNTS]:
            raise ValueError(f"sh must have shape ({n}, K, 3) with K in {SH_COUNTS}; got {tuple(self.sh.shape)}")

    @classmethod
    def from_rows(cls, rows: Tensor, origin: np.ndarray) -> "Splats":
        """From (N, 11 + 3 K): each splat's values in the order of the constructor. They are shared, not copied."""
        means, wxyz, log_scales, logits, sh = rows.tensor_split([3, 7, 10, 11], 1)
        return cls(means, wxyz, log_scales, logits[:, 0], sh.unflatten(1, (-1, 3)), origin)

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return SH_COUNTS.index(self.sh.shape[1])

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The five parameter tensors, in the order of the constructor."""
        return self.means, self.wxyz, self.log_scales, self.opacity_logits, self.sh

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Splats":
        """The scene with each of those changed, such as by picking rows or moving them to a device."""
        means, wxyz, log_scales, logits, sh = map(change, self.tensors)
        return replace(self, means=means, wxyz=wxyz, log_scales=log_scales, opacity_logits=logits, sh=sh)
