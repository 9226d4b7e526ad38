"""From one file format to another."""

from dataclasses import dataclass
from pathlib import Path

from splatworks import progress
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.splat_ply import write_ply
from splatworks.runs.scenes import stream_file
from splatworks.runs.settings import Frames, check_free
from splatworks.runs.streams import open_checked


@dataclass(frozen=True)
class Converted:
    """The files that were written."""

    files: list[Path]


@file_errors()
def convert(
    source: str | Path, output: str | Path, *, frames: Frames = None, lit: bool = False, overwrite: bool = False
) -> Converted:
    """Export a stream's frames as PLY scenes.

    Args:
        source: a .gsv file or its run folder.
        output: a folder, which gets `<frame, 6 digits>.ply`; or for one frame a name that ends in .ply.
        frames: "A:B:STEP" or one number. By default all.
        lit: put each frame's light into the static splats' colours, which are otherwise the same in every file.
    """
    if (path := stream_file(source)) is None:
        raise SplatworksError(f"{source} is not a stream, and only those can be converted. Give a .gsv file.")
    (stream, numbers), output = open_checked(path, frames), Path(output)
    files = [output / f"{number:06d}.ply" for number in numbers]
    if output.suffix.lower() == ".ply":
        if len(numbers) > 1:
            raise SplatworksError(f"{output} can hold one frame, not {len(numbers)}. Give a folder, or --frames N.")
        files = [output]
    check_free(files, overwrite)
    with progress.task("Exporting", len(files)) as update:
        for done, (number, file) in enumerate(zip(numbers, files, strict=True)):
            frame = stream.frame(number)
            write_ply(file, frame.lit() if lit else frame.splats)
            update(done)
    return Converted(files)
