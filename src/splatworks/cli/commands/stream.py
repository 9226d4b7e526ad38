"""`splatworks stream`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import OFFSETS, add_cluster, add_training_options, run_lines

SUMMARY = "Turn one video for each camera into free-viewpoint video."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("capture", metavar="INPUT", help="a folder with a video or a folder of frames for each camera")
    add("-o", "--output", metavar="RUN", required=True, help="the run folder")
    add_options(parser)


def add_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--frames", metavar="A:B", help="from frame A to before B (default: all)")
    add("--offsets", help=OFFSETS)
    add("--fps", type=float, help="frames a second (default: the slowest video's, or 30)")
    add("--segment", type=int, metavar="N", help="frames between seek points (default: 30)")
    add("--compression", type=float, metavar="X", help="above 1 for a smaller file, below for a better")
    add("--masks", choices=("auto", "sam", "fusion"), help="(default: SAM 2 on a GPU, if installed)")
    add_training_options(parser, sh_degree="2 for cameras close together, else 0")
    add_cluster(parser)


def describe(result: Any) -> list[str]:
    size = result.report["summary"]["mean_frame_bytes"] / 1000
    frames = f"{result.frames:,} frames, {size:.1f} kB each after the first model"
    return run_lines(result, f"Stream: {result.video} ({frames})")
