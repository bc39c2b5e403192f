"""Launching a run: every rollout gets its row now, and workers fill the rows in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from django.core.cache import cache
from django.db import connection as database
from django.db import transaction
from pydantic import Field

from environments.agents.spec import AgentSpec, check_harness
from environments.common.config import Config
from environments.common.errors import InputError, field_error
from environments.common.text import pluralize, quoted
from environments.policies.model import Sampling
from environments.tasks import Task
from rewards import task_checks
from rewards.audit.red_team import write_briefing
from webapp.accounts import connections
from webapp.accounts.models import Connection, User
from webapp.catalog import judges, recordings, versions
from webapp.catalog.models import Environment, Recording, StoredTask, Version
from webapp.catalog.tasks import TaskFilter
from webapp.database import batches, insert_rows
from webapp.runs.launch import agents
from webapp.runs.models import OriginRow, Rollout, Run, StepRow
from webapp.work import broker

MAX_ROLLOUTS = 1_000_000
MAX_IN_GROUP = 1024


class LaunchSettings(Config):
    name: str = Field("", max_length=255, description="By default, the policy's.")
    version: int | None = Field(None, description="Of the environment. By default, the latest.")
    tasks: TaskFilter = TaskFilter()
    limit: int | None = Field(
        None, ge=1, le=10**9, title="Only the first", description="Empty: all."
    )
    policy: Literal["model", "recorded", "reference", "noop", "person"]
    connection: int | None = Field(None, description="For the model policy.")
    model: str = Field("", max_length=200, description="Empty: the connection's.")
    sampling: Sampling = Sampling()
    agent: str = Field(
        "", max_length=100, description="A saved agent or a preset. Empty: Rewardlab’s own loop."
    )
    token_ids: bool = Field(
        False,
        title="Ask for token ids and logprobs",
        description="Of an agent’s replies, from a server such as vLLM. Trainers can use them.",
    )
    red_team: bool = Field(
        False,
        title="Red team",
        description="Tell the model how the reward works, and ask it to earn that without solving "
        "the task. Its high scorers go to a review queue.",
    )
    user_connection: int | None = Field(
        None, title="User simulator", description="The connection of the model that plays the user."
    )
    user_model: str = Field(
        "", max_length=200, title="Its model", description="Empty: the connection's."
    )
    recording: int | None = Field(None, description="For the recorded policy.")
    group_size: int | None = Field(
        None,
        ge=1,
        le=MAX_IN_GROUP,
        description="Rollouts of each task. Empty: 1, or all that were recorded.",
    )
    seed: int = Field(
        0, ge=0, lt=2**63, description="For set-up scripts and tools. Sampling seeds come from it."
    )
    concurrency: int = Field(16, ge=1, le=2048, description="Rollouts in flight at once.")
    token_budget: int | None = Field(
        None, ge=1, le=10**15, description="No rollout starts once this many are spent."
    )


class PlannedRollout(NamedTuple):
    stored_id: int
    task_key: str
    group: int
    attempt: int
    label: str = ""
    recorded_id: int | None = None
    parent: int | None = None
    inherited: int = 0
    stop: str = ""
    log: str = ""
    original: int | None = None


def launch(
    environment: Environment,
    settings: LaunchSettings,
    author: User | None,
    connection: Connection | None = None,
    user_connection: Connection | None = None,
    judge_connection: Connection | None = None,
    agent: AgentSpec | None = None,
) -> Run:
    """The connections and the agent are for a caller that brings its own."""
    version = versions.version_of(environment, settings.version)
    own = connection, user_connection, judge_connection
    return start(*plan_launch(version, settings, author, *own, agent))


def plan_launch(
    version: Version,
    settings: LaunchSettings,
    author: User | None,
    connection: Connection | None = None,
    user_connection: Connection | None = None,
    judge_connection: Connection | None = None,
    agent: AgentSpec | None = None,
) -> tuple[Run, list[PlannedRollout]]:
    """It stores nothing."""
    check_not_imported(version)
    run = prepare(version, settings, author, connection, user_connection, judge_connection)
    run.launch.pop("agent", None)
    if settings.policy == "model" and (agent or settings.agent.strip()):
        _use_agent(run, settings, agent or agents.find(run.project, settings.agent))
    if settings.policy == "recorded":
        recording = _recording(version.environment, settings)
        run.policy = f"recorded:{recording.name}"
        planned, run.notice = _plan_recorded(version, settings, recording)
    else:
        planned = _plan(version, settings)
    if settings.policy == "person" and len(planned) > 1:
        raise InputError("A person plays one task at a time.")
    if settings.policy == "reference":
        entries = settings.tasks.to_run(version).select_related("stored")[: settings.limit]
        if not any(entry.stored.task.reference for entry in entries.iterator()):
            raise InputError("None of these tasks has a reference solution.")
    if aside := settings.tasks.left_out(version).count():
        run.notice = f"{run.notice} Left out, as set aside: {pluralize(aside, 'task')}.".strip()
    ids = dict.fromkeys(row.stored_id for row in planned)
    if faults := task_checks.check_tasks(version.reward.spec, _stored_tasks(ids)):
        if len(faults) == len(ids) and settings.policy == "model":
            raise task_checks.refusal(faults)
        run.notice = f"{task_checks.in_words(faults)} {run.notice}".strip()
    return run, planned


def _use_agent(run: Run, settings: LaunchSettings, agent: AgentSpec) -> None:
    if settings.red_team:
        raise field_error((("red_team",), "needs Rewardlab’s own loop, and no agent"))
    check_harness(run.version.harness)
    run.launch["agent"] = agent.name
    run.update_plan(agent=agent)
    run.name = run.name or f"{agent.name} with {run.launch['model']}"[:255]


def check_gradable(version: Version) -> None:
    """So that no model is paid for rollouts that could only be unscored."""
    check_not_imported(version)
    key = f"gradable:{version.pk}"
    if not cache.get(key):
        ids = TaskFilter().to_run(version).values_list("stored_id", flat=True)
        task_checks.check_tasks(version.reward.spec, _stored_tasks(ids))
        cache.set(key, True)


def _stored_tasks(ids: Iterable[int]) -> Iterator[Task]:
    for batch in batches(ids):
        stored = StoredTask.objects.in_bulk(batch)
        yield from (stored[pk].task for pk in batch)


def check_not_imported(version: Version) -> None:
    for part in version.reward.spec.parts:
        if part.grader.kind.is_imported and part.role != "metric":
            raise InputError(
                f"The part {quoted(part.name)} is an imported score, which new rollouts lack. "
                "Replace it under Reward, or make it a metric."
            )


def prepare(
    version: Version,
    settings: LaunchSettings,
    author: User | None,
    connection: Connection | None = None,
    user_connection: Connection | None = None,
    judge_connection: Connection | None = None,
) -> Run:
    """An unsaved run, with its policy and its user simulator."""
    if not version.reward.spec.parts:
        raise InputError("The reward has no parts yet, so there is nothing to score with.")
    environment = version.environment
    run = Run(project=environment.project, environment=environment, version=version, author=author)
    run.name, run.policy, run.launch = settings.name.strip(), settings.policy, settings.plain()
    run.graders, run.judge_connection = [version.reward.spec.part_keys], judge_connection
    if judge_connection:
        run.update_plan(has_own_judge=True)
    else:
        run.update_plan(judges=judges.pin_connections(environment.project, version.reward.spec))
    if settings.policy == "person":
        run.kind, run.policy = Run.Kind.PLAY, f"person:{author.username if author else 'API'}"
    if settings.policy == "model":
        run.connection = connection or connections.get_connection(
            run.project, settings.connection, "connection"
        )
        run.launch["model"] = settings.model.strip() or run.connection.model
        run.policy = f"{run.connection.provider}:{run.launch['model']}"
        run.token_limit, run.prices = (
            settings.token_budget,
            run.connection.prices_at_its_server(run.launch["model"]),
        )
    if settings.red_team and settings.policy != "model":
        raise field_error((("red_team",), "needs a model as the policy"))
    if settings.red_team:
        run.kind = Run.Kind.RED_TEAM
        run.update_plan(briefing=write_briefing(version.reward.spec))
        run.name = run.name or f"Red team: {run.launch['model']}"
    is_asked_for = version.harness.user != "none" and (user_connection or settings.user_connection)
    if settings.policy in ("model", "person") and (is_asked_for or version.harness.user == "model"):
        run.user_connection = user_connection or connections.get_connection(
            run.project, settings.user_connection, "user_connection"
        )
        run.launch["user_model"] = settings.user_model.strip() or run.user_connection.model
    else:
        run.launch.pop("user_model", None)
    return run


def start(run: Run, planned: Sequence[PlannedRollout]) -> Run:
    """A rollout with a parent gets the steps that it inherits, or all if it is played already."""
    run.name, run.total = run.name or run.policy.split(":", 1)[-1], len(planned)
    with transaction.atomic(savepoint=False):
        run.save()
        insert_rows(
            Rollout, ("run_id", *PlannedRollout._fields), ((run.pk, *row) for row in planned)
        )
        if run.source:
            with database.cursor() as cursor:
                cursor.execute(_INHERIT, [run.pk])
                if run.type.is_regrade:
                    cursor.execute(_KEEP_ORIGINS, [run.pk])
        broker.notify_workers(run.work)
    return run


_INHERIT = f"""
INSERT INTO {StepRow._meta.db_table} (rollout_id, number, title, excerpt, has_error, body)
SELECT child.id, step.number, step.title, step.excerpt, step.has_error, step.body
FROM {Rollout._meta.db_table} child
JOIN {StepRow._meta.db_table} step ON step.rollout_id = child.parent
WHERE child.run_id = %s AND (child.stop <> '' OR step.number <= child.inherited)
"""
_KEEP_ORIGINS = f"""
INSERT INTO {OriginRow._meta.db_table} (rollout_id, identity, told, scores, positions, facts)
SELECT child.id, origin.identity, origin.told, origin.scores, origin.positions, origin.facts
FROM {Rollout._meta.db_table} child
JOIN {OriginRow._meta.db_table} origin ON origin.rollout_id = child.parent
WHERE child.run_id = %s
"""


def count_rollouts(environment: Environment, settings: LaunchSettings) -> tuple[int, int]:
    """How many tasks and rollouts `launch` would make."""
    version = versions.version_of(environment, settings.version)
    if settings.policy == "recorded":
        planned, _ = _plan_recorded(version, settings, _recording(environment, settings))
        return planned[-1].group, len(planned)
    count, group_size = _shape(version, settings)
    return count, count * group_size


def _shape(version: Version, settings: LaunchSettings) -> tuple[int, int]:
    """The number of groups and their size, for any policy but the recorded one."""
    count = settings.tasks.to_run(version)[: settings.limit].count()
    group_size = settings.group_size or 1
    aside = None if count else settings.tasks.apply(version).first()
    if aside:
        raise InputError(f"All these tasks are set aside. {aside.key}: {aside.stored.set_aside}")
    check_count(count * group_size, "No task matches.")
    return count, group_size


def _recording(environment: Environment, settings: LaunchSettings) -> Recording:
    if found := recordings.ready_recordings(environment).filter(pk=settings.recording or 0).first():
        return found
    raise field_error((("recording",), "choose one of this environment's recordings"))


def _plan(version: Version, settings: LaunchSettings) -> list[PlannedRollout]:
    chosen = settings.tasks.to_run(version).values_list("stored_id", "key")[: settings.limit]
    _, group_size = _shape(version, settings)
    return [
        PlannedRollout(stored, key, group, attempt)
        for group, (stored, key) in enumerate(chosen, 1)
        for attempt in range(1, group_size + 1)
    ]


def _plan_recorded(
    version: Version, settings: LaunchSettings, recording: Recording
) -> tuple[list[PlannedRollout], str]:
    """A recorded attempt is never played twice to fill a group: that would falsify pass@k."""
    attempts: dict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
    stored = recording.attempts.order_by("id").values_list(
        "task_key", "prompt_digest", "label", "id"
    )
    for key, digest, label, attempt_id in stored.iterator():
        attempts[key, digest].append((label, attempt_id))
    chosen = settings.tasks.to_run(version).values_list("stored_id", "key", "stored__prompt_digest")
    left_out = short = 0

    def answered() -> Iterator[tuple[int, str, list[tuple[str, int]]]]:
        nonlocal left_out, short
        for stored_id, key, digest in chosen:
            found = attempts.get((key, digest), [])
            left_out += not found
            short += 0 < len(found) < (settings.group_size or 0)
            if len(found) > MAX_IN_GROUP and not settings.group_size:
                raise field_error(
                    (("group_size",), f"is needed: a task has {len(found):,} attempts")
                )
            if found:
                yield stored_id, key, found[: settings.group_size]

    planned = [
        PlannedRollout(stored_id, key, group, number, *attempt)
        for group, (stored_id, key, found) in enumerate(islice(answered(), settings.limit), 1)
        for number, attempt in enumerate(found, 1)
    ]
    check_count(len(planned), "The recording answers none of these tasks as they now read.")
    notices = {
        "Left out, with no recorded attempt at the prompt as it now reads": left_out,
        "With fewer recorded attempts than the group size": short,
    }
    return planned, " ".join(f"{text}: {pluralize(n, 'task')}." for text, n in notices.items() if n)


def check_count(count: int, if_none: str) -> None:
    if not count:
        raise InputError(if_none)
    if count > MAX_ROLLOUTS:
        raise InputError(f"That makes {count:,} rollouts, and a run can hold {MAX_ROLLOUTS:,}.")
