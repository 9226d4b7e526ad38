"""The command. Between files of plain splats it never loads torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from splatworks import progress
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats import splat_files
from splatworks.formats.losses import Losses
from splatworks.geometry.splats import SplatArrays
from splatworks.jobs.convert.edits import Edits, upright_turn
from splatworks.runs.folder import RunFolder
from splatworks.runs.settings import Frames, check_free
from splatworks.runs.sources import check_exists, scene_file, stream_file

FRAME_FORMATS = "ply", "compressed.ply", "splat", "spz", "sog", "glb", "gltf"


@dataclass(frozen=True)
class Converted:
    """The scenes that were written, the splats in all of them, and the warnings on what was lost."""

    files: list[Path]
    splats: int
    losses: list[str]


@file_errors()
def convert(
    source: str | Path,
    output: str | Path,
    *,
    crop: Sequence[float] | None = None,
    upright: bool = False,
    rotate: Sequence[float] | None = None,
    scale: float = 1.0,
    translate: Sequence[float] | None = None,
    sh_degree: int | None = None,
    spz_axes: str | None = None,
    spz_version: int = 4,
    frames: Frames = None,
    format: str | None = None,
    lit: bool = False,
    overwrite: bool = False,
) -> Converted:
    """Write a scene, or a stream's frames, in the format that the output's name picks. Edits apply in this order.

    Args:
        source: a scene in any format, a .sags or .gsv file, or a run folder.
        output: a name that ends in .ply, .compressed.ply, .splat, .spz, .sog, meta.json, .glb or .gltf. For a stream
            also a folder, which gets `<frame, 6 digits>.<format>`.
        crop: the lowest and the highest corner of the box to keep, as six numbers in the source's frame.
        upright: turn the scene so that -y is up, as the cameras of its run tell.
        rotate: degrees about x, then y, then z.
        scale: a factor for all lengths.
        translate: a shift along x, y and z.
        sh_degree: the highest degree of view-dependent colour to keep, 0 to 3.
        spz_axes, spz_version: as for `write_splats`. The axes hold for a .spz source too.
        frames: for a stream, "A:B:STEP" or one number. By default all.
        format: for a stream's folder of frames, such as "spz". By default "ply".
        lit: for a stream, put each frame's light into the static splats' colours, which are otherwise always the same.
    """
    source, output = Path(source), Path(output)
    splat_files.check_spz_options(spz_axes, spz_version)
    check_exists(source)
    edits = Edits.checked(crop, upright_turn(source) if upright else None, rotate, scale, translate, sh_degree)
    read_losses, losses = Losses(), Losses()
    if stream := stream_file(source):
        files, scenes = _frames(stream, output, frames, format, lit)
    else:
        source = _still(source)
        if frames is not None or format or lit:
            raise SplatworksError("--frames, --format and --lit are for streams. Leave them out, or give a .gsv file.")
        splat_files.required_format(output)
        files, scenes = [output], (_read(path, read_losses, spz_axes) for path in [source])
    check_free([part for file in files for part in splat_files.files_of(file)], overwrite)
    count = 0
    with progress.task("Converting", len(files)) as update:
        if edits.change_nothing and splat_files.format_of(source):
            copied = splat_files.copy_to_ply(source, output, own_losses := Losses(), spz_axes)
            if copied is not None:
                return Converted(files, copied, own_losses.tell(source))
        for done, (file, splats) in enumerate(zip(files, map(edits.apply, scenes), strict=True)):
            count += splat_files.write_arrays(file, splats, losses, spz_axes, spz_version)
            update(done + 1)
    return Converted(files, count, read_losses.tell(source) + losses.tell(output))


def _still(source: Path) -> Path:
    """A run's PLY was fitted to its photos, which makes it better than anything that its .sags file could give."""
    if not source.is_dir():
        return source
    if (path := scene_file(source)) == (run := RunFolder(source)).compact_scene and run.scene.is_file():
        return run.scene
    if path.is_file():
        return path
    raise SplatworksError(f"{source} is not a stream, a scene or a finished run. Give one of those.")


def _read(path: Path, losses: Losses, spz_axes: str | None) -> SplatArrays:
    if path.suffix.lower() != ".sags":
        return splat_files.read_arrays(path, losses, spz_axes)
    from splatworks.jobs.convert.compact import plain_splats

    losses.note("plain splats only approximate a SAGS scene, and the scene.ply of its run does that better")
    return plain_splats(path)


def _frames(
    path: Path, output: Path, frames: Frames, format: str | None, lit: bool
) -> tuple[list[Path], Iterable[SplatArrays]]:
    from splatworks.runs.streams import open_checked

    if format not in (None, *FRAME_FORMATS):
        raise SplatworksError(f"There is no format {format!r}. Choose {', '.join(FRAME_FORMATS)}.")
    stream, numbers = open_checked(path, frames)
    files = [output / f"{number:06d}.{format or 'ply'}" for number in numbers]
    if splat_files.format_of(output) or splat_files.other_format(output):
        splat_files.required_format(output)
        if len(numbers) > 1:
            raise SplatworksError(f"{output} can hold one frame, not {len(numbers)}. Give a folder, or --frames N.")
        if format:
            raise SplatworksError(f"The name {output} picks its format. Leave out --format, or give a folder.")
        files = [output]
    return files, ((frame.lit() if lit else frame.splats).as_arrays() for frame in map(stream.frame, numbers))
