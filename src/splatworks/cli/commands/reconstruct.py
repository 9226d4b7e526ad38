"""`splatworks reconstruct`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import add_cluster, add_scene_options, run_lines

SUMMARY = "Turn photos, a video or a posed data set into a scene."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("capture", metavar="INPUT", help="a folder of photos, a video or a posed data set")
    add("-o", "--output", metavar="RUN", required=True, help="the run folder")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    add_scene_options(parser)
    add_cluster(parser)


def describe(result: Any) -> list[str]:
    return run_lines(result, f"Scene: {result.scene} ({result.splats:,} splats)")
