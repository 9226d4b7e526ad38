"""The command line: a thin layer over the public functions of the same names."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import splatworks
from splatworks.cli.arguments import JOBS, build_parser
from splatworks.cli.commands.view import SERVER_OPTIONS
from splatworks.cli.output import Console, describe, printable
from splatworks.cores import tune_libraries
from splatworks.errors import SplatworksError
from splatworks.progress import log


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = vars(parser.parse_args(argv))
    command, as_json, quiet = options.pop("command"), options.pop("json", False), options.pop("quiet", False)
    is_watched = options.pop("view", False)
    if command != "view" and not is_watched and options.keys() & SERVER_OPTIONS:
        parser.error("--host, --port and --no-browser are for the viewer. Add --view.")

    def tell(result: object) -> None:
        try:
            print(describe(command, result, as_json), flush=True)
        except BrokenPipeError:  # the reader, such as `head`, has enough; Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    try:
        with Console(quiet):
            if command == "view":
                with _load(command)(**options) as viewer:
                    tell({"url": viewer.url})
                    viewer.wait()
            elif is_watched:
                _run_watched(command, options, tell)
            else:
                tell(_load(command)(**options))
    except SplatworksError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        return 1
    except MemoryError:
        print("Error: out of memory. Try a larger --downscale or a smaller --max-splats.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        instead = " in place of --overwrite" if options.get("overwrite") else ""
        hint = f" Run the same command with --resume{instead} to continue." * (command in (*JOBS, "batch"))
        print(f"Interrupted.{hint}", file=sys.stderr)
        return 130
    return 0


def _run_watched(command: str, options: dict[str, Any], tell: Callable[[object], None]) -> None:
    """Run a job with the viewer on it, which stays for the result."""
    serving = {name: options.pop(name) for name in SERVER_OPTIONS if name in options}
    with _load("watch")(options.get("output"), **serving) as viewer:
        log.warning("Watch it at %s", viewer.url)
        tell(result := _load(command)(**options))
        with suppress(KeyboardInterrupt):  # nothing is left to resume
            viewer.show(result.folder)
            log.warning("The result is at %s until Ctrl-C.", viewer.url)
            viewer.wait()


def _load(command: str) -> Callable[..., Any]:
    tune_libraries()
    # Importing torch makes a million objects that live to the end; looking through them for garbage is wasted time.
    gc.disable()
    try:
        return getattr(splatworks, command)
    finally:
        gc.freeze()
        gc.enable()
