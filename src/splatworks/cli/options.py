"""Options and lines of output that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SCENE = "a scene or stream file, or a run folder"
FRAMES = "of a stream: from A to before B, or one number (default: all)"
OFFSETS = "seconds into a camera's footage at which frame 0 falls: cam01=0.1,cam02=-0.2"
HOLDOUT = "8 for every 8th photo, or names with commas between"


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), help="(default: auto)")


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cluster", metavar="ADDRESS", help="work on the Ray cluster at HOST:PORT, or auto")


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--quality", choices=("draft", "standard", "best"), help="picks size, steps and splats (default: standard)")
    add("--steps", type=int, metavar="N", help="training steps")
    add("--max-splats", type=int, metavar="N", help="the most splats that the scene may have")
    add("--downscale", type=int, metavar="N", help="train on pictures N times smaller")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--resume", action="store_true", help="continue an interrupted run")
    add("--overwrite", action="store_true", help="replace an earlier run's results")
    add_device(parser)


def add_training_options(parser: argparse.ArgumentParser, sh_degree: str = "3") -> None:
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("--holdout", help=f"keep photos out of training and score them: {HOLDOUT}")
    add("--sh-degree", type=int, metavar="N", help=f"detail of view-dependent colour, 0 to 3 (default: {sh_degree})")
    add("--exposure", action=switch, help="fit exposure and colour to each photo (default: on)")
    add_job_options(parser)


def add_scene_options(parser: argparse.ArgumentParser) -> None:
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("--model", choices=("gaussians", "sags", "sags-lite"), help="SAGS makes far smaller files (default: gaussians)")
    add("--compression", type=float, metavar="X", help="SAGS: above 1 for a smaller file, below for a better one")
    add("--refine-poses", action=switch, help="adjust the poses in training (default: off)")
    add("--antialiased", action="store_true", help="train for viewers that have the anti-aliasing filter")
    add_training_options(parser)


def scores(result: Any) -> str:
    return f"PSNR {result.psnr:.2f} dB, SSIM {result.ssim:.4f}"


def run_lines(result: Any, *products: str) -> list[str]:
    """What a job prints: its held-out scores, a line for each product, and its report."""
    held_out = [] if result.psnr is None else [f"Held out: {scores(result)}"]
    return [*held_out, *products, f"Report: {result.folder / 'report.html'}"]


def file_span(files: Sequence[Path]) -> str:
    return str(files[0]) if len(files) == 1 else f"{files[0]} to {files[-1]}"
