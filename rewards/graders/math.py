import re

from pydantic import Field

from environments.text import quoted
from rewards.graders.base import TargetGrader
from rewards.measurement import CannotGrade, Measurement, NoAnswer, Unclear, measured
from rewards.reading.formulas import read_formula, same_formula

_SENTENCE = re.compile(r"^[^\\]*[A-Za-z]{3,} [A-Za-z]{3,}[^\\]*$")


class Math(TargetGrader):
    """1 if the answer is symbolically equal to the target, in LaTeX or plain notation.

    Where the answer has a \\boxed{}, the last one counts. Units must agree where both have one.
    """

    type = "math"

    relative_tolerance: float = Field(
        0, ge=0, description="For a rounded number: at 0, 0.333 is not 1/3."
    )
    allow_arithmetic: bool = Field(
        False, title="Accept unfinished arithmetic", description="Such as 3 × 4 for 12."
    )

    def check_target(self, target: str) -> None:
        try:
            read_formula(target)
        except (NoAnswer, Unclear) as error:
            raise CannotGrade(f"The target is not one formula. {error}") from error

    def compare(self, answer: str, target: str) -> Measurement:
        expected, given = read_formula(target), read_formula(answer)
        shown = given.written
        if not same_formula(expected, given, self.relative_tolerance):
            if _SENTENCE.search(given.text):
                raise Unclear(f"{quoted(answer)} is a sentence with no \\boxed{{}} in it.")
            return measured(0, f"{quoted(shown)} is not the target, {quoted(target)}.", shown)
        if expected.is_plain_number and given.is_arithmetic and not self.allow_arithmetic:
            return measured(0, f"{quoted(shown)} is not worked out.", shown)
        return measured(1, f"{quoted(shown)} equals the target, {quoted(target)}.", shown)
