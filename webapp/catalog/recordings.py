"""Storing recorded attempts against an environment's tasks."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from django.db import transaction
from django.db.models import QuerySet

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.formats import attempts as formats
from environments.tasks import prompt_digest
from webapp.catalog.models import Environment, RecordedAttempt, Recording, Version
from webapp.database import batches, insert_rows
from webapp.work.memory_cache import CacheSection

COLUMNS = ("recording_id", "task_key", "prompt_digest", "label", "steps")


def all_ready_recordings() -> QuerySet[Recording]:
    return Recording.objects.filter(attempt_count__gt=0, deleted=False, environment__deleted=False)


def ready_recordings(environment: Environment) -> QuerySet[Recording]:
    return all_ready_recordings().filter(environment=environment)


class AttemptMatcher:
    """Finds the task that an attempt answers."""

    def __init__(self, version: Version) -> None:
        self.prompts = dict(version.entries.values_list("key", "stored__prompt_digest"))

    @cached_property
    def _keys(self) -> dict[str, str | None]:
        keys: dict[str, str | None] = {}
        for key, digest in self.prompts.items():
            keys[digest] = None if digest in keys else key
        return keys

    @cached_property
    def _ordered(self) -> list[str]:
        return list(self.prompts)

    def knows_prompt(self, prompt: str) -> bool:
        return prompt_digest(prompt) in self._keys

    def key(self, attempt: formats.ParsedAttempt) -> str:
        if attempt.position is not None:
            if attempt.position > len(self.prompts):
                raise InputError(f"{attempt.place}: there are more rows than tasks")
            return self._ordered[attempt.position - 1]
        if attempt.task is not None:
            named = str(attempt.task)
            if named not in self.prompts:
                raise InputError(f"{attempt.place}: there is no task {quoted(named)}")
            return named
        if key := self._keys.get(prompt_digest(attempt.prompt)):
            return key
        count = "several tasks have" if self.knows_prompt(attempt.prompt) else "no task has"
        raise InputError(f"{attempt.place}: {count} the prompt {quoted(attempt.prompt)}")


_matchers = CacheSection[AttemptMatcher](1, lambda matcher: 300 * len(matcher.prompts))


def get_matcher(version: Version) -> AttemptMatcher:
    """Kept for the next call: a preview asks at every keystroke."""
    return _matchers.get_or_make(version.pk, version.created, lambda: AttemptMatcher(version))


def fill(recording: Recording, version: Version, attempts: Iterable[formats.ParsedAttempt]) -> None:
    """Store the attempts and set the counts. Saving `recording` then makes it visible."""
    tasks, keys = AttemptMatcher(version), set()

    def rows() -> Iterator[tuple[object, ...]]:
        for attempt in attempts:
            key = tasks.key(attempt)
            keys.add(key)
            recording.attempt_count += 1
            if recording.attempt_count > limits.ROWS:
                raise InputError(f"{attempt.place}: more than {limits.ROWS:,} attempts, the limit")
            steps = jsondata.dump([step.plain() for step in attempt.steps])
            yield recording.pk, key, tasks.prompts[key], attempt.label, steps
        if not keys:
            raise InputError("The columns that were chosen hold no replies.")

    for batch in batches(rows()):
        with transaction.atomic():
            insert_rows(RecordedAttempt, COLUMNS, batch)
    recording.task_count = len(keys)


def create(version: Version, name: str, attempts: Iterable[formats.ParsedAttempt]) -> Recording:
    recording = version.environment.recordings.create(name=name[:255])
    try:
        fill(recording, version, attempts)
    except BaseException:
        recording.delete()
        raise
    recording.save()
    return recording
