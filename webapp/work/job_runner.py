"""Running one piece of background work under its lease, and dealing with its failure.

A job is named by its kind and the id of its row, such as "upload:12". `webapp/jobs.py` lists the
kinds. To cancel a job, revoke its lease and change its row, so that its next write is refused.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from pydantic import ValidationError

from environments.common.errors import InputError, explain_error
from environments.common.text import make_storable
from webapp.work.leases import INTERRUPTIONS, HeldLease

logger = logging.getLogger(__name__)

MAX_CRASHES = 6  # one more than a rollout gets, so that a job outlives a fatal rollout beside it
PAUSE = timedelta(hours=1)


class CannotFail(Exception):
    """The job has to be done in the end, as removing deleted data has."""


def cannot_fail(number: int, held: HeldLease, message: str) -> None:
    raise CannotFail


@dataclass(frozen=True)
class JobType:
    title: str  # on the System page
    active: Callable[[], QuerySet[Any]]  # the rows that need a worker
    do: Callable[[int, HeldLease], None]
    slots: int  # for so many at once in one worker, which no other kind can take
    fail: Callable[[int, HeldLease, str], None] = cannot_fail  # ends a job, with that message
    max_crashes: int = MAX_CRASHES


def run_job(job_type: JobType, number: int, held: HeldLease) -> None:
    if held.crashes >= job_type.max_crashes:
        _give_up(job_type, number, held)
        return
    try:
        job_type.do(number, held)
    except INTERRUPTIONS:
        raise
    except Exception as error:
        held.check()  # its row may have been deleted under it
        message = _message_for(held, error)
        try:
            job_type.fail(number, held, message)
        except CannotFail:
            logger.warning("%s failed, and is tried again. %s", held.work, message)


def _give_up(job_type: JobType, number: int, held: HeldLease) -> None:
    message = f"Its worker died {held.crashes} times."
    try:
        job_type.fail(number, held, message)
    except CannotFail:
        logger.error("%s is paused for %s. %s", held.work, PAUSE, message)
        held.pause(PAUSE)


def _message_for(held: HeldLease, error: Exception) -> str:
    if isinstance(error, InputError):
        return make_storable(str(error))
    logger.error("%s broke.", held.work, exc_info=error)
    if isinstance(error, ValidationError):  # as when it names a plugin that this worker lacks
        return make_storable(f"The worker cannot read its settings: {explain_error(error)}")
    return f"That is a fault in Rewardlab ({type(error).__name__})."
