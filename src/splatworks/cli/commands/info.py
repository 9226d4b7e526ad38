"""`splatworks info`."""

from argparse import ArgumentParser
from typing import Any

SUMMARY = "Describe a scene, a mesh, a stream, a run folder, a capture, a photo or a video."


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="FILE")


def describe(result: Any) -> list[str]:
    return _facts(result)


def _facts(facts: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in facts.items():
        if isinstance(value, dict):
            lines += [f"{indent}{key}:", *_facts(value, indent + "  ")] if value else []
        else:
            items = value if isinstance(value, list) else [value]
            lines.append(f"{indent}{key}: " + " ".join(str(round(x, 4) if isinstance(x, float) else x) for x in items))
    return lines
