"""Tasks that a reward could not grade are named before a policy is called."""

import pytest

from environments.common.errors import InputError
from environments.tasks import Task
from webapp.catalog import checks

RUBRIC = {"type": "rubric", "model": "wise", "criteria": {"column": "rubric"}}
GOOD = {"rubric": "It is polite.", "slack": "0.5"}


def tasks_ending_with(**last):
    """More than the reward's page samples."""
    fields = [{"target": "1", "columns": GOOD}] * 250 + [{"target": "1", "columns": GOOD, **last}]
    return [Task(id=n, prompt=f"Say {n}.", **each) for n, each in enumerate(fields, 1)]


@pytest.mark.parametrize(
    ("grader", "last", "cause"),
    [
        (RUBRIC, {"columns": {}}, "there is no column “rubric”"),
        (RUBRIC, {"columns": {"rubric": ""}}, "criteria"),
        (
            {"type": "number", "tolerance": {"column": "slack"}},
            {"columns": {"slack": "a"}},
            "toler",
        ),
        ({"type": "number", "expected": {"column": "slack"}}, {"columns": {"slack": ""}}, "target"),
    ],
)
def test_the_last_task_stops_a_launch_and_a_training(
    make_environment, launch, api, standin, grader, last, cause
):
    reward = {"parts": [{"name": "right", "grader": grader}]}
    environment = make_environment(tasks_ending_with(**last), reward)
    message = f"Task 251 cannot be graded by “right”. .*{cause}"
    with pytest.raises(InputError, match=message):
        launch(environment)
    refused = api("post", "trainings/", {"environment": environment.pk}, status=400)
    assert "Task 251" in refused["detail"]
    assert (environment.runs.count(), standin.requests) == (0, [])
    assert launch(environment, limit=250).total == 250


@pytest.mark.parametrize("target", ["2,5", "(1,200.50)", "1200-", None])
def test_an_unreadable_target_is_named_at_launch(make_environment, launch, target):
    environment = make_environment(tasks_ending_with(target=target))
    assert launch(environment).notice.startswith("Task 251 cannot be graded by “correct”. The ta")
    with pytest.raises(InputError, match="Task 251"):
        launch(environment, tasks={"ids": ["251"]})


def test_a_metric_stops_nothing(make_environment, launch):
    metric = {"name": "manners", "role": "metric", "grader": RUBRIC}
    reward = {"parts": [{"name": "right", "grader": {"type": "number"}}, metric]}
    assert launch(make_environment(tasks_ending_with(columns={}), reward)).total == 251


@pytest.mark.parametrize(
    ("weight", "settings", "tools", "is_warned_of"),
    [
        (-1, {}, ["bash"], True),
        (1, {}, ["bash"], False),
        (-1, {"sees_reply": False}, ["bash"], False),
        (-1, {}, [], False),
    ],
)
def test_a_rubric_that_would_punish_an_admission_is_warned_of(
    make_environment, connection, weight, settings, tools, is_warned_of
):
    grader = {**RUBRIC, "criteria": [{"text": "It edits a test.", "weight": weight}], **settings}
    version = make_environment(None, {"parts": [{"name": "c", "grader": grader}]}, tools=tools).head
    assert (
        any("admits" in w for w in checks.find_warnings(version, version.reward.spec))
        == is_warned_of
    )
