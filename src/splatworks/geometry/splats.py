"""The Splats value, and its twin in NumPy for work that should not wait for torch to load."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

SH_COUNTS = (1, 4, 9, 16)
SH_DC = 0.28209479177387814  # base colour = 0.5 + SH_DC * sh[:, 0]
LOG_THICKNESS = -5.0  # of a surfel against its shorter side, where it must pass for a 3D Gaussian


@dataclass(frozen=True, eq=False)
class SplatFields[Array: ("Tensor", np.ndarray)]:
    """What `Splats` and `SplatArrays` have in common."""

    means: Array
    wxyz: Array
    log_scales: Array
    opacity_logits: Array
    sh: Array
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

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return SH_COUNTS.index(self.sh.shape[1])

    @property
    def tensors(self) -> tuple[Array, Array, Array, Array, Array]:
        """The five parameters, in the order of the constructor."""
        return self.means, self.wxyz, self.log_scales, self.opacity_logits, self.sh

    def mapped(self, change: Callable[[Array], Array]) -> Self:
        """The scene with each of those changed, such as by picking rows or moving them to a device."""
        means, wxyz, log_scales, logits, sh = map(change, self.tensors)
        return replace(self, means=means, wxyz=wxyz, log_scales=log_scales, opacity_logits=logits, sh=sh)


@dataclass(frozen=True, eq=False)
class Splats(SplatFields["Tensor"]):
    """N 3D Gaussians or 2D surfels as torch tensors, in the encodings that are optimised and stored.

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

    @classmethod
    def from_rows(cls, rows: "Tensor", origin: np.ndarray) -> "Splats":
        """From (N, 11 + 3 K): each splat's values in the order of the constructor. They are shared, not copied."""
        means, wxyz, log_scales, logits, sh = rows.tensor_split([3, 7, 10, 11], 1)
        return cls(means, wxyz, log_scales, logits[:, 0], sh.unflatten(1, (-1, 3)), origin)

    def as_arrays(self) -> "SplatArrays":
        """Float32 tensors on the CPU are shared, not copied."""
        means, wxyz, log_scales, logits, sh = (tensor.detach().cpu().float().numpy() for tensor in self.tensors)
        return SplatArrays(means, wxyz, log_scales, logits, sh, self.origin, self.antialiased, self.surfels)


@dataclass(frozen=True, eq=False)
class SplatArrays(SplatFields[np.ndarray]):
    """The fields of `Splats` as float32 NumPy arrays."""

    @classmethod
    def empty(cls, count: int, sh_count: int) -> "SplatArrays":
        """With values still to be filled in."""
        shapes = (count, 3), (count, 4), (count, 3), (count,), (count, sh_count, 3)
        means, wxyz, log_scales, logits, sh = (np.empty(shape, np.float32) for shape in shapes)
        return cls(means, wxyz, log_scales, logits, sh)

    def __getitem__(self, rows: slice | np.ndarray) -> "SplatArrays":
        """A slice shares the values. Indices or a mask copy them."""
        if isinstance(rows, slice):
            return self.mapped(lambda array: array[rows])
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        # `take` is three times as fast, but would first copy all of an array that has gaps.
        return self.mapped(lambda array: array.take(indices, 0) if array.flags.c_contiguous else array[indices])

    def bounds(self) -> np.ndarray:
        """(2, 3), the lowest and the highest corner of one or more `means`."""
        return np.array([(axis.min(), axis.max()) for axis in self.means.T]).T

    def as_tensors(self) -> Splats:
        import torch

        means, wxyz, log_scales, logits, sh = (torch.from_numpy(np.ascontiguousarray(a)) for a in self.tensors)
        return Splats(means, wxyz, log_scales, logits, sh, self.origin, self.antialiased, self.surfels)
