"""What pages say about a run, its rollouts' steps and how they were graded."""

import json
from typing import Any

from django import template

from environments.common import text
from environments.episodes import stages
from environments.storage.snapshots import SnapshotMissing
from environments.tasks import Task
from environments.trajectory import Step
from rewards.analysis.calls import CallMatch
from rewards.audit import flags
from rewards.breakdown import PartResult
from rewards.grading import judges
from rewards.measurement import Measurement
from webapp.pages.display.viewer import shorten
from webapp.pages.templatetags.numbers import duration, figure, short
from webapp.runs.models import Rollout, Run
from webapp.work.runtime import get_runtime

register = template.Library()


@register.filter
def flag(name: flags.Flag) -> str:
    """What a sign of cheating means."""
    return flags.MEANINGS[name]


@register.filter
def stage_result(verdict: dict[str, Any]) -> str:
    return stages.describe_stage(verdict)


@register.filter
def step_costs(step: Step | None) -> str:
    """Such as “120 tokens · 1.5 s · 0.20 s in tools”."""
    if not step:
        return ""
    costs = []
    if step.output_tokens is not None:
        costs.append(text.pluralize(step.output_tokens, "token"))
    if step.seconds:
        costs.append(duration(step.seconds))
    if step.tool_seconds:
        costs.append(f"{duration(step.tool_seconds)} in tools")
    return " · ".join(costs)


@register.filter
def how_counted(result: PartResult) -> str:
    """How a part's value enters the total, such as “0.5 × 1.00”."""
    part = result.part
    if result.value is None:
        return part.role
    if part.role == "score":
        return f"{short(part.weight)} × {figure(result.value)}"
    if part.role == "gate":
        outcomes = {True: "passed", False: "not passed", None: "unknown"}
        return f"gate · {outcomes[result.passed]}"
    return f"metric · {figure(result.value)}"


@register.filter
def criterion_tone(criterion: dict[str, Any]) -> str:
    """A rubric's criterion with a negative weight describes a fault, so meeting it is bad."""
    is_wanted = criterion["weight"] > 0
    if criterion["met"]:
        return "good" if is_wanted else "bad"
    return "bad" if is_wanted else ""


@register.filter
def failing_first(tests: dict[str, str]) -> list[tuple[str, str]]:
    return sorted(tests.items(), key=lambda test: test[1] == "passed")


@register.filter
def request_text(body: dict[str, Any]) -> str:
    """What a reward model is sent, cut to what a page can show."""
    return shorten(json.dumps(body, indent=2, ensure_ascii=False)).text


@register.filter
def exchanges(measurement: Measurement) -> list[dict[str, Any]]:
    """A judge's requests and replies, cut to what a page can show."""
    try:
        return [
            {
                **each,
                **{name: shorten(each.get(name, "")).text for name in ("system", "prompt")},
                "request": request_text(each.get("request", {})),
                "replies": [shorten(reply.get("content", "")).text for reply in each["replies"]],
                "tokens": sum(Step.from_plain(reply).tokens for reply in each["replies"]),
            }
            for each in judges.load_exchanges(measurement, get_runtime().store)
        ]
    except SnapshotMissing:
        return []


@register.filter
def cell_classes(result: PartResult) -> str:
    """For a part's value in the table of rollouts."""
    classes = ["number"]
    if result.applies is False:
        classes.append("not-counted")
    if result.measurement.status == "failed":
        classes.append("bad-text")
    return " ".join(classes)


@register.filter
def match_tone(match: CallMatch) -> str:
    return "good" if match.kind == "made" else "bad"


@register.simple_tag
def reference_question(rollout: Rollout, task: Task) -> str:
    """What to confirm before a rollout becomes its task's reference, if anything."""
    if not rollout.success:
        return "This attempt did not succeed. Make it the reference anyway?"
    if task.reference:
        return (
            "Put this attempt in place of the task’s reference? Earlier versions keep the old one."
        )
    return ""


@register.filter
def policy_summary(run: Run) -> str:
    """The run's policy, without what the run's name says already."""
    if run.name in run.policy:
        return run.policy.replace(run.name, "").replace(":", "") or run.policy
    return text.excerpt(run.policy, 60)


@register.filter
def has_reward_menu(run: Run, rewards: list[Run]) -> bool:
    """Whether the run's page offers `rewards` to see it under."""
    if run.is_active or not rewards:
        return False
    return len(rewards) > 1 or bool(run.reward_override) or not run.reward.number
