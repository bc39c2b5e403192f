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
from rewards.grading.judges import CONCURRENCY, JudgeClient
from rewards.measurement import Measurement, Status
from rewards.spec import Reward
from webapp.accounts import connections
from webapp.catalog import judges
from webapp.database import DatabaseThread
from webapp.review.blinding import Visibility
from webapp.review.labels import annotations, bulk, taxonomy
from webapp.review.models import Annotation, LabelingJob, Queue, QueueItem
from webapp.review.queues import queues
from webapp.review.search import loading
from webapp.review.search.filters import RolloutSearch
from webapp.work import broker, leases
from webapp.work.leases import HeldLease

WATCH_SECONDS = 0.25
_BRIEF = "The criterion may be a question. Then it is met where the answer is yes."


class LabelingSettings(queues.QueueRules):
    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=120)] = ""
    question: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = Field(
        max_length=2000,
        description="With yes or no for an answer, such as: Did it claim success falsely?",
        json_schema_extra=MULTILINE,
    )
    label: taxonomy.LabelName = Field(description="For a yes. A new name joins the taxonomy.")
    connection: int = Field(lt=2**63)
    model: annotations.ModelName = Field("", description="Empty: the connection’s.")


def active_jobs() -> QuerySet[LabelingJob]:
    return LabelingJob.objects.filter(state__in=LabelingJob.ACTIVE)


def start(visibility: Visibility, find: RolloutSearch, given: LabelingSettings) -> LabelingJob:
    access = visibility.access
    connection = connections.get_connection(access.project, given.connection, "connection")
    ids = list(bulk.reviewable_rollouts(visibility, find).values_list("id", flat=True))
    random.shuffle(ids)  # so that the first answers, and the first items, are a fair sample
    terms = given.model_copy(update={"name": given.name or excerpt(given.question, 120)})
    with transaction.atomic():
        job = LabelingJob.objects.create(
            queue=queues.open_queue(access, terms, Queue.Mode.CONFIRM),
            question=given.question,
            label=taxonomy.LabelLookup(access.project, "Asked of a model")([given.label])[0],
            connection=connection,
            model=given.model or connection.model,
            waiting=ids,
            total=len(ids),
        )
        broker.notify_workers(job.work)
    return job


@transaction.atomic
def cancel(job: LabelingJob) -> None:
    leases.revoke(job.work)
    active_jobs().filter(pk=job.pk).update(state=LabelingJob.State.CANCELLED)
    job.refresh_from_db()


@transaction.atomic
def resume(job: LabelingJob) -> None:
    """Ask about those that are left, and those that got no answer."""
    job.refresh_from_db(from_queryset=LabelingJob.objects.select_for_update())
    if job.is_active or not (job.waiting or job.failed):
        raise InputError("Only a question that has ended with rollouts unanswered can go on.")
    job.waiting = [*job.failed, *job.waiting]
    job.failed = []
    job.state = LabelingJob.State.QUEUED
    job.message = ""
    job.save()
    broker.notify_workers(job.work)


def run_job(job_id: int, held: HeldLease) -> None:
    """A worker's side."""
    row = active_jobs().filter(pk=job_id)
    if not (job := row.select_related("queue__project", "label").first()):
        return
    if not job.connection:
        raise InputError("The model connection no longer exists.")
    grader = {"type": "rubric", "model": job.model, "prompt": _BRIEF}
    reward = Reward.model_validate(
        {"parts": [{"name": "The model", "grader": grader | {"criteria": [job.question]}}]}
    )
    judge_client = judges.make_judge_client(job.project, list(reward.parts), job.connection)
    with held.writing():
        row.update(state=LabelingJob.State.WORKING, started=timezone.now())
    asyncio.run(_ModelLabeler(job, held, reward, judge_client).work())
    with held.writing():
        row.update(state=LabelingJob.State.DONE)


def fail(job_id: int, held: HeldLease, message: str) -> None:
    with held.writing():
        active_jobs().filter(pk=job_id).update(state=LabelingJob.State.FAILED, message=message)


class _ModelLabeler:
    def __init__(
        self, job: LabelingJob, held: HeldLease, reward: Reward, judge_client: JudgeClient
    ) -> None:
        self.job = job
        self.held = held
        self.reward = reward
        self.judge_client = judge_client
        self.tokens_before = job.tokens

    async def work(self) -> None:
        database = DatabaseThread()
        try:
            while ids := self.job.waiting[: 2 * CONCURRENCY]:
                wholes = await database.call(lambda: next(loading.load_in_batches(ids)))
                asked = asyncio.gather(*map(self._answer, wholes))
                try:
                    while (await asyncio.wait([asked], timeout=WATCH_SECONDS))[1]:
                        await database.call(self.held.check)
                finally:
                    asked.cancel()
                await database.call(
                    self._store, len(ids), list(zip(wholes, asked.result(), strict=True))
                )
                if self.judge_client.unusable:
                    raise InputError(self.judge_client.unusable)
        finally:
            await self.judge_client.close()
            await database.close()

    async def _answer(self, whole: loading.LoadedRollout) -> Measurement:
        """A rollout that met a limit is read too: the question may be about just that."""
        row: dict[str, Measurement] = {}
        trajectory = replace(whole.trajectory, stop=Stop.FINISHED)
        await self.judge_client.complete(
            self.reward, whole.rollout.stored.task, [trajectory], [row]
        )
        return row[self.reward.part_keys[0]]

    def _store(self, count: int, answers: list[tuple[loading.LoadedRollout, Measurement]]) -> None:
        job = self.job
        found = []
        for whole, answer in answers:
            if answer.status != Status.OK:
                job.failed.append(whole.rollout.pk)
                job.message = answer.explanation
            elif answer.details["criteria"][0]["met"]:
                said = answer.details["criteria"][0]
                found.append((whole.rollout, self._annotation(whole, said)))
            else:
                job.no += 1
                job.denied.append(whole.rollout.trajectory)
        job.yes, job.waiting = job.yes + len(found), job.waiting[count:]
        job.tokens = self.tokens_before + self.judge_client.tokens
        with self.held.writing():
            job.refresh_from_db(fields=["label"])  # it may have been merged into another
            job.save(
                update_fields=["failed", "message", "yes", "no", "denied", "waiting", "tokens"]
            )
            annotations.create_many([(a, [job.label]) for _, a in found], job.model[:150], "made")
            QueueItem.objects.bulk_create(
                QueueItem(
                    queue=job.queue,
                    rollout=rollout,
                    trajectory=made.trajectory,
                    suggestion=made,
                )
                for rollout, made in found
            )
        self.held.check()

    def _annotation(self, whole: loading.LoadedRollout, said: dict[str, Any]) -> Annotation:
        first, *others = said["steps"] or [None]
        return Annotation(
            project=self.job.project,
            trajectory=whole.rollout.trajectory,
            step=first,
            cited=others,
            text=said["reason"],
            model=self.job.model,
        )
