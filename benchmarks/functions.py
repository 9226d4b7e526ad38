"""How the public functions' time and memory grow with ten times the input. Keep the machine idle.

    python benchmarks/functions.py [--only read write_splats] [--shrink 10]

sweep.py times the commands, and `stream` on 1,500 frames. Scenes are random and of degree 3. A stream is of a few
splats that circle before four small cameras. Memory is the most that a call adds to the process, on Linux.
"""

import argparse
import functools
import itertools
import logging
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from commands import hardware
from convert import FORMATS, random_scene

import splatworks as sw
from splatworks.geometry.paths import orbit
from splatworks.geometry.rigid import turn_about

SPLATS, PIXELS, FRAMES = (3_000_000, "splats"), (12_000_000, "pixels"), (1500, "frames")
TURN = turn_about(np.ones(3), np.array([0.6, 0, 0.8]), 1.0)
FOLDER = tempfile.TemporaryDirectory()
Call = Callable[[], object]


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor_seconds: float
    megabytes: float


def status_megabytes(key: str) -> float:
    with suppress(OSError):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3
    return np.nan


def cost_of(call: Call) -> Cost:
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    held, started, used = status_megabytes("VmRSS"), time.perf_counter(), time.process_time()
    call()
    return Cost(time.perf_counter() - started, time.process_time() - used, status_megabytes("VmHWM") - held)


def file(number: int, suffix: str) -> Path:
    return Path(FOLDER.name) / f"{number}.{suffix}"


@functools.cache
def scene(count: int) -> sw.Splats:
    return random_scene(count).as_tensors()


def saved(count: int, suffix: str) -> Path:
    if not file(count, suffix).exists():
        sw.write_splats(file(count, suffix), scene(count))
    return file(count, suffix)


def camera(pixels: int) -> sw.Camera:
    height = round((0.75 * pixels) ** 0.5)
    return orbit(scene(1000).means.numpy(), 1, width=pixels // height, height=height)[0]


def forward(count: int, pixels: int) -> Call:
    return functools.partial(sw.rasterize, scene(count), camera(pixels))


def backward(count: int, pixels: int) -> Call:
    splats = scene(count).mapped(lambda tensor: tensor.detach().requires_grad_())
    return sw.rasterize(splats, camera(pixels)).color.mean().backward


def picking(count: int) -> Call:
    splats = scene(count)
    return functools.partial(splats.mapped, lambda tensor: tensor[splats.opacity_logits > 0])


@functools.cache
def footage() -> tuple[list[list[np.ndarray]], list[sw.Camera]]:
    """One turn of the circling splats, and the cameras."""
    room = scene(300)
    room = replace(room, log_scales=room.log_scales / 4 + 0.8, sh=room.sh[:, :1] * 2)
    cameras, moments = orbit(room.means.numpy(), 24, width=64, height=48)[:4], []
    for angle in np.linspace(0, 2 * np.pi, 30, endpoint=False):
        shift = (torch.arange(len(room)) < 20)[:, None] * torch.tensor([np.cos(angle), np.sin(angle), 0]).float()
        colors = (sw.rasterize(replace(room, means=room.means + shift), each).color for each in cameras)
        moments.append([(255 * color.clamp(0, 1)).byte().numpy() for color in colors])
    return moments, cameras


@functools.cache
def encoded(frames: int) -> list:
    moments, cameras = footage()
    pictures = itertools.islice(itertools.cycle(moments), frames)
    return list(sw.encode_stream(pictures, cameras, quality="draft", device="cpu"))


def writing_stream(frames: int) -> Call:
    """One segment over and over, since encoding 1,500 frames would take minutes."""
    model, *segment, end = encoded(30)
    packets = [replace(packet, frame=n) for n, packet in zip(range(frames), itertools.cycle(segment))]
    packets = [model, *packets, replace(end, frame=frames)]
    return functools.partial(sw.write_gsv, file(frames, "gsv"), packets, fps=30, overwrite=True)


def stream(frames: int) -> Path:
    if not file(frames, "gsv").exists():
        writing_stream(frames)()
    return file(frames, "gsv")


def playing(frames: int) -> Call:
    opened = sw.open_stream(stream(frames))
    return lambda: sum(len(frame.lit()) for frame in opened.frames())


def seeking(frames: int) -> Call:
    opened = sw.open_stream(stream(frames))
    return lambda: sum(len(opened.frame(n).splats) for n in np.random.default_rng(0).integers(0, frames, 30).tolist())


def viewing(path: Path) -> Call:
    view = sw.view
    return lambda: view(path, port=0, browser=False).close()


def bound(function: Callable, *makers: Callable[[int], object]) -> Callable[[int], Call]:
    """A case whose arguments are made, for each size, before the clock starts."""
    return lambda number: functools.partial(function, *(make(number) for make in makers))


CASES: dict[str, tuple[tuple[int, str], Callable[[int], Call]]] = {
    "write_ply": (SPLATS, bound(sw.write_ply, lambda n: file(n, "ply"), scene)),
    "read_ply": (SPLATS, bound(sw.read_ply, lambda n: saved(n, "ply"))),
}
for each in FORMATS[1:]:
    CASES[f"write_splats .{each}"] = SPLATS, bound(sw.write_splats, functools.partial(file, suffix=each), scene)
    CASES[f"read_splats .{each}"] = SPLATS, bound(sw.read_splats, functools.partial(saved, suffix=each))
CASES |= {
    "transform_splats": (SPLATS, bound(sw.transform_splats, scene, lambda _: TURN)),
    "rotate_sh": (SPLATS, bound(sw.rotate_sh, lambda n: scene(n).sh, lambda _: TURN[:3, :3])),
    "Splats.mapped, picking rows": (SPLATS, picking),
    "Camera.project": (SPLATS, bound(camera(10_000).project, lambda n: scene(n).means.numpy())),
    "rasterize, 1.2 megapixels": (SPLATS, lambda n: forward(n, PIXELS[0] // 10)),
    "rasterize backward, 1.2 megapixels": (SPLATS, lambda n: backward(n, PIXELS[0] // 10)),
    "rasterize, 300,000 splats": (PIXELS, lambda n: forward(SPLATS[0] // 10, n)),
    "rasterize backward, 300,000 splats": (PIXELS, lambda n: backward(SPLATS[0] // 10, n)),
    "view, a scene": (SPLATS, lambda n: viewing(saved(n, "ply"))),
    "encode_stream": ((300, "frames"), bound(encoded.__wrapped__, int)),
    "write_gsv": (FRAMES, writing_stream),
    "open_stream": (FRAMES, bound(sw.open_stream, stream)),
    "open_stream, playing": (FRAMES, playing),
    "open_stream, 30 seeks": (FRAMES, seeking),
    "view, a stream": (FRAMES, lambda n: viewing(stream(n))),
    "board": ((1, "sheet"), lambda _: functools.partial(sw.board, file(0, "pdf"), overwrite=True)),
}


def row(name: str, shrink: int) -> str:
    (number, unit), make = CASES[name]
    number = max(number // shrink, 1)
    make(max(number // 100, 5))()  # loads modules and kernels
    small, large = (cost_of(make(max(n, 5))) for n in (number // 10, number))
    cells = [
        re.sub(r"^[\w.]+", r"`\g<0>`", name),
        f"{number:,} {unit}",
        f"{small.seconds:.3f} → {large.seconds:.3f}",
        f"{large.seconds / small.seconds:.1f}",
        f"{large.processor_seconds / large.seconds:.1f}",
        f"{small.megabytes:.0f} → {large.megabytes:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], metavar="START", help="of the names of the cases to run")
    parser.add_argument("--shrink", type=int, default=1, help="divide the inputs by this, for a quick look")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Function | Larger input | Seconds | Growth | Cores busy | MB added |\n" + "|---" * 6 + "|")
    with FOLDER:
        for name in CASES:
            if name.startswith(tuple(options.only)):
                print(row(name, options.shrink), flush=True)
    print(hardware())
