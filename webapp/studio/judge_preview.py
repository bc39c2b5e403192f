"""What a judge would be sent. Nothing is sent."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from environments.common.errors import InputError
from environments.episodes.loop import initial_trajectory
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.grader_spec import GraderSpec
from rewards.grading import judges
from rewards.measurement import GraderError, PolicyFault
from webapp.catalog.models import Environment
from webapp.runs.storage import trajectories
from webapp.studio import selection
from webapp.studio.analysis import RunChoice
from webapp.work.runtime import get_runtime

GROUPS_TRIED = 10


class JudgePreview(BaseModel):
    task: str
    run: int | None = Field(description="That the attempts come from. Null: they are made up.")
    system: str = Field("", description="For a judge.")
    prompt: str = Field("", description="For a judge.")
    images: list[str] = Field([], description="A name for each of the task's that a judge gets.")
    route: str = Field("", description="For a reward model.")
    request: dict[str, Any] = Field({}, description="For a reward model: the request's body.")
    tokens: int = Field(description="At four characters each.")


def preview_request(environment: Environment, spec: GraderSpec, choice: RunChoice) -> JudgePreview:
    if not spec.is_judge:
        raise InputError(f"The {spec.type} grader asks no model.")
    cause = "There is no task to show it."
    for run, task, attempts in _examples(environment, choice):
        for chosen in [attempts] if spec.reads_group else ([each] for each in attempts):
            try:
                requests = judges.planned_requests(spec, task, chosen, get_runtime().store)
            except (GraderError, PolicyFault) as error:
                cause = f"Task {task.id}: {error}"
                continue
            for request in requests:
                return JudgePreview(task=task.id, run=run, tokens=request.tokens, **request.fields)
    raise InputError(cause)


def _examples(
    environment: Environment, choice: RunChoice
) -> Iterator[tuple[int | None, Task, list[Trajectory]]]:
    if choice.runs or selection.default_run(environment):
        chosen = choice.select(environment)
        for group in np.argsort(chosen.turns)[:GROUPS_TRIED]:
            members = chosen.groups.members(int(group))
            for results, _, places in chosen.by_run(members[chosen.is_played[members]]):
                pairs = trajectories.load(results, places)
                yield results.run.pk, pairs[0][0], [trajectory for _, trajectory in pairs]
    for entry in environment.head.entries.select_related("stored")[:1]:
        task = entry.stored.task
        replies = ("(One attempt’s reply.)", "(Another’s.)")
        yield (
            None,
            task,
            [initial_trajectory(environment.head.harness, task, [Step(r)]) for r in replies],
        )
