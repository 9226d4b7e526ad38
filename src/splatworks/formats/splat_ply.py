"""Splat scenes as PLY files: the standard 3DGS and 2DGS layouts, and the compressed one."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from splatworks.errors import SplatworksError
from splatworks.formats import compressed_ply
from splatworks.formats.limits import check_count
from splatworks.formats.losses import Losses
from splatworks.formats.ply import Table, element_lines, open_table, ply_header, read_layout, write_tables
from splatworks.formats.reading import Damaged, reading
from splatworks.formats.splat_values import blocks, logits, usable
from splatworks.formats.stored import StoredSplats
from splatworks.formats.writing import write_parts
from splatworks.geometry.splats import SH_COUNTS, SplatArrays, Splats
from splatworks.geometry.transform import far_centre
from splatworks.threads import in_order, in_threads

_MEANS = ["x", "y", "z"]
_DC = ["f_dc_0", "f_dc_1", "f_dc_2"]
_SCALES = ["scale_0", "scale_1", "scale_2"]
_WXYZ = ["rot_0", "rot_1", "rot_2", "rot_3"]
_ORIGIN_KEY = "Splatworks origin"
_FILTER_KEY = "Splatworks filter"  # for surfels, which take up the mode
_MODE_KEY = "SplatRenderMode"


def read_ply(path: Path | str) -> Splats:
    """Read a PLY scene, whatever its name, as `read_splats` does."""
    with reading(path := Path(path), "PLY"):
        splats = usable(read(path, losses := Losses())[:], losses)
    losses.tell(path)
    return splats.as_tensors()


def write_ply(path: Path | str, splats: Splats) -> None:
    """Write a standard PLY, whatever its name, as `write_splats` does."""
    losses = Losses()
    write(Path(path), usable(splats.as_arrays(), losses), losses)
    losses.tell(Path(path))


def has_splats(path: Path) -> bool:
    _, names = read_layout(path).get("vertex", (0, []))
    return bool({"packed_position", *_DC, *_SCALES, *_WXYZ}.intersection(names))


def read(path: Path, losses: Losses) -> StoredSplats:
    if not has_splats(path):
        raise SplatworksError(
            f"{path} is a plain point cloud or mesh: its vertices have no scales or rotations. "
            "Use a trained scene, such as the scene.ply that `splatworks reconstruct` writes."
        )
    layout = read_layout(path)
    check_count(path, layout["vertex"][0])
    vertices, comments = open_table(path, "vertex")
    if "packed_position" in layout["vertex"][1]:
        sh = open_table(path, "sh")[0] if "sh" in layout else None
        rest = _rest_names(path, layout["sh"][1], losses) if "sh" in layout else []
        splats = compressed_ply.unpacked(open_table(path, "chunk")[0][:], vertices, sh, rest, losses)
    else:
        splats = _from_vertices(path, vertices, losses)
    tags = {key.strip().lower(): value.strip() for key, _, value in (line.partition(":") for line in comments)}
    mode = tags.get(_MODE_KEY.lower(), "").lower()
    return replace(
        splats,
        origin=_origin(tags.get(_ORIGIN_KEY.lower(), "0 0 0")) + splats.origin,
        antialiased="mip" in (mode, tags.get(_FILTER_KEY.lower())),
        surfels=splats.surfels or mode == "2dgs",
    )


def write(path: Path, splats: SplatArrays, losses: Losses) -> None:
    write_blocks(path, len(splats), splats, in_order(lambda rows: table_of(splats[rows]), blocks(len(splats))))


def write_blocks(path: Path, count: int, like: SplatArrays, tables: Iterable[np.ndarray]) -> None:
    """A file of `count` splats, from the `table_of` each block. They have the degree and the marks of `like`."""
    rest = [f"f_rest_{i}" for i in range(3 * (like.sh.shape[1] - 1))]
    row = np.dtype([(name, "<f4") for name in [*_MEANS, "nx", "ny", "nz", *_DC, *rest, "opacity", *_SCALES, *_WXYZ]])
    write_parts(path, chain([ply_header(element_lines("vertex", count, row), _comments(like))], tables))


def table_of(splats: SplatArrays) -> np.ndarray:
    xyz, wxyz, log_scales, opacity, sh = splats.tensors
    by_channel = [sh[:, 1:, channel] for channel in range(3)]
    columns = [xyz, np.zeros_like(xyz), sh[:, 0], *by_channel, opacity[:, None], log_scales, wxyz]
    return np.concatenate(columns, axis=1, dtype="<f4")


def write_compressed(path: Path, splats: SplatArrays, losses: Losses) -> None:
    write_tables(path, compressed_ply.packed(splats, losses), _comments(splats))


def _comments(splats: SplatArrays) -> list[str]:
    comments = [f"{_MODE_KEY}: 2dgs"] if splats.surfels else []
    if splats.antialiased:
        comments.append(f"{_FILTER_KEY if splats.surfels else _MODE_KEY}: mip")
    if splats.origin.any():
        comments.append(f"{_ORIGIN_KEY}: " + " ".join(repr(float(value)) for value in splats.origin))
    return comments


def _from_vertices(path: Path, vertices: Table, losses: Losses) -> StoredSplats:
    names = list(vertices.dtype.names or ())
    opacity, surfels = "opacity_linear" if "opacity_linear" in names else "opacity", _SCALES[2] not in names
    scales, sh_names = [*_SCALES[:2], _SCALES[1 if surfels else 2]], _DC + _rest_names(path, names, losses)
    if missing := [name for name in [*_MEANS, *sh_names, opacity, *_SCALES[:2], *_WXYZ] if name not in names]:
        raise SplatworksError(f"{path} lacks the properties {', '.join(missing)}. Export it as a standard 3DGS PLY.")
    columns = [[names.index(name) for name in wanted] for wanted in (_MEANS, _WXYZ, scales, [opacity], sh_names)]
    origin = np.zeros(3)
    if len(vertices) and any(vertices.dtype[name] == np.float64 for name in _MEANS):
        origin = far_centre(np.concatenate(in_threads(lambda rows: _xyz(vertices[rows]), blocks(len(vertices)))))

    def fill(rows: slice, part: SplatArrays) -> None:
        table = structured_to_unstructured(stored := vertices[rows], np.float32)
        for array, wanted in zip(part.tensors, columns, strict=True):
            table.take(wanted, 1, array.reshape(len(table), -1), "clip")  # the default mode would buffer
        if origin.any():
            part.means[:] = _xyz(stored) - origin
        if opacity == "opacity_linear":
            part.opacity_logits[:] = logits(part.opacity_logits, losses)

    return StoredSplats(len(vertices), len(sh_names) // 3, fill, origin, surfels=surfels)


def _xyz(vertices: np.ndarray) -> np.ndarray:
    return np.column_stack([vertices[name] for name in _MEANS])


def _rest_names(path: Path, names: list[str], losses: Losses) -> list[str]:
    """Those of the higher harmonics, in the order of `Splats.sh`."""
    count = sum(name.startswith("f_rest_") for name in names)
    if count % 3 or count // 3 + 1 not in (*SH_COUNTS, 25):
        raise SplatworksError(
            f"{path} has {count} f_rest properties, not 0, 9, 24, 45 or 72. Export it as a standard 3DGS PLY."
        )
    held = losses.held_bases(count // 3 + 1) - 1
    return [f"f_rest_{channel * (count // 3) + k}" for k in range(held) for channel in range(3)]


def _origin(text: str) -> np.ndarray:
    try:
        return np.asarray_chkfinite(text.split(), dtype=np.float64).reshape(3)
    except ValueError:
        raise Damaged(f"its origin comment is {text[:80]!r}, not three numbers") from None
