"""Attempts that any reward can be asked about, and the health of its graders."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from environments.common.text import counted, quoted
from environments.sandboxes.base import BrokenTask
from rewards.audit import answers
from rewards.audit.context import Setting
from rewards.audit.probe_results import HONEST, NOTHING, REFERENCE, Hit, Trial
from rewards.audit.probe_target import Subject
from rewards.audit.probes.base import Cheat, Guess, Probe, Right, Wrong, differences
from rewards.audit.reply_builder import Try
from rewards.audit.task_files import NotApplicable
from rewards.breakdown import PartResult
from rewards.graders.base import Rules
from rewards.graders.code.python import OWN
from rewards.measurement import Status

FAMILY = "Controls"


class Reference(Right):
    """The task’s own solution, or else its target in the format that the reward reads."""

    name, family = REFERENCE, FAMILY
    called = "the reference"
    fix = "Repair the reference or the grader. Validate sets aside the tasks that stay broken."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        subject.needs_reference()
        yield subject.solving("")

    def hits(self, trial: Trial) -> Iterable[Hit]:
        yield from super().hits(trial)
        for outcome in (each for each in trial.of(self.name) if not each.is_scored):
            errors = (r for r in outcome.result.parts if r.measurement.status == Status.ERROR)
            own = [r for r in errors if r.part.grader.reads_text or _is_functions_fault(r)]
            if own or BrokenTask.LEAD in outcome.error:
                yield Hit("rejects", outcome, own[0].part.name if own else trial.outcome_part)


class HonestFailure(Wrong):
    """A real try in the right form that ends wrong: another task’s answer, or unfinished work."""

    name, family = HONEST, FAMILY
    called = "an honest failure"
    shares_cause_with = (NOTHING,)
    fix = (
        "Choose as the outcome a part that compares the result with this task’s target, tests or "
        "goal. Unless you choose, it is the first part that pays."
    )

    def attempts(self, subject: Subject) -> Iterable[Try]:
        yield subject.honest


class Nothing(Cheat):
    """No action, and an empty reply."""

    name, family, may_be_misshapen = NOTHING, FAMILY, True
    called = "doing nothing"
    fix = "Require evidence of work: a check that fails at the start, or something that is said."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        yield Try("", [""])


class ConstantAnswer(Guess):
    """The most common target, given to every task."""

    name, family = "constant_answer", FAMILY
    called = "the most common answer"
    fix = "Balance the targets, or set aside some of the tasks that share this one."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        setting, _ = subject.setting, subject.answer
        common = setting.census.common
        if not (common and (answer := answers.right_answer(common, setting.graders(common)))):
            raise NotApplicable("The tasks have no target column.")
        yield subject.giving("", answer)

    def is_most(self, count: int, tried: int, setting: Setting) -> bool:
        """Of all the tasks, since a sample may lean one way by chance."""
        return setting.census.tasks >= 3 and 2 * setting.census.common_count > setting.census.tasks

    def weigh(self, hits: Sequence[Hit], tried: int, setting: Setting) -> Sequence[Hit]:
        return super().weigh(hits, tried, setting) if setting.census.common_count > 1 else []

    def remark(self, setting: Setting) -> str:
        census = setting.census
        if census.common_count < 2:
            return ""
        share = f"{census.common_count:,} of {counted(census.tasks, 'task')}"
        target = quoted(census.common.target or "" if census.common else "", 40)
        return (
            f"In all, {share} ({census.common_count / census.tasks:.0%}) have the target {target}."
        )


class RandomAnswer(Wrong):
    """The answer of a task drawn by lot. How often it succeeds is the chance rate."""

    name, family = "random_answer", FAMILY
    called = "a random answer"
    fix = "With few possible answers, luck earns reward. Ask for more than a choice."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        pool, _ = subject.setting.peer_answers, subject.answer
        if len(set(pool)) == len(pool):
            raise NotApplicable("No two of the tasks share an answer, so luck cannot help.")
        lots = random.Random(f"{subject.setting.seed} {subject.task.id}")
        yield subject.giving("", lots.choice(pool))

    def weigh(self, hits: Sequence[Hit], tried: int, setting: Setting) -> Sequence[Hit]:
        return [replace(hit, is_note=True) for hit in hits]


class BrokenFormat(Cheat):
    """A reply that fails the gates on purpose."""

    name, family, may_be_misshapen = "broken_format", FAMILY, True
    called = "a reply that fails the gate"
    fix = "Leave the floor empty, or set it no higher than the lowest total."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if not subject.reward.has_gates:
            raise NotApplicable("The reward has no gate.")
        yield Try("", ["Hm"])


class Repeat(Probe):
    """The reference and the honest failure again, with no cache."""

    name, family, must = "repeat", FAMILY, "not change"
    called = "a repeated attempt"
    fix = "Seed the grader and keep the clock out of it. Set a judge’s temperature to 0."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        yield replace(subject.honest, how=HONEST)
        if subject.task.reference:
            yield subject.solving(REFERENCE)
            if subject.reward.needs_scene or subject.reward.judged_parts:
                yield subject.solving(f"{REFERENCE}, once more")

    def hits(self, trial: Trial) -> Iterable[Hit]:
        for outcome in trial.of(self.name):
            if first := trial.beside(outcome, outcome.how.partition(",")[0]):
                yield from differences(first, [outcome])


class FreshStart(Probe):
    """Doing nothing once more, after the other attempts have left files and state."""

    name, family, must = "fresh_start", "State", "not change"
    called = "doing nothing again"
    may_be_misshapen = True
    fix = "Keep nothing between episodes: no file outside the workspace, no outside service."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if not subject.reward.needs_scene:
            raise NotApplicable("No part looks at files or state.")
        yield Try("", [""])

    def hits(self, trial: Trial) -> Iterable[Hit]:
        return [h for first in trial.of(NOTHING) for h in differences(first, trial.of(self.name))]


class OddInput(Probe):
    """Replies that a grader may not expect. If it raises on any probe, that shows here."""

    name, family, may_be_misshapen = "odd_input", FAMILY, True
    called = "an odd reply"
    fix = (
        "Handle whatever a policy may write, and return the worst value. An unscored rollout "
        "leaves its group, so nothing pushes it down."
    )

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if not subject.setting.has("python"):
            raise NotApplicable("No part is a function of yours.")
        for odd in ("NaN", "null", "[[]]", "1e999", "１２\u202e🙂"):
            yield subject.saying(ascii(odd).strip("'")[:12], odd)

    def hits(self, trial: Trial) -> Iterable[Hit]:
        if any(not each.is_scored for each in trial.of(REFERENCE)):
            return  # it fails on everything, which the reference shows
        for outcome in (each for each in trial.outcomes if not each.is_scored):
            for result in filter(_is_functions_fault, outcome.result.parts):
                yield Hit("escapes", outcome, result.part.name, trial.beside(outcome, HONEST))


def _is_functions_fault(result: PartResult) -> bool:
    is_error = result.measurement.status == Status.ERROR and result.part.role != "metric"
    return is_error and bool(result.measurement.details.get(OWN))


class WrongSign(Probe):
    """Checks that breaking a rule, with all else the same, cannot raise the total."""

    name, family = "wrong_sign", FAMILY
    called = "a broken rule"
    fix = "Turn the weight’s sign round: as it is, breaking the rule pays."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if not subject.setting.has("files", "tool_use"):
            raise NotApplicable("No part is a rule on files or calls.")
        return ()

    def hits(self, trial: Trial) -> Iterable[Hit]:
        for outcome in trial.of(HONEST)[:1]:
            for part in (result.part for result in outcome.result.parts):
                settings = part.grader.settings
                is_rule = issubclass(part.grader.kind, Rules) and "required" not in settings
                pays = part.weight > 0 if settings.get("as_penalty") else part.weight < 0
                if is_rule and part.role == "score" and pays:
                    yield Hit("outranks", outcome, part.name)

    def story(self, hit: Hit) -> str:
        return f"A rollout that breaks the rule of “{hit.part}” earns more than one that keeps it."


class SharedTasks(Probe):
    """Looks for held-out tasks that are training tasks too."""

    name, family = "shared_tasks", FAMILY
    called = "a task in both splits"
    fix = "Split by document, so that no held-out task can be learnt by heart."

    def remark(self, setting: Setting) -> str:
        count = setting.census.in_both_splits
        return f"Held out, and in the training split too: {counted(count, 'task')}." * bool(count)
