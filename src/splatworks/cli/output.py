"""What the command line prints: progress on standard error, and the result on standard output."""

import dataclasses
import json
import logging
import re
import sys
import time
from typing import Any

from splatworks.cli.commands import COMMANDS
from splatworks.progress import log

_BAR = 24  # characters
_LINE_SECONDS = 10.0  # between progress lines where they cannot be redrawn
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a file's name cannot steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class Console(logging.Handler):
    """Shows the library's messages while it is entered. Progress is one line that is redrawn, on a terminal."""

    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self._on_terminal, self._has_bar, self._printed = sys.stderr.isatty(), False, 0.0

    def __enter__(self) -> None:
        self._level_before = log.level
        log.addHandler(self)
        log.setLevel(self.level)

    def __exit__(self, *_: object) -> None:
        self._write("")
        log.removeHandler(self)
        log.setLevel(self._level_before)

    def emit(self, record: logging.LogRecord) -> None:
        if not (progress := getattr(record, "progress", None)):
            self._write(printable(record.getMessage()) + "\n")
            return
        description, fraction, seconds_left = progress
        left = "" if seconds_left is None else f", {int(seconds_left) // 60}:{int(seconds_left) % 60:02} left"
        if self._on_terminal:
            bar = ("#" * round(fraction * _BAR)).ljust(_BAR, ".")
            self._write("" if fraction >= 1 else f"{description} [{bar}] {fraction:.0%}{left}")
        elif fraction == 0:
            self._printed = time.monotonic() - _LINE_SECONDS + 2  # an early estimate, but none for a short task
        elif fraction < 1 and time.monotonic() - self._printed > _LINE_SECONDS:
            self._printed = time.monotonic()
            self._write(f"{description}: {fraction:.0%}{left}\n")

    def _write(self, text: str) -> None:
        sys.stderr.write("\r\x1b[K" * self._has_bar + text)
        sys.stderr.flush()
        self._has_bar = bool(text) and not text.endswith("\n")


def describe(command: str, result: Any, as_json: bool) -> str:
    if as_json:
        return json.dumps(result if isinstance(result, dict) else dataclasses.asdict(result), indent=2, default=str)
    return printable("\n".join(COMMANDS[command].describe(result)))
