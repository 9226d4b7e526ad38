"""`map` on several cores, for work that NumPy or a codec does outside the interpreter's lock.

The work runs in a copy of the caller's context, which holds `np.errstate`. An error is raised in its result's place.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice, repeat, takewhile

from splatworks.cores import usable_cores

MOST_THREADS = 8  # more would mostly wait for the interpreter's lock


def in_threads[T, R](work: Callable[[T], R], items: Iterable[T], most: int = MOST_THREADS) -> list[R]:
    """All results at once, from up to `most` threads."""
    items = list(items)
    threads = min(most, usable_cores(), len(items))
    return list(map(work, items) if threads < 2 else _mapped(work, items, threads, len(items)))


def in_order[T, R](work: Callable[[T], R], items: Iterable[T], most: int = MOST_THREADS) -> Iterator[R]:
    """Results as they are asked for, with up to `most` further ones under way, which bounds the memory.

    The items are taken in the caller's thread, so that making them and using the results overlap with the work.
    """
    threads = min(most, usable_cores())
    return map(work, items) if usable_cores() < 2 else _mapped(work, items, threads, threads)


def read_ahead[T](items: Iterable[T], count: int) -> Iterator[T]:
    """The same items, of which a thread makes up to `count` before they are asked for."""
    if usable_cores() < 2:
        return iter(items)
    items = iter(items)
    return chain.from_iterable(takewhile(bool, _mapped(list, (islice(items, 1) for _ in repeat(None)), 1, count)))


def _mapped[T, R](work: Callable[[T], R], items: Iterable[T], threads: int, ahead: int) -> Iterator[R]:
    pool, pending = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
