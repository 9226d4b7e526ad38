"""The figures of docs/performance.md: python benchmarks/sags.py DATA [--only NAME ...].

DATA holds the captures named below. Keep the machine idle. `depth` needs the `synthetic` extra.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from commands import hardware, splatworks

from splatworks import SagsDesign, reconstruct
from splatworks.capture.lenses import prepare_lenses, views_of
from splatworks.kernels.devices import CPU
from splatworks.runs.scenes import WHITE, cameras_of, open_scene

MODELS = "gaussians", "sags", "sags-lite"
ABLATIONS = {
    "everything": {},
    "everything, another seed": {"seed": 1},
    "no graph": {"model": SagsDesign(neighbours=0)},
    "no hash grid": {"model": SagsDesign(encoding=False)},
    "no global feature": {"model": SagsDesign(global_feature=False)},
    "graph k = 5": {"model": SagsDesign(neighbours=5)},
    "graph k = 20": {"model": SagsDesign(neighbours=20)},
    "compression 4": {"compression": 4},
    "Lite's anchors, no midpoints": {"model": SagsDesign(flat_midpoints=0), "max_splats": 8_889},
    "Lite, k = 1": {"model": "sags-lite"},
    "Lite's anchors, k = 5": {"model": SagsDesign(flat_midpoints=0, midpoints=5), "max_splats": 48_000},
} | {
    # With the small budget, the start cloud is full before any midpoint is added.
    f"curvature k = {k}": {"model": SagsDesign(flat_midpoints=k), "steps": 700, "max_splats": 59_000}
    for k in (10, 2, 0)
}


def train(options: argparse.Namespace, name: str, model: str, *command: object) -> tuple[Path, dict]:
    folder = options.runs / (name if model == "gaussians" else f"{name}-{model}")
    again = "--resume" if options.keep else "--overwrite"
    return folder, splatworks(*command, "-o", folder, "--model", model, again).result["report"]


def drawing_seconds(folder: Path) -> tuple[float, float]:
    """To open the scene, and to draw one view: the quickest of three passes over some of the run's cameras."""
    photos = cameras_of(folder).photos[::8]
    prepare_lenses(photos)
    started, scene, passes = time.perf_counter(), open_scene(folder, CPU), []
    opened = time.perf_counter() - started
    for _ in range(3):
        started = time.perf_counter()
        for photo in photos:
            scene.draw(views_of(photo)[0].camera, WHITE)
        passes.append((time.perf_counter() - started) / len(photos))
    return opened, min(passes)


def compare(options: argparse.Namespace, capture: str, *arguments: object) -> None:
    name, plain = capture.partition("/")[0], None
    for model in options.models:
        folder, report = train(options, name, model, "reconstruct", options.data / capture, *arguments)
        summary, (opening, drawing) = report["summary"], drawing_seconds(folder)
        seconds = sum(report["seconds"].get(stage, 0) for stage in ("training", "exporting", "saving"))
        figures = np.array([summary["scene_bytes"], seconds, drawing])
        size, slower, drawn = figures / (plain := figures if plain is None else plain)
        print(
            f"{name} {model}: {summary['held_out_psnr']:.2f} dB, SSIM {summary['held_out_ssim']:.3f}, "
            f"PLY {summary.get('ply_held_out_psnr', summary['held_out_psnr']):.2f} dB, {summary['splats']} splats, "
            f"{figures[0] / 1e6:.3f} MB ({1 / size:.1f} times smaller), trained in {seconds:.0f} s ({slower:.1f} x), "
            f"opened in {opening:.2f} s, drawn in {1e3 * drawing:.1f} ms ({drawn:.2f} x), "
            f"{report['peak_memory_bytes'] / 1e6:.0f} MB of memory"
        )


def ablations(options: argparse.Namespace) -> None:
    """On about a quarter of the usual steps and splats."""
    usual = {"model": "sags", "holdout": 8, "steps": 1500, "max_splats": 16_000, "overwrite": True}
    for name, changes in ABLATIONS.items():
        run = reconstruct(options.data / "fox-small", options.runs / "ablation", **usual | changes)
        print(f"{name}: {run.psnr:.2f} dB, SSIM {run.ssim:.4f}, {run.scene.stat().st_size / 1e3:.0f} kB")


def depth(options: argparse.Namespace) -> None:
    """On the demo capture's held-out views, against rays cast into the scene that it was rendered from."""
    sys.path.append(str(Path(__file__).parents[1] / "scripts"))
    import make_demo_capture as demo

    demo.mi.set_variant("scalar_rgb")
    world, cameras = demo.still_life(np.random.default_rng(0)), [demo.viewpoint(i)[1] for i in range(0, demo.VIEWS, 8)]

    def true_depth(camera, x: int, y: int) -> float:
        ray = np.array([(x + 0.5 - camera.cx) / camera.fx, (y + 0.5 - camera.cy) / camera.fy, 1])
        direction = demo.TURN_OVER * (ray @ camera.cam_from_world[:3, :3]) / np.linalg.norm(ray)
        return world.ray_intersect(demo.mi.Ray3f(demo.TURN_OVER * camera.center, direction)).t / np.linalg.norm(ray)

    truth = np.array(
        [[[true_depth(c, x, y) for x in range(0, c.width, 2)] for y in range(0, c.height, 2)] for c in cameras]
    )
    for model in options.models:
        folder, report = train(options, "depth", model, "demo")
        scene = open_scene(folder, CPU)
        found = np.array([scene.depth(camera)[::2, ::2] for camera in cameras])
        errors = 100 * np.abs(np.nan_to_num(found)[np.isfinite(truth)] / truth[np.isfinite(truth)] - 1)
        print(
            f"demo {model}: depth off by {errors.mean():.3f}% on average, {np.median(errors):.3f}% in the median; "
            f"{report['summary']['held_out_psnr']:.2f} dB"
        )


FIGURES = {
    "fox-small": lambda options: compare(options, "fox-small", "--holdout", 8),
    "lego-small": lambda options: compare(options, "lego-small"),
    "south-building": lambda options: compare(options, "south-building/images", "--holdout", 8),
    "depth": depth,
    "ablations": ablations,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=FIGURES, default=FIGURES)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, help="ratios are to the first")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the results go; they are replaced")
    parser.add_argument("--keep", action="store_true", help="use the finished runs that are there")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(hardware())
    splatworks("demo", "-o", options.runs / "demo", "--model", "sags", "--steps", 1, "--overwrite")  # warms the cache
    for name in options.only:
        FIGURES[name](options)
