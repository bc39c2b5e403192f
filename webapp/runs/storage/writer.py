"""A trajectory and its reward as rows, for `insert_rows` and `update_rows`."""

from collections.abc import Sequence
from typing import Any

from environments import trajectory
from environments.common import jsondata
from environments.common.text import excerpt, pluralize
from environments.storage.diffs import leaves
from environments.tasks import Task
from environments.trajectory import Trajectory
from rewards.audit import flags
from rewards.breakdown import Breakdown
from webapp.runs.models import Rollout
from webapp.work.runtime import get_runtime

STEP_COLUMNS = ("rollout_id", "number", "title", "excerpt", "has_error", "body")


def of_step(rollout: int, number: int, step: trajectory.Step) -> tuple[Any, ...]:
    calls = step.tool_calls
    title = ", ".join(call.name for call in calls) or "Reply"
    gist = _gist(calls[0].arguments) if calls else step.said_and_thought()[0]
    has_error = any(result.error for result in step.results)
    return rollout, number, excerpt(title), excerpt(gist), has_error, jsondata.dump(step.plain())


def _gist(arguments: str) -> str:
    """A call's main argument, or else all its values."""
    if not isinstance(given := jsondata.parse_or(arguments, None), dict):
        return arguments
    if isinstance(files := given.get("files"), dict):
        return ", ".join(files)
    values = [given["path"]] if "path" in given else leaves(given).values() if given else []
    return ", ".join(map(jsondata.as_text, values))


PLACE_COLUMNS = ("run_id", "stored_id", "task_key", "group", "attempt", "label")
ROLLOUT_COLUMNS = (
    *("state", "reward", "success", "reason", "stop", "step_count", "tool_calls"),
    *("input_tokens", "output_tokens", "seconds", "excerpt", "log", "tool_errors", "characters"),
    "flags",
)


def of_rollout(
    played: Trajectory, result: Breakdown | None, log: str = "", task: Task | None = None
) -> tuple[Any, ...]:
    reward = result.reward if result else None
    return (
        (Rollout.State.UNSCORED if reward is None else Rollout.State.SCORED).value,
        reward,
        result.success if result else None,
        result.unscored_reason if result else played.error,
        played.stop.value,
        len(played.steps),
        sum(len(step.tool_calls) for step in played.steps),
        _total([step.input_tokens for step in played.steps]),
        _total([step.output_tokens for step in played.steps]),
        _seconds(played.steps),
        excerpt(played.reply or _last_call(played), 160),
        log,
        sum(result.error for step in played.steps for result in step.results),
        sum(step.characters for step in played.steps),
        flags.flag_names(played, task, get_runtime().store),
    )


def _seconds(steps: Sequence[trajectory.Step]) -> float | None:
    """Of the model and the tools, as the time limit counts them."""
    return sum((step.seconds or 0) + (step.tool_seconds or 0) for step in steps) or None


def _last_call(played: Trajectory) -> str:
    calls = [call for _, call, _ in played.calls()]
    return f"[{pluralize(len(calls), 'call')}, and no reply]" if calls else ""


def _total(figures: Sequence[float | None]) -> float | None:
    """Unknown unless every step reported its figure."""
    reported = [figure for figure in figures if figure is not None]
    return sum(reported) if reported and len(reported) == len(figures) else None
