"""Check and time the GPU back end: python benchmarks/gpu.py [--garden NPZ] [--scenes PLY ...] [--gsplat].

It runs the kernel tests, trains a scene, and then times that scene and the others. It needs neither av nor pycolmap.
"""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

import splatworks
from splatworks import Camera, Splats
from splatworks.capture.types import Lens, Photo, View
from splatworks.geometry.paths import orbit
from splatworks.geometry.splats import SH_DC
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.runs.scenes import cameras_of
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import SSIM_WEIGHT, Trainer
from splatworks.training.recipe import Recipe
from splatworks.training.seeding import spacing

ROOT = Path(__file__).parents[1]
WARM_UP = 3


@dataclass(frozen=True)
class Figures:
    """Milliseconds, and the most megabytes allocated while drawing with gradients and while stepping."""

    forward: float
    backward: float
    step: float
    drawing_memory: float
    step_memory: float

    def __str__(self) -> str:
        times = "".join(f"{value:10.2f}" for value in (self.forward, self.backward, self.step))
        return f"{times}{self.drawing_memory:12.0f}{self.step_memory:10.0f}"


class Ours:
    """Drawing goes through the public `rasterize`, and a step is the training loop's, late in a run."""

    def __init__(self, backend: Backend, splats: Splats, camera: Camera) -> None:
        self.backend, self.splats, self.camera = backend, splats, camera

    def draw(self, *tensors: Tensor) -> Tensor:
        return splatworks.rasterize(Splats(*tensors), self.camera).color

    def stepper(self, rgb: Tensor) -> Callable[[], None]:
        camera, recipe = self.camera, Recipe(100_000, len(self.splats), sh_degree=self.splats.sh_degree)
        lens = Lens("PINHOLE", camera.width, camera.height, (camera.fx, camera.fy, camera.cx, camera.cy))
        views = [View(Photo("view", lens, camera.cam_from_world), camera)]
        pictures = SimpleNamespace(target=lambda view, level: (rgb, None, None))
        model = Gaussians(self.backend, self.splats, recipe, len(views), 1 / camera.fx)
        trainer = Trainer(model, views, pictures, recipe, self.splats.means.numpy(), np.zeros(3))
        trainer.step = recipe.steps * 9 // 10
        return trainer.take_step


class Gsplat:
    """Its step has torch's fused Adam and borrows our fused loss, so a slow SSIM cannot flatter us."""

    def __init__(self, backend: Backend, splats: Splats, camera: Camera, *, packed: bool) -> None:
        import gsplat

        self.backend, self.splats = backend, splats
        lens = [[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]
        poses, lenses = (backend.upload(np.array([matrix], np.float32)) for matrix in (camera.cam_from_world, lens))
        self._rasterization = functools.partial(
            gsplat.rasterization, viewmats=poses, Ks=lenses, width=camera.width, height=camera.height,
            sh_degree=splats.sh_degree, packed=packed,
        )  # fmt: skip

    def draw(self, *tensors: Tensor) -> Tensor:
        return self._color_and_alpha(*tensors)[0]

    def stepper(self, rgb: Tensor) -> Callable[[], None]:
        tensors, buffers = leaves(self.backend, self.splats), self.backend.buffers()
        adam = torch.optim.Adam(tensors, lr=1e-5, eps=1e-15, fused=True)
        unchanged = self.backend.upload(np.array([*np.eye(3, 4).ravel(), 0, 0, 0], np.float32))
        weights = (1 - SSIM_WEIGHT) / rgb.numel(), SSIM_WEIGHT / rgb.numel()

        def step() -> None:
            color, alpha = self._color_and_alpha(*tensors)
            image = torch.cat([color.permute(2, 0, 1), 1 - alpha.permute(2, 0, 1)]).contiguous()
            _, d_image = self.backend.photometric_loss(image.detach(), (rgb, None, None), unchanged, weights, buffers)
            image.backward(d_image)
            adam.step()
            adam.zero_grad()

        return step

    def _color_and_alpha(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        means, wxyz, log_scales, opacity_logits, sh = tensors
        color, alpha, _ = self._rasterization(means, wxyz, log_scales.exp(), opacity_logits.sigmoid(), sh)
        return color.squeeze(0), alpha.squeeze(0)


def leaves(backend: Backend, splats: Splats) -> list[Tensor]:
    return [tensor.to(backend.device, copy=True).contiguous().requires_grad_() for tensor in splats.tensors]


def now(backend: Backend) -> float:
    """Milliseconds, once the device has finished."""
    if backend is not devices.CPU:
        torch.cuda.synchronize()
    return 1e3 * time.perf_counter()


def peak_megabytes(backend: Backend) -> float:
    """Since the last call; NaN on the CPU."""
    if backend is devices.CPU:
        return np.nan
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return peak / 1e6


def time_drawing(contender: Ours | Gsplat, repeats: int) -> tuple[float, float, Tensor]:
    """The median forward and backward pass, and the picture."""
    backend, forward, backward = contender.backend, [], []
    tensors = leaves(backend, contender.splats)
    for _ in range(WARM_UP + repeats):
        started = now(backend)
        color = contender.draw(*tensors)
        forward.append(now(backend) - started)
        upstream = torch.full_like(color, 1 / color.numel())
        started = now(backend)
        torch.autograd.grad(color, tensors, upstream)
        backward.append(now(backend) - started)
        color = color.detach()  # or its graph's buffers would count toward the next pass's memory
    return statistics.median(forward[WARM_UP:]), statistics.median(backward[WARM_UP:]), color.cpu()


def measure(contender: Ours | Gsplat, repeats: int) -> tuple[Figures, Tensor]:
    backend = contender.backend
    peak_megabytes(backend)
    forward, backward, picture = time_drawing(contender, repeats)
    rgb = (255 * picture.clamp(0, 1)).byte().permute(2, 0, 1).contiguous()
    drawing_memory, step = peak_megabytes(backend), contender.stepper(backend.upload(rgb))
    for _ in range(WARM_UP):
        step()
    started = now(backend)
    for _ in range(repeats):  # with no wait between them, as in training
        step()
    milliseconds = (now(backend) - started) / repeats
    return Figures(forward, backward, milliseconds, drawing_memory, peak_megabytes(backend)), picture


def compare(backend: Backend, splats: Splats, camera: Camera, options: argparse.Namespace) -> None:
    ours, picture = measure(Ours(backend, splats, camera), options.repeats)
    print(f"  {'splatworks':16}{ours}")
    for packed in (False, True) if options.gsplat else ():
        theirs, their_picture = measure(Gsplat(backend, splats, camera, packed=packed), options.repeats)
        print(
            f"  {'gsplat, packed' if packed else 'gsplat':16}{theirs}   "
            f"{(theirs.forward + theirs.backward) / (ours.forward + ours.backward):.2f} and "
            f"{theirs.step / ours.step:.2f} times as long; "
            f"the pictures agree to {-10 * (picture - their_picture).square().mean().log10():.0f} dB"
        )


def garden(path: Path, count: int) -> tuple[Splats, Camera]:
    """Splats that cover the garden's points, with random shapes and opacities. More of them are smaller."""
    rng = np.random.default_rng(0)
    with np.load(path) as file:
        xyz, rgb, (pose, *_), (lens, *_) = (file[name] for name in ("means3d", "colors", "viewmats", "Ks"))
        camera = Camera(int(file["width"]), int(file["height"]), *lens[[0, 1, 0, 1], [0, 1, 2, 2]], pose)
    chosen = np.sort(np.resize(rng.permutation(len(xyz)), count))
    # A stray point has no neighbours, and must not become a fog over the picture.
    gaps = spacing(xyz).clip(1e-4, 0.015 * np.linalg.norm(xyz - camera.center, axis=1))[chosen, None]
    sh = 0.05 * rng.standard_normal((count, 16, 3), np.float32)
    sh[:, 0] = (rgb[chosen] / 255 - 0.5) / SH_DC
    arrays = (
        xyz[chosen] + 0.5 * gaps * rng.normal(size=(count, 3)),
        rng.normal(size=(count, 4)),
        np.log(0.5 * gaps * min(1, len(xyz) / count) ** 0.5) + rng.normal(scale=0.5, size=(count, 3)),
        rng.normal(scale=2, size=count),
        sh,
    )
    return Splats(*(torch.as_tensor(array, dtype=torch.float32) for array in arrays)), camera


def trained(path: Path) -> tuple[Splats, Camera]:
    """A scene from its run's first pinhole camera, or else from outside."""
    splats, run = splatworks.read_ply(path), cameras_of(path)
    if photo := next((p for p in run.photos if p.lens.model == "PINHOLE"), None) if run else None:
        camera = Camera(photo.lens.width, photo.lens.height, *photo.lens.params, photo.cam_from_world)
        return Splats(*splats.tensors), camera.recentred(splats.origin)
    return Splats(*splats.tensors), orbit(splats.means.numpy(), 1, width=1920, height=1080)[0]


def scenes(options: argparse.Namespace) -> Iterator[tuple[str, Splats, Camera]]:
    for path in options.scenes:
        yield f"{path.parent.name}/{path.name}", *trained(path)
    for count in options.splats if options.garden else ():
        yield "garden", *garden(options.garden, count)


def time_scenes(backend: Backend, options: argparse.Namespace) -> None:
    print(f"\n{'':18}{'forward':>10}{'backward':>10}{'step, ms':>10}{'drawing, MB':>12}{'step, MB':>10}")
    for name, splats, camera in scenes(options):
        for width, height in (map(int, size.split("x")) for size in options.sizes):
            print(f"{name}, {len(splats):,} splats, {width} x {height}")
            zoom = width / camera.width
            sized = Camera(width, height, zoom * camera.fx, zoom * camera.fy, width / 2, height / 2)
            try:
                compare(backend, splats, replace(sized, cam_from_world=camera.cam_from_world), options)
            except torch.OutOfMemoryError:
                print("  out of memory")


def train(backend: Backend, options: argparse.Namespace, folder: Path) -> Path:
    job = functools.partial(splatworks.reconstruct, options.capture) if options.capture else splatworks.demo
    peak_megabytes(backend)
    run = job(folder, device=options.device, holdout=options.holdout, steps=options.steps)
    report = run.report
    print(
        f"\nTraining on {options.capture or 'the demo capture'}: {run.psnr or np.nan:.2f} dB held out, "
        f"{run.splats:,} splats, {report['settings']['steps']} steps at {report['capture']['working_size']} in "
        f"{report['seconds']['training']:.1f} s of {report['summary']['seconds']:.1f} s, "
        f"{peak_megabytes(backend):.0f} MB on the device"
    )
    return run.scene


def kernel_tests_pass(device: str) -> bool:
    folders = "tests/kernels", "tests/rendering", "tests/training"
    command = sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", f"on_{device}", *folders
    return subprocess.run(command, cwd=ROOT).returncode == 0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--garden", type=Path, help="gsplat's assets/test_garden.npz, to time at each number of --splats")
    add("--splats", type=int, nargs="+", default=[100_000, 1_000_000, 3_000_000])
    add("--scenes", type=Path, nargs="+", default=[], help="trained PLY files to time as they are")
    add("--sizes", nargs="+", default=["1920x1080", "3840x2160"])
    add("--repeats", type=int, default=20)
    add("--gsplat", action="store_true", help="also time gsplat, whose kernels must be built already")
    add("--capture", type=Path, help="a posed data set with pinhole lenses to train on (default: the demo's)")
    add("--holdout", default="8")
    add("--steps", type=int, help="of that training (default: the standard preset's)")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu serves to try this script")
    add("--skip", nargs="+", choices=("tests", "training", "times"), default=[])
    options = parser.parse_args()
    if options.gsplat and options.device == "cpu":
        parser.error("gsplat does not run on a CPU")
    return options


def main(options: argparse.Namespace) -> None:
    sys.stdout.reconfigure(line_buffering=True)
    # The tests come first, because they say more about a failure than the quick check in `choose` does.
    testable = "tests" not in options.skip and (options.device == "cpu" or torch.cuda.is_available())
    if testable and not kernel_tests_pass(options.device):
        sys.exit("The kernel tests failed. To time the kernels anyway, add --skip tests.")
    backend = devices.choose(options.device)
    print("The CPU" if backend is devices.CPU else torch.cuda.get_device_name(), end="")
    print("".join(f", {name} {sys.modules[name].__version__}" for name in ("torch", "triton") if name in sys.modules))
    with tempfile.TemporaryDirectory() as folder:
        if "training" not in options.skip:
            options.scenes.append(train(backend, options, Path(folder, "trained")))
        if "times" not in options.skip:
            time_scenes(backend, options)


if __name__ == "__main__":
    try:
        main(parse_options())
    except splatworks.SplatworksError as error:
        sys.exit(f"Error: {error}")
