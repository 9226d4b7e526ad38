"""`splatworks stabilize`."""

from argparse import ArgumentParser
from typing import Any

SUMMARY = "Turn a shaky video into a steady one, without cropping it."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("video", metavar="VIDEO")


def describe(result: Any) -> list[str]:
    return []
