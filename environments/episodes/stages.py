"""Tasks that are given and tested in stages: how one begins, and what all of them earn."""

from collections.abc import Sequence
from typing import Any

from environments.common.text import join_names, quoted
from environments.episodes.verifier import Verdict, fingerprint
from environments.sandboxes.base import SandboxDied
from environments.sandboxes.task_setup import describe_failure, health_fault
from environments.sandboxes.workspace import Workspace, WorkspaceTooLarge
from environments.tasks import Stage, Task
from environments.tools.editing import put
from environments.trajectory import Step


def begin(workspace: Workspace, stage: Stage) -> str:
    """Why the stage cannot begin, or nothing."""
    sandbox = workspace.sandbox
    try:
        workspace.capture()
        put(workspace, workspace.store.put_files(stage.files))
        if stage.setup:
            result = sandbox.run(stage.setup, sandbox.spec.setup_seconds)
            if result.status != 0:
                return f"Its set-up script failed: {describe_failure(result)}"
        cause = health_fault(sandbox, stage.healthcheck)
        workspace.capture()
    except (SandboxDied, WorkspaceTooLarge) as error:
        return f"The sandbox broke. {error}".strip()
    return cause


def seconds_left(task: Task, steps: Sequence[Step]) -> float | None:
    """Of the agent's time for the stage that `steps` have come to, if that has a limit."""
    ends = [number for number, step in enumerate(steps, 1) if step.stage_verdict]
    limit = task.stages[min(len(ends), len(task.stages) - 1)].max_seconds
    used = sum((s.seconds or 0) + (s.tool_seconds or 0) for s in steps[max(ends, default=0) :])
    return None if limit is None else limit - used


def is_last(task: Task, verdicts: Sequence[Verdict]) -> bool:
    """Whether no stage follows those that got `verdicts`."""
    if not verdicts:
        return False
    if len(verdicts) >= len(task.stages) or "values" not in verdicts[-1]:
        return True
    values, least = verdicts[-1]["values"], task.stages[len(verdicts) - 1].min_reward
    return any(name not in values or values[name] < least[name] for name in least)


def describe_stage(verdict: Verdict) -> str:
    if "values" not in verdict:
        return f"Stage {quoted(verdict['stage'])}: {verdict.get('failed') or verdict['error']}"
    values = join_names((f"{name} {value:g}" for name, value in verdict["values"].items()), 12)
    return f"Stage {quoted(verdict['stage'])} gave {values}."


def combine(task: Task, verdicts: Sequence[Verdict]) -> Verdict:
    """As Harbor does, but for a stage that the agent broke.

    Harbor leaves that stage and the later ones out of the mean, which pays for breaking them.
    """
    assert task.verifier is not None
    last = verdicts[-1]
    combined: dict[str, Any] = {
        "tests": fingerprint(task),
        "stages": [{k: v for k, v in each.items() if k != "output"} for each in verdicts],
        "output": last.get("output", ""),
    }
    graded = [each["values"] for each in verdicts if "values" in each]
    is_final = task.verifier.stage_rewards == "final"
    if "error" in last or ("failed" in last and (is_final or not graded)):
        kind = "error" if "error" in last else "failed"
        return {**combined, kind: describe_stage(last)}
    if is_final:
        return {**combined, "values": last["values"]}
    count = len(task.stages) if "failed" in last else len(graded)
    names = dict.fromkeys(name for values in graded for name in values)
    means = {name: sum(values.get(name, 0) for values in graded) / count for name in names}
    return {**combined, "values": means}
