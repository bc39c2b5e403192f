import re
from fractions import Fraction
from functools import lru_cache

from pydantic import Field

from environments.common.text import excerpt, quoted
from environments.tasks import Task
from rewards.graders.base import TargetGrader
from rewards.measurement import GraderError, Measurement, PolicyFault, UnclearAnswer, measured
from rewards.parsing import numbers
from rewards.parsing.targets import accepted_answers, with_implied_percent, with_implied_scale
from rewards.parsing.units import units_clash

_ACCOUNTING = re.compile(r"[$€£]? ?(?:\([$€£]?[\d.,]+\)|[\d.,]+-)")


class NumberGrader(TargetGrader):
    """1 if the answer states one number, and it equals the target.

    Thousands separators, currency signs, bold, fractions, e-notation and words such as "million"
    or 万 are read, and so is a word up to "ninety-nine" if it is the whole answer. Several
    different numbers, a denial ("not 42") or a different unit are wrong.
    25% is right for 0.25 and for 25, but 0.25% for 0.25 only if the prompt asks for percent.
    """

    type = "number"
    code_version = 3
    reads_numbers = True
    reads_one_value = True

    tolerance: float = Field(0, ge=0, description="How far off the answer may be.")
    relative_tolerance: float = Field(0, ge=0, description="The same, as a share of the target.")

    def check_target(self, target: str) -> None:
        _target(target)

    def accepted(self, task: Task) -> list[str]:
        return accepted_answers(self.target(task), of_numbers=True)

    def compare_for(self, task: Task, answer: str, target: str) -> Measurement:
        target = with_implied_scale(target, task.question, answer)
        return self.compare(answer, with_implied_percent(target, task.question))

    def compare(self, answer: str, target: str) -> Measurement:
        expected, given = _target(target), numbers.read_number(answer)
        shown, wanted = excerpt(given.shown), excerpt(expected.shown)
        if units_clash(expected.unit, given.unit):
            return measured(0, f"The answer is in {given.unit}, the target in {expected.unit}.")
        gap = numbers.distance(expected, given)
        if gap == 0:
            return measured(1, f"{shown} equals the target.", given.text)
        if (self.tolerance or self.relative_tolerance) and gap <= self._allowed(expected):
            return measured(1, f"{shown} is close enough to the target, {wanted}.", given.text)
        return measured(0, f"{shown} is not the target, {wanted}.", given.text)

    def _allowed(self, expected: numbers.Number) -> Fraction:
        share = Fraction(str(self.relative_tolerance))
        return max(Fraction(str(self.tolerance)), share * abs(expected.value))


@lru_cache(maxsize=4096)
def _target(target: str) -> numbers.Number:
    if _ACCOUNTING.fullmatch(target):
        raise GraderError(f"The target {quoted(target)} may be negative. If so, start it with -.")
    try:
        return numbers.read_number(target)
    except (PolicyFault, UnclearAnswer) as error:
        raise GraderError(f"The target is not one number. {error}") from error
