"""Splat scenes in any format that docs/splat-formats.md lists. A file's name says which it is."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.formats.limits import check_count
from splatworks.formats.losses import Losses
from splatworks.formats.reading import Damaged, reading
from splatworks.formats.splat_values import blocks, usable
from splatworks.formats.stored import Sliceable
from splatworks.geometry.splats import SplatArrays, Splats
from splatworks.geometry.transform import without_near_origin
from splatworks.threads import in_order, in_threads


@dataclass(frozen=True)
class Format:
    """`reader` and `writer` name modules of this package, which load only when they are needed."""

    name: str
    reader: str
    writer: str
    write: str = "write"


_PLY, _SPZ = Format("PLY", "splat_ply", "splat_ply"), Format("SPZ", "spz", "spz")
_SOG, _GLTF = Format("SOG", "sog.reader", "sog.writer"), Format("glTF", "gltf.reader", "gltf.writer")
FORMATS = {
    ".compressed.ply": Format("PLY", "splat_ply", "splat_ply", "write_compressed"),
    ".ply": _PLY,
    ".splat": Format(".splat", "dot_splat", "dot_splat"),
    ".spz": _SPZ,
    ".sog": _SOG,
    "meta.json": _SOG,
    ".glb": _GLTF,
    ".gltf": _GLTF,
}
OTHER_FORMATS = {
    ".ksplat": "a KSPLAT file",
    ".lcc": "an LCC file",
    ".lcc2": "an LCC file",
    ".rad": "a Spark RAD file",
    ".usdz": "a USDZ file",
    "lod-meta.json": "a SOG scene with levels of detail",
    ".sags": "a compact scene, whose splats depend on the view",
    ".gsv": "a stream",
}
SPZ_AXES, SPZ_VERSIONS = ("rdf", "rub"), (3, 4)


def read_splats(path: Path | str, *, spz_axes: str | None = None) -> Splats:
    """Read a scene as float32 CPU tensors. Warnings count what was left out, such as splats that hold a NaN.

    Args:
        path: a .ply, .splat, .spz, .sog, .glb or .gltf file, or the meta.json of an unzipped SOG scene.
        spz_axes: of a .spz file, "rub" for y up and z back, or "rdf" as in a PLY. By default as it states; or else
            "rub" up to its version 2, and "rdf" after that.
    """
    splats = read_arrays(Path(path), losses := Losses(), spz_axes)
    losses.tell(Path(path))
    return splats.as_tensors()


def write_splats(path: Path | str, splats: Splats, *, spz_axes: str | None = None, spz_version: int = 4) -> list[str]:
    """Write a scene atomically, over any file of that name. Returns the warnings on what it could not hold.

    Args:
        path: as for `read_splats`. A name that ends in .compressed.ply picks that layout.
        spz_axes: as for `read_splats`. By default "rdf". The file states them.
        spz_version: 4, or 3 for older viewers.
    """
    write_arrays(Path(path), splats.as_arrays(), losses := Losses(), spz_axes, spz_version)
    return losses.tell(Path(path))


def holds_splats(path: Path | str) -> bool:
    """Whether this is a file for `read_splats`, and no mesh or point cloud. A damaged one is, so that it says why."""
    if (path := Path(path)).is_dir() or (kind := format_of(path)) is None:
        return False
    try:
        with reading(path, kind.name):
            return kind.name not in (_PLY.name, _GLTF.name) or _module(kind.reader).has_splats(path)
    except SplatworksError:
        return True


def format_of(path: Path) -> Format | None:
    name = path.name.lower()
    if other_format(path):
        return None
    return next((kind for ending, kind in FORMATS.items() if name.endswith(ending)), None)


def other_format(path: Path) -> str | None:
    """What the name says it is, if that is a kind of splat file that is not read or written here."""
    return next((what for ending, what in OTHER_FORMATS.items() if path.name.lower().endswith(ending)), None)


def required_format(path: Path) -> Format:
    if (kind := format_of(path)) is None:
        what = f"{other}, not a" if (other := other_format(path)) else "not named as a"
        raise SplatworksError(f"{path} is {what} scene in a supported format. Use one of {', '.join(FORMATS)}.")
    return kind


def files_of(path: Path) -> list[Path]:
    """All that writing a scene to `path` may replace."""
    if path.suffix.lower() == ".json":
        return [path, *map(path.with_name, _module(_SOG.writer).PICTURES)]
    return [path, path.with_suffix(".bin")] if path.suffix.lower() == ".gltf" else [path]


def check_spz_options(axes: str | None, version: int = 4) -> None:
    if axes not in (None, *SPZ_AXES):
        raise SplatworksError(f"There are no SPZ axes {axes!r}. Choose {' or '.join(SPZ_AXES)}.")
    if version not in SPZ_VERSIONS:
        raise SplatworksError(f"SPZ version {version!r} cannot be written. Choose 3 or 4.")


def read_arrays(path: Path, losses: Losses, spz_axes: str | None = None) -> SplatArrays:
    """`read_splats` without torch."""
    stored = _stored(path, losses, spz_axes)
    splats = _decoded(path, stored, slice(None), losses)
    _check_some(path, len(splats), stored)
    return splats


def read_blocks[R](path: Path, losses: Losses, work: Callable[[SplatArrays], R]) -> tuple[SplatArrays, list[R]]:
    """Without holding the scene: an empty one with its degree and marks, and `work` on each block that has splats."""
    stored = _stored(path, losses, None)
    done = in_threads(
        lambda rows: [work(part)] if len(part := _decoded(path, stored, rows, losses)) else [], blocks(len(stored))
    )
    _check_some(path, sum(map(len, done)), stored)
    return stored[:0], list(chain.from_iterable(done))


def copy_to_ply(source: Path, output: Path, losses: Losses, spz_axes: str | None = None) -> int | None:
    """Write a scene as a plain PLY without holding it, and return the number of splats.

    None, with nothing written, if the output is of another kind or is the source, or if splats must be left out.
    """
    if format_of(output) is not _PLY or (output.exists() and output.samefile(source)):
        return None
    stored, ply = _stored(source, losses, spz_axes), _module(_PLY.writer)

    def table(rows: slice) -> np.ndarray:
        if len(part := _decoded(source, stored, rows, losses)) < rows.stop - rows.start:
            raise _CountChanged
        return ply.table_of(part)

    with suppress(_CountChanged):
        ply.write_blocks(output, len(stored), stored[:0], in_order(table, blocks(len(stored))))
        return len(stored)
    return None


def write_arrays(
    path: Path, splats: SplatArrays, losses: Losses, spz_axes: str | None = None, spz_version: int = 4
) -> int:
    """`write_splats` without torch. Returns how many splats were written."""
    kind = required_format(path)
    check_spz_options(spz_axes, spz_version)
    check_count(path, len(splats))
    with np.errstate(all="ignore"):
        splats = usable(splats if kind is _PLY else without_near_origin(splats), losses)
        if not len(splats) and kind is not _PLY:
            raise SplatworksError(f"{path} would hold no splats, which only a plain PLY can. Give a scene with some.")
        options = [spz_axes, spz_version] if kind is _SPZ else []
        getattr(_module(kind.writer), kind.write)(path, splats, losses, *options)
    return len(splats)


class _CountChanged(Exception):
    """The header that was written is wrong."""


def _stored(path: Path, losses: Losses, spz_axes: str | None) -> Sliceable:
    kind = required_format(path)
    check_spz_options(spz_axes)
    with reading(path, kind.name):
        return _module(kind.reader).read(path, losses, *([spz_axes] if kind is _SPZ else []))


def _decoded(path: Path, stored: Sliceable, rows: slice, losses: Losses) -> SplatArrays:
    with reading(path, required_format(path).name):
        return usable(stored[rows], losses)


def _check_some(path: Path, kept: int, stored: Sliceable) -> None:
    if len(stored) and not kept:
        with reading(path, required_format(path).name):
            raise Damaged("all its splats have NaN or infinite values or no rotation")


def _module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")
