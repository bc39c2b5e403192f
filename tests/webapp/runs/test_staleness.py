"""A judge or an image that is replaced under the same name."""

import uuid

import numpy as np
import pytest

from tests import standin as models
from tests.agents import BUSYBOX, DEBIAN, task_with
from tests.standin import StandIn
from webapp.runs.storage import measurement_arrays


def latest(run):
    ids = run.rollouts.order_by("id").values_list("id", flat=True)
    [cells] = measurement_arrays.load_latest(run, np.array(ids), run.version.reward.spec)
    return cells.codes.tolist()


def test_verdicts_of_a_judge_that_has_moved_are_missing_but_stay_with_their_run(
    make_environment, recorded, connection, standin, api
):
    standin.respond = models.judge
    judge = {"type": "rubric", "model": "wise", "criteria": ["It says yes"]}
    environment = make_environment(reward={"parts": [{"name": "good", "grader": judge}]})
    run = recorded(environment, {1: ["yes"]})
    connection.name = "Renamed"
    connection.save()
    assert latest(run) == [measurement_arrays.OK]
    with StandIn() as other:
        connection.base_url = other.url
        connection.save()
    assert latest(run) == [measurement_arrays.ABSENT]
    assert api("get", f"rollouts/{run.rollouts.get().pk}/")["parts"]["good"]["value"] == 1


@pytest.mark.either_database
def test_results_from_an_image_that_has_moved_are_not_reused(
    make_environment, recorded, api, work, runtime_on
):
    engine, name = runtime_on("docker").backend("docker").api, f"rewardlab-test-{uuid.uuid4().hex}"
    engine.tag(BUSYBOX, name)
    parts = [{"name": "has", "grader": {"type": "command", "run": "test -f /bin/busybox"}}]
    environment = make_environment([task_with()], {"parts": parts}, sandbox={"image": name})
    run = recorded(environment, {1: ["Done."]})
    engine.tag(DEBIAN, name)
    reweighted = {"reward": {"parts": [{**parts[0], "weight": 2}]}}
    api("post", f"environments/{environment.pk}/versions/", reweighted)
    again = api("post", f"runs/{run.pk}/regrade/")["id"]
    work()
    assert [api("get", f"runs/{each}/")["mean_reward"] for each in (run.pk, again)] == [1, 0]
    assert latest(run) == [measurement_arrays.ABSENT]
