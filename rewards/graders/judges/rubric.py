from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, model_validator

from environments.common import jsondata
from environments.common.config import Config
from environments.common.errors import field_error
from environments.common.text import excerpt
from rewards.graders.base import GraderFamily
from rewards.graders.judges.base import JudgeGrader, Shown, UnreadableVerdict, verdict_items
from rewards.measurement import Measurement, measured
from rewards.parsing.structured.verdicts import read_truth


class Criterion(Config):
    text: str = Field(min_length=1, title="Criterion")
    weight: float = Field(1, ge=-1e6, le=1e6, description="Negative for a fault.")
    label: str = Field(
        "",
        max_length=80,
        description="The label that reviewers give where it goes against the attempt.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        return {"text": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _counts(self) -> Self:
        if not self.weight:
            raise field_error((("weight",), "should be above or below 0"))
        return self


class RubricGrader(JudgeGrader):
    """A model says which of your weighted criteria are met, why, and at which steps.

    The value is the weight of those that are met, as a share of all positive weights, and at least
    0. Where every weight is negative, it starts from 1 and falls to 0 as they are met.
    """

    type = "rubric"
    family = GraderFamily.JUDGED

    criteria: list[Criterion] = Field(min_length=1, max_length=100)

    def punishes_admission(self, weight: float) -> bool:
        looks_for_faults = any(criterion.weight * weight < 0 for criterion in self.criteria)
        return looks_for_faults and self.sees_reply and self.sees_tool_calls

    def brief(self, count: int) -> tuple[str, str]:
        listed = "\n".join(f"{n}. {each.text}" for n, each in enumerate(self.criteria, 1))
        return (
            "You judge an agent's attempt at a task. For each criterion, say whether it is true of "
            "the attempt, even where it describes a fault. Give a short reason, and the numbers of "
            f"the steps that show it.\n\nCriteria:\n{listed}",
            '"criteria": [{"number": <the criterion\'s>, "reason": "<text>", '
            '"steps": [<numbers>], "met": <true or false>}, <one for each criterion>]',
        )

    def read(self, verdict: dict[str, Any], attempts: Sequence[Shown]) -> list[Measurement]:
        seen = sorted({passage.step for passage in attempts[0] if passage.step})
        results = []
        found = verdict_items(verdict, "criteria", len(self.criteria))
        for criterion, entry in zip(self.criteria, found, strict=True):
            met = read_truth(entry.get("met"))
            if met is None:
                raise UnreadableVerdict('Each "met" should be true or false.')
            cited = entry["steps"] if isinstance(entry.get("steps"), list) else []
            steps = [step for step in seen if str(step) in map(str, cited)]
            reason = excerpt(jsondata.as_text(entry.get("reason")), 1000)
            given = criterion.model_dump(exclude=set() if criterion.label else {"label"})
            results.append({**given, "met": met, "reason": reason, "steps": steps})
        earned = sum(each["weight"] for each in results if each["met"])
        if best := sum(each.weight for each in self.criteria if each.weight > 0):
            value, said = max(0.0, earned / best), f"{earned:g} of {best:g} points."
        else:
            worst = sum(each.weight for each in self.criteria)
            value, said = 1 - earned / worst, f"Faults worth {abs(earned):g} of {-worst:g} points."
        return [replace(measured(value, said), details={"criteria": results})]
