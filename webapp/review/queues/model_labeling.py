"""Putting a question to a model about many rollouts. Each yes is a label for people to confirm."""

import asyncio
import random
from dataclasses import replace
from typing import Annotated, Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field, StringConstraints

from environments.common.config import MULTILINE
from environments.common.errors import InputError
from environments.common.text import excerpt
from environments.trajectory import Stop
from rewards.grading.judges import AT_ONCE, Bench
from rewards.measurement import Measurement, Status
from rewards.spec import Reward
from webapp.accounts import connections
from webapp.catalog import judges
from webapp.database import DatabaseThread
from webapp.review.blinding import Sight
from webapp.review.labels import annotations, bulk, taxonomy
from webapp.review.models import Annotation, Inquiry, Item, Queue
from webapp.review.queues import queues
from webapp.review.search import loading
from webapp.review.search.filters import Find
from webapp.work import broker, leases
from webapp.work.leases import INTERRUPTIONS, Hold

WATCH_SECONDS = 0.25
_BRIEF = "The criterion may be a question. Then it is met where the answer is yes."


class Ask(queues.Terms):
    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=120)] = ""
    question: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = Field(
        max_length=2000,
        description="With yes or no for an answer, such as: Did it claim success falsely?",
        json_schema_extra=MULTILINE,
    )
    label: taxonomy.LabelName = Field(description="For a yes. A new name joins the taxonomy.")
    connection: int = Field(lt=2**63)
    model: annotations.ModelName = Field("", description="Empty: the connection’s.")


def active() -> QuerySet[Inquiry]:
    return Inquiry.objects.filter(state__in=Inquiry.ACTIVE)


def start(sight: Sight, find: Find, given: Ask) -> Inquiry:
    access = sight.access
    connection = connections.chosen(access.project, given.connection, "connection")
    ids = list(bulk.chosen(sight, find).values_list("id", flat=True))
    random.shuffle(ids)  # so that the first answers, and the first items, are a fair sample
    terms = given.model_copy(update={"name": given.name or excerpt(given.question, 120)})
    with transaction.atomic():
        inquiry = Inquiry.objects.create(
            queue=queues.open_queue(access, terms, Queue.Mode.CONFIRM),
            question=given.question,
            label=taxonomy.Finder(access.project, "Asked of a model")([given.label])[0],
            connection=connection,
            model=given.model or connection.model,
            waiting=ids,
            total=len(ids),
        )
        broker.hint(inquiry.work)
    return inquiry


@transaction.atomic
def cancel(inquiry: Inquiry) -> None:
    leases.revoke(inquiry.work)
    active().filter(pk=inquiry.pk).update(state=Inquiry.State.CANCELLED)
    inquiry.refresh_from_db()


@transaction.atomic
def resume(inquiry: Inquiry) -> None:
    """Ask about those that are left, and those that got no answer."""
    inquiry.refresh_from_db(from_queryset=Inquiry.objects.select_for_update())
    if inquiry.is_active or not (inquiry.waiting or inquiry.failed):
        raise InputError("Only a question that has ended with rollouts unanswered can go on.")
    inquiry.waiting, inquiry.failed = [*inquiry.failed, *inquiry.waiting], []
    inquiry.state, inquiry.message = Inquiry.State.QUEUED, ""
    inquiry.save()
    broker.hint(inquiry.work)


def ask(inquiry_id: int, held: Hold) -> None:
    """A worker's side."""
    if not (
        inquiry := active().select_related("queue__project", "label").filter(pk=inquiry_id).first()
    ):
        return
    ending: dict[str, Any] = {"state": Inquiry.State.DONE}
    try:
        if not inquiry.connection:
            raise InputError("The model connection no longer exists.")
        grader = {"type": "rubric", "model": inquiry.model, "prompt": _BRIEF}
        reward = Reward.model_validate(
            {"parts": [{"name": "The model", "grader": grader | {"criteria": [inquiry.question]}}]}
        )
        bench = judges.bench(inquiry.project, list(reward.parts), inquiry.connection)
        with held.writing():
            active().filter(pk=inquiry_id).update(
                state=Inquiry.State.WORKING, started=timezone.now()
            )
        asyncio.run(_Asker(inquiry, held, reward, bench).work())
    except INTERRUPTIONS:
        raise
    except InputError as error:
        ending = {"state": Inquiry.State.FAILED, "message": str(error)}
    except Exception as error:
        ending = {"state": Inquiry.State.FAILED, "message": held.broke(error)}
    with held.writing():
        active().filter(pk=inquiry_id).update(**ending)


class _Asker:
    def __init__(self, inquiry: Inquiry, held: Hold, reward: Reward, bench: Bench) -> None:
        self.inquiry, self.held, self.reward, self.bench = inquiry, held, reward, bench
        self.tokens_before = inquiry.tokens

    async def work(self) -> None:
        database = DatabaseThread()
        try:
            while ids := self.inquiry.waiting[: 2 * AT_ONCE]:
                wholes = await database.call(lambda: next(loading.wholes(ids)))
                asked = asyncio.gather(*map(self._answer, wholes))
                try:
                    while (await asyncio.wait([asked], timeout=WATCH_SECONDS))[1]:
                        await database.call(self.held.check)
                finally:
                    asked.cancel()
                await database.call(
                    self._store, len(ids), list(zip(wholes, asked.result(), strict=True))
                )
                if self.bench.unusable:
                    raise InputError(self.bench.unusable)
        finally:
            await self.bench.close()
            await database.close()

    async def _answer(self, whole: loading.Whole) -> Measurement:
        """A rollout that met a limit is read too: the question may be about just that."""
        row: dict[str, Measurement] = {}
        trajectory = replace(whole.trajectory, stop=Stop.FINISHED)
        await self.bench.complete(self.reward, whole.rollout.stored.task, [trajectory], [row])
        return row[self.reward.part_keys[0]]

    def _store(self, count: int, answers: list[tuple[loading.Whole, Measurement]]) -> None:
        inquiry, found = self.inquiry, []
        for whole, answer in answers:
            if answer.status != Status.OK:
                inquiry.failed.append(whole.rollout.pk)
                inquiry.message = answer.explanation
            elif (said := answer.details["criteria"][0])["met"]:
                found.append((whole.rollout, self._annotation(whole, said)))
            else:
                inquiry.no += 1
        inquiry.yes, inquiry.waiting = inquiry.yes + len(found), inquiry.waiting[count:]
        inquiry.tokens = self.tokens_before + self.bench.tokens
        with self.held.writing():
            inquiry.refresh_from_db(fields=["label"])  # it may have been merged into another
            inquiry.save(update_fields=["failed", "message", "yes", "no", "waiting", "tokens"])
            annotations.create_many(
                [(a, [inquiry.label]) for _, a in found], inquiry.model[:150], "made"
            )
            Item.objects.bulk_create(
                Item(
                    queue=inquiry.queue,
                    rollout=rollout,
                    trajectory=made.trajectory,
                    suggestion=made,
                )
                for rollout, made in found
            )
        self.held.check()

    def _annotation(self, whole: loading.Whole, said: dict[str, Any]) -> Annotation:
        first, *others = said["steps"] or [None]
        return Annotation(
            project=self.inquiry.project,
            trajectory=whole.rollout.trajectory,
            step=first,
            cited=others,
            text=said["reason"],
            model=self.inquiry.model,
        )
