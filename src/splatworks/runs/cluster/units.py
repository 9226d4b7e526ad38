"""Units of work, and the interface through which jobs have them done."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

Meanwhile = Callable[[int], None] | None


@dataclass(frozen=True, eq=False)
class Unit[T]:
    """The call `work(*shared, *own)`. It must be safe to make again after a kill at any point.

    A worker gets copies, in which a Backend and a Stopwatch are its own. Work that yields is followed item by item in
    this process. From a cluster its items come together, so that those of two attempts are never mixed.

    Attributes:
        title: for messages, such as "frames 30:60".
        shared: sent to a worker once, and kept there with whatever they cache while its next units have them too.
    """

    title: str
    work: Callable[..., T]
    shared: tuple[Any, ...] = ()
    own: tuple[Any, ...] = ()

    def do(self) -> T:
        return self.work(*self.shared, *self.own)


class Workers:
    """Does units in this process, one after another. A cluster overrides `outcomes`."""

    is_local = True

    @property
    def count(self) -> int:
        """How many units can run at once."""
        return 1

    def outcomes[T](
        self, units: Iterable[Unit[T]], meanwhile: Meanwhile = None
    ) -> Generator[tuple[Unit[T], Callable[[], T]]]:
        """Each unit, in any order, with a function that returns its result or raises its error.

        `units` is read only as workers come free. The progress that a cluster shows is that of its oldest unit, or
        else `meanwhile` is told how many items the unfinished units have yielded.
        """
        for unit in units:
            yield unit, unit.do

    def results[T](self, units: Iterable[Unit[T]], meanwhile: Meanwhile = None) -> Generator[tuple[Unit[T], T]]:
        """As `outcomes`, until a unit fails. The error is that of the first in order, after all before it are done."""
        unfinished, errors = list[Unit[T]](), dict[Unit[T], Exception]()

        def until_one_fails() -> Iterator[Unit[T]]:
            for unit in units:
                if errors:
                    return
                unfinished.append(unit)
                yield unit

        with closing(self.outcomes(until_one_fails(), meanwhile)) as outcomes:
            for unit, outcome in outcomes:
                try:
                    result = outcome()
                except Exception as error:
                    errors[unit] = error
                else:
                    unfinished.remove(unit)
                    yield unit, result
                if unfinished and unfinished[0] in errors:
                    raise errors[unfinished[0]]

    def result[T](self, unit: Unit[T]) -> T:
        [(_, result)] = self.results([unit])
        return result
