"""The parser. An option that is not given is not passed on, so defaults live in the functions."""

import argparse
import re

from splatworks import __version__
from splatworks.cli.commands import COMMANDS, view

JOBS = "demo", "reconstruct", "scan", "stream", "stabilize"
_NEGATIVE_NUMBER = re.compile(r"-\.?\d")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="splatworks", description="Turn photos and videos into 3D Gaussian splats.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"splatworks {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        command._negative_number_matcher = _NEGATIVE_NUMBER  # argparse's own takes -1e-3 for an option
        module.add_arguments(command)
        if name in JOBS:
            view.add_watch_options(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("-q", "--quiet", action="store_true", help="print no progress")
    return parser
