"""Which run and which task a rollout from traces belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import QuerySet

from environments.common.text import quoted
from environments.formats.trajectories import ImportedRollout
from environments.formats.trajectories.base import TOTAL
from environments.formats.trajectories.conversation import ConversationBuilder
from rewards.imported_reward import ImportedRewardBuilder
from webapp.accounts.models import Project
from webapp.catalog import task_store, versions
from webapp.catalog.models import Environment, Version
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.database import among
from webapp.imports.trajectories import rollout_writing
from webapp.imports.trajectories.destination import GatheringDestination, environment_to_match
from webapp.imports.trajectories.environment_matching import NoMatchingTask, TaskMatcher
from webapp.imports.trajectories.task_matching import ImportedTasks
from webapp.runs.models import Rollout, Run
from webapp.traces.models import Trace, TraceRun

SAVE_INFO = SaveInfo(note="From traces.")


@dataclass
class TracedRollout:
    """A rollout as its traces now have it."""

    record: ImportedRollout
    traces: list[Trace]
    earlier_ids: list[int]  # of the rollouts that were made from them before. The first one stays
    earlier: list[Rollout] = field(default_factory=list)
    task_key: str = ""
    stored_id: int = 0
    problem: str = ""  # why it has no place


def trace_runs(project_id: int) -> QuerySet[Run]:
    return Run.objects.filter(project=project_id, pk__in=TraceRun.objects.values("run"))


def is_graded_here(run: Run) -> bool:
    """By its environment's own reward, and not by what the spans say."""
    return bool(run.plan.get("is_matched"))


def versions_from_traces(environment: Environment) -> QuerySet[Version]:
    return environment.versions.filter(note=SAVE_INFO.note, author=None)


def unused_tasks(
    environment: Environment, keys: set[str], apart_from: Sequence[Rollout] = ()
) -> set[str]:
    """Those of these tasks that traces added, that nobody edited, and that no rollout attempts."""
    attempts = Rollout.objects.filter(run__in=environment.runs.all(), task_key__in=keys)
    attempts = attempts.exclude(pk__in=among(each.pk for each in apart_from))
    unused = keys - set(attempts.values_list("task_key", flat=True).distinct())
    ours = versions_from_traces(environment).values("number")
    entries = environment.head.entries.filter(key__in=unused, added__in=ours)
    return set(entries.values_list("key", flat=True))


class TraceDestination:
    """An environment, and the name of a run in it. Use it in one transaction."""

    def __init__(self, project: Project, name: str, is_named: bool, run_name: str) -> None:
        """Only a name that the spans give as their environment's can be that of a real one."""
        self.run_name = run_name
        self.matched = environment_to_match(project, name) if is_named else None
        self.environment = self.matched or GatheringDestination.environment_named(project, name)

    def place(self, rollouts: list[TracedRollout]) -> list[tuple[Run, list[TracedRollout]]]:
        """Each run with what goes into it. A run's `version` may be a new one, and is not saved."""
        staying: dict[int, list[TracedRollout]] = {}
        others = []
        for each in rollouts:
            if self._stays(each):
                old = each.earlier[0]
                each.task_key, each.stored_id = old.task_key, old.stored_id
                staying.setdefault(old.run_id, []).append(each)
            else:
                others.append(each)
        runs = Run.objects.in_bulk(staying)
        if others and (run := self._place_new(others)):
            runs[run.pk] = run
            staying.setdefault(run.pk, []).extend(each for each in others if not each.problem)
        for run in runs.values():
            if not is_graded_here(run):
                self._fit_reward(run, staying[run.pk])
        return [(run, staying[run.pk]) for run in runs.values()]

    @cached_property
    def _runs(self) -> list[Run]:
        named = TraceRun.objects.filter(name=self.run_name).values("run")
        runs = Run.objects.filter(environment=self.environment.pk or 0, pk__in=named)
        return list(runs.select_related("version"))

    def _stays(self, rollout: TracedRollout) -> bool:
        """In its run and with its task, whatever has become of the environment since."""
        old, record = next(iter(rollout.earlier), None), rollout.record
        if not (old and old.source and any(run.pk == old.run_id for run in self._runs)):
            return False
        told, conversation = old.source.told, record.conversation
        is_told_alike = (told["system"], told["prompt"]) == (
            conversation.system,
            conversation.prompt,
        )
        return is_told_alike and old.source.facts.get("task") == record.task

    def _place_new(self, rollouts: list[TracedRollout]) -> Run | None:
        version = self._match(rollouts) if self.matched else self._gather(rollouts)
        if not (placed := [each for each in rollouts if not each.problem]):
            return None
        stored = task_store.find_stored(version, (each.task_key for each in placed))
        for each in placed:
            each.stored_id = stored[each.task_key].pk
        parts = version.reward.spec.parts
        is_own = bool(self.matched) or any(not part.grader.kind.is_imported for part in parts)
        for run in self._runs:
            if is_graded_here(run) == is_own and self._may_grow_into(run, version):
                run.version = version
                return run
        run = rollout_writing.new_run(version, None, is_matched=is_own)
        run.name = self.run_name
        run.notice = "Made from OpenTelemetry traces. It grows as more of them arrive."
        run.save()
        TraceRun.objects.create(run=run, name=self.run_name)
        return run

    def _may_grow_into(self, run: Run, version: Version) -> bool:
        """After an edit that bears on grading, new rollouts get a new run."""
        if self.matched:
            return run.version_id == version.pk
        is_alike = (run.version.reward_id, run.version.harness) == (
            version.reward_id,
            version.harness,
        )
        return is_alike or not is_graded_here(run)

    def _match(self, rollouts: list[TracedRollout]) -> Version:
        version = self.environment.head
        matcher = TaskMatcher(task_store.tasks_of(version))
        for each in rollouts:
            try:
                each.task_key = matcher.match(each.record)
            except NoMatchingTask as error:
                each.problem = f"No single task of {quoted(self.environment.name)} fits: {error}."
        return version

    def _gather(self, rollouts: list[TracedRollout]) -> Version:
        """The environment gains the tasks that it lacks."""
        environment = self.environment
        present = task_store.tasks_of(environment.head) if environment.pk else iter(())
        outdated = self._outdated_tasks(rollouts) if environment.pk else set()
        tasks = ImportedTasks((task for task in present if task.id not in outdated), False)
        for each in rollouts:
            each.task_key = tasks.key(each.record)
        if not environment.pk:
            environment.archived = False
        change = VersionChange(tasks=task_store.store(tasks.new.values()))
        return versions.save(environment, change, SAVE_INFO)

    def _outdated_tasks(self, rollouts: list[TracedRollout]) -> set[str]:
        """Named tasks that got their prompt from these alone, before their first spans came."""
        earlier = [old for each in rollouts for old in each.earlier]
        keys = {old.task_key for old in earlier} & {each.record.task for each in rollouts}
        return unused_tasks(self.environment, keys, apart_from=earlier)

    def _fit_reward(self, run: Run, rollouts: list[TracedRollout]) -> None:
        """Give the run a version whose reward has room for the rewards that the spans give."""
        tally = ImportedRewardBuilder()
        for each in rollouts:
            tally.add(each.record)
        for part in Run.objects.get(pk=run.pk).reward.spec.parts:  # which its rollouts have so far
            if part.name == TOTAL:
                for bound in part.grader.bounds:
                    tally.add(ImportedRollout(ConversationBuilder()).with_reward(bound))
        reward = run.version.reward.spec
        if tally.ranges and tally.reward(reward) != reward:
            run.version = GatheringDestination(self.environment).version(tally, "", SAVE_INFO)
