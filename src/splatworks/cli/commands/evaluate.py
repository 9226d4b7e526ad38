"""`splatworks evaluate`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import FRAMES, HOLDOUT, OFFSETS, SCENE, add_device, scores

SUMMARY = "Score a scene against photos by PSNR, SSIM and LPIPS."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("scene", metavar="SCENE", help=SCENE)
    add("capture", metavar="CAPTURE", help="a posed data set, or the run's own photos or video")
    add("--holdout", help=f"score only these: {HOLDOUT} (default: the test split, or else all)")
    add("--frames", metavar="A:B:STEP", help=FRAMES)
    add("--offsets", help=f"{OFFSETS} (default: the run's)")
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--lpips", action="store_true", help="also LPIPS on VGG, which needs splatworks[lpips]")
    kind("--lpips-3dgs", action="store_const", const="3dgs", dest="lpips", help="the same, as the code of 3DGS has it")
    add_device(parser)


def describe(result: Any) -> list[str]:
    lines = [f"{view.name}: {_scores(view)}" for view in result.views]
    lines.append(f"Mean of {len(result.views)}: {_scores(result)}")
    fitted = f"With colour fitted {result.fitted_psnr:.2f} dB"
    if not hasattr(result, "frames"):
        return [*lines, fitted]
    moving = "" if result.moving_psnr is None else f"; moving pixels {result.moving_psnr:.2f} dB"
    return [*lines, f"Over {len(result.frames)} frames. {fitted}{moving}"]


def _scores(result: Any) -> str:
    return scores(result) + ("" if result.lpips is None else f", LPIPS {result.lpips:.4f}")
