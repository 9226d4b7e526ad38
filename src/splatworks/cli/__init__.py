"""The command line: a thin layer over the public functions of the same names."""

import gc
import os
import sys
from collections.abc import Callable, Sequence

import splatworks
from splatworks.cli.arguments import build_parser
from splatworks.cli.output import Console, describe, printable
from splatworks.errors import SplatworksError


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(argv))
    command, as_json, quiet = options.pop("command"), options.pop("json", False), options.pop("quiet", False)
    try:
        with Console(quiet):
            result = _load(command)(**options)
    except SplatworksError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return 1
    except MemoryError:
        print("Error: out of memory. Try a larger --downscale or a smaller --max-splats.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        resumes = command in ("demo", "reconstruct", "scan", "stream", "stabilize")
        hint = " Run the same command with --resume to continue." * resumes
        print(f"Interrupted.{hint}", file=sys.stderr)
        return 130
    print(describe(command, result, as_json))
    return 0


def _load(command: str) -> Callable[..., object]:
    # Idle OpenMP threads spin for milliseconds by default, which slows training severalfold on a busy machine.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Importing torch makes a million objects that live to the end; looking through them for garbage is wasted time.
    gc.disable()
    try:
        return getattr(splatworks, command)
    finally:
        gc.freeze()
        gc.enable()
