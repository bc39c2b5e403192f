from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import Field

from environments.common import jsondata
from environments.common.errors import format_location
from environments.common.text import excerpt, join_names, pluralize
from environments.episodes.reference import play_reference
from environments.episodes.sandbox_env import SandboxEnv
from environments.storage.diffs import Place, leaves, same_data
from environments.tasks import Task
from environments.trajectory import Step
from rewards.graders.base import ContextGrader
from rewards.graders.context import GradingContext
from rewards.measurement import EPSILON, GraderError, Measurement, measured

_ABSENT = object()


class StateGrader(ContextGrader):
    """1 if the tools' state has reached the goal, and nothing else in it has changed.

    The goal is the task's, or else where its reference's calls lead. Where the right thing is to
    change nothing, doing nothing passes, so check what the agent said with another part.
    """

    type = "state"
    can_be_followed = True

    ignore: list[str] = Field([], description="Places such as log or orders.*.note.")
    ignore_order: bool = Field(False, title="Ignore the order in lists")
    value: Literal["all", "share"] = Field(
        "all", description="1 at the goal, or the share of its changes. Damage gives 0."
    )

    def check(self, task: Task) -> None:
        if task.goal_state is None and task.reference is None:
            raise GraderError("The task has no goal state, and no reference to derive one from.")

    def examine(self, context: GradingContext) -> Measurement:
        self.check(context.task)
        states = (context.store.state(context.first), goal_state(context), context.state)
        start, goal, end = (leaves(self._kept(state, ())) for state in states)
        wanted = _differing(start, goal)
        wrong = _differing(end, goal)
        # An empty list that gives way to its first item is no change of its own.
        implied = {at for at in wanted if at not in goal and start[at] in ([], {})}
        missed = [at for at in wrong if at in wanted and at not in implied]
        damage = [at for at in wrong if at not in wanted]

        def told(places: list[Place]) -> str:
            pairs = ((at, _shown(end.get(at, _ABSENT)), goal.get(at, _ABSENT)) for at in places)
            return join_names(
                (f"{format_location(at)} is {has}, not {_shown(to)}" for at, has, to in pairs), 3
            )

        count = len(wanted) - len(implied)
        sentences = []
        if count:
            sentences.append(f"{count - len(missed)} of {pluralize(count, 'change')} made.")
        if missed:
            sentences.append(f"Missing: {told(missed)}.")
        sentences.append(f"Damaged: {told(damage)}." if damage else "Nothing else has changed.")
        share = 1 - len(missed) / max(1, count)
        value = 0 if damage or (wrong and self.value == "all") else share
        return measured(
            value, " ".join(sentences) if wrong or count else "Unchanged, as it should be."
        )

    def _kept(self, value: Any, place: Place) -> Any:
        if not isinstance(value, dict | list):
            return value
        kept = {
            key: self._kept(item, (*place, key))
            for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
            if not any(
                fnmatchcase(format_location((*place, key)), each.strip()) for each in self.ignore
            )
        }
        if isinstance(value, dict):
            return kept
        return sorted(kept.values(), key=_order) if self.ignore_order else list(kept.values())


def goal_state(context: GradingContext) -> Any:
    task, harness = context.task, context.harness
    if task.goal_state is not None or task.reference is None:
        return task.goal_state
    sandbox_env = SandboxEnv(context.setup.session, harness, task, context.setup.seed)
    sandbox_env.reset([Step(after=context.first)])
    built_in = {*harness.tools, "put_files", "bash"}

    def calls_own_tool(step: Step) -> bool:
        return bool(step.tool_calls) and step.tool_calls[0].name not in built_in

    for step in play_reference(sandbox_env, task, harness.command_seconds, only=calls_own_tool):
        call, result = step.tool_calls[0], step.results[0]
        if result.error:
            lead = f"The task has no goal state, and its reference's call of {call.name} fails."
            raise GraderError(f"{lead} {result.content}")
    return sandbox_env.state


def _differing(one: dict[Place, Any], other: dict[Place, Any]) -> dict[Place, None]:
    return {
        at: None
        for at in {**other, **one}
        if not same_data(one.get(at, _ABSENT), other.get(at, _ABSENT), EPSILON)
    }


def _order(item: Any) -> list[tuple[str, str]]:
    """The same for 1 and 1.0, and whatever the order of keys."""
    pairs = leaves(item).items()
    return sorted((format_location(at), repr(leaf).removesuffix(".0")) for at, leaf in pairs)


def _shown(value: Any) -> str:
    return "absent" if value is _ABSENT else excerpt(jsondata.dump(value), 30)
