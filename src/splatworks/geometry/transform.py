"""Moving, turning and scaling splats together with their view-dependent colour."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from splatworks.errors import SplatworksError
from splatworks.geometry.splats import SH_COUNTS, Splats

_TOLERANCE = 1e-4  # admits matrices that were stored as float32 or printed with five decimals


def rotate_sh(sh: Tensor, rotation: np.ndarray | Tensor) -> Tensor:
    """The harmonics (N, K, 3) of splats turned by `rotation` (3, 3), for K = 1, 4, 9 or 16.

    The result has in the direction `rotation @ d` the colour that `sh` has in the direction `d`. Gradients reach `sh`.
    """
    if sh.ndim != 3 or sh.shape[1] not in SH_COUNTS:
        raise SplatworksError(
            f"Harmonics of shape {tuple(sh.shape)} cannot be turned. Give (N, K, 3), K in {SH_COUNTS}."
        )
    scale, turn = _scale_and_turn(_matrix(rotation, 3))
    if abs(scale - 1) > _TOLERANCE:
        raise SplatworksError(f"The rotation also scales, by {scale:.5g}. Divide it by that factor.")
    bands = [torch.from_numpy(_wigner(degree, turn)) for degree in range(math.isqrt(sh.shape[1]))]
    return torch.einsum("ij,njc->nic", torch.block_diag(*bands).to(sh), sh).contiguous()


def transform_splats(splats: Splats, new_from_old: np.ndarray | Tensor) -> Splats:
    """The scene under a similarity (4, 4): a rotation, one positive scale and a shift.

    The shift goes into `origin`, in float64, if the scene has an origin or if adding it to `means` would blur them.
    """
    matrix = _matrix(new_from_old, 4)
    if np.abs(matrix[3] - (0, 0, 0, 1)).max() > _TOLERANCE:
        raise SplatworksError("The transform's last row is not 0 0 0 1. Put the shift in the last column.")
    linear = matrix[:3, :3]
    scale, turn = _scale_and_turn(linear)
    means = splats.means @ splats.means.new_tensor(linear.T)
    origin = linear @ splats.origin + matrix[:3, 3]
    reach = float(means.detach().nan_to_num(0, 0, 0).abs().max()) if len(splats) else 0.0
    if not splats.origin.any() and np.abs(origin).max() <= 16 * reach:  # at most four bits are lost
        means, origin = means + means.new_tensor(origin), np.zeros(3)
    x, y, z, w = turn.as_quat()
    product_from_right = splats.wxyz.new_tensor([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
    return replace(
        splats,
        means=means,
        origin=origin,
        wxyz=splats.wxyz @ product_from_right,
        log_scales=splats.log_scales + math.log(scale),
        sh=rotate_sh(splats.sh, linear / scale),
    )


def _matrix(values: np.ndarray | Tensor, size: int) -> np.ndarray:
    matrix = np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values, dtype=np.float64)
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise SplatworksError(f"The transform of shape {matrix.shape} cannot be used. Give a finite {size} x {size}.")
    return matrix


def _scale_and_turn(linear: np.ndarray) -> tuple[float, Rotation]:
    """The scale of a (3, 3) matrix and its rotation. Refuses any other change."""
    stretches = np.linalg.svd(linear, compute_uv=False)
    if np.ptp(stretches) >= _TOLERANCE * stretches[0]:
        raise SplatworksError(
            f"The transform shears or stretches: it scales its axes by {', '.join(f'{s:.5g}' for s in stretches)}. "
            "Use a rotation, with one scale for all axes."
        )
    scale = float(stretches.mean())
    if np.linalg.det(linear / scale) < 0:
        raise SplatworksError("The transform mirrors the scene, which no rotation does. Negate one of its axes.")
    return scale, Rotation.from_matrix(linear / scale)


def _wigner(degree: int, turn: Rotation) -> np.ndarray:
    """The real Wigner matrix of one band, as exp(-i angle axis . L). Unlike Euler angles, that is singular nowhere."""
    x, y, z = turn.as_rotvec()
    m = np.arange(-degree, degree + 1)
    raising = np.diag(np.sqrt(degree * (degree + 1) - m[:-1] * m[1:]), -1) * (x - 1j * y) / 2
    values, vectors = np.linalg.eigh(raising + raising.conj().T + z * np.diag(m))
    wigner = vectors * np.exp(-1j * values) @ vectors.conj().T
    # Our basis is sqrt(2) times the real (m > 0) or imaginary (m < 0) part of the complex harmonic of order |m|.
    complex_from_real = np.eye(len(m), dtype=complex)
    for k in range(1, degree + 1):
        pair, sign = [degree + k, degree - k], (-1) ** k
        complex_from_real[np.ix_(pair, pair)] = np.array([[1, -1j], [sign, 1j * sign]]) / math.sqrt(2)
    return (complex_from_real.conj().T @ wigner @ complex_from_real).real
