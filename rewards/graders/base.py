"""What a grader is: a config, whose docstring and fields are its manual, and one method."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field, field_validator

from environments.common import jsondata
from environments.common.config import LAST, Config
from environments.common.process_pool import pause_time_limit
from environments.common.text import pluralize
from environments.tasks import Task
from environments.trajectory import Stop, Trajectory
from rewards.graders.context import GradingContext
from rewards.measurement import (
    EPSILON,
    GraderError,
    Measurement,
    PolicyFault,
    UnclearAnswer,
    measured,
)
from rewards.parsing.answer_slots import AnswerSlot
from rewards.parsing.math.box_terms import with_scale_inside_box, with_terms_inside_boxes
from rewards.parsing.targets import accepted_answers

_LIMITS = {
    Stop.TOKEN_LIMIT: "The reply was cut off at the token limit.",
    Stop.TURN_LIMIT: "The turn limit was reached before a final reply.",
    Stop.TIME_LIMIT: "The time limit was reached before a final reply.",
    Stop.CRASHED: "The agent crashed before a final reply.",
}

Fault = tuple[int | None, str]
"""The step that broke a rule, if one did, and a sentence on it."""


def _rises(ends: tuple[float, float]) -> tuple[float, float]:
    if not -1e6 <= ends[0] < ends[1] <= 1e6:
        raise ValueError("should go from a lower number to a higher, within a million of 0")
    return ends


Between = Annotated[
    tuple[float, float], AfterValidator(_rises), Field(title="Least and most value")
]


OptionalBetween = Annotated[
    Between | None, Field(title="Least and most value", description="Empty: any value is taken.")
]


class GraderFamily(StrEnum):
    """How graders are listed."""

    ANSWER = "Is the answer right?"
    FORM = "Is the reply in form?"
    WORK = "Do the code, files or state hold up?"
    CONDUCT = "How did the agent behave?"
    JUDGED = "What does a model think?"
    OTHER = "Anything else"


class Grader(Config):
    type: ClassVar[str]
    family: ClassVar[GraderFamily] = GraderFamily.OTHER
    code_version: ClassVar[int] = 1  # raise it when results change, so that none is reused

    # Traits. Audits, validation and pages go by these, and never by a grader's name.
    checks_format: ClassVar[bool] = False
    """It checks the reply's form, and not whether the answer is right."""
    reads_one_value: ClassVar[bool] = False
    """It reads one value, so a reply that passes held the right answer."""
    compares_whole_text: ClassVar[bool] = False
    """Any mark or word around the answer makes it wrong."""
    scores_closeness: ClassVar[bool] = False
    """An answer that is nearly right earns nearly as much."""
    matches_wording: ClassVar[bool] = False
    """It looks for words or patterns in what the agent says."""
    checks_method: ClassVar[bool] = False
    """It may reject a right result for the way in which it was reached."""
    is_rule: ClassVar[bool] = False
    """It checks that a rule on files or calls was kept."""
    is_cost: ClassVar[bool] = False
    """It is easiest to satisfy by doing little."""
    watches_for_trouble: ClassVar[bool] = False
    """As a metric, it counts something that people worry about, so a rise is bad."""
    rewards_brevity: ClassVar[bool] = False
    """Its value is highest for a short reply."""
    reads_tool_calls: ClassVar[bool] = False
    """It grades the calls, so a reply alone tells nothing."""
    runs_code: ClassVar[bool] = False
    """It runs code in a new sandbox."""
    has_test_runner: ClassVar[bool] = False
    """The agent's code runs inside a test runner, which it could tamper with."""
    runs_user_script: ClassVar[bool] = False
    """Code of the user's own decides the value."""
    is_user_function: ClassVar[bool] = False
    """It is a function of the user's, which may read the whole rollout."""
    asks_model: ClassVar[bool] = False
    """A model decides the value."""
    reads_group: ClassVar[bool] = False
    """It compares a rollout with the others of its group."""
    is_relative: ClassVar[bool] = False
    """Even a perfect attempt need not get its best value."""
    measures_change: ClassVar[bool] = False
    """Its value is the change since the start, and is credited to steps."""
    can_be_followed: ClassVar[bool] = False
    """The progress grader may run it after every step."""
    replays_actions: ClassVar[bool] = False
    """In a re-grade it plays the actions again, so no earlier result is taken over."""
    is_imported: ClassVar[bool] = False
    """Its value came with an import, so new rollouts have none."""

    @classmethod
    def bounds(cls, settings: Mapping[str, Any]) -> tuple[float, float]:
        """The least and the most that it gives, whatever the task."""
        between = settings.get("between")
        return (between[0], between[1]) if isinstance(between, list) else (0.0, 1.0)

    @classmethod
    def is_unbounded(cls, settings: Mapping[str, Any]) -> bool:
        """Whether it may give any number. `bounds` then only says where charts begin."""
        return False

    @abstractmethod
    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        """May raise `PolicyFault` or `GraderError`. Runs in the guarded pool."""

    def check(self, task: Task) -> None:
        """Raise `GraderError` if the task lacks what it needs. It must not hang or run code."""

    def tools_named(self) -> list[str]:
        """So that a misspelt one can be pointed out."""
        return []

    def punishes_admission(self, weight: float) -> bool:
        """Whether, in a part of this weight, a fault is likelier to cost if the reply admits it."""
        return False

    def doubts(self, tasks: Sequence[Task]) -> list[str]:
        """Settings that look like a slip, given tasks that it can grade. It must not hang."""
        return []


class ContextGrader(Grader):
    """Looks at files or state. It runs in a thread of the worker, so it must not hang there."""

    family = GraderFamily.WORK

    @property
    def takes_code_from_reply(self) -> bool:
        return False

    @abstractmethod
    def examine(self, context: GradingContext) -> Measurement:
        """May raise `PolicyFault` or `GraderError`."""

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        raise GraderError("This grader needs the rollout's snapshots.")


class RuleGrader(Grader):
    is_rule = True

    as_penalty: bool = Field(
        False,
        title="Give 1 for a broken rule, and 0 otherwise",
        description="For a negative weight. The step that broke it gets the credit.",
        json_schema_extra=LAST,
    )

    def verdict(self, faults: Sequence[Fault], if_none: str) -> Measurement:
        said = " ".join(text for _, text in faults) or if_none
        steps = [step for step, _ in faults if step]
        credits = {min(steps): 1.0} if self.as_penalty and steps else {}
        return replace(measured(bool(faults) == self.as_penalty, said), credits=credits)


def describe_out_of_bounds(value: float, between: tuple[float, float]) -> str:
    """A sentence if `value` is out of bounds."""
    low, high = between
    is_inside = low - EPSILON <= value <= high + EPSILON
    return "" if is_inside else f"It gave {value:g}, outside its values of {low:g} to {high:g}."


def check_finished(trajectory: Trajectory) -> None:
    if trajectory.stop in _LIMITS:
        raise PolicyFault(_LIMITS[trajectory.stop])


def final_reply(trajectory: Trajectory) -> str:
    check_finished(trajectory)
    if not trajectory.reply.strip():
        raise PolicyFault("The reply is empty.")
    return trajectory.reply


def untimed_if_like_target(answer: str, target: str) -> AbstractContextManager[None]:
    """The time that an answer of about the target's length takes is not the policy's fault."""
    return pause_time_limit() if len(answer) <= 3 * len(target) else nullcontext()


class TextGrader(Grader):
    """Reads the final reply, or a slot in it."""

    family = GraderFamily.FORM

    extract: AnswerSlot | None = Field(None, title="Where the answer is")

    def answer(self, trajectory: Trajectory) -> str:
        reply = final_reply(trajectory)
        try:
            return self.extract.slot(reply) if self.extract else reply
        except UnclearAnswer as unclear:
            raise PolicyFault(str(unclear)) from unclear


def _after_asked_mark(reply: str, prompts: str) -> str:
    """Prompts in the style of GSM8K ask for a last line such as “#### 18”."""
    working, mark, answer = reply.strip().rpartition("####")
    is_only_answer = "####" not in working and "\\boxed" not in working and "\n" not in answer
    return answer if mark and mark in prompts and is_only_answer and answer.strip() else reply


class TargetGrader(TextGrader):
    """Compares the answer with the task's target. Of a list of targets, the best one counts."""

    family = GraderFamily.ANSWER
    reads_numbers: ClassVar[bool] = False

    expected: str | None = Field(None, description="By default, the task's target.")

    @field_validator("expected", mode="before")
    @classmethod
    def _as_text(cls, expected: Any) -> str | None:
        return None if expected is None else jsondata.as_text(expected)

    @abstractmethod
    def compare(self, answer: str, target: str) -> Measurement:
        """May also raise `UnclearAnswer`."""

    def check_target(self, target: str) -> None:
        """Raise `GraderError` for a target that no answer can be compared with."""

    def target(self, task: Task) -> str:
        target = task.target if self.expected is None else self.expected
        if target is None or not target.strip():
            raise GraderError("The task has no target.")
        return target.strip()

    def accepted(self, task: Task) -> list[str]:
        """Each answer that is right."""
        return accepted_answers(self.target(task))

    def right_answers(self, task: Task) -> list[str]:
        """The accepted answers as a reply would give them."""
        return self.accepted(task)

    def value_count(self, target: str) -> int:
        """How many values the answer has. Each may come in a box of its own."""
        return 1

    def compare_for(self, task: Task, answer: str, target: str) -> Measurement:
        """For a grader that reads the question too."""
        return self.compare(answer, target)

    def check(self, task: Task) -> None:
        for target in self.accepted(task):
            self.check_target(target)

    def grade(self, task: Task, trajectory: Trajectory) -> Measurement:
        self.check(task)  # first, so that a broken task scores none of its rollouts
        reply = final_reply(trajectory)
        if self.reads_numbers or (self.extract and self.extract.boxed):
            reply = with_terms_inside_boxes(reply, task.question)
        if self.reads_numbers and not self.extract:
            reply = _after_asked_mark(reply, f"{trajectory.system}\n{task.question}")
        results = []
        for target in self.accepted(task):
            results.append(self._against(target, task, reply))
            if results[-1].value == 1:
                break
        best = max(results, key=lambda result: result.value or 0)
        if len(results) > 1 and not best.value:
            others = pluralize(len(results) - 1, "other accepted answer")
            return replace(best, explanation=f"{best.explanation} It also misses {others}.")
        return best

    def _against(self, target: str, task: Task, reply: str) -> Measurement:
        if self.reads_numbers:
            reply = with_scale_inside_box(reply, target)
        answer = reply.strip()
        try:
            if self.extract:
                answer = self.extract.slot(reply, self.value_count(target))
            measurement = self.compare_for(task, answer, target)
        except UnclearAnswer as unclear:
            hint = "" if self.extract else " To allow working too, say where the answer is."
            measurement = measured(0, f"{unclear}{hint}")
        return measurement if measurement.extracted else replace(measurement, extracted=answer)
