"""`splatworks view`."""

from argparse import ArgumentParser
from typing import Any

SUMMARY = "Look at a scene, mesh, stream or run folder in the browser."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="FILE")


def describe(result: Any) -> list[str]:
    return []
