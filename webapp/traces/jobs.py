"""A worker's side: making rollouts of a project's new spans."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from environments.common import limits
from environments.common.errors import InputError
from environments.common.text import excerpt
from environments.formats import trajectories
from environments.formats.traces.rollouts import environment_name, read_rollout
from environments.formats.traces.spans import PREFIX, text_label
from webapp.accounts.models import Project
from webapp.database import among
from webapp.runs.launch import control
from webapp.runs.models import Rollout, Run
from webapp.studio.backfill import backfills
from webapp.traces import grouping, leftovers, receiving, writing
from webapp.traces.grouping import DEFAULT_NAME, RolloutTraces
from webapp.traces.models import Trace, TraceRun
from webapp.traces.placing import TraceDestination, TracedRollout, trace_runs
from webapp.work.leases import INTERRUPTIONS, HeldLease

logger = logging.getLogger(__name__)

BATCH_TRACES, BATCH_SIZE = 200, 8 * limits.MB
_Names = tuple[str, bool, str]  # the environment's, whether spans name it outright, and the run's


class _RunsChanged(Exception):
    """Since the batch was read, a run was deleted or its grading began. The sweep starts again."""


def projects_with_work() -> QuerySet[Project]:
    due = Trace.objects.filter(due__lte=timezone.now()).values("project")
    return Project.objects.filter(pk__in=due).exclude(pk__in=projects_being_graded())


def projects_being_graded() -> QuerySet[Project]:
    """Their rollouts must hold still meanwhile, or a result could be stored for other steps."""
    driven = control.active_runs().filter(
        Q(pk__in=TraceRun.objects.values("run"))
        | Q(kind=Run.Kind.REGRADE, source__in=TraceRun.objects.values("run"))
    )
    measured = backfills.active_backfills().filter(
        environment__in=TraceRun.objects.values("run__environment")
    )
    return Project.objects.filter(
        Q(pk__in=driven.values("project")) | Q(pk__in=measured.values("environment__project"))
    )


def build_rollouts(project_id: int, held: HeldLease) -> None:
    started = timezone.now()  # what comes later waits for the next sweep, and so makes one batch
    while project := projects_with_work().filter(pk=project_id).first():
        with held.writing():
            project.traces.filter(due__lte=started, rollout__run__deleted=True).delete()
        if not (traces := _next_batch(project.traces.filter(due__lte=started))):
            return
        held.check()
        try:
            _TraceBatch(project, traces, held).build()
        except _RunsChanged:
            return


def fail(project_id: int, held: HeldLease, message: str) -> None:
    """Only the batch that broke is set aside."""
    due = Trace.objects.filter(project=project_id, due__lte=timezone.now())
    with held.writing():
        due.filter(pk__in=[trace.pk for trace in _next_batch(due)]).update(
            due=None, problem=message
        )


def _next_batch(due: QuerySet[Trace]) -> list[Trace]:
    batch, size = [], 0
    for trace in due.order_by("due", "pk")[:BATCH_TRACES]:
        if size < BATCH_SIZE:
            batch.append(trace)
            size += trace.size
    return batch


@dataclass
class _TraceBatch:
    project: Project
    traces: list[Trace]
    held: HeldLease
    problems: dict[int, str] = field(default_factory=dict)  # by trace. Empty where there is none

    def build(self) -> None:
        traces = []
        for trace in self.traces:
            with self._setting_aside([trace]):
                grouping.read_summary(trace)
                traces += [trace] if trace.summary_data else []
        with self.held.writing():
            for trace in traces:
                columns = {name: getattr(trace, name) for name in grouping.SUMMARY_FIELDS}
                Trace.objects.filter(pk=trace.pk).update(**columns)
        by_names: dict[_Names, list[TracedRollout]] = defaultdict(list)
        for group in grouping.affected_groups(self.project, traces):
            with self._setting_aside(group.traces):
                if found := self._read(group):
                    by_names[found[0]].append(found[1])
        with self.held.writing():
            self._lock()
            for names, rollouts in by_names.items():
                self._store(names, rollouts)
            self._record_problems()
            for trace in self.traces:  # one that has gained spans meanwhile stays due
                Trace.objects.filter(pk=trace.pk, revision=trace.revision).update(due=None)

    def _lock(self) -> None:
        receiving.lock_traces(self.project.pk)
        list(trace_runs(self.project.pk).select_for_update().order_by("pk").values_list("pk"))
        if projects_being_graded().filter(pk=self.project.pk).exists():
            raise _RunsChanged

    @contextmanager
    def _setting_aside(self, traces: list[Trace]) -> Iterator[None]:
        """Traces that cannot be read stop no others."""
        try:
            yield
        except INTERRUPTIONS:
            raise
        except InputError as error:
            self._note(traces, str(error))
        except Exception as error:
            logger.exception("Trace %s could not be read.", traces[0].trace_id)
            self._note(traces, f"That is a fault in Rewardlab ({type(error).__name__}).")

    def _read(self, group: RolloutTraces) -> tuple[_Names, TracedRollout] | None:
        self._note(group.traces, "")
        if sum(trace.size for trace in group.traces) > limits.TRAJECTORY_BYTES:
            most = limits.format_size(limits.TRAJECTORY_BYTES)
            raise InputError(f"The spans of one rollout are larger than {most}, the limit.")
        spans = grouping.load_spans(group.traces)
        if not (record := read_rollout(spans)):
            return None
        record = trajectories.finished(record)
        record.format, record.place = "otlp", "OTLP"
        record.facts |= {"task": record.task} if record.task else {}
        name = excerpt(environment_name(spans) or DEFAULT_NAME, 120)
        is_named = bool(text_label(spans, f"{PREFIX}environment"))
        run_name = excerpt(text_label(spans, f"{PREFIX}run") or DEFAULT_NAME, 255)
        return (name, is_named, run_name), TracedRollout(record, group.traces, group.rollout_ids)

    def _store(self, names: _Names, rollouts: list[TracedRollout]) -> None:
        """A fault in one environment, such as a judge without its connection, stops no other."""
        ids = [id_ for each in rollouts for id_ in each.earlier_ids]
        present = Rollout.objects.filter(pk__in=among(ids), run__deleted=False)
        earlier = {each.pk: each for each in present.select_related("run__version__reward")}
        if earlier.keys() != set(ids):
            raise _RunsChanged
        for each in rollouts:
            each.earlier = [earlier[id_] for id_ in each.earlier_ids]
        try:
            with transaction.atomic():
                run_ids = {each.run_id for each in earlier.values()}
                for run, own in TraceDestination(self.project, *names).place(rollouts):
                    writing.write(run, own, self.held)
                    run_ids.add(run.pk)
                for run_id in sorted(run_ids):
                    writing.recount(run_id)
                leftovers.remove_unused(list(earlier.values()))
        except InputError as error:
            for each in rollouts:
                each.problem = str(error)
        for each in rollouts:
            self._note(each.traces, each.problem)

    def _note(self, traces: list[Trace], problem: str) -> None:
        self.problems |= {trace.pk: problem for trace in traces}

    def _record_problems(self) -> None:
        with_problem = defaultdict(list)
        for id_, problem in self.problems.items():
            with_problem[problem].append(id_)
        for problem, ids in with_problem.items():
            Trace.objects.filter(pk__in=among(ids)).exclude(problem=problem).update(problem=problem)
