"""Moving, turning and scaling splats together with their view-dependent colour, as tensors or as arrays."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.geometry.splats import SH_COUNTS, SplatArrays, Splats

if TYPE_CHECKING:
    from torch import Tensor

_TOLERANCE = 1e-4  # admits matrices that were stored as float32 or printed with five decimals
_FAR = 16.0  # a scene this many of its own sizes from zero would waste four bits of a float32
_STEPS = 2**17  # a float32 this many splat sizes from zero still has 64 steps or more to a splat
_SAMPLE = 1 << 16


def rotate_sh[Array: ("Tensor", np.ndarray)](sh: Array, rotation: "np.ndarray | Tensor") -> Array:
    """The harmonics (N, K, 3) of splats turned by `rotation` (3, 3), for K = 1, 4, 9 or 16.

    The result has in the direction `rotation @ d` the colour that `sh` has in the direction `d`. Gradients reach `sh`.
    """
    if sh.ndim != 3 or sh.shape[1] not in SH_COUNTS:
        raise SplatworksError(
            f"Harmonics of shape {tuple(sh.shape)} cannot be turned. Give (N, K, 3), K in {SH_COUNTS}."
        )
    scale, wxyz = _scale_and_turn(_matrix(rotation, 3))
    if abs(scale - 1) > _TOLERANCE:
        raise SplatworksError(f"The rotation also scales, by {scale:.5g}. Divide it by that factor.")
    bands = np.zeros((sh.shape[1], sh.shape[1]))
    for degree in range(math.isqrt(len(bands))):
        band = slice(degree**2, (degree + 1) ** 2)
        bands[band, band] = _wigner(degree, wxyz).round(15)  # so that a half turn only changes signs
    return (sh.reshape(len(sh), 3 * len(bands)) @ _like(sh, np.kron(bands.T, np.eye(3)))).reshape(sh.shape)


def transform_splats[AnySplats: (Splats, SplatArrays)](
    splats: AnySplats, new_from_old: "np.ndarray | Tensor"
) -> AnySplats:
    """The scene under a similarity (4, 4): a rotation, one positive scale and a shift.

    The shift goes into `origin`, in float64, if the scene has an origin or if adding it to `means` would blur them.
    """
    matrix = _matrix(new_from_old, 4)
    if np.abs(matrix[3] - (0, 0, 0, 1)).max() > _TOLERANCE:
        raise SplatworksError("The transform's last row is not 0 0 0 1. Put the shift in the last column.")
    linear = matrix[:3, :3]
    scale, (w, x, y, z) = _scale_and_turn(linear)
    product_from_right = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
    moved = replace(
        splats,
        means=splats.means @ _like(splats.means, linear.T),
        origin=linear @ splats.origin + matrix[:3, 3],
        wxyz=splats.wxyz @ _like(splats.wxyz, product_from_right),
        log_scales=splats.log_scales + math.log(scale),
        sh=rotate_sh(splats.sh, linear / scale),
    )
    return moved if splats.origin.any() else without_near_origin(moved)


def deform_splats(splats: SplatArrays, new_from_old: np.ndarray) -> SplatArrays:
    """3D Gaussians under any finite affine map (4, 4), which may stretch, shear and mirror.

    Shapes are exact. View-dependent colour follows the nearest rotation. Invalid splats stay invalid.
    """
    linear, matrix = new_from_old[:3, :3], new_from_old.copy()
    if np.linalg.det(linear) < 0:  # a reflection through zero leaves shapes as they are, and negates the odd bands
        signs = np.array([(-1) ** math.isqrt(k) for k in range(splats.sh.shape[1])], np.float32)
        splats = replace(splats, means=-splats.means, origin=-splats.origin, sh=splats.sh * signs[:, None])
        matrix[:3, :3] = linear = -linear
    left, stretches, right = np.linalg.svd(linear)
    if np.ptp(stretches) < _TOLERANCE * stretches[0]:
        return transform_splats(splats, matrix)
    from scipy.spatial.transform import Rotation

    valid = (np.isfinite(splats.wxyz).all(1) & splats.wxyz.any(1) & (splats.log_scales < np.inf).all(1))[:, None]
    axes = linear @ Rotation.from_quat(np.where(valid, splats.wxyz[:, [1, 2, 3, 0]], 1).astype(float)).as_matrix()
    log_scales = np.where(valid, splats.log_scales, 0).astype(float).clip(-100)
    longest = log_scales.max(1, keepdims=True)
    turns, lengths, _ = np.linalg.svd(axes * np.exp(log_scales - longest)[:, None])
    turns[:, :, 2] *= np.linalg.det(turns)[:, None]
    left[:, 2] *= np.linalg.det(left @ right)  # only where the map flattens the scene can that be -1
    moved = replace(
        splats,
        means=splats.means @ _like(splats.means, linear.T),
        origin=linear @ splats.origin + matrix[:3, 3],
        wxyz=Rotation.from_matrix(turns).as_quat()[:, [3, 0, 1, 2]].astype(np.float32),
        log_scales=np.where(valid, np.log(lengths.clip(1e-30)) + longest, np.nan).astype(np.float32),
        sh=rotate_sh(splats.sh, left @ right),
    )
    return without_near_origin(moved)


def far_centre(xyz: np.ndarray, origin: np.ndarray | float = 0.0) -> np.ndarray:
    """A round point (3,) amid `origin + xyz` if float32 would blur them; else zeros."""
    sample = xyz[:: len(xyz) // _SAMPLE + 1].astype(float)
    if len(sample := sample[np.isfinite(sample).all(1)]):
        low, centre, high = np.percentile(sample, [5, 50, 95], axis=0)
        if np.abs(centre + origin).max() > _FAR * np.linalg.norm(high - low):
            return (centre + origin).round()
    return np.zeros(3)


def without_near_origin[AnySplats: (Splats, SplatArrays)](splats: AnySplats) -> AnySplats:
    """The same scene with its origin added to the means, unless that would blur them."""
    if not splats.origin.any():
        return splats
    if (centre := far_centre(_numpy(splats.means), splats.origin)).any():
        widths = _numpy(splats.log_scales[:: len(splats) // _SAMPLE + 1]).max(1)
        if np.log(np.abs(centre).max() / _STEPS) > np.median(np.nan_to_num(widths)):
            return splats
    return replace(splats, means=splats.means + _like(splats.means, splats.origin), origin=np.zeros(3))


def _like[Array: ("Tensor", np.ndarray)](model: Array, values: np.ndarray) -> Array:
    return values.astype(model.dtype) if isinstance(model, np.ndarray) else model.new_tensor(values)


def _numpy(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _matrix(values: "np.ndarray | Tensor", size: int) -> np.ndarray:
    matrix = _numpy(values).astype(np.float64)
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise SplatworksError(f"The transform of shape {matrix.shape} cannot be used. Give a finite {size} x {size}.")
    return matrix


def _scale_and_turn(linear: np.ndarray) -> tuple[float, np.ndarray]:
    """The scale of a (3, 3) matrix and its rotation, as a unit `wxyz` with w >= 0. Refuses any other change."""
    stretches = np.linalg.svd(linear, compute_uv=False)
    if np.ptp(stretches) >= _TOLERANCE * stretches[0]:
        raise SplatworksError(
            f"The transform shears or stretches: it scales its axes by {', '.join(f'{s:.5g}' for s in stretches)}. "
            "Use a rotation, with one scale for all axes."
        )
    scale = float(stretches.mean())
    if np.linalg.det(turn := linear / scale) < 0:
        raise SplatworksError("The transform mirrors the scene, which no rotation does. Negate one of its axes.")
    # This is 4 q q^T - 1. SciPy would find q too, but takes longer to load than a small scene takes to convert.
    trace, skew = np.trace(turn), (turn - turn.T)[[2, 0, 1], [1, 2, 0]]
    products = np.block([[trace, skew], [skew[:, None], turn + turn.T - trace * np.eye(3)]])
    wxyz = np.linalg.eigh(products)[1][:, -1]
    return scale, -wxyz if wxyz[0] < 0 else wxyz


def _wigner(degree: int, wxyz: np.ndarray) -> np.ndarray:
    """The real Wigner matrix of one band, as exp(-i angle axis . L). Unlike Euler angles, that is singular nowhere."""
    half_angle = math.atan2(np.linalg.norm(wxyz[1:]), wxyz[0])
    x, y, z = 2 * wxyz[1:] / np.sinc(half_angle / math.pi)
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
