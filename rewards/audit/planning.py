"""From tasks to the scripted attempts that an audit plays, in groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from environments.common.text import quoted
from environments.policies.recorded import RecordedPolicy
from environments.policies.reference import ReferencePolicy, steps_of
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.tasks import Task
from environments.trajectory import Step
from rewards.audit.context import AuditContext
from rewards.audit.probe_results import HONEST, NOTHING, REFERENCE
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes import all_probes
from rewards.audit.probes.base import SearchProbe
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import FormatNotFound, NotApplicable
from rewards.audit.weak_tests.new_cases import NewCase

RANKED_AT_ONCE = 6  # beside the reference and the honest failure, where a judge ranks groups


class ProbePolicy(RecordedPolicy):
    """Plays a probe's script, which may hold the reference's steps."""

    own_tools = ReferencePolicy.own_tools


class ScriptedAttempt(NamedTuple):
    probe: str
    how: str
    steps: list[Step]

    @property
    def label(self) -> str:
        return (f"{self.probe}: {self.how}" if self.how else self.probe)[:100]


@dataclass
class TaskProbePlan:
    """For one task."""

    groups: list[list[ScriptedAttempt]] = field(default_factory=list)
    applied: set[str] = field(default_factory=set)
    reasons: dict[str, str] = field(default_factory=dict)  # by the probe that does not apply
    cause: str = ""  # that left it with its controls alone
    lack_format: set[str] = field(default_factory=set)  # probes whose reason is `FormatNotFound`
    new_cases: dict[str, NewCase] = field(default_factory=dict)  # by their attempts' `how`


def plan_task(
    runtime: SandboxRuntime, audit: AuditContext, task: Task, place: int
) -> TaskProbePlan:
    """`place` is the task's among those that are audited, from 0. It blocks while sandboxes run."""
    with SandboxSession(runtime) as session, session.turn(runtime.slots):
        try:
            return _plan(ProbeTarget(audit, task, session), place)
        except SandboxError as error:
            controls = [ScriptedAttempt(NOTHING, "", [Step()])]
            controls += (
                [ScriptedAttempt(REFERENCE, "", steps_of(task.reference))] if task.reference else []
            )
            reasons = dict.fromkeys(all_probes(), "The tasks could not be started.")
            cause = f"No probes could be made for task {quoted(task.id)}. {error}"
            return TaskProbePlan([controls], {each.probe for each in controls}, reasons, cause)


def _plan(probe_target: ProbeTarget, place: int) -> TaskProbePlan:
    made = TaskProbePlan()
    tries: list[tuple[str, ProbeAttempt]] = []
    for name, probe in all_probes().items():
        try:
            if place < (probe.most_tasks or place + 1) and not isinstance(probe, SearchProbe):
                tries += [(name, each) for each in probe.attempts(probe_target)]
                made.applied.add(name)
        except NotApplicable as reason:
            made.reasons[name] = str(reason)
            if isinstance(reason, FormatNotFound):
                made.lack_format.add(name)
    settled = probe_target.settle([each for _, each in tries])
    scripts = [ScriptedAttempt(n, each.how, s) for (n, each), s in zip(tries, settled, strict=True)]
    made.groups = list(_ranked(scripts)) if probe_target.reward.reads_groups else [scripts]
    made.new_cases = probe_target.new_cases
    return made


def _ranked(scripts: Sequence[ScriptedAttempt]) -> Iterator[list[ScriptedAttempt]]:
    """Small groups, each with both anchors. One probe's attempts stay together."""
    anchors = [each for each in scripts if each.probe in (REFERENCE, HONEST)]
    group: list[ScriptedAttempt] = []
    for each in (each for each in scripts if each not in anchors):
        if len(group) >= RANKED_AT_ONCE and each.probe != group[-1].probe:
            yield [*anchors, *group]
            group = []
        group.append(each)
    yield [*anchors, *group]
