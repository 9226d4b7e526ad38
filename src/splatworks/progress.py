"""What the library tells the user while it works. Messages go to the `splatworks` logger."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

log = logging.getLogger("splatworks")
watcher: ContextVar[Callable[[Any], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(function: Callable[[Any], None]) -> Iterator[None]:
    """Within the block, this thread's trainers pass themselves to the function after each step. It may only read."""
    token = watcher.set(function)
    try:
        yield
    finally:
        watcher.reset(token)


@contextmanager
def task(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the work done so far, out of `total`, and reports it with the time left.

    Reports are INFO records whose `progress` attribute is (description, fraction done, seconds left or None).
    """
    started = reported = time.monotonic()

    def report(fraction: float, seconds_left: float | None) -> None:
        left = "" if seconds_left is None else f", {seconds_left:.0f} s left"
        log.info("%s: %.0f%%%s", description, 100 * fraction, left,
                 extra={"progress": (description, fraction, seconds_left)})  # fmt: skip

    def update(done: float) -> None:
        nonlocal reported
        now = time.monotonic()
        if now - reported > 0.25 and 0 < done < total:
            reported = now
            report(done / total, (now - started) * (total - done) / done)

    report(0.0, None)
    yield update
    report(1.0, 0.0)
