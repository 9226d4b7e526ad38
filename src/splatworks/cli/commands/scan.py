"""`splatworks scan`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import add_cluster, add_training_options, run_lines

SUMMARY = "Turn photos or a video of an object on a turntable into a mesh, without masks."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("capture", metavar="INPUT", help="a folder of photos, a video or a posed data set")
    add("-o", "--output", metavar="RUN", required=True, help="the run folder")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--board", help="a ChArUco board other than the standard one: COLUMNSxROWS:SQUARE_MM")
    add("--keep-platter", action="store_true", help="leave in everything that turns with the object")
    add("--close-base", action="store_true", help="make the mesh watertight, for printing")
    add("--threshold", type=float, metavar="P", help="the least object probability (default: 0.5)")
    add_training_options(parser)
    add_cluster(parser)


def describe(result: Any) -> list[str]:
    return run_lines(
        result,
        f"Mesh: {result.mesh} ({result.triangles:,} triangles)",
        f"Textured: {result.textured_mesh}",
        f"Masks: {result.masks}",
        f"Scene: {result.scene} ({result.splats:,} splats)",
    )
