import operator
import os
import re
import signal
import time
from functools import partial

from environments import pool
from environments.pool import Lost

FINE = partial(abs, -1)


def guarded_map(*arguments):
    return [result for ready in pool.guarded_map(*arguments) for result in ready]


def test_an_item_that_overruns_costs_only_its_own_result():
    endless = partial(re.search, "(a+)+$", "a" * 60 + "!")
    greedy = partial(bytearray, 10**11)
    results = guarded_map(operator.call, [FINE, endless, FINE, greedy, FINE], 0.2)
    assert results == [1, Lost.OVERRAN, 1, Lost.OVERRAN, 1]


def test_waiting_is_not_counted_as_work():
    assert guarded_map(time.sleep, [0.3], 0.1) == [None]


def test_a_process_that_dies_costs_only_its_own_result():
    assert guarded_map(operator.call, [FINE, partial(os._exit, 3), FINE], 1) == [1, Lost.CRASHED, 1]


def test_a_process_that_ignores_the_signal_is_killed(monkeypatch):
    monkeypatch.setattr(pool, "GRACE_SECONDS", 1.5)
    assert guarded_map(operator.call, [signal.pause], 0.1) == [Lost.OVERRAN]
    monkeypatch.undo()
    assert guarded_map(operator.call, [FINE], 1) == [1]


def test_results_keep_their_order_across_batches():
    assert guarded_map(abs, range(0, -4000, -1), 1) == list(range(4000))
