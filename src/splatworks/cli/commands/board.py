"""`splatworks board`."""

from argparse import ArgumentParser
from typing import Any

SUMMARY = "Write the sheet to print and lay on the platter, which gives a scan its true scale."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, help="a PDF or PNG file")
    add("--overwrite", action="store_true", help="replace an existing file")


def describe(result: Any) -> list[str]:
    return [f"Wrote {result.path}. Print it at 100%; its ruler must then measure {result.ruler_mm:g} mm."]
