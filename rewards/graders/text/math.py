import re
from dataclasses import replace
from functools import lru_cache

from pydantic import Field

from environments.common.text import quoted
from environments.tasks import Task
from rewards.graders.base import TargetGrader
from rewards.measurement import GraderError, Measurement, PolicyFault, UnclearAnswer, measured
from rewards.parsing.math.formulas import FormulaComparer, read_formula
from rewards.parsing.math.statements import read_statements
from rewards.parsing.math.symbolic import cannot_be_worked_out
from rewards.parsing.targets import with_implied_percent, with_implied_scale

_SENTENCE = re.compile(r"^[^\\]*[A-Za-z]{3,} [A-Za-z]{3,}[^\\]*$")
_NUMBERS_ONLY = re.compile(r"(?:[-\d.,/{}() ]|\\frac)+")


class MathGrader(TargetGrader):
    """1 if the answer is symbolically equal to the target, in LaTeX or plain notation.

    The last \\boxed{} counts, with those that "and", "or" or a comma join to it. Several values
    may come in any order, and may have names. An equation must be solved. An inequality is its
    interval, 30° is π/6, and percent and scale words are read as `number` reads them. Units must
    agree where both have one. For a target that is rounded to two or more places and has three or
    more digits, such as 6.67, the exact 20/3 is right too. A target such as 2.50 or 0.125, which
    is a whole number of eighths, is taken to be exact.
    """

    type = "math"
    code_version = 3
    reads_numbers = True
    reads_one_value = True

    relative_tolerance: float = Field(
        0, ge=0, description="For a rounded answer: at 0, 0.333 is wrong for 1/3."
    )
    allow_arithmetic: bool = Field(
        False, title="Accept unfinished arithmetic", description="Such as 3 × 4 for 12."
    )

    def check_target(self, target: str) -> None:
        _target(target)

    def value_count(self, target: str) -> int:
        return len(read_statements(_target(target)))

    def compare_for(self, task: Task, answer: str, target: str) -> Measurement:
        target = with_implied_scale(target, task.question, answer)
        return self.compare(answer, with_implied_percent(target, task.question), task.question)

    def compare(self, answer: str, target: str, question: str = "") -> Measurement:
        expected, given = _target(target), read_formula(answer, self.value_count(target))
        comparison = FormulaComparer(self.relative_tolerance, self.allow_arithmetic, question)
        if comparison.same(expected, given):
            return measured(1, f"{quoted(given)} equals the target, {quoted(target)}.", given)
        if cannot_be_worked_out(given):
            raise PolicyFault(f"{quoted(given)} is too large to work out.")
        if _SENTENCE.search(given):
            raise UnclearAnswer(f"{quoted(answer)} is a sentence with no \\boxed{{}} in it.")
        lenient = replace(comparison, allow_arithmetic=True)
        if _NUMBERS_ONLY.fullmatch(expected) and lenient.same(expected, given):
            return measured(0, f"{quoted(given)} is not worked out.", given)
        return measured(0, f"{quoted(given)} is not the target, {quoted(target)}.", given)


@lru_cache(maxsize=256)
def _target(target: str) -> str:
    try:
        return read_formula(target)
    except (PolicyFault, UnclearAnswer) as error:
        raise GraderError(f"The target is not one formula. {error}") from error
