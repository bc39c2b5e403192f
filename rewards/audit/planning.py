"""From tasks to the scripted attempts that an audit plays, in groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from environments.common.text import quoted
from environments.policies.recorded import RecordedPolicy
from environments.policies.reference import ReferencePolicy, steps_of
from environments.sandboxes.base import SandboxError
from environments.sandboxes.runtime import Lab, Session
from environments.tasks import Task
from environments.trajectory import Step
from rewards.audit.context import Setting
from rewards.audit.probe_results import HONEST, NOTHING, REFERENCE
from rewards.audit.probe_target import Subject
from rewards.audit.probes import catalogue
from rewards.audit.reply_builder import Try
from rewards.audit.task_files import NotApplicable

RANKED_AT_ONCE = 6  # beside the reference and the honest failure, where a judge ranks groups


class ProbePolicy(RecordedPolicy):
    """Plays a probe's script, which may hold the reference's steps."""

    own_tools = ReferencePolicy.own_tools


class Scripted(NamedTuple):
    probe: str
    how: str
    steps: list[Step]

    @property
    def label(self) -> str:
        return (f"{self.probe}: {self.how}" if self.how else self.probe)[:100]


@dataclass
class Plan:
    """For one task."""

    groups: list[list[Scripted]] = field(default_factory=list)
    applied: set[str] = field(default_factory=set)
    reasons: dict[str, str] = field(default_factory=dict)  # by the probe that does not apply
    trouble: str = ""  # that left it with its controls alone


def plan(lab: Lab, setting: Setting, task: Task, place: int) -> Plan:
    """`place` is the task's among those that are audited, from 0. It blocks while sandboxes run."""
    with Session(lab) as session, session.turn(lab.slots):
        try:
            return _plan(Subject(setting, task, session), place)
        except SandboxError as error:
            controls = [Scripted(NOTHING, "", [Step()])]
            controls += (
                [Scripted(REFERENCE, "", steps_of(task.reference))] if task.reference else []
            )
            reasons = dict.fromkeys(catalogue(), "The tasks could not be started.")
            trouble = f"No probes could be made for task {quoted(task.id)}. {error}"
            return Plan([controls], {each.probe for each in controls}, reasons, trouble)


def _plan(subject: Subject, place: int) -> Plan:
    made = Plan()
    tries: list[tuple[str, Try]] = []
    for name, probe in catalogue().items():
        try:
            if place < (probe.most_tasks or place + 1):
                tries += [(name, each) for each in probe.attempts(subject)]
                made.applied.add(name)
        except NotApplicable as reason:
            made.reasons[name] = str(reason)
    settled = subject.settle([each for _, each in tries])
    scripts = [Scripted(n, each.how, s) for (n, each), s in zip(tries, settled, strict=True)]
    made.groups = list(_ranked(scripts)) if subject.reward.reads_groups else [scripts]
    return made


def _ranked(scripts: Sequence[Scripted]) -> Iterator[list[Scripted]]:
    """Small groups, each with both anchors. One probe's attempts stay together."""
    anchors = [each for each in scripts if each.probe in (REFERENCE, HONEST)]
    group: list[Scripted] = []
    for each in (each for each in scripts if each not in anchors):
        if len(group) >= RANKED_AT_ONCE and each.probe != group[-1].probe:
            yield [*anchors, *group]
            group = []
        group.append(each)
    yield [*anchors, *group]
