"""Several units at once on this machine, for work whose steps are too small to keep many cores busy.

A helper is a worker in a child process. It ends with its input, so it never outlives this process.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import islice
from typing import IO, Any

import cv2
import torch

from splatworks.cores import thread_limits, usable_cores
from splatworks.progress import log
from splatworks.runs.cluster.units import Meanwhile, Unit, Workers
from splatworks.runs.cluster.worker import News, Worker, packed, unpacked
from splatworks.runs.costs import Stopwatch

_WAIT_SECONDS = 0.5


class WithHelpers(Workers):
    """Does units that yield, in rounds of `count`, which share the cores: the first here, and the others in helpers.

    A unit that a helper does not deliver, for whatever reason, is done here. All units must share the same arguments.
    The `clock` gets the time that this process waits, and not that of the helpers.
    """

    def __init__(self, count: int, clock: Stopwatch) -> None:
        self._count, self._clock = count, clock

    @property
    def count(self) -> int:
        return self._count

    def outcomes[T](
        self, units: Iterable[Unit[T]], meanwhile: Meanwhile = None
    ) -> Generator[tuple[Unit[T], Callable[[], T]]]:
        units, cores, helpers = iter(units), usable_cores(), list[_Helper]()
        with ExitStack() as stack:
            stack.callback(_use_cores, cores, cv2.getNumThreads())
            while some := list(islice(units, self._count)):
                share = max(1, cores // len(some))
                helpers += [stack.enter_context(closing(_Helper(share))) for _ in some[1 + len(helpers) :]]
                given = list(zip(helpers, some[1:], strict=False))
                for helper, unit in given:
                    helper.start(unit, share)
                attend = partial(_attend, helpers, cores, share, meanwhile)
                yield some[0], partial(_attended, some[0], attend)
                with self._clock.stage("waiting"):
                    while wait([helper.outcome for helper in helpers], _WAIT_SECONDS).not_done:
                        attend()
                for helper, unit in given:
                    yield unit, partial(helper.result, unit)
                helpers = [helper for helper in helpers if helper.outcome.result() is not None]
                self._count = min(self._count, 1 + len(helpers))


def _attend(helpers: list["_Helper"], cores: int, share: int, meanwhile: Meanwhile) -> None:
    """Take back the cores of helpers that have ended, and tell of their progress."""
    _use_cores(max(1, cores - share * sum(not helper.outcome.done() for helper in helpers)))
    if meanwhile:
        meanwhile(sum(helper.items for helper in helpers))


def _attended(unit: Unit[Any], attend: Callable[[], None]) -> Any:
    attend()
    for item in unit.do():
        yield item
        attend()


def _on_cores[T](cores: int, work: Callable[..., T], *arguments: Any) -> T:
    _use_cores(cores)
    return work(*arguments)


def _use_cores(cores: int, for_opencv: int | None = None) -> None:
    """This is called for every item, so the pools are left alone unless the count changes."""
    if cores != torch.get_num_threads():
        torch.set_num_threads(cores)
    if (for_opencv or cores) != cv2.getNumThreads():
        cv2.setNumThreads(for_opencv or cores)


class _Helper:
    """The driver's end. `outcome` is that of its last unit: the items, or None if it failed."""

    outcome: Future[Iterator[Any] | None]

    def __init__(self, cores: int) -> None:
        self.items, self._has_shared, self._thread = 0, False, ThreadPoolExecutor(1)
        command = [sys.executable, "-P", "-c", f"import {__name__} as own; own.serve({log.getEffectiveLevel()})"]
        variables = {"GOMP_SPINCOUNT": "3000", **os.environ, **thread_limits(cores)}
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        # In a session of its own, Ctrl-C reaches only this process, which then ends it.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, start_new_session=True
        )

    def start(self, unit: Unit[Any], cores: int) -> None:
        shared = [(str(id(each)), partial(bytes, b"" if self._has_shared else packed(each))) for each in unit.shared]
        call = packed((partial(_on_cores, cores, unit.work), unit.own))
        self.outcome = self._thread.submit(self._follow, call, shared)
        self._has_shared = True

    def result(self, unit: Unit[Any]) -> Any:
        self.items = 0
        if (items := self.outcome.result()) is None:
            log.warning("A helper process could not do %s, so this one does.", unit.title)
        return unit.do() if items is None else items

    def close(self) -> None:
        self._process.kill()
        self._thread.shutdown()
        with suppress(OSError), self._process:  # waits for it and closes the pipes, which may hold unsent bytes
            pass

    def _follow(self, *request: Any) -> Iterator[Any] | None:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError, EOFError):
            while True:
                _send(self._process.stdin, request)
                news: News = _receive(self._process.stdout)
                for level, text, progress in news.records:
                    if not progress:
                        log.log(level, "%s", text)
                self.items, request = news.items, ()
                if news.outcome:
                    if (items := unpacked(news.outcome)[0]) is not None:
                        return items
                    break
        self._process.kill()
        return None


def _send(pipe: IO[bytes], value: Any) -> None:
    data = packed(value)
    pipe.write(len(data).to_bytes(8) + data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    size = int.from_bytes(pipe.read(8))
    if not size or len(data := pipe.read(size)) < size:
        raise EOFError
    return unpacked(data)


def serve(level: int) -> None:
    """The helper's end. A request starts a unit, or if it is empty asks for news."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    worker = Worker(level, ".")
    with suppress(OSError, EOFError):
        while True:
            request = _receive(sys.stdin.buffer)
            _send(answers, worker.start(*request) if request else worker.news())
    os._exit(0)  # without waiting for a unit that nobody wants
