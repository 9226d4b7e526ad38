"""What a run costs: time by stage, and memory."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHORTEST = 0.2  # seconds; processor time is counted in hundredths


class Stopwatch:
    """Seconds by stage. They may include those of a run before its resume, and of a cluster's workers."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._here: dict[str, tuple[float, float]] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started, worked = time.perf_counter(), _processor_seconds()
        yield
        seconds, (passed, busy) = time.perf_counter() - started, self._here.get(name, (0.0, 0.0))
        self._here[name] = passed + seconds, busy + _processor_seconds() - worked
        self.add(name, seconds)

    def add(self, name: str, seconds: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds

    @property
    def busy_cores(self) -> dict[str, float]:
        """How many this process and its children kept busy, on average, in each stage that was timed here."""
        return {name: round(busy / passed, 1) for name, (passed, busy) in self._here.items() if passed > _SHORTEST}


def _processor_seconds() -> float:
    return sum(os.times()[:4])


def peak_memory_bytes() -> int | None:
    """The most that this process, or any one of its children, has held. None where the system does not say."""
    if sys.platform == "win32":
        return None
    import resource

    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return peak if sys.platform == "darwin" else 1024 * peak
