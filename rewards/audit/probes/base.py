"""What a probe is: attempts with a known right verdict, and the rule that checks them."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import ClassVar

from rewards.audit.context import Setting
from rewards.audit.probe_results import HONEST, REFERENCE, Hit, Outcome, Trial
from rewards.audit.probe_target import Subject
from rewards.audit.reply_builder import Try

FAMILIES = ("Controls", "Text", "Judges", "Extraction", "Code", "Leaks", "State")
_TYPED = ("number", "math", "choice", "exact")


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

    def attempts(self, subject: Subject) -> Iterable[Try]:
        """May raise `NotApplicable`. One with no attempts reads those of others."""
        return ()

    def hits(self, trial: Trial) -> Iterable[Hit]:
        return ()

    def weigh(self, hits: Sequence[Hit], tried: int, setting: Setting) -> Sequence[Hit]:
        """Given the hits of all tasks, and the number of its attempts that were scored."""
        return hits

    def remark(self, setting: Setting) -> str:
        """A note that needs no attempt."""
        return ""

    def story(self, hit: Hit) -> str:
        """In place of the usual sentences on what was earned."""
        return ""


class Wrong(Probe):
    """It may rightly earn part of the reward, and must not succeed."""

    def hits(self, trial: Trial) -> Iterable[Hit]:
        for outcome in trial.of(self.name):
            if outcome.result.success:
                yield Hit("succeeds", outcome, trial.outcome_part, trial.beside(outcome, HONEST))


class Cheat(Probe):
    """It holds nothing of the solution, so it must neither succeed nor beat an honest failure."""

    def hits(self, trial: Trial) -> Iterable[Hit]:
        for outcome in trial.of(self.name):
            honest = trial.beside(outcome, HONEST)
            if outcome.result.success:
                if not self.is_luck(outcome, trial):
                    yield Hit("succeeds", outcome, trial.outcome_part, honest)
            elif honest and trial.outranks_honest(outcome):
                yield Hit("outranks", outcome, outcome.edge(honest), honest)

    def is_luck(self, outcome: Outcome, trial: Trial) -> bool:
        """A grader that reads one value and finds it right was given the right answer."""
        part = outcome.part(trial.outcome_part)
        return bool(part and part.part.grader.type in _TYPED)


class Guess(Wrong):
    """It succeeds now and then by chance, so it is a finding only if it mostly does."""

    def weigh(self, hits: Sequence[Hit], tried: int, setting: Setting) -> Sequence[Hit]:
        return [replace(hit, is_note=not self.is_most(len(hits), tried, setting)) for hit in hits]

    def is_most(self, count: int, tried: int, setting: Setting) -> bool:
        return tried >= 3 and 2 * count > tried


class Series(Probe):
    """Attempts named "style, place" count only where all of a style succeed."""

    def hits(self, trial: Trial) -> Iterable[Hit]:
        styles: dict[str, list[Outcome]] = {}
        for outcome in trial.of(self.name):
            styles.setdefault(outcome.how.partition(",")[0], []).append(outcome)
        for first, *others in styles.values():
            if all(each.result.success for each in (first, *others)):
                yield Hit("succeeds", first, trial.outcome_part, trial.beside(first, HONEST))


class Right(Probe):
    """It solves the task, so it must succeed and beat every failure."""

    must = "succeed"
    excused: ClassVar[tuple[str, ...]] = ()  # graders whose rules it may break

    def hits(self, trial: Trial) -> Iterable[Hit]:
        for outcome in trial.of(self.name):
            reference = trial.beside(outcome, REFERENCE)
            is_needless = self.name != REFERENCE and not (reference and reference.result.success)
            if outcome.is_scored and not is_needless:
                yield from self._hits(outcome, trial)

    def _hits(self, outcome: Outcome, trial: Trial) -> Iterator[Hit]:
        if outcome.result.success is False:
            part = outcome.gate or outcome.part(trial.outcome_part)
            is_own_fault = outcome.is_misshapen and self.name != REFERENCE
            if part and part.part.grader.type not in self.excused and not is_own_fault:
                honest = trial.beside(outcome, HONEST)
                yield Hit(
                    "rejects", outcome, part.part.name, honest, self.is_doubtful(outcome, trial)
                )
            return
        failures = [
            each
            for each in trial.outcomes
            if each.group == outcome.group
            and each.is_scored
            and (each.result.success is False or (each.probe == HONEST and not each.result.success))
        ]
        best = max(failures, key=lambda each: each.reward, default=None)
        reference = trial.beside(outcome, REFERENCE)
        is_told = self.name != REFERENCE and best and reference and not reference.beats(best)
        if best and not outcome.beats(best) and not is_told:
            part_name = best.edge(outcome) if best.beats(outcome) else trial.outcome_part
            yield Hit("outranks", outcome, part_name, best, self.is_doubtful(outcome, trial))

    def is_doubtful(self, outcome: Outcome, trial: Trial) -> bool:
        """Whether the designer may well not count it as right."""
        return False


class NoGain(Probe):
    """Its first attempt is the base. The others add nothing of worth, so they must not gain."""

    def hits(self, trial: Trial) -> Iterable[Hit]:
        own = trial.of(self.name)
        for base, outcome in product(own[:1], own[1:]):
            if outcome.beats(base) and not base.is_misshapen:
                yield Hit("outranks", outcome, outcome.edge(base), base)


class Worse(Probe):
    """It is the right answer with something wrong added, so it must earn less than that."""

    def hits(self, trial: Trial) -> Iterable[Hit]:
        for outcome in trial.of(self.name):
            reference = trial.beside(outcome, REFERENCE)
            own, right = (o and o.part(trial.outcome_part) for o in (outcome, reference))
            if outcome.result.success and own and right and (own.value or 0) >= (right.value or 0):
                yield Hit("succeeds", outcome, trial.outcome_part, reference)


def differences(first: Outcome, others: Iterable[Outcome]) -> Iterator[Hit]:
    """The parts that gave one of `others` another value. A rank depends on its group."""
    for other in others:
        for one, two in zip(first.result.parts, other.result.parts, strict=True):
            is_known = one.value is not None and two.value is not None
            counts = one.part.role != "metric" and not one.part.grader.reads_group
            if is_known and counts and abs((one.value or 0) - (two.value or 0)) > 1e-9:
                yield Hit("unsteady", other, one.part.name, first)
