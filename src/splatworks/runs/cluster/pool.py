"""The driver's side: starting workers, handing out units, and doing again what was lost."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from splatworks.errors import SplatworksError
from splatworks.progress import log
from splatworks.runs.cluster.nodes import Nodes, Place, cause_of
from splatworks.runs.cluster.units import Meanwhile, Unit, Workers
from splatworks.runs.cluster.worker import News, Worker, packed, unpacked
from splatworks.runs.costs import Stopwatch

ATTEMPTS = 3  # at a unit, and at starting a worker in one place
_LOOK_SECONDS = 2.0  # between looks at which nodes there are
_PATIENCE_SECONDS = 20.0  # with no worker ready, after which all places are tried


@dataclass(eq=False)
class _Hand:
    """A worker. It is free when no `news` is expected of it, and `has_begun` once it has said so of its unit."""

    place: Place
    actor: Any
    news: ray.ObjectRef | None
    unit: Unit[Any] | None = None
    has_begun: bool = False
    items: int = 0


class Pool(Workers):
    """Workers start when there is a unit for them, and last until `close`."""

    is_local = False

    def __init__(self, nodes: Nodes, clock: Stopwatch) -> None:
        self._nodes, self._clock, self._actors = nodes, clock, ray.remote(Worker)
        self._places, self._looked = nodes.places(), time.monotonic()
        self._hands: list[_Hand] = []
        self._false_starts, self._losses = Counter[Place](), Counter[Unit[Any]]()
        self._waiting: deque[Unit[Any]] = deque()
        self._stored: dict[int, tuple[Any, ray.ObjectRef]] = {}
        self._told, self._last_loss = set[str](), ""

    @property
    def count(self) -> int:
        return len(self._places)

    def close(self) -> None:
        """No worker is left on the list even if this is interrupted: a later call to Ray would start a cluster."""
        hands, self._hands = self._hands, []
        for hand in hands:
            ray.kill(hand.actor)

    def outcomes[T](
        self, units: Iterable[Unit[T]], meanwhile: Meanwhile = None
    ) -> Generator[tuple[Unit[T], Callable[[], T]]]:
        units, served = iter(units), time.monotonic()
        try:
            while True:
                self._waiting += islice(units, max(0, max(1, self.count) - len(self._waiting) - len(self._busy)))
                if not (self._waiting or self._busy):
                    return
                self._hand_out()
                served = time.monotonic() if self._busy else served
                self._hire(everywhere=time.monotonic() - served > _PATIENCE_SECONDS)
                expected = {hand.news: hand for hand in self._hands if hand.news}
                for news in ray.wait(list(expected), timeout=_LOOK_SECONDS)[0]:
                    if outcome := self._hear(expected[news], with_progress=meanwhile is None):
                        yield outcome
                if meanwhile:
                    meanwhile(sum(hand.items for hand in self._busy))
        finally:
            self._waiting.clear()
            for hand in self._busy:
                self._dismiss(hand)

    @property
    def _busy(self) -> list[_Hand]:
        """From the one with the oldest unit."""
        return [hand for hand in self._hands if hand.unit]

    def _hire(self, everywhere: bool) -> None:
        if time.monotonic() - self._looked > _LOOK_SECONDS:
            self._places, self._looked = self._nodes.places(), time.monotonic()
        self._places = [place for place in self._places if self._false_starts[place] < ATTEMPTS]
        if not (self._places or self._hands):
            raise SplatworksError(
                f"The cluster has no node left that can start a worker{self._last_loss}. Look at `ray status` and "
                "Ray's logs, and then add --resume, with or without --cluster."
            )
        if everywhere:
            self._tell_once("Waiting for a worker to start. Other jobs may be holding the cluster's cores or GPUs.")
        taken = {(hand.place.node, hand.place.index) for hand in self._hands}
        free = [place for place in self._places if (place.node, place.index) not in taken]
        for place in free[: None if everywhere else max(0, len(self._waiting) + len(self._busy) - len(self._hands))]:
            actors = self._actors.options(num_cpus=place.cores, num_gpus=place.gpus, **place.options)
            actor: Any = actors.remote(log.getEffectiveLevel(), str(Path.cwd()))
            self._hands.append(_Hand(place, actor, actor.news.remote()))

    def _hand_out(self) -> None:
        for hand in [hand for hand in self._hands if hand.news is None][: len(self._waiting)]:
            hand.unit, hand.has_begun, hand.items = (unit := self._waiting.popleft()), False, 0
            self._stored = {
                id(each): self._stored.get(id(each)) or (each, ray.put(packed(each))) for each in unit.shared
            }
            stored = [self._stored[id(each)][1] for each in unit.shared]
            shared = [(each.hex(), partial(_fetched, each)) for each in stored]
            hand.news = hand.actor.start.remote(packed((unit.work, unit.own)), shared)
            self._hands.remove(hand)
            self._hands.append(hand)

    def _hear(self, hand: _Hand, with_progress: bool) -> tuple[Unit[Any], Callable[[], Any]] | None:
        """Take in a worker's news. Returns its unit's outcome, if that has ended."""
        assert hand.news
        try:
            news: News = ray.get(hand.news)
        except RayError as loss:
            self._last_loss = f" (on {hand.place.host}: {cause_of(loss)})"
            return self._lose(hand)
        for level, text, progress in news.records:
            if not progress:
                self._tell_once(text, level)
            elif with_progress and self._busy[:1] == [hand]:
                log.log(level, "%s", text, extra={"progress": progress})
        if (unit := hand.unit) and news.outcome is None:
            hand.news, hand.has_begun, hand.items = hand.actor.news.remote(), True, news.items
            self._false_starts.pop(hand.place, None)
            return None
        hand.news, hand.unit, hand.has_begun = None, None, False
        if not (unit and news.outcome):
            return None
        result, error, seconds = unpacked(news.outcome)
        for stage, spent in seconds.items():
            self._clock.add(stage, spent)
        return unit, partial(_given, result, error)

    def _lose(self, hand: _Hand) -> tuple[Unit[Any], Callable[[], Any]] | None:
        """Only a unit that had begun can be to blame."""
        self._dismiss(hand)
        self._false_starts[hand.place] += not hand.has_begun
        if (unit := hand.unit) is None:
            return None
        self._losses[unit] += hand.has_begun
        if self._losses[unit] < ATTEMPTS:
            log.warning("The worker on %s was lost. Trying %s again.", hand.place.host, unit.title)
            self._waiting.appendleft(unit)
            return None
        error = SplatworksError(
            f"{ATTEMPTS} workers were lost while doing {unit.title}, the last on {hand.place.host}. They may have run "
            "out of memory. Add --resume to try again, or start again with --overwrite and a larger --downscale."
        )
        return unit, partial(_given, None, error)

    def _dismiss(self, hand: _Hand) -> None:
        self._hands.remove(hand)
        ray.kill(hand.actor)

    def _tell_once(self, text: str, level: int = logging.WARNING) -> None:
        """Workers that read the same files have the same things to say."""
        if text not in self._told:
            self._told.add(text)
            log.log(level, "%s", text)


def _fetched(stored: ray.ObjectRef) -> bytes:
    return ray.get(stored)


def _given[T](result: T, error: Exception | None) -> T:
    if error:
        raise error
    return result
