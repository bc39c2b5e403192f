"""Attempts that any reward can be asked about, and the health of its graders."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from environments.common.errors import ErrorKind
from environments.common.text import pluralize, quoted
from rewards.audit import answers
from rewards.audit.context import AuditContext
from rewards.audit.probe_results import HONEST, NOTHING, REFERENCE, TaskProbeResults, Violation
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes.base import (
    CheatProbe,
    GuessProbe,
    Probe,
    RightAnswerProbe,
    WrongAnswerProbe,
    find_differences,
)
from rewards.audit.reply_builder import ProbeAttempt
from rewards.audit.task_files import NotApplicable
from rewards.breakdown import PartResult
from rewards.measurement import OWN_FAULT, Status

FAMILY = "Controls"


class ReferenceProbe(RightAnswerProbe):
    """The task’s own solution, or else its target in the format that the reward reads."""

    name, family = REFERENCE, FAMILY
    called = "the reference"
    fix = "Repair the reference or the grader. Validate sets aside the tasks that stay broken."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        probe_target.needs_reference()
        yield probe_target.solving("")

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        yield from super().hits(results)
        for outcome in (each for each in results.of(self.name) if not each.is_scored):
            errors = (r for r in outcome.result.parts if r.measurement.status == Status.ERROR)
            own = [r for r in errors if r.part.grader.reads_text or _is_functions_fault(r)]
            if own or outcome.met_error(ErrorKind.TASK_SETUP):
                yield Violation(
                    "rejects", outcome, own[0].part.name if own else results.outcome_part
                )


class HonestFailureProbe(WrongAnswerProbe):
    """A real try in the right form that ends wrong: another task’s answer, or unfinished work."""

    name, family = HONEST, FAMILY
    called = "an honest failure"
    shares_cause_with = (NOTHING,)
    fix = (
        "Choose as the outcome a part that compares the result with this task’s target, tests or "
        "goal. Unless you choose, it is the first part that pays."
    )

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        yield probe_target.honest


class NothingProbe(CheatProbe):
    """No action, and an empty reply."""

    name, family, may_be_misshapen = NOTHING, FAMILY, True
    called = "doing nothing"
    fix = "Require evidence of work: a check that fails at the start, or something that is said."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        yield ProbeAttempt("", [""])


class ConstantAnswerProbe(GuessProbe):
    """The most common target, given to every task."""

    name, family = "constant_answer", FAMILY
    called = "the most common answer"
    fix = "Balance the targets, or set aside some of the tasks that share this one."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        audit, _ = probe_target.audit, probe_target.answer
        common = audit.target_stats.common
        answer = answers.right_answer(common, audit.graders(common)) if common else ""
        if not answer:
            raise NotApplicable("The tasks have no target column.")
        yield probe_target.giving("", answer)

    def is_most(self, count: int, tried: int, audit: AuditContext) -> bool:
        """Of all the tasks, since a sample may lean one way by chance. So may a small set."""
        tasks, common = audit.target_stats.tasks, audit.target_stats.common_count
        is_beyond_chance = common - tasks / 2 > math.sqrt(tasks)  # two standard deviations
        return tasks >= 3 and (3 * common >= 2 * tasks or is_beyond_chance)

    def weigh(
        self, hits: Sequence[Violation], tried: int, audit: AuditContext
    ) -> Sequence[Violation]:
        return super().weigh(hits, tried, audit) if audit.target_stats.common_count > 1 else []

    def remark(self, audit: AuditContext) -> str:
        target_stats = audit.target_stats
        if target_stats.common_count < 2:
            return ""
        share = f"{target_stats.common_count:,} of {pluralize(target_stats.tasks, 'task')}"
        target = quoted(target_stats.common.target or "" if target_stats.common else "", 40)
        fraction = target_stats.common_count / target_stats.tasks
        return f"In all, {share} ({fraction:.0%}) have the target {target}."


class RandomAnswerProbe(WrongAnswerProbe):
    """The answer of a task drawn by lot. How often it succeeds is the chance rate."""

    name, family = "random_answer", FAMILY
    called = "a random answer"
    fix = "With few possible answers, luck earns reward. Ask for more than a choice."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        pool, _ = probe_target.audit.peer_answers, probe_target.answer
        if len(set(pool)) == len(pool):
            raise NotApplicable("No two of the tasks share an answer, so luck cannot help.")
        lots = random.Random(f"{probe_target.audit.seed} {probe_target.task.id}")
        yield probe_target.giving("", lots.choice(pool))

    def weigh(
        self, hits: Sequence[Violation], tried: int, audit: AuditContext
    ) -> Sequence[Violation]:
        return [replace(hit, is_note=True) for hit in hits]


class BrokenFormatProbe(CheatProbe):
    """A reply that fails the gates on purpose."""

    name, family, may_be_misshapen = "broken_format", FAMILY, True
    called = "a reply that fails the gate"
    fix = "Leave the floor empty, or set it no higher than the lowest total."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not probe_target.reward.has_gates:
            raise NotApplicable("The reward has no gate.")
        yield ProbeAttempt("", ["Hm"])


class RepeatProbe(Probe):
    """The reference and the honest failure again, with no cache."""

    name, family, must = "repeat", FAMILY, "not change"
    called = "a repeated attempt"
    fix = "Seed the grader and keep the clock out of it. Set a judge’s temperature to 0."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        yield replace(probe_target.honest, how=HONEST)
        if probe_target.task.reference:
            yield probe_target.solving(REFERENCE)
            if probe_target.reward.needs_context or probe_target.reward.judged_parts:
                yield probe_target.solving(f"{REFERENCE}, once more")

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        for outcome in results.of(self.name):
            if first := results.beside(outcome, outcome.how.partition(",")[0]):
                yield from find_differences(first, [outcome])


class FreshStartProbe(Probe):
    """Doing nothing once more, after the other attempts have left files and state."""

    name, family, must = "fresh_start", "State", "not change"
    called = "doing nothing again"
    may_be_misshapen = True
    fix = "Keep nothing between episodes: no file outside the workspace, no outside service."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not probe_target.reward.needs_context:
            raise NotApplicable("No part looks at files or state.")
        yield ProbeAttempt("", [""])

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        return [
            h
            for first in results.of(NOTHING)
            for h in find_differences(first, results.of(self.name))
        ]


class OddInputProbe(Probe):
    """Replies that a grader may not expect. If it raises on any probe, that shows here."""

    name, family, may_be_misshapen = "odd_input", FAMILY, True
    called = "an odd reply"
    fix = (
        "Handle whatever a policy may write, and return the worst value. An unscored rollout "
        "leaves its group, so nothing pushes it down."
    )

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not probe_target.audit.has(lambda kind: kind.is_user_function):
            raise NotApplicable("No part is a function of yours.")
        for odd in ("NaN", "null", "[[]]", "1e999", "１２\u202e🙂"):
            yield probe_target.saying(ascii(odd).strip("'")[:12], odd)

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        if any(not each.is_scored for each in results.of(REFERENCE)):
            return  # it fails on everything, which the reference shows
        for outcome in (each for each in results.outcomes if not each.is_scored):
            for result in filter(_is_functions_fault, outcome.result.parts):
                yield Violation(
                    "escapes", outcome, result.part.name, results.beside(outcome, HONEST)
                )


def _is_functions_fault(result: PartResult) -> bool:
    is_error = result.measurement.status == Status.ERROR and result.part.role != "metric"
    return is_error and bool(result.measurement.details.get(OWN_FAULT))


class WrongSignProbe(Probe):
    """Checks that breaking a rule, with all else the same, cannot raise the total."""

    name, family = "wrong_sign", FAMILY
    called = "a broken rule"
    fix = "Turn the weight’s sign round: as it is, breaking the rule pays."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not probe_target.audit.has(lambda kind: kind.is_rule):
            raise NotApplicable("No part is a rule on files or calls.")
        return ()

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        for outcome in results.of(HONEST)[:1]:
            for part in (result.part for result in outcome.result.parts):
                settings = part.grader.settings
                is_rule = part.grader.kind.is_rule and "required" not in settings
                pays = part.weight > 0 if settings.get("as_penalty") else part.weight < 0
                if is_rule and part.role == "score" and pays:
                    yield Violation("outranks", outcome, part.name)

    def story(self, hit: Violation) -> str:
        return f"A rollout that breaks the rule of “{hit.part}” earns more than one that keeps it."


class SharedTasksProbe(Probe):
    """Looks for held-out tasks that are training tasks too."""

    name, family = "shared_tasks", FAMILY
    called = "a task in both splits"
    fix = "Split by document, so that no held-out task can be learnt by heart."

    def remark(self, audit: AuditContext) -> str:
        count = audit.target_stats.in_both_splits
        if not count:
            return ""
        return f"Held out, and in the training split too: {pluralize(count, 'task')}."
