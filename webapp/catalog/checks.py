"""What can be seen to be wrong with a reward before any rollout is paid for."""

from django.core.cache import cache

from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.grading import grade
from rewards.measurement import CannotGrade, Status
from rewards.spec import Part, Reward
from webapp.catalog.models import Version

SAMPLE = 200


def warnings(version: Version, reward: Reward) -> list[str]:
    found = [f"{part.name}: {text}" for part in reward.parts for text in _cached(version, part)]
    if reward.parts and reward.outcome is None:
        found.append("No part is a positive score, so nothing defines success or pass@k.")
    if reward.has_gates and reward.floor_value > (lowest := reward.lowest_total):
        found.append(f"The floor is above the lowest total, {lowest:g}, so failing a gate can pay.")
    return found


def _cached(version: Version, part: Part) -> list[str]:
    key = f"checks:{version.environment_id}:{version.tasks_changed_in}:{part.grader.key}"
    return cache.get_or_set(key, lambda: _against_tasks(version, part), timeout=None) or []


def _against_tasks(version: Version, part: Part) -> list[str]:
    """A grader looks at the task before the reply, so an empty reply brings out its errors."""
    tasks = [entry.stored.task for entry in version.entries.select_related("stored")[:SAMPLE]]
    if part.grader.needs_scene:
        return _without_running(part, tasks)
    alone = Reward(parts=(Part(name=part.name, grader=part.grader),))
    empty = [(task, Trajectory("", task.prompt, [Step()])) for task in tasks]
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
        except CannotGrade as cause:
            return [f"Task {task.id} cannot be graded: {cause}"]
    return []
