"""`splatworks convert`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import FRAMES, file_span

SUMMARY = "Export frames of a stream as PLY scenes."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="IN", help="a .gsv file or its run folder")
    add("output", metavar="OUT", help="a folder, or for one frame a .ply file")
    add("--frames", metavar="A:B:STEP", help=FRAMES)
    add("--lit", action="store_true", help="put each frame's light into the static splats' colours")
    add("--overwrite", action="store_true", help="replace existing files")


def describe(result: Any) -> list[str]:
    return [f"Wrote {len(result.files)} scenes: {file_span(result.files)}"]
