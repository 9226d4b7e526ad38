"""`splatworks render`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import FRAMES, SCENE, add_device, file_span

SUMMARY = "Draw a scene from given cameras, or as a fly-through."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("scene", metavar="SCENE", help=SCENE)
    add("-o", "--output", required=True, help="a folder for pictures, or a video such as tour.mp4")
    add("--cameras", metavar="CAPTURE", help="a posed data set (default: the run's own cameras)")
    add("--background", choices=("white", "black"), help="(default: white)")
    add("--seconds", type=float, help="the length of a video (default: 6, or a stream's own)")
    add("--frames", metavar="A:B:STEP", help=FRAMES)
    add("--show", choices=("color", "motion", "confidence"), help="of a stream (default: color)")
    add("--overwrite", action="store_true", help="replace existing files")
    add_device(parser)


def describe(result: Any) -> list[str]:
    return [f"Wrote {result.pictures} pictures: {file_span(result.files)}"]
