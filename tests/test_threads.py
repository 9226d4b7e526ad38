"""The order of results, the bound on work under way, errors and the caller's context."""

import threading

import numpy as np
import pytest

from splatworks import threads


@pytest.fixture(params=[1, 3], autouse=True)
def cores(request, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: request.param)
    return request.param


@pytest.mark.parametrize("mapped", [threads.in_threads, threads.in_order])
def test_results_keep_their_order_and_errors_come_through(mapped, cores):
    assert list(mapped(str, range(50))) == list(map(str, range(50)))
    assert (set(mapped(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}) == (cores == 1)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(mapped(np.log, [1.0, 0.0, 2.0]))


def test_only_a_few_items_are_taken_ahead(cores):
    items = iter(range(100))
    assert next(threads.in_order(abs, items, most=2)) == 0
    assert next(items) == (1 if cores == 1 else 3)


def test_reading_ahead_keeps_the_items_and_stays_within_its_count(cores):
    assert list(threads.read_ahead([None, [], 3], 8)) == [None, [], 3]
    assert next(threads.read_ahead(items := iter(range(100)), 4)) == 0 and next(items) <= 5
    quotients = threads.read_ahead((1 / divisor for divisor in (1, 0)), 4)
    assert next(quotients) == 1
    with pytest.raises(ZeroDivisionError):
        next(quotients)
