"""An error's kind is stored beside its text, and a retry goes by the kind."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection as database

from environments.common.errors import ErrorKind
from tests.agents import task_with
from tests.samples import sums
from webapp.runs.launch.retrying import can_retry
from webapp.runs.models import MeasurementRow

REWARD = {"parts": [{"name": "correct", "grader": {"type": "exact"}}]}
BUGGY = [{"name": "tools", "source": "def divide(state):\n    return 1 / 0"}]


def migrate_messages():
    migration = import_module("webapp.runs.migrations.0015_error_kinds")
    migration.set_kinds(apps, SimpleNamespace(connection=database))


@pytest.mark.usefixtures("runtime")
@pytest.mark.parametrize(
    ("harness", "kind", "retry_can_help"),
    [
        ({"tool_sets": BUGGY}, ErrorKind.BROKEN_TOOL, False),
        ({"tools": ["bash"], "sandbox": {"setup": "exit 3"}}, ErrorKind.TASK_SETUP, True),
    ],
)
def test_a_rollout_has_its_error_s_kind_however_old_it_is(
    make_environment, launch, work, harness, kind, retry_can_help
):
    task = task_with(target="1", reference={"calls": [{"tool": "divide"}], "completion": "1"})
    run = work(launch(make_environment([task], REWARD, **harness), policy="reference"))
    assert (run.rollouts.get().error_kind, can_retry(run)) == (kind, retry_can_help)

    run.rollouts.update(error_kind="")
    migrate_messages()
    assert (run.rollouts.get().error_kind, can_retry(run)) == (kind, retry_can_help)


@pytest.mark.parametrize(
    ("explanation", "retry_can_help"),
    [
        ("The grader's process died.", True),
        ("The machine was too busy to grade it.", True),
        ("The task has no target.", False),
    ],
)
def test_an_old_error_of_the_pool_can_still_be_retried(
    make_environment, launch, work, explanation, retry_can_help
):
    task = sums(1)[0].model_copy(update={"target": None})
    run = work(launch(make_environment([task], REWARD), policy="reference"))
    assert MeasurementRow.objects.filter(status="error").update(explanation=explanation) == 1
    migrate_messages()
    assert can_retry(run) == retry_can_help
