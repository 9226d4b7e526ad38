"""The figures of docs/performance.md: python benchmarks/reconstruct.py DATA [--opensplat BINARY] [--only NAME ...].

DATA holds the captures named below. Times are of whole processes with a warm kernel cache, so keep the machine idle.
"""

import argparse
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import stages
from commands import SPLATWORKS, hardware, run, splatworks

OPENSPLAT_RECIPE = (
    "--cpu -n 2000 --num-downscales 2 --resolution-schedule 750 --densify-from 100 --refine-every 300 "
    "--densify-until 2000 --val --val-image 0030.png"
)


def reconstruct(options: argparse.Namespace, capture: str, *arguments: object) -> None:
    name = capture.partition("/")[0]
    done = splatworks("reconstruct", options.data / capture, "-o", options.runs / name, "--overwrite", *arguments)
    report = done.result["report"]
    facts = report["capture"]
    placed = facts["training_photos"] + facts["held_out_photos"]
    print(
        f"{name} {' '.join(map(str, arguments))}: {done.result['psnr']:.2f} dB, SSIM {done.result['ssim']:.3f}, "
        f"{done.seconds:.0f} s ({report['seconds']['poses']:.0f} s poses), {done.peak_megabytes:.0f} MB, "
        f"{placed} of {placed + len(facts['left_out'])} photos placed, {facts['working_size']}, "
        f"{report['settings']['steps']} steps, {done.result['splats']} splats"
    )


def start_up(options: argparse.Namespace) -> None:
    print(f"--help: {statistics.median(run(SPLATWORKS, '--help').seconds for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        demo = "demo", "-o", options.runs / "demo", "--quality", "draft", "--overwrite"
        cold = splatworks(*demo, SPLATWORKS_CACHE_DIR=cache)
    print(f"compiling the kernels: {cold.result['report']['seconds']['kernels']:.0f} s")


def draft(options: argparse.Namespace) -> None:
    capture = options.data / "fox-small"
    arguments = "-o", options.runs / "draft", "--quality", "draft", "--holdout", "0030", "--overwrite"
    ours = sorted((splatworks("reconstruct", capture, *arguments) for _ in range(5)), key=lambda x: x.seconds)[2]
    print(f"fox-small draft, median of 5: {ours.result['psnr']:.2f} dB, {ours.seconds:.1f} s")
    if options.opensplat:
        arguments = "-o", options.runs / "opensplat.ply", *OPENSPLAT_RECIPE.split()
        peer = run(options.opensplat, capture, *arguments, OMP_WAIT_POLICY="passive")
        psnr = float(re.findall(r"validation PSNR: ([\d.]+)", peer.output)[-1])
        print(f"OpenSplat: {psnr:.2f} dB, {peer.seconds:.0f} s, {peer.seconds / ours.seconds:.0f} times as long")


def step(options: argparse.Namespace) -> None:
    capture = options.data / "fox-small"
    print("A full-size step on fox-small at 50,000 splats:")
    stages.show(times := stages.step_times(capture, 50_000, 1500))
    if options.prototype:
        arguments = capture, 1500, 50_000, options.runs / "prototype"
        output = run(sys.executable, "-B", options.prototype, *arguments, NUMBA_CACHE_DIR=str(options.runs)).output
        *_, before, after = map(float, re.findall(r"wall (\d+)", output))  # it prints every 500 steps
        milliseconds = 2 * (after - before)
        print(f"The prototype's: {milliseconds:.0f} ms, {milliseconds / times['whole step']:.1f} times as long")


def fox_small(options: argparse.Namespace) -> None:
    """Also draws the saved file as other viewers do, with the tests' float64 renderer."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import reference

    from splatworks import read_ply
    from splatworks.capture.datasets import open_dataset
    from splatworks.capture.lenses import prepare_lenses, through_lens, views_of
    from splatworks.capture.pictures import load_photo

    reconstruct(options, "fox-small", "--holdout", 8)
    splats, scores = read_ply(options.runs / "fox-small/scene.ply"), []
    prepare_lenses(photos := open_dataset(options.data / "fox-small").photos[::8])
    for photo in photos:
        planes, alpha, _ = reference.render(splats, views_of(photo)[0].camera, near=0.2)
        picture = through_lens(photo, [(planes[..., :3] + 1 - alpha[..., None]).clamp(0, 1).float().numpy()])
        scores.append(-10 * np.log10(np.square(picture - load_photo(photo).rgb.transpose(1, 2, 0) / 255).mean()))
    print(f"  in the reference renderer, with the classic dilation: {np.mean(scores):.2f} dB")


FIGURES = {
    "start-up": start_up,
    "draft": draft,
    "step": step,
    "fox-small": fox_small,
    "lego-small": lambda options: reconstruct(options, "lego-small"),
    "south-building": lambda options: reconstruct(options, "south-building/images", "--holdout", 8),
    "phone-apple-arc": lambda options: reconstruct(options, "phone-apple-arc/video.mp4", "--holdout", 8),
    "fox": lambda options: reconstruct(options, "fox", "--holdout", 8),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--opensplat", type=Path, help="an OpenSplat binary to run beside the draft")
    parser.add_argument("--prototype", type=Path, help="the prototype trainer's train.py, to time beside the step")
    parser.add_argument("--only", nargs="+", choices=FIGURES, default=FIGURES)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the results go; they are replaced")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(hardware())
    splatworks("demo", "-o", options.runs / "demo", "--steps", 1, "--overwrite")  # warms the kernel cache
    for name in options.only:
        FIGURES[name](options)
