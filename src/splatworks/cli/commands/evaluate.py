"""`splatworks evaluate`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import FRAMES, HOLDOUT, OFFSETS, SCENE, add_device, scores

SUMMARY = "Score a scene against photos by PSNR and SSIM."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("scene", metavar="SCENE", help=SCENE)
    add("capture", metavar="CAPTURE", help="a posed data set, or the run's own photos or video")
    add("--holdout", help=f"score only these: {HOLDOUT} (default: the test split, or else all)")
    add("--frames", metavar="A:B:STEP", help=FRAMES)
    add("--offsets", help=f"{OFFSETS} (default: the run's)")
    add_device(parser)


def describe(result: Any) -> list[str]:
    lines = [f"{view.name}: {scores(view)}" for view in result.views]
    lines.append(f"Mean of {len(result.views)}: {scores(result)}")
    if hasattr(result, "frames"):
        moving = "" if result.moving_psnr is None else f"; moving pixels {result.moving_psnr:.2f} dB"
        lines.append(f"Over {len(result.frames)} frames. With colour fitted {result.fitted_psnr:.2f} dB{moving}")
    return lines
