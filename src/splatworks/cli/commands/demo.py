"""`splatworks demo`."""

from argparse import ArgumentParser

from splatworks.cli.commands.reconstruct import describe as describe
from splatworks.cli.options import add_scene_options

SUMMARY = "Reconstruct a small capture that ships with Splatworks."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="RUN", help="the run folder (default: splatworks-demo)")
    add_scene_options(parser)
