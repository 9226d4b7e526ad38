"""The figures of `scan`: python benchmarks/scan.py DATA SYNTHETIC [--only NAME ...].

DATA holds the real captures, and SYNTHETIC those that turntable_captures.py wrote. Keep the machine idle.
"""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

from commands import hardware, splatworks
from turntable_measures import (
    Truth,
    angle_errors,
    even_steps,
    mask_iou,
    measure,
    photos_of,
    reference_angles,
    write_masked,
)

from splatworks import ScanDesign, SplatworksError, scan
from splatworks.runs.folder import RunFolder

HOLDOUT = 8
BASELINES = {"masks": 0, "dilated": 5, "none": None}  # pixels by which the true masks grow
THRESHOLDS = 0.5, 0.05, 0.3, 0.7, 0.95


def command(options: argparse.Namespace, name: str, source: Path, *arguments: object) -> Path:
    folder = options.runs / name
    if not (options.keep and RunFolder(folder).report.exists()):
        shutil.rmtree(folder, ignore_errors=True)  # or the poses would be reused
        done = splatworks("scan", source, "-o", folder, *arguments)
        stages = ", ".join(f"{stage} {seconds:.0f}" for stage, seconds in done.result["report"]["seconds"].items())
        print(f"{name}: {done.seconds:.0f} s ({stages}), {done.peak_megabytes:.0f} MB")
    return folder


def show(name: str, truth: Truth, folder: Path) -> None:
    figures = measure(truth, folder, HOLDOUT)
    print(
        f"{name}: Chamfer-L1 {figures['chamfer_l1']:.4%} (accuracy {figures['chamfer_accuracy']:.4%}), "
        f"IoU {figures['iou']:.4f}, {figures['psnr']:.2f} dB, worst angle {figures['angle_max']:.3f} degrees"
        + f", scale {figures['scale_error']:+.3%}"
        * RunFolder(folder).read_report()["capture"]["metric"]
    )


def synthetic(options: argparse.Namespace, name: str, source: str = "images") -> None:
    truth = Truth(options.synthetic / name / "truth")
    ours = command(options, name, options.synthetic / name / source, "--holdout", HOLDOUT)
    show(name, truth, ours)
    # The baselines get our poses, so that only the masks differ.
    for baseline in options.baselines:
        capture, title = options.runs / f"{name}-{baseline}-capture", f"{name}-{baseline}"
        shutil.copytree(ours / "cameras", capture / "cameras", dirs_exist_ok=True)
        if BASELINES[baseline] is None:
            shutil.copytree(options.synthetic / name / "images", capture / "images", dirs_exist_ok=True)
            design = ScanDesign(background=False)
            try:
                folder = scan(capture, options.runs / title, holdout=HOLDOUT, design=design, overwrite=True).folder
            except SplatworksError as error:
                print(f"{title}: {error}")
                continue
        else:
            write_masked(truth, capture / "images", BASELINES[baseline])
            folder = command(options, title, capture, "--holdout", HOLDOUT)
        show(title, truth, folder)


def thresholds(options: argparse.Namespace) -> None:
    """One draft training, whose checkpoint is kept and meshed again."""
    capture, folder = options.synthetic / "drill", options.runs / "thresholds"
    with patch.object(RunFolder, "finish"):
        for i, threshold in enumerate(THRESHOLDS):
            again = {"resume": True} if i else {"overwrite": True}
            scan(capture / "images", folder, threshold=threshold, quality="draft", holdout=HOLDOUT, **again)
            show(f"threshold {threshold}", Truth(capture / "truth"), folder)


def dinosaur(options: argparse.Namespace) -> None:
    images = options.data / "turntable-dinosaur" / "images"
    print(angle_errors(even_steps(images, 10), photos_of(command(options, "dinosaur", images))))


def head(options: argparse.Namespace) -> None:
    capture = options.data / "turntable-head"
    folder = command(options, "head", capture / "images")
    print(angle_errors(reference_angles(capture / "reference_angles.csv"), photos_of(folder)))
    print(f"IoU {mask_iou(capture / 'reference_masks', folder / 'masks'):.4f}")


def dog(options: argparse.Namespace) -> None:
    print(len(photos_of(command(options, "dog", options.data / "turntable-plush-dog" / "images"))), "photos placed")


FIGURES = {name: partial(synthetic, name=name) for name in ("drill", "spot", "cat", "board")}
FIGURES |= {"ellipse": partial(synthetic, name="ellipse", source="truth/supplied/transforms.json")}
FIGURES |= {"thresholds": thresholds, "dinosaur": dinosaur, "head": head, "dog": dog}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("synthetic", type=Path)
    parser.add_argument("--only", nargs="+", choices=FIGURES, default=FIGURES)
    parser.add_argument("--baselines", nargs="*", choices=BASELINES, default=BASELINES)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the results go; they are replaced")
    parser.add_argument("--keep", action="store_true", help="use the finished runs that are there")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(hardware())
    for name in options.only:
        FIGURES[name](options)
