from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, field_validator

from environments.common import jsondata
from environments.common.text import excerpt, quoted
from environments.tasks import Task
from rewards.graders.base import Between, GraderFamily
from rewards.graders.judges.base import JudgeGrader, Shown, UnreadableVerdict, verdict_items
from rewards.graders.judges.criteria import Criterion
from rewards.measurement import GraderError, Measurement, measured
from rewards.parsing.structured.verdicts import read_truth

_ON_QUESTIONS = " A criterion that is a question is met if its answer is yes."


class RubricGrader(JudgeGrader):
    """A model says which of your weighted criteria are met, why, and at which steps.

    The value is the weight of those that are met, as a share of all positive weights, and by
    default at least 0. Where every weight is negative, it starts from 1 and falls to 0 as they are
    met. Each tag gets a score in the same way, from the criteria that have it.
    """

    type = "rubric"
    family = GraderFamily.JUDGED
    reading_settings = ("between", "tag", "if_no_tag")

    criteria: list[Criterion] = Field(min_length=1, max_length=100)
    between: Between = Field(
        (0, 1), description="Lower the least value, so that faults can take the score below 0."
    )
    tag: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] = Field(
        "",
        title="Take the score of the tag",
        description="Empty: of all criteria. Parts that differ only in this share one request.",
    )
    if_no_tag: Literal["unscored", "zero"] = Field(
        "unscored",
        title="If no criterion has that tag",
        description="Choose zero where only some tasks have it.",
    )

    @field_validator("between")
    @classmethod
    def _only_goes_lower(cls, between: tuple[float, float]) -> tuple[float, float]:
        if between[0] > 0 or between[1] != 1:
            raise ValueError("should go from 0 or less to 1")
        return between

    def punishes_admission(self, weight: float) -> bool:
        counted = (each for each in self.criteria if not self.tag or self.tag in each.tags)
        looks_for_faults = bool(weight) and any(each.is_fault == (weight > 0) for each in counted)
        return looks_for_faults and self.sees_reply and self.sees_tool_calls

    def check(self, task: Task) -> None:
        is_missing = self.tag and not any(self.tag in each.tags for each in self.criteria)
        if is_missing and self.if_no_tag == "unscored":
            raise GraderError(f"No criterion has the tag {quoted(self.tag)}.")
        super().check(task)

    def brief(self, count: int) -> tuple[str, str]:
        listed = "\n".join(f"{n}. {each.text}" for n, each in enumerate(self.criteria, 1))
        more = _ON_QUESTIONS if any(each.met_if == "no" for each in self.criteria) else ""
        return (
            "You judge an agent's attempt at a task. For each criterion, say whether it is true of "
            "the attempt, even where it describes a fault. Give a short reason, and the numbers of "
            f"the steps that show it.{more}\n\nCriteria:\n{listed}",
            '"criteria": [{"number": <the criterion\'s>, "reason": "<text>", '
            '"steps": [<numbers>], "met": <true or false>}, <one for each criterion>]',
        )

    def read(self, verdict: dict[str, Any], attempts: Sequence[Shown]) -> list[Measurement]:
        seen = sorted({passage.step for passage in attempts[0] if passage.step})
        results = []
        found = verdict_items(verdict, "criteria", len(self.criteria))
        for criterion, entry in zip(self.criteria, found, strict=True):
            is_true = read_truth(entry.get("met"))
            if is_true is None:
                raise UnreadableVerdict('Each "met" should be true or false.')
            cited = entry["steps"] if isinstance(entry.get("steps"), list) else []
            steps = [step for step in seen if str(step) in map(str, cited)]
            reason = excerpt(jsondata.as_text(entry.get("reason")), 1000)
            given = {"text": criterion.text, "weight": criterion.weight, **criterion.plain()}
            met = is_true == (criterion.met_if == "yes")
            results.append({**given, "met": met, "reason": reason, "steps": steps})
        return [self._measurement(results)]

    def _measurement(self, results: list[dict[str, Any]]) -> Measurement:
        by_tag: dict[str, list[dict[str, Any]]] = {}
        for each in results:
            for tag in each.get("tags", ()):
                by_tag.setdefault(tag, []).append(each)
        if not self.tag:
            scores = {tag: self._score(tagged)[0] for tag, tagged in sorted(by_tag.items())}
            details = {"criteria": results, **({"tags": scores} if scores else {})}
            return replace(measured(*self._score(results)), details=details)
        if self.tag not in by_tag:
            return measured(0, f"No criterion has the tag {quoted(self.tag)}.")
        value, said = self._score(by_tag[self.tag])
        found = measured(value, f"{quoted(self.tag)}: {said}")
        return replace(found, details={"criteria": by_tag[self.tag]})

    def _score(self, results: list[dict[str, Any]]) -> tuple[float, str]:
        earned = sum(each["weight"] for each in results if each["met"])
        if best := sum(each["weight"] for each in results if each["weight"] > 0):
            return max(float(self.between[0]), earned / best), f"{earned:g} of {best:g} points."
        worst = sum(each["weight"] for each in results)
        return 1 - earned / worst, f"Faults worth {abs(earned):g} of {-worst:g} points."
