"""The tables of PlayCanvas's compressed PLY: 16 bytes a splat, between bounds that each chunk of 256 states."""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from splatworks.formats import splat_values as values
from splatworks.formats.losses import Losses
from splatworks.formats.ply import Table
from splatworks.formats.reading import Damaged
from splatworks.formats.stored import StoredSplats
from splatworks.geometry.morton import z_order
from splatworks.geometry.splats import SplatArrays

_CHUNK = 256
_WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_GROUPS = ["x", "y", "z"], ["scale_x", "scale_y", "scale_z"], ["r", "g", "b"]
_BOUNDS = [f"{end}_{name}" for group in _GROUPS for end in ("min", "max") for name in group]
_VECTOR, _ROTATION, _COLOUR = (11, 10, 11), (2, 10, 10, 10), (8, 8, 8, 8)  # bits, from the highest
_LEVELS = np.array([2047, 1023, 2047] * 2 + [255] * 3, np.float32)
_SH_REACH = 4


def packed(splats: SplatArrays, losses: Losses) -> dict[str, np.ndarray]:
    """The elements by name, with the splats in Z-order so that chunks are small."""
    order, rest = z_order(splats.means), 3 * (splats.sh.shape[1] - 1)
    bounds = np.empty((-(-len(splats) // _CHUNK), 3, 2, 3), "<f4")
    words, sh = np.empty((len(splats), 4), "<u4"), np.empty((len(splats), 3, rest // 3), np.uint8)

    def fill(rows: slice) -> None:
        part = splats[order[rows]]
        fields = np.concatenate([part.means.T, part.log_scales.T, values.base_colours(part.sh).T], dtype=float)
        fields = np.pad(np.ascontiguousarray(fields), ((0, 0), (0, -len(part) % _CHUNK)), "edge").reshape(9, -1, _CHUNK)
        low, high = fields.min(2, keepdims=True), fields.max(2, keepdims=True)
        bounds[_chunks(rows)] = np.stack([low.T.reshape(-1, 3, 3), high.T.reshape(-1, 3, 3)], 2)
        codes = (fields - low) * (_LEVELS[:, None, None] / np.maximum(high - low, 1e-300))
        codes = values.rounded(codes, np.uint32).reshape(9, -1)[:, : len(part)]
        largest, others = values.smallest_three(part.wxyz)
        words[rows, 0], words[rows, 2] = _joined([*codes[:3]], _VECTOR), _joined([*codes[3:6]], _VECTOR)
        words[rows, 1] = _joined([largest, *values.rounded(511.5 + 511.5 * others.T, np.uint32)], _ROTATION)
        words[rows, 3] = _joined([*codes[6:], values.rounded(255 * values.opacities(part.opacity_logits))], _COLOUR)
        higher = losses.clipped(part.sh[:, 1:], -_SH_REACH, _SH_REACH, f"view-dependent colour to ±{_SH_REACH}")
        sh[rows] = np.minimum(higher * (128 / _SH_REACH) + 128, 255).astype(np.uint8).transpose(0, 2, 1)

    values.by_blocks(fill, len(splats))
    tables = {"chunk": _named(bounds, _BOUNDS), "vertex": _named(words, _WORDS)}
    return tables | ({"sh": _named(sh, [f"f_rest_{i}" for i in range(rest)])} if rest else {})


def unpacked(chunks: np.ndarray, vertices: Table, sh: Table | None, rest: list[str], losses: Losses) -> StoredSplats:
    """From the three elements. `rest` names the columns of `sh` in the order of `Splats.sh`."""
    if len(chunks) != -(-len(vertices) // _CHUNK) or (sh is not None and len(sh) != len(vertices)):
        raise Damaged("its compressed tables do not have matching lengths")
    bounds = np.zeros((len(chunks), 3, 2, 3), np.float32)
    bounds[:, 2, 1] = 1  # early files state no bounds for colours
    stated = _BOUNDS if "min_r" in (chunks.dtype.names or ()) else _BOUNDS[:12]
    bounds.reshape(-1, len(_BOUNDS))[:, : len(stated)] = _columns(chunks, stated, np.float32)

    def fill(rows: slice, part: SplatArrays) -> None:
        position, rotation, scale, colour = _columns(vertices[rows], _WORDS, np.uint32).T
        codes = np.array([*_split(position, _VECTOR), *_split(scale, _VECTOR), *_split(colour, _COLOUR)], np.float32)
        low, high = bounds[_chunks(rows)].transpose(2, 1, 3, 0).reshape(2, 9, -1, 1)
        shares = np.pad(codes[:9], ((0, 0), (0, -len(part) % _CHUNK))) / _LEVELS[:, None]
        fields = (low + shares.reshape(9, -1, _CHUNK) * (high - low)).reshape(9, -1)[:, : len(part)]
        values.copy_columns(part.means, fields[:3].T)
        values.copy_columns(part.log_scales, fields[3:6].T)
        values.copy_columns(part.sh[:, 0], values.dc_of(fields[6:]).T)
        largest, *others = _split(rotation, _ROTATION)
        part.wxyz[:] = values.from_smallest_three(largest, np.array(others, np.float32).T / 511.5 - 1)
        part.opacity_logits[:] = values.logits(codes[9] / 255, losses)
        if sh is not None and rest:
            part.sh[:, 1:] = _harmonics(_columns(sh[rows], rest, np.uint8)).reshape(len(part), -1, 3)

    return StoredSplats(len(vertices), len(rest) // 3 + 1, fill)


def _harmonics(codes: np.ndarray) -> np.ndarray:
    """A code stands for the middle of its step, but the first and the last for the bounds."""
    middles = codes.astype(np.float32)
    middles -= 127.5
    if codes.min() == 0 or codes.max() == 255:
        middles[codes == 0], middles[codes == 255] = -128, 128
    middles *= _SH_REACH / 128
    return middles


def _chunks(rows: slice) -> slice:
    return slice(rows.start // _CHUNK, -(-rows.stop // _CHUNK))


def _named(array: np.ndarray, names: list[str]) -> np.ndarray:
    return array.reshape(-1).view([(name, array.dtype) for name in names])


def _columns(table: np.ndarray, wanted: list[str], dtype: type) -> np.ndarray:
    names = table.dtype.names or ()
    if wrong := [name for name in wanted if name not in names or table.dtype[name] != dtype]:
        raise Damaged(f"its compressed tables lack the {np.dtype(dtype)} property {wrong[0]}")
    return structured_to_unstructured(table, dtype).take([names.index(name) for name in wanted], 1)


def _joined(fields: list[np.ndarray], widths: tuple[int, ...]) -> np.ndarray:
    words = np.zeros(len(fields[0]), np.uint32)
    for field, width in zip(fields, widths, strict=True):
        words = words << width | field.astype(np.uint32)
    return words


def _split(words: np.ndarray, widths: tuple[int, ...]) -> list[np.ndarray]:
    return [words >> 32 - sum(widths[: i + 1]) & (1 << width) - 1 for i, width in enumerate(widths)]
