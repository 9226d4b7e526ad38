"""`splatworks stabilize`."""

from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from splatworks.cli.options import add_cluster, add_job_options

SUMMARY = "Turn a shaky video into a steady one, without cropping it."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("video", metavar="VIDEO", help="the shaky video")
    add("-o", "--output", metavar="VIDEO", required=True, help="such as steady.mp4; steady.run/ then gets the report")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--frames", metavar="A:B", help="from frame A to before B (default: all)")
    add("--smoothness", help="gentle, normal, strong, tripod, or the seconds of the sway to halve (default: normal)")
    add("--picture", choices=("source", "splats"), help="splats draws the scene, without what moves (default: source)")
    add("--rendering-loss", action=BooleanOptionalAction, help="keep the path off the scene's holes (default: on)")
    add("--mask", metavar="FILE", help="a picture or video that is black over what not to steady on")
    add("--compare", action="store_true", help="also write both videos side by side")
    add_job_options(parser)
    add_cluster(parser)


def describe(result: Any) -> list[str]:
    comparison = [f"Side by side: {result.comparison}"] if result.comparison else []
    return [
        f"Video: {result.video} ({result.frames:,} frames)",
        *comparison,
        f"Report: {result.folder / 'report.html'}",
    ]
