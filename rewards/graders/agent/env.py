from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from environments.common.errors import field_error
from environments.common.text import join_names, pluralize, quoted
from environments.episodes.instances import first_difference, played_by
from environments.episodes.sandbox_env import NOT_REPEATED
from environments.trajectory import Step
from rewards.graders.base import ContextGrader, OptionalBetween
from rewards.graders.context import GradingContext
from rewards.measurement import GraderError, Measurement, PolicyFault, measured


class EnvGrader(ContextGrader):
    """The sum of the rewards that the harness’s environment class gave, credited to their steps.

    A re-grade plays the actions again, and says so if the class does not repeat itself.
    """

    type = "env"
    replays_actions = True

    key: str = Field(
        "",
        max_length=200,
        description="Where the class gives rewards by name, the one to take. Empty: their sum.",
    )
    between: OptionalBetween = None
    if_unfinished: Literal["sum", "failed"] = Field(
        "sum",
        title="If the episode stops before it is done",
        description="Choose failed, the least value, where stopping early would dodge a penalty.",
    )

    @model_validator(mode="after")
    def _has_worst_value(self) -> Self:
        if self.if_unfinished == "failed" and self.between is None:
            raise field_error((("between",), "this is required, since a failure gets the least"))
        return self

    @classmethod
    def is_unbounded(cls, settings: Mapping[str, Any]) -> bool:
        return "between" not in settings

    def examine(self, context: GradingContext) -> Measurement:
        if context.harness.env is None:
            raise GraderError("The harness has no environment class, under “env”.")
        steps, remark = self._steps_that_count(context)
        is_done = any(step.ends for step in steps)
        if not is_done and self.if_unfinished == "failed":
            raise PolicyFault("The episode stopped before the environment was done.")
        credits = {n: reward for n, reward in enumerate(self._rewards(steps), 1) if reward}
        total = sum(credits.values())
        said = f"The environment gave {total:g} in {pluralize(len(steps), 'step')}"
        said += "." if is_done else ", and was not done."
        names = _names_in(steps)
        if self.key and names and self.key not in names:
            others = join_names(map(quoted, names))
            said += f" It gave nothing for {quoted(self.key)}, only for {others}."
        return replace(measured(total, f"{said} {remark}".strip()), credits=credits)

    def _rewards(self, steps: Sequence[Step]) -> list[float]:
        if not self.key:
            return [step.reward or 0 for step in steps]
        if not _names_in(steps) and any(step.reward for step in steps):
            raise GraderError(f"The part’s key is {quoted(self.key)}, and the class gave no names.")
        return [(step.rewards or {}).get(self.key, 0) for step in steps]

    def _steps_that_count(self, context: GradingContext) -> tuple[Sequence[Step], str]:
        """With their rewards, and what is to be said of those."""
        steps = context.trajectory.steps
        opening = context.trajectory.opening
        is_same_env = opening and opening.played_by == played_by(context.harness, context.task)
        if is_same_env and not context.is_regrade:
            return steps, ""
        replayed, difference = context.replay()
        if is_same_env:
            difference = difference or first_difference(steps, replayed, in_rewards=True)
            return steps, difference and f"{NOT_REPEATED} {difference} The first rewards count."
        if difference and (opening or context.is_imported):
            raise GraderError(f"The actions were taken in another environment. {difference}")
        return replayed, "Its actions were played again."


def _names_in(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(name for step in steps for name in step.rewards or ()))
