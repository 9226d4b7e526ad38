"""A worker's process, on a cluster or on this machine, and what passes between it and the driver."""

import functools
import io
import logging
import os
import pickle
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from splatworks.errors import SplatworksError
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.progress import log
from splatworks.runs.costs import Stopwatch

Parcel = tuple[str, Callable[[], bytes]]
"""A shared argument's key, and how to get it packed. That is called only if the worker's last unit lacked the key."""
_NEWS_SECONDS = 0.5
_clock: Stopwatch | None = None  # set in a worker's process


@dataclass(frozen=True)
class News:
    """`records` are those logged since the last news. `outcome` comes once the unit has ended.

    Attributes:
        records: the level, the text and the `progress` attribute of each.
        items: how many the unit has yielded.
        outcome: the result, the error and the seconds by stage, packed.
    """

    records: list[tuple[int, str, Any]]
    items: int
    outcome: bytes | None


@functools.cache
def _packer(base: Any) -> Any:
    class Packer(base):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Backend):
                return _own_backend, (value.device.type,)
            if isinstance(value, Stopwatch):
                return _own_clock, ()
            return NotImplemented if base is pickle.Pickler else super().reducer_override(value)

    return Packer


def packed(value: Any) -> bytes:
    """For another of the job's processes, which unpacks it. These bytes never reach a file of ours."""
    by_value = sys.modules.get("ray.cloudpickle")  # it also sends functions that a worker cannot import
    packer = _packer(by_value.CloudPickler if by_value else pickle.Pickler)
    packer(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


unpacked = pickle.loads


class _Elsewhere:
    """On the driver, which may have no GPU, this stands for the workers' back end until it is sent to them again."""

    def __init__(self, device: str) -> None:
        self._device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return _own_backend, (self._device,)


@functools.cache
def _own_backend(device: str) -> Backend | _Elsewhere:
    if not is_worker():
        return _Elsewhere(device)
    backend = devices.choose(device)
    backend.prepare(training=True)
    return backend


def is_worker() -> bool:
    """Whether this process is one."""
    return _clock is not None


def _own_clock() -> Stopwatch:
    return _clock or Stopwatch()


class _Recorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: deque[tuple[int, str, Any]] = deque()

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append((record.levelno, record.getMessage(), getattr(record, "progress", None)))


class Worker:
    """It does one unit at a time on a second thread, so that it can be asked for news meanwhile."""

    def __init__(self, level: int, folder: str) -> None:
        global _clock
        self._clock = _clock = Stopwatch()
        self._recorder, self._thread, self._items = _Recorder(), ThreadPoolExecutor(1), 0
        self._outcome: Future[bytes] | None = None
        self._shared: dict[str, Any] = {}
        log.addHandler(self._recorder)
        log.setLevel(max(1, level))
        log.propagate = False
        with suppress(OSError):  # only relative paths need it, and the node was seen to have those
            os.chdir(folder)

    def start(self, call: bytes, shared: list[Parcel]) -> News:
        """`call` is a unit's work and own arguments."""
        self._items, self._outcome = 0, self._thread.submit(self._do, call, shared)
        return News([], 0, None)

    def news(self) -> News:
        outcome = None
        if self._outcome and wait([self._outcome], _NEWS_SECONDS).done:
            outcome, self._outcome = self._outcome.result(), None
        records = self._recorder.records
        return News([records.popleft() for _ in range(len(records))], self._items, outcome)

    def _do(self, call: bytes, shared: list[Parcel]) -> bytes:
        self._clock.seconds.clear()
        try:
            self._shared = {key: self._shared[key] for key, _ in shared if key in self._shared}
            self._shared |= {key: unpacked(fetch()) for key, fetch in shared if key not in self._shared}
            work, own = unpacked(call)
            result = work(*(self._shared[key] for key, _ in shared), *own)
            if isinstance(result, Iterator):
                result = iter([self._counted(item) for item in result])
            return packed((result, None, self._clock.seconds))
        except Exception as error:
            self._shared = {}  # what they cache may be half made
            return packed((None, _portable(error), {}))

    def _counted(self, item: Any) -> Any:
        self._items += 1
        return item


def _portable(error: Exception) -> Exception:
    """One that the driver can raise as if it were its own."""
    if isinstance(error, SplatworksError):
        return SplatworksError(str(error))
    try:
        copy: Exception = unpacked(packed(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("On a worker:\n" + "".join(traceback.format_exception(error)))
    return copy
