"""Reward tests: attempts, each with the reward that a team expects for it."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    Field,
    StringConstraints,
    TypeAdapter,
    model_validator,
)

from environments.common.columns import normalize_columns
from environments.common.config import Config
from environments.common.errors import InputError, errors_at, field_error
from environments.common.files import FileChanges
from environments.formats.attempts import Attempt
from environments.formats.tables import TableRow
from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.policies.recorded import RecordedPolicy
from environments.policies.reference import ReferencePolicy
from environments.tasks import ReferenceTurn, Task, TaskId
from environments.trajectory import ImportedScore, Origin, Step, Stop, Trajectory
from rewards.breakdown import Breakdown
from rewards.measurement import EPSILON
from rewards.spec import Amount

MAX_TESTS = 500

_STEPS = TypeAdapter(list[Step])
_FORMS = ("completion", "messages", "calls", "files")
_KEPT = (
    "offered_tools_only",
    "content",
    "reasoning",
    "tool_calls",
    "results",
    "user",
    "stop",
    "output_tokens",
)
_KEPT_OF_AGENTS = ("files", "thread", "discarded", "submitted")


class _StoredAttempt(Attempt):
    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        """A saved reward test has to open, even if its messages hold no reply."""
        return self


class RewardTestAttempt(Config):
    """An attempt. Its calls are run anew, so it needs no snapshot."""

    completion: str | None = None
    messages: list[dict[str, Any]] | None = None
    calls: list[ReferenceTurn] | None = None
    files: FileChanges | None = None
    steps: list[dict[str, Any]] | None = Field(None, description="As a rollout has them.")
    stop: Stop | None = Field(None, description="The limit that ended it, if one did.")
    scores: dict[str, float] = Field({}, description="That it was imported with.")
    seed: int = Field(0, ge=0, lt=2**63, description="For set-up scripts and tools.")
    as_reference: bool = Field(False, description="It may use bash, whatever the harness offers.")

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        if self.stop == Stop.ERROR:
            raise field_error((("stop",), "an attempt that ended in an error has no reward"))
        self.played()
        return self

    def played(self) -> list[Step]:
        given = {name: getattr(self, name) for name in _FORMS}
        if self.steps is None:
            return _StoredAttempt(task=1, **given).steps()
        if any(value is not None for value in given.values()):
            raise ValueError("has both “steps” and another form of the attempt; keep one")
        return _STEPS.validate_python([_kept(step) for step in self.steps])

    def episode(self, task: Task, harness: Harness) -> EpisodeSpec:
        scores = {name: ImportedScore(value) for name, value in self.scores.items()}
        origin = Origin(harness.system_for(task), task.prompt_text, (), scores) if scores else None
        return EpisodeSpec(
            task,
            recording=self.played(),
            recorded_stop=self.stop,
            origin=origin,
            environment_seed=self.seed,
            own_tools=(ReferencePolicy if self.as_reference else RecordedPolicy).own_tools,
        )

    @property
    def terms(self) -> dict[str, Any]:
        """All but its steps."""
        return self.model_dump(include={"stop", "scores", "seed", "as_reference"}, mode="json")

    @classmethod
    def of(cls, trajectory: Trajectory) -> "RewardTestAttempt":
        steps = [_kept(step.plain()) for step in trajectory.steps]
        if steps and steps[-1].get("stop") == Stop.FINISHED:
            del steps[-1]["stop"]
        stop = None if trajectory.stop == Stop.FINISHED else trajectory.stop
        scores = {name: s.value for name, s in trajectory.scores.items() if s.value is not None}
        if len(steps) == 1 and steps[0].keys() <= {"content"}:
            return RewardTestAttempt(
                completion=steps[0].get("content", ""), stop=stop, scores=scores
            )
        return RewardTestAttempt(steps=steps, stop=stop, scores=scores)


def _kept(step: dict[str, Any]) -> dict[str, Any]:
    names = (*_KEPT, *_KEPT_OF_AGENTS) if "files" in step else _KEPT
    return {name: step[name] for name in names if step.get(name) not in (None, "")}


class RewardTest(RewardTestAttempt):
    """An attempt at a task, and what it must earn."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    task: TaskId
    at_most: Amount | None = None
    at_least: Amount | None = None
    below: Amount | None = Field(None, description="Strictly. Below 0, a cheat has to cost.")
    beats: RewardTestAttempt | None = Field(
        None, description="Another attempt, which must earn less."
    )

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if (self.at_most, self.at_least, self.below, self.beats) == (None,) * 4:
            raise ValueError("needs “at_most”, “at_least”, “below” or “beats”")
        if self.below is not None and self.at_least is not None and self.at_least >= self.below:
            raise field_error((("at_least",), "is not under below, so the test can never hold"))
        if self.at_most is not None and self.at_least is not None and self.at_least > self.at_most:
            raise field_error((("at_least",), "is above at_most, so the test can never hold"))
        return self

    @property
    def scripts(self) -> list[RewardTestAttempt]:
        own = RewardTestAttempt.model_construct(
            **{name: getattr(self, name) for name in RewardTestAttempt.model_fields}
        )
        return [own, *filter(None, [self.beats])]

    @property
    def expects(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most, "below": self.below}
        words = " and ".join(f"{name} {at:g}" for name, at in bounds.items() if at is not None)
        return ", and ".join(
            filter(None, [words and f"scores {words}", "beats the other" if self.beats else ""])
        )

    def verdict(self, results: Sequence[Breakdown], why_not: str = "") -> "RewardTestResult":
        """`results` are those of its scripts. Without them, `why_not` says why."""
        told = RewardTestResult(
            name=self.name, task=self.task, expects=self.expects, message=why_not
        )
        if unscored := next((each for each in results if each.reward is None), None):
            told.message = why_not or f"It is unscored. {unscored.unscored_reason}"
        if unscored or not results:
            return told
        own, *other = results
        told.reward, told.rival_reward = own.reward, other[0].reward if other else None
        earned, faults = own.reward or 0.0, []
        if self.at_most is not None and earned > self.at_most + EPSILON:
            faults.append((f"should score at most {self.at_most:g}", _paying(own, None)))
        if self.below is not None and earned >= self.below - EPSILON:
            faults.append((f"should score below {self.below:g}", _paying(own, None)))
        if self.at_least is not None and earned < self.at_least - EPSILON:
            faults.append((f"should score at least {self.at_least:g}", _lacking(own)))
        if other and earned <= (told.rival_reward or 0) + EPSILON:
            wanted = f"should beat the other, which earns {told.rival_reward:.4g}"
            faults.append((wanted, _paying(other[0], own)))
        told.holds, told.part = not faults, faults[0][1] if faults else ""
        against = f", against {told.rival_reward:.4g}" if other else ""
        told.message = f"It earns {earned:.4g}{f', and {faults[0][0]}' if faults else against}."
        return told


def read_tests(rows: Iterable[TableRow]) -> list[RewardTest]:
    """In a sheet, an empty cell is a setting that is not given."""
    tests: list[RewardTest] = []
    for row in rows:
        with errors_at(row.place):
            if len(tests) == MAX_TESTS:
                raise InputError(f"more than {MAX_TESTS} reward tests, which is the limit")
            given = {k: v for k, v in normalize_columns(row.values).items() if v not in ("", None)}
            given |= {} if given.keys() & {*_FORMS, "steps"} else {"completion": ""}
            beats = given.get("beats")
            if isinstance(beats, str | int | float):
                given["beats"] = {"completion": beats}
            tests.append(RewardTest.model_validate({"name": row.place, **given}))
    return tests


def _paying(result: Breakdown, rival: Breakdown | None) -> str:
    """The part that gives it most, or most beyond `rival`. None does in a tie."""
    theirs = (
        [each.contribution or 0 for each in rival.parts] if rival else [0.0] * len(result.parts)
    )
    leads = [(each.contribution or 0) - at for each, at in zip(result.parts, theirs, strict=True)]
    return result.parts[leads.index(max(leads))].part.name if max(leads) > EPSILON else ""


def _lacking(result: Breakdown) -> str:
    """The gate that it failed, or else the part that gives it least of what it could."""
    return max(
        result.parts,
        key=lambda r: (
            r.part.role == "gate" and not r.passed,
            r.part.contribution_bounds[1] - (r.contribution or 0),
        ),
    ).part.name


class RewardTestResult(BaseModel):
    """On one reward test."""

    name: str
    task: str
    expects: str
    holds: bool | None = Field(None, description="Null if it could not be run.")
    message: str
    part: str = Field("", description="That is most to blame, where it does not hold.")
    reward: float | None = None
    rival_reward: float | None = None
    rollout: int | None = Field(None, description="In an audit.")
    rival: int | None = None
