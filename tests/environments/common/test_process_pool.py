import hashlib
import operator
import os
import re
import signal
import subprocess
import time
from functools import partial

from environments.common import process_pool
from environments.common.process_pool import PoolFailure

FINE = partial(abs, -1)


def guarded_map(*arguments):
    return [result for ready in process_pool.map_with_time_limit(*arguments) for result in ready]


def test_an_item_that_overruns_costs_only_its_own_result():
    endless = partial(re.search, "(a+)+$", "a" * 60 + "!")
    greedy = partial(bytearray, 10**11)
    results = guarded_map(operator.call, [FINE, endless, FINE, greedy, FINE], 0.2)
    assert results == [1, PoolFailure.OVERRAN, 1, PoolFailure.OVERRAN, 1]


def test_waiting_is_not_counted_as_work():
    assert guarded_map(time.sleep, [0.3], 0.1) == [None]


def test_a_process_that_dies_costs_only_its_own_result():
    assert guarded_map(operator.call, [FINE, partial(os._exit, 3), FINE], 1) == [
        1,
        PoolFailure.CRASHED,
        1,
    ]


def test_a_process_that_ignores_the_signal_is_killed():
    deaf = partial(hashlib.pbkdf2_hmac, "sha256", b"", b"", 10**9)
    assert guarded_map(operator.call, [deaf], 0.1) == [PoolFailure.OVERRAN]


def test_work_that_gets_no_cpu_is_not_blamed(monkeypatch):
    monkeypatch.setattr(process_pool, "longest_wait", lambda _: 1.5)
    assert guarded_map(operator.call, [signal.pause], 0.1) == [PoolFailure.STALLED]
    monkeypatch.undo()
    assert guarded_map(operator.call, [FINE], 1) == [1]


def test_slow_work_is_shared_among_the_processes():
    slow = partial(subprocess.check_output, "sleep 0.6; echo $PPID", shell=True)
    assert len(set(guarded_map(operator.call, [slow] * 3, 1))) == 2


def test_results_keep_their_order_across_batches():
    assert guarded_map(abs, range(0, -4000, -1), 1) == list(range(4000))
