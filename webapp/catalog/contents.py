"""Reading and replacing all of an environment at once, for `rewardlab pull` and `push`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

from django.db import transaction
from django.db.models import F

from environments.common import jsondata
from environments.common.errors import InputError, errors_at
from environments.common.text import quoted
from environments.formats.tables.writing import temporary_file
from environments.tasks import Task
from rewards.sync.contents import ContentsHeader, read_contents, write_contents
from webapp.accounts.models import Project, User
from webapp.catalog import manifest_size, task_store, versions
from webapp.catalog.expectations import Expectations
from webapp.catalog.models import Acceptance, Environment, StoredRewardTest, Version
from webapp.catalog.task_store import TaskSet
from webapp.catalog.versions import Conflict, SaveInfo, VersionChange

_DETAILS = {"name", "description", "tags"}


def export(environment: Environment) -> IO[bytes]:
    head, expected = environment.head, Expectations.of(environment)
    header = ContentsHeader(
        name=environment.name,
        description=environment.description,
        tags=environment.tags,
        harness=head.harness,
        reward=head.reward.spec,
        generator=head.generator or None,
        reward_tests=expected.tests,
        accepted_findings=expected.accepted,
        revision=_revision(environment, head.number, expected),
    )
    tasks = (task.plain() for task in task_store.tasks_of(head))
    return temporary_file(lambda file: write_contents(file, header, tasks))


def create(project: Project, lines: Iterable[bytes], author: User | None) -> Version:
    """It refuses a name that is taken, so that two first pushes at once make one environment."""
    header, rows = read_contents(lines)
    environment = Environment(project=project, **header.model_dump(include=_DETAILS))

    @contextmanager
    def unless_taken() -> Iterator[None]:
        with transaction.atomic():
            Project.objects.filter(pk=project.pk).update(name=F("name"))  # which locks its row
            if project.environments.filter(name=header.name, archived=False).exists():
                raise Conflict(f"There is an environment {quoted(header.name)} already.")
            yield

    expected = Expectations(header.reward_tests, header.accepted_findings)
    change = replace(_change(header, rows, None), expectations=expected)
    return versions.save(environment, change, SaveInfo(author, header.note), unless_taken)


def update(environment: Environment, lines: Iterable[bytes], author: User | None) -> Version:
    """It refuses if anything has changed since the header's revision was read."""
    header, rows = read_contents(lines)
    stored = Environment.objects.filter(pk=environment.pk)

    def check_unchanged() -> None:
        now = stored.first()
        if not now or _revision(now, now.head_number, Expectations.of(now)) != header.revision:
            raise Conflict("The environment has changed since that revision. Read it again.")

    @contextmanager
    def with_the_rest() -> Iterator[None]:
        """The name, the description, the tests and the findings belong to no version."""
        with transaction.atomic():
            stored.update(name=F("name"))  # which locks its row
            check_unchanged()
            stored.update(**header.model_dump(include=_DETAILS))
            _replace(environment, StoredRewardTest, "test", header.reward_tests, author)
            _replace(environment, Acceptance, "accepted", header.accepted_findings, author)
            yield

    check_unchanged()
    manifest_size.check(
        environment,
        harness=header.harness,
        reward=header.reward,
        description=header.description,
        accepted=header.accepted_findings,
    )
    change = _change(header, rows, environment.head)
    return versions.save(environment, change, SaveInfo(author, header.note), with_the_rest)


def _revision(environment: Environment, number: int, expected: Expectations) -> str:
    unversioned = [each.plain() for each in (*expected.tests, *expected.accepted)]
    details = [environment.name, environment.description, environment.tags]
    return jsondata.digest([number, *details, unversioned])


def _change(
    header: ContentsHeader, rows: Iterable[tuple[str, Any]], head: Version | None
) -> VersionChange:
    tasks = task_store.store(_validated(rows))
    if header.task_ids is not None:
        present = task_store.task_set(head) if head else TaskSet()
        known = present.stored | tasks.stored
        if missing := [key for key in header.task_ids if key not in known]:
            raise InputError(f"line 1: task_ids: there is no task {quoted(missing[0])}")
        if unlisted := tasks.stored.keys() - header.task_ids:
            raise InputError(f"line 1: task_ids: it lacks the task {quoted(min(unlisted))}")
        has_earlier = len(header.task_ids) > len(tasks.stored)
        columns = [*(present.columns if has_earlier else ()), *tasks.columns]
        tasks = TaskSet({key: known[key] for key in header.task_ids}, columns)
    return VersionChange(header.harness, header.reward, tasks, True, header.generator)


def _validated(rows: Iterable[tuple[str, Any]]) -> Iterator[Task]:
    for place, values in rows:
        with errors_at(place):
            task = Task.model_validate(values)
        yield task


def _replace(
    environment: Environment,
    model: type[StoredRewardTest] | type[Acceptance],
    attribute: str,
    given: Iterable[Any],
    author: User | None,
) -> None:
    """Those that stay keep their rows, with their authors and rollouts."""
    rows = model.objects.filter(environment=environment)
    present = {row.pk: getattr(row, attribute).plain() for row in rows}
    wanted = [each.plain() for each in given]
    rows.filter(pk__in=[pk for pk, data in present.items() if data not in wanted]).delete()
    for data in (data for data in wanted if data not in present.values()):
        model.objects.create(environment=environment, data=data, author=author, from_folder=True)
