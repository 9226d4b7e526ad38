"""How each command's time and memory grow with ten times the input, stage by stage. Keep the machine idle.

    python benchmarks/sweep.py DATA [--only stabilize convert-spz] [--runs FOLDER]

DATA holds the captures of docs/performance.md. Inputs are made from them once, and kept in the runs folder. Jobs run at
draft quality, where the work around training weighs most.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from commands import Finished, hardware, run, splatworks

from splatworks.kernels.cpu import cache

DRAFT = "--quality", "draft"


@dataclass(frozen=True)
class Case:
    """`large` is the larger input's number of `unit`. In `command`, IN and OUT stand for the files."""

    kind: str
    large: int
    unit: str
    command: tuple[str, ...]


def job(name: str, kind: str, large: int, unit: str, output: str = "OUT") -> Case:
    return Case(kind, large, unit, (name, "IN", "-o", output, *DRAFT))


def on_splats(*command: str) -> Case:
    return Case("splats.ply", 3_000_000, "splats", command)


CASES = {
    "reconstruct-photos": job("reconstruct", "posed-photos", 1000, "photos"),
    "reconstruct-pixels": job("reconstruct", "posed-pixels", 12_000_000, "pixels"),
    "poses-photos": job("reconstruct", "bare-photos", 1000, "photos"),
    "poses-pixels": job("reconstruct", "bare-pixels", 12_000_000, "pixels"),
    "sags-photos": Case("posed-photos", 1000, "photos", ("reconstruct", "IN", "-o", "OUT", "--model", "sags", *DRAFT)),
    "scan-photos": job("scan", "turntable-photos", 1000, "photos"),
    "scan-pixels": job("scan", "turntable-pixels", 12_000_000, "pixels"),
    "stream-frames": job("stream", "rig-frames", 1500, "frames"),
    "stream-cameras": job("stream", "rig-cameras", 90, "cameras"),
    "stream-pixels": job("stream", "rig-pixels", 1920 * 1080, "pixels"),
    "stabilize-frames": job("stabilize", "video-frames.mp4", 1500, "frames", "OUT.mp4"),
    "stabilize-pixels": job("stabilize", "video-pixels.mp4", 3840 * 2160, "pixels", "OUT.mp4"),
    "evaluate-photos": Case("posed-photos", 1000, "photos", ("evaluate", "FOX", "IN")),
    "evaluate-pixels": Case("posed-pixels", 12_000_000, "pixels", ("evaluate", "FOX", "IN", "--holdout", "8")),
    "render-photos": Case("posed-photos", 1000, "photos", ("render", "FOX", "--cameras", "IN", "-o", "OUT")),
    "render-pixels": Case("posed-pixels", 12_000_000, "pixels", ("render", "FOX", "--cameras", "IN", "-o", "OUT")),
    "render-splats": on_splats("render", "IN", "-o", "OUT.mp4", "--seconds", "0.5"),
    "convert-spz": on_splats("convert", "IN", "OUT.spz"),
    "convert-sog": on_splats("convert", "IN", "OUT.sog"),
    "info-splats": on_splats("info", "IN"),
    "info-frames": Case("video-frames.mp4", 1500, "frames", ("info", "IN")),
}


def measure(case: Case, number: int, data: Path, runs: Path) -> Finished:
    """A run that had to compile a kernel is repeated."""
    source, results = runs / f"{number}-{case.kind}", runs / "results"
    if not source.exists():  # in a process of its own, since a child's peak memory starts from its parent's
        run(sys.executable, Path(__file__).with_name("sweep_inputs.py"), data, case.kind, number, source)
    shutil.rmtree(results, ignore_errors=True)
    places = {"IN": source, "FOX": runs / "fox-run"}
    compiled = set(cache.folder().glob("*"))
    done = splatworks(*(results / word if word.startswith("OUT") else places.get(word, word) for word in case.command))
    return done if compiled == set(cache.folder().glob("*")) else measure(case, number, data, runs)


def row(name: str, case: Case, small: Finished, large: Finished) -> str:
    before, after = (done.result.get("report", {}).get("seconds", {}) for done in (small, large))
    busy = large.result.get("report", {}).get("busy_cores", {})
    stages = [
        f"{stage} {before.get(stage, 0):.1f} → {after[stage]:.1f}" + (f" ({busy[stage]})" if stage in busy else "")
        for stage in sorted(after, key=after.get, reverse=True)[:5]
    ]
    cells = [
        name,
        f"{case.large:,} {case.unit}",
        f"{small.seconds:.1f} → {large.seconds:.1f}",
        f"{large.seconds / small.seconds:.1f}",
        f"{large.processor_seconds / large.seconds:.1f}",
        f"{small.peak_megabytes:.0f} → {large.peak_megabytes:.0f}",
        ", ".join(stages),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], metavar="START", help="of the names of the cases to run")
    parser.add_argument("--runs", type=Path, default=Path("runs/sweep"))
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    print(
        "| Case | Larger input | Seconds | Growth | Busy cores | MB | Longest stages: seconds (busy cores) |\n"
        + "|---" * 7
        + "|"
    )
    for name, case in CASES.items():
        if name.startswith(tuple(options.only)):
            small, large = (
                measure(case, number, options.data, options.runs) for number in (case.large // 10, case.large)
            )
            print(row(name, case, small, large), flush=True)
    print(hardware())
