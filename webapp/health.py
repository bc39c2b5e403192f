"""What this worker lacks. It leaves all work to others while one lacks less, or its store is wrong.

Otherwise it would fail each rollout at once, and so take most of a run from those who can do it.
"""

import logging
import os
import threading
from contextlib import suppress
from typing import Any

from django.db import connection

from environments.common.text import join_names
from webapp.accounts import connections
from webapp.work import runtime, storage, workers

logger = logging.getLogger(__name__)

is_examined, stands_back = threading.Event(), threading.Event()
_has_checked_in = threading.Event()
_troubles: dict[str, str] = {}


def examine() -> None:
    """It may take long, where a Docker engine or a store stalls."""
    try:
        _note(sandbox_trouble=runtime.unavailable_reason())
        _note(store_trouble=storage.unavailable_reason())
        if not (_has_checked_in.is_set() or _troubles["store_trouble"]):
            with suppress(OSError):  # it is tried again
                if storage.check_in():
                    _has_checked_in.set()
    finally:
        is_examined.set()


def report(facts: dict[str, Any]) -> None:
    names = connections.with_unreadable_keys(with_variables=True)
    _note(key_trouble=f"It cannot read the API key of {join_names(names)}." if names else "")
    troubles = _troubles.copy()
    faults = len(names) + sum(bool(troubles.get(f"{of}_trouble")) for of in ("sandbox", "store"))
    name = workers.name_of(os.getpid())
    others = workers.alive_workers().exclude(name=name).values_list("facts", flat=True)
    is_worse = bool(faults) and any(each.get("faults", 0) < faults for each in others)
    # With SQLite the store can hardly be another's, only lost, and then work must go on.
    is_worse |= bool(troubles.get("store_trouble")) and connection.vendor != "sqlite"
    (stands_back.set if is_worse else stands_back.clear)()
    facts = facts | troubles | {"faults": faults, "stands_back": is_worse}
    workers.report(name, facts.pop("sandbox_trouble", ""), facts)


def _note(**troubles: str) -> None:
    for name, trouble in troubles.items():
        if trouble not in ("", _troubles.get(name)) and name != "sandbox_trouble":
            logger.warning("This worker has trouble. %s", trouble)
    _troubles.update(troubles)
