"""A stream on this machine and on two one-core Ray nodes on loopback: python benchmarks/cluster.py [--frames N].

It needs Linux, two cores and the `cluster` extra. The rig is ray-cast, and every run is a whole command.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import stream_studio
from commands import hardware, splatworks

NODE = Path(__file__).parents[1] / "tests" / "cluster" / "ray_node.py"


@contextmanager
def two_nodes() -> Iterator[tuple[str, subprocess.Popen]]:
    """The head's address, and the second node. They report to nobody, and look for no route to the internet."""
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    for name in "RAY_ADDRESS", "RAY_REDIS_ADDRESS":
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as stack:

        def start(*head: str) -> tuple[str, subprocess.Popen]:
            command = [sys.executable, NODE, folder, "1", "0", *head]
            node = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            return node.stdout.readline().strip() or sys.exit("A node did not start."), node

        yield start(start()[0])


def kill_at(node: subprocess.Popen, video: Path, size: int) -> None:
    while not (video.exists() and video.stat().st_size >= size):
        time.sleep(0.05)
    node.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=160)
    parser.add_argument("--segment", type=int, default=20)
    parser.add_argument("--width", type=int, default=160, help="of each of the nine cameras")
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as name:
        folder, cameras = Path(name), stream_studio.cameras(9, 100, (options.width, options.width * 2 // 3))
        rig = stream_studio.write_capture(folder / "rig", cameras, [stream_studio.CIRCLING], options.frames)
        flags = "--device=cpu", "--holdout=cam04", "--steps=300", "--max-splats=10000", f"--segment={options.segment}"
        reference = folder / "One core" / "video.gsv"

        def row(title: str, *more: str, **environment: str) -> None:
            done = splatworks("stream", rig, "-o", folder / title, *flags, *more, **environment)
            encoding = done.result["report"]["summary"]["mean_frame_seconds"] * options.frames
            same = (folder / title / "video.gsv").read_bytes() == reference.read_bytes()
            print(f"| {title} | {done.seconds:.1f} | {encoding:.1f} | {'Yes' if same else 'NO'} |", flush=True)

        # Kernels are compiled before anything is timed.
        splatworks("stream", rig, "-o", folder / "warm", "--device=cpu", "--steps=2", "--quality=draft", "--frames=:1")
        print("| Run | Seconds | Of which segments | The same bytes |\n|---|---|---|---|")
        row("One core", OMP_NUM_THREADS="1")
        row("Two cores", OMP_NUM_THREADS="2")
        with two_nodes() as (address, second):
            row("Two nodes", f"--cluster={address}")
            title = "Two nodes, one killed midway"
            halfway = second, folder / title / "video.gsv", reference.stat().st_size // 2
            threading.Thread(target=kill_at, args=halfway, daemon=True).start()
            row(title, f"--cluster={address}")
            if second.poll() is None:
                sys.exit("The stream was finished before the node could be killed.")


if __name__ == "__main__":
    main()
