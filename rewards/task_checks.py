"""Finding the tasks that a reward could not grade, before any rollout of them is paid for."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from environments.common import limits, process_pool
from environments.common.errors import InputError
from environments.common.text import join_names, pluralize, quoted
from environments.tasks import Task
from rewards.grader_spec import GraderSpec
from rewards.graders.base import Grader
from rewards.measurement import GraderError
from rewards.spec import Reward

SHORT_TARGET = 5000  # characters. A longer one is read in the guarded pool, in case that hangs.


class TaskFault(NamedTuple):
    task: str
    part: str
    cause: str
    is_in_column: bool  # or else in the target, or in another field of the task


def check_tasks(reward: Reward, tasks: Iterable[Task]) -> list[TaskFault]:
    """Raises `InputError` if a column that a part reads is missing or unfit. Gives other faults."""
    faults = list(_faults(reward, tasks))
    if in_columns := [fault for fault in faults if fault.is_in_column]:
        raise refusal(in_columns)
    return faults


def refusal(faults: list[TaskFault]) -> InputError:
    return InputError(f"{in_words(faults)} Correct the tasks or the reward, or leave those out.")


def in_words(faults: list[TaskFault]) -> str:
    first, *others = faults
    ids = join_names(fault.task for fault in others)
    more = f" Nor can {pluralize(len(others), 'more task')}: {ids}." if others else ""
    return f"Task {first.task} cannot be graded by {quoted(first.part)}. {first.cause}{more}"


def _faults(reward: Reward, tasks: Iterable[Task]) -> Iterator[TaskFault]:
    needed = {reward.outcome, *(part.only_if for part in reward.parts)}
    graders = {
        part.name: part.grader
        for part in reward.parts
        if (part.role != "metric" or part.name in needed) and _reads_task(part.grader)
    }
    for task in tasks if graders else ():
        found: TaskFault | process_pool.PoolFailure | None
        if len(task.target or "") <= SHORT_TARGET:
            found = _fault((graders, task))
        else:
            [found] = next(
                process_pool.map_with_time_limit(_fault, [(graders, task)], limits.GRADER_SECONDS)
            )
        if isinstance(found, TaskFault):
            yield found


def _reads_task(spec: GraderSpec) -> bool:
    return any(
        each.columns or each.kind.check is not Grader.check for each in (spec, spec.innermost)
    )


def _fault(job: tuple[dict[str, GraderSpec], Task]) -> TaskFault | None:
    specs, task = job
    graders = {}
    for name, spec in specs.items():
        try:
            graders[name] = spec.for_task(task)
            if "grader" in spec.settings:
                graders[name] = spec.innermost.for_task(task)
        except GraderError as error:
            return TaskFault(task.id, name, str(error), is_in_column=True)
    for name, grader in graders.items():
        try:
            grader.check(task)
        except GraderError as error:
            is_in_column = ("expected",) in specs[name].columns
            return TaskFault(task.id, name, str(error), is_in_column)
    return None
