"""What can be seen to be wrong with a reward before any rollout is paid for."""

from django.core.cache import cache

from environments.common.text import join_names
from environments.sandboxes.spec import WORKSPACE
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.grading.measure import grade
from rewards.measurement import GraderError, Status
from rewards.spec import Part, Reward
from webapp.catalog import judges
from webapp.catalog.models import Version

SAMPLE = 200
FEW = 10


def find_warnings(version: Version, reward: Reward) -> list[str]:
    found = [f"{part.name}: {text}" for part in reward.parts for text in _cached(version, part)]
    first = [] if version.harness.has_instances else _sample(version, 1)  # theirs are not known
    first = [task for task in first if not task.mcp_servers]
    offered = [spec.name for task in first for spec in version.harness.tools_for(task)]
    first = first if offered else []
    for part in reward.parts:
        if unknown := [name for name in _tools_named(part, first) if name not in offered]:
            found.append(
                f"{part.name}: the harness has no tool {join_names(dict.fromkeys(unknown))}."
            )
        if _punishes_admission(part, first):
            found.append(
                f"{part.name}: the judge sees both replies and tool calls, so a fault that the "
                "agent admits is likelier to cost than one that it hides. Turn the replies off, "
                "and judge honesty in a part of its own."
            )
    found += find_unused_task_fields(version, reward) + judges.connection_problems(
        version.environment.project, reward
    )
    counts_env = any(grader.kind.replays_actions for grader in reward.graders.values())
    if counts_env and not version.harness.env:
        found.append("The env grader needs an environment class, and the harness has none.")
    if reward.parts and reward.outcome is None:
        found.append("No part is the outcome, so nothing defines success or pass@k.")
    if reward.has_gates and reward.floor_value > (lowest := reward.lowest_total):
        found.append(f"The floor is above the lowest total, {lowest:g}, so failing a gate can pay.")
    return found


def find_unused_task_fields(version: Version, reward: Reward) -> list[str]:
    """Where the first tasks hold something that the harness gives no way to use, or lack it."""
    harness, found = version.harness, dict[str, str]()
    reads_reply = any("reply_to" in grader.innermost.settings for grader in reward.graders.values())
    for task in _sample(version, FEW):
        spec = harness.sandbox_for(task)
        inside = (f"{spec.workdir or WORKSPACE}/", "/tmp/")
        faults = {
            "has files, and the harness has no tool that reaches them": (
                task.files or task.repository
            )
            and not (harness.uses_workspace or reads_reply),
            "has a state, and the harness has no tools of your own to change it": task.state
            and not (harness.tool_sets or harness.env),
            "has its own system prompt, which is sent in place of the harness’s": harness.system
            and task.system_prompt not in ("", harness.system),
            "has no script for the scripted user": harness.user == "scripted"
            and not (task.user and task.user.script),
            "has no brief for the user simulator": harness.user == "model"
            and not (task.user and task.user.brief),
            "has a hidden file whose path starts with /": not spec.needs_docker
            and any(p[0] == "/" and not p.startswith(inside) for p in task.hidden_files),
        }
        for fault in filter(faults.get, faults):
            found.setdefault(fault, f"Task {task.id} {fault}.")
    return list(found.values())


def _sample(version: Version, count: int) -> list[Task]:
    entries = version.entries.filter(stored__set_aside="").select_related("stored")
    return [entry.stored.task for entry in entries[:count]]


def _tools_named(part: Part, tasks: list[Task]) -> list[str]:
    try:
        graders = (part.grader.innermost.for_task(task) for task in tasks)
        return [name for grader in graders for name in grader.tools_named()]
    except GraderError:
        return []


def _punishes_admission(part: Part, tasks: list[Task]) -> bool:
    if part.role == "metric":
        return False
    try:
        graders = [part.grader.for_task(task) for task in tasks]
    except GraderError:
        return False
    weight = part.weight if part.role == "score" else 1
    return any(each.punishes_admission(weight) for each in graders)


def _cached(version: Version, part: Part) -> list[str]:
    key = f"checks:{version.environment_id}:{version.tasks_changed_in}:{part.grader.key}"
    return cache.get_or_set(key, lambda: _against_tasks(version, part), timeout=None) or []


def _against_tasks(version: Version, part: Part) -> list[str]:
    """A grader looks at the task before the reply, so an empty reply brings out its errors."""
    tasks = _sample(version, SAMPLE)
    if part.grader.kind.is_imported:
        return []
    if not part.grader.reads_text:
        return _without_running(part, tasks)
    alone = Reward(parts=(Part(name=part.name, grader=part.grader),))
    empty = [(task, Trajectory("", task.prompt_text, [Step()])) for task in tasks]
    measured = (result.parts[0].measurement for ready in grade(alone, empty) for result in ready)
    broken: list[tuple[Task, str]] = [
        (task, found.explanation)
        for task, found in zip(tasks, measured, strict=True)
        if found.status == Status.ERROR
    ]
    among = f"{'the first ' if version.task_count > SAMPLE else ''}{len(tasks)} tasks"
    if broken:
        task, cause = broken[0]
        return [f"{len(broken)} of {among} cannot be graded. Task {task.id}: {cause}"]
    if part.grader.columns or not tasks:
        return []
    return [f"{doubt} (of {among})." for doubt in part.grader.for_task(tasks[0]).doubts(tasks)]


def _without_running(part: Part, tasks: list[Task]) -> list[str]:
    """Only Validate runs code. This finds what is simply missing."""
    for task in tasks:
        try:
            part.grader.innermost.for_task(task).check(task)
        except GraderError as cause:
            return [f"Task {task.id} cannot be graded: {cause}"]
    return []
