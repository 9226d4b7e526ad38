"""Times every splat format both ways, by command and by API, beside splat-transform if that is installed.

    python benchmarks/convert.py [--splats 10000 1000000] [--formats spz sog] [--scene scene.ply]

Scenes are random and of degree 3, which is the hardest case for a compressor. With `--scene`, that file is used
instead, and each result is also drawn from eight sides and compared with it.
"""

import argparse
import logging
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import hardware, splatworks

from splatworks import read_splats, write_splats
from splatworks.geometry.paths import orbit
from splatworks.geometry.splats import SplatArrays
from splatworks.kernels.devices import CPU
from splatworks.runs.scenes import WHITE, open_scene

FORMATS = "ply", "compressed.ply", "splat", "spz", "sog", "glb"
PEER = shutil.which("splat-transform", path=Path(sys.executable).parent) or shutil.which("splat-transform")
TOO_SLOW = set()


def random_scene(count: int) -> SplatArrays:
    random, splats = np.random.default_rng(0), SplatArrays.empty(count, 16)
    for array, mean, spread in zip(splats.tensors, (0, 0, -5, 1, 0), (3, 1, 1, 3, 0.05), strict=True):
        random.standard_normal(dtype=np.float32, out=array)
        array *= spread
        array += mean
    splats.sh[:, 0] *= 10
    return splats


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def peer_seconds(source: Path, output: Path, limit: float) -> str:
    """It writes no .splat, and without a GPU its palette for a .sog takes minutes."""
    if PEER is None or output.suffix == ".splat":
        return "-"
    if output.name in TOO_SLOW:  # on a smaller scene already
        return f"over {limit:g}"
    command = [PEER, "--quiet", "--overwrite", "--gpu", "cpu", "--sog-version", "2", source, output]
    try:
        return f"{timed(lambda: subprocess.run(command, check=True, timeout=limit))[1]:.2f}"
    except subprocess.TimeoutExpired:
        TOO_SLOW.add(output.name)
        return f"over {limit:g}"


def psnr(original: Path, copy: Path) -> str:
    first, second = open_scene(original, CPU), open_scene(copy, CPU)
    cameras = orbit(first.means + first.origin, 8, width=480, height=480)
    errors = [np.square(first.draw(camera, WHITE) - second.draw(camera, WHITE)).mean() for camera in cameras]
    return f"{np.mean(-10 * np.log10(np.maximum(errors, 1e-10))):.1f}"


def measure(source: Path, folder: Path, arguments: argparse.Namespace) -> None:
    splats = read_splats(source)
    for suffix in arguments.formats:
        ours, theirs, back = (folder / name for name in (f"ours.{suffix}", f"theirs.{suffix}", f"from-{suffix}.ply"))
        writing, reading = timed(write_splats, ours, splats)[1], timed(read_splats, ours)[1]
        there = splatworks("convert", source, ours, "--overwrite")
        again = there if suffix == "ply" else splatworks("convert", ours, back, "--overwrite")
        peer = [peer_seconds(source, theirs, arguments.peer_limit)]
        peer.append(peer[0] if suffix == "ply" else peer_seconds(ours, back, arguments.peer_limit))
        cells = [f"{len(splats):,}", f".{suffix}", f"{ours.stat().st_size / len(splats):.1f}"]
        cells += [f"{there.seconds:.2f} / {again.seconds:.2f}", f"{writing:.2f} / {reading:.2f}", " / ".join(peer)]
        if arguments.scene:
            size = theirs.stat().st_size / len(splats) if theirs.exists() else 0
            cells += [psnr(source, ours), f"{psnr(source, theirs)} at {size:.1f}" if size else "-"]
        print("| " + " | ".join(cells) + " |", flush=True)
        for file in folder.glob("*.*"):
            file.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--splats", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--scene", type=Path, help="a PLY to use in place of the random scenes")
    parser.add_argument("--peer-limit", type=float, default=10, help="seconds for each run of splat-transform")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    titles = ["Splats", "Format", "Bytes a splat", "Command", "API", "splat-transform"]
    titles += ["PSNR", "Its PSNR, at bytes a splat"] * bool(arguments.scene)
    print(f"{hardware()}. Seconds from PLY / to PLY, and for the API to write / to read.\n")
    print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "results").mkdir()
        for count in [None] if arguments.scene else sorted(arguments.splats):
            if count:
                write_splats(Path(name) / "random.ply", random_scene(count).as_tensors())
            measure(arguments.scene or Path(name) / "random.ply", folder, arguments)


if __name__ == "__main__":
    main()
