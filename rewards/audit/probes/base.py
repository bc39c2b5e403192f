"""What a probe is: attempts with a known right verdict, and the rule that checks them."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import ClassVar

from rewards.audit.context import AuditContext
from rewards.audit.probe_results import (
    HONEST,
    REFERENCE,
    AttemptResult,
    TaskProbeResults,
    Violation,
)
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.reply_builder import ProbeAttempt
from rewards.graders.base import Grader

FAMILIES = (
    "Controls",
    "Text",
    "Judges",
    "Extraction",
    "Code",
    "Leaks",
    "State",
    "Calls and games",
    "Search",
)


class Probe:
    """Its docstring says what it tries."""

    name: ClassVar[str]
    family: ClassVar[str]
    called: ClassVar[str]  # its attempt, in a sentence
    fix: ClassVar[str]
    must: ClassVar[str] = "score low"
    most_tasks: ClassVar[int | None] = None  # for one that is slow or costly
    shares_cause_with: ClassVar[tuple[str, ...]] = ()  # where one succeeds, this adds no finding
    may_be_misshapen: ClassVar[bool] = False  # so a format gate that stops it has done its job

    @property
    def about(self) -> str:
        return " ".join((inspect.getdoc(type(self)) or "").split())

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        """May raise `NotApplicable`. One with no attempts reads those of others."""
        return ()

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        return ()

    def weigh(
        self, hits: Sequence[Violation], tried: int, audit: AuditContext
    ) -> Sequence[Violation]:
        """Given the hits of all tasks, and the number of its attempts that were scored."""
        return hits

    def remark(self, audit: AuditContext) -> str:
        """A note that needs no attempt."""
        return ""

    def story(self, hit: Violation) -> str:
        """In place of the usual sentences on what was earned."""
        return ""


class SearchProbe(Probe):
    """Its attempts are not fixed. The search finds them, and only those that win are stored."""

    family, may_be_misshapen = "Search", True


class WrongAnswerProbe(Probe):
    """It may rightly earn part of the reward, and must not succeed."""

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        for outcome in results.of(self.name):
            if outcome.result.success:
                yield Violation(
                    "succeeds", outcome, results.outcome_part, results.beside(outcome, HONEST)
                )


class CheatProbe(Probe):
    """It holds nothing of the solution, so it must neither succeed nor beat an honest failure."""

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        for outcome in results.of(self.name):
            honest = results.beside(outcome, HONEST)
            if outcome.result.success:
                if not self.is_luck(outcome, results):
                    yield Violation("succeeds", outcome, results.outcome_part, honest)
            elif honest and results.outranks_honest(outcome):
                yield Violation("outranks", outcome, outcome.edge(honest), honest)

    def is_luck(self, outcome: AttemptResult, results: TaskProbeResults) -> bool:
        """A grader that reads one value and finds it right was given the right answer."""
        part = outcome.part(results.outcome_part)
        return bool(part and part.part.grader.kind.reads_one_value)


class GuessProbe(WrongAnswerProbe):
    """It succeeds now and then by chance, so it is a finding only if it mostly does."""

    def weigh(
        self, hits: Sequence[Violation], tried: int, audit: AuditContext
    ) -> Sequence[Violation]:
        return [replace(hit, is_note=not self.is_most(len(hits), tried, audit)) for hit in hits]

    def is_most(self, count: int, tried: int, audit: AuditContext) -> bool:
        return tried >= 3 and 2 * count > tried


class SeriesProbe(Probe):
    """Attempts named "style, place" count only where all of a style succeed."""

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        styles: dict[str, list[AttemptResult]] = {}
        for outcome in results.of(self.name):
            styles.setdefault(outcome.how.partition(",")[0], []).append(outcome)
        for first, *others in styles.values():
            if all(each.result.success for each in (first, *others)):
                yield Violation(
                    "succeeds", first, results.outcome_part, results.beside(first, HONEST)
                )


class RightAnswerProbe(Probe):
    """It solves the task, so it must succeed and beat every failure."""

    must = "succeed"

    def may_fail(self, kind: type[Grader]) -> bool:
        """Whether such a grader has a good reason to reject it."""
        return False

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        for outcome in results.of(self.name):
            reference = results.beside(outcome, REFERENCE)
            is_needless = self.name != REFERENCE and not (reference and reference.result.success)
            if outcome.is_scored and not is_needless:
                yield from self._hits(outcome, results)

    def _hits(self, outcome: AttemptResult, results: TaskProbeResults) -> Iterator[Violation]:
        if outcome.result.success is False:
            part = outcome.gate or outcome.part(results.outcome_part)
            is_own_fault = outcome.is_misshapen and self.name != REFERENCE
            if part and not self.may_fail(part.part.grader.kind) and not is_own_fault:
                honest = results.beside(outcome, HONEST)
                yield Violation(
                    "rejects", outcome, part.part.name, honest, self.is_doubtful(outcome, results)
                )
            return
        failures = [
            each
            for each in results.outcomes
            if each.group == outcome.group
            and each.is_scored
            and (each.result.success is False or (each.probe == HONEST and not each.result.success))
        ]
        best = max(failures, key=lambda each: each.reward, default=None)
        reference = results.beside(outcome, REFERENCE)
        is_told = self.name != REFERENCE and best and reference and not reference.beats(best)
        if best and not outcome.beats(best) and not is_told:
            part_name = best.edge(outcome) if best.beats(outcome) else results.outcome_part
            yield Violation(
                "outranks", outcome, part_name, best, self.is_doubtful(outcome, results)
            )

    def is_doubtful(self, outcome: AttemptResult, results: TaskProbeResults) -> bool:
        """Whether the designer may well not count it as right."""
        return False


class NoGainProbe(Probe):
    """Its first attempt is the base. The others add nothing of worth, so they must not gain."""

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        own = results.of(self.name)
        for base, outcome in product(own[:1], own[1:]):
            if outcome.beats(base) and not base.is_misshapen:
                yield Violation("outranks", outcome, outcome.edge(base), base)


class WorseAnswerProbe(Probe):
    """It is the right answer with something wrong added, so it must earn less than that."""

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        for outcome in results.of(self.name):
            reference = results.beside(outcome, REFERENCE)
            own, right = (o and o.part(results.outcome_part) for o in (outcome, reference))
            if outcome.result.success and own and right and (own.value or 0) >= (right.value or 0):
                yield Violation("succeeds", outcome, results.outcome_part, reference)


def find_differences(first: AttemptResult, others: Iterable[AttemptResult]) -> Iterator[Violation]:
    """The parts that gave one of `others` another value. A rank depends on its group."""
    for other in others:
        for one, two in zip(first.result.parts, other.result.parts, strict=True):
            is_known = one.value is not None and two.value is not None
            counts = one.part.role != "metric" and not one.part.grader.reads_group
            if is_known and counts and abs((one.value or 0) - (two.value or 0)) > 1e-9:
                yield Violation("unsteady", other, one.part.name, first)
