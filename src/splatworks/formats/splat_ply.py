"""Splat scenes as standard 3DGS PLY files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured

from splatworks.errors import SplatworksError
from splatworks.formats.ply import read_vertices, write_vertices
from splatworks.geometry.splats import SH_COUNTS, Splats
from splatworks.progress import log

_MEANS = ["x", "y", "z"]
_DC = ["f_dc_0", "f_dc_1", "f_dc_2"]
_SCALES = ["scale_0", "scale_1", "scale_2"]
_WXYZ = ["rot_0", "rot_1", "rot_2", "rot_3"]
_ORIGIN_KEY = "Splatworks origin"
_FILTER_KEY = "Splatworks filter"  # for surfels, which take up the mode
_MODE_KEY = "SplatRenderMode"
_OPAQUE_LOGIT = 20.0  # its sigmoid is 1 in float32
_LOG_THICKNESS = -5.0  # against a surfel's shorter side
_FAR = 16.0  # a scene this many of its own sizes from zero would waste four bits of a float32
_BLOCK = 2048  # rows that stay in the cache while their columns are filled


def read_ply(path: Path | str) -> Splats:
    """Read a scene as float32 CPU tensors. Invalid splats are dropped, with a warning that counts them."""
    vertices, comments = read_vertices(path)
    tags = {key.strip().lower(): value.strip() for key, _, value in (line.partition(":") for line in comments)}
    mode = tags.get(_MODE_KEY.lower(), "").lower()
    names = list(vertices.dtype.names or ())
    opacity, sh_names = _layout(path, names)
    with np.errstate(over="ignore", invalid="ignore"):
        table = structured_to_unstructured(vertices, np.float32)
        means, shift = _positions(vertices)

    def columns(wanted: list[str]) -> torch.Tensor:
        return torch.from_numpy(table.take([names.index(name) for name in wanted], axis=1))

    logits = columns([opacity])[:, 0]
    if opacity == "opacity_linear":
        logits = logits.clamp(0, 1).logit().where(logits.isfinite(), torch.nan)
    # Infinite logits are how converters from 8-bit formats spell fully opaque and fully clear.
    logits = logits.nan_to_num(torch.nan, _OPAQUE_LOGIT, -_OPAQUE_LOGIT)
    sh = columns(sh_names).unflatten(1, (-1, 3))
    origin = _origin(path, tags.get(_ORIGIN_KEY.lower(), "0 0 0")) + shift
    surfels = mode == "2dgs" or _SCALES[2] not in names
    log_scales = _flattened(columns(_SCALES[:2])) if surfels else columns(_SCALES)
    antialiased = "mip" in (mode, tags.get(_FILTER_KEY.lower()))
    splats = Splats(torch.from_numpy(means), columns(_WXYZ), log_scales, logits, sh, origin, antialiased, surfels)
    return _valid(splats, path)


def write_ply(path: Path | str, splats: Splats) -> None:
    """Write a scene atomically. Invalid splats are left out, with a warning that counts them."""
    splats = splats.mapped(lambda tensor: tensor.detach().to("cpu", torch.float32))
    splats = _valid(replace(splats, log_scales=_flattened(splats.log_scales)) if splats.surfels else splats, path)
    rest = [f"f_rest_{i}" for i in range(3 * (splats.sh.shape[1] - 1))]
    names = [*_MEANS, "nx", "ny", "nz", *_DC, *rest, "opacity", *_SCALES, *_WXYZ]
    table = np.empty((len(splats), len(names)), np.float32)
    arrays = [tensor.numpy() for tensor in splats.tensors]
    for start in range(0, len(table), _BLOCK):
        xyz, rotation, scale, opacity, colour = (array[start : start + _BLOCK] for array in arrays)
        by_channel = [colour[:, 1:, channel] for channel in range(3)]
        parts = [xyz, np.zeros_like(xyz), colour[:, 0], *by_channel, opacity[:, None], scale, rotation]
        np.concatenate(parts, axis=1, out=table[start : start + _BLOCK])
    comments = [f"{_MODE_KEY}: 2dgs"] if splats.surfels else []
    if splats.antialiased:
        comments.append(f"{_FILTER_KEY if splats.surfels else _MODE_KEY}: mip")
    if splats.origin.any():
        comments.append(f"{_ORIGIN_KEY}: " + " ".join(repr(float(value)) for value in splats.origin))
    write_vertices(path, table.view([(name, np.float32) for name in names])[:, 0], comments)


def _flattened(log_scales: torch.Tensor) -> torch.Tensor:
    """Surfels' two scales, and a third with which viewers of 3D Gaussians draw nearly the same picture."""
    return torch.cat([log_scales[:, :2], log_scales[:, :2].amin(1, keepdim=True) + _LOG_THICKNESS], 1)


def _layout(path: Path | str, names: list[str]) -> tuple[str, list[str]]:
    """The name of the opacity, and those of the harmonics in the order of `Splats.sh`. Refuses other kinds of PLY."""
    if "packed_position" in names:
        raise SplatworksError(f"{path} is a compressed splat PLY, which is not supported. Export it uncompressed.")
    if not {*_DC, *_SCALES, *_WXYZ}.intersection(names):
        raise SplatworksError(
            f"{path} is a plain point cloud or mesh: its vertices have no scales or rotations. "
            "Use a trained scene, such as the scene.ply that `splatworks reconstruct` writes."
        )
    opacity = "opacity_linear" if "opacity_linear" in names else "opacity"
    rest_count = sum(name.startswith("f_rest_") for name in names)
    per_channel = rest_count // 3
    if rest_count % 3 or per_channel + 1 not in SH_COUNTS:
        raise SplatworksError(
            f"{path} has {rest_count} f_rest properties, not 0, 9, 24 or 45. "
            "Export it with spherical harmonics of degree 3 or less."
        )
    sh_names = _DC + [f"f_rest_{channel * per_channel + k}" for k in range(per_channel) for channel in range(3)]
    if missing := [name for name in [*_MEANS, *sh_names, opacity, *_SCALES[:2], *_WXYZ] if name not in names]:
        raise SplatworksError(f"{path} lacks the properties {', '.join(missing)}. Export it as a standard 3DGS PLY.")
    return opacity, sh_names


def _positions(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions (N, 3) as float32, and the shift (3,) taken off them where the cast would have blurred the scene."""
    xyz = np.stack([vertices[name] for name in _MEANS], axis=1)
    shift = np.zeros(3)
    if xyz.dtype == np.float64 and len(finite := xyz[np.isfinite(xyz).all(axis=1)]):
        low, centre, high = np.percentile(finite, [5, 50, 95], axis=0)
        if np.abs(centre).max() > _FAR * np.linalg.norm(high - low):
            shift = centre.round()
            xyz -= shift
    return xyz.astype(np.float32, copy=False), shift


def _origin(path: Path | str, text: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(text.split(), dtype=np.float64).reshape(3)
    except ValueError as error:
        raise SplatworksError(
            f"{path} gives its origin as {text[:80]!r}, not as three numbers. Correct that header comment."
        ) from error


def _valid(splats: Splats, path: Path | str) -> Splats:
    """The splats whose numbers are all finite and whose quaternion is not zero."""
    keep = splats.wxyz.numpy().any(axis=1)
    for tensor in splats.tensors:
        if not (finite := np.isfinite(tensor.numpy())).all():
            keep &= finite.reshape(len(splats), -1).all(axis=1)
    if keep.all():
        return splats
    log.warning(
        "%s: left out %d of %d splats, which have NaN or infinite values or no rotation",
        path,
        (~keep).sum(),
        len(splats),
    )
    return splats.mapped(lambda tensor: tensor[torch.from_numpy(keep)])
