import random

import pytest

from environments.tasks import Task
from tests import standin as models
from tests.agents import task_with
from tests.samples import REWARD, sums
from webapp.accounts import connections
from webapp.training import error_rates
from webapp.training.error_rates import ErrorCounts

RUBRIC = {"type": "rubric", "model": "m", "criteria": [{"text": "It says please"}]}
GATE = {**REWARD["parts"][0], "role": "gate"}
JUDGED = {"parts": [GATE, {"name": "polite", "grader": RUBRIC}]}


@pytest.fixture
def half_broken(make_environment):
    return make_environment([*sums(1), Task(id=2, prompt="No target.")])


def test_gated_rollouts_do_not_hide_a_judge_that_is_down(
    api, editor, train, make_environment, connection, standin, worker
):
    standin.respond = lambda _: models.failure(401, "Wrong key.")
    trainer = train(make_environment(reward=JUDGED))
    batch = [(1, "No answer.")] * 28 + [(1, f"A: {number}") for number in range(4)]
    for step in (1, 2, 3):
        assert [each["reward"] for each in trainer.score(batch, step=step)] == [0] * 28 + [None] * 4
    cause = "The part “polite” could not grade 12 of the last 12 rollouts"
    refusal = trainer.score(batch, 409, step=4)
    assert cause in refusal
    assert "Wrong key." in refusal
    assert cause in trainer.reset(status=409)["detail"]
    assert cause in editor.get(f"/{trainer.path}").text
    assert api("post", f"{trainer.path}finish/")["state"] == "failed"

    standin.respond = models.judge
    assert api("post", f"{trainer.path}resume/")["state"] == "running"
    assert trainer.score([(1, "If you please.\nA: 2")], step=4)[0]["reward"] == 1
    assert trainer.curves()["rollouts"] == 97


@pytest.mark.parametrize(
    ("broken", "settings", "state"),
    [(2, {}, "running"), (3, {}, "failed"), (10, {"max_error_share": 1}, "running")],
)
def test_it_stops_only_past_the_share(train, half_broken, broken, settings, state):
    trainer = train(half_broken, **settings)
    for step in range(5 if state == "running" else 4):
        trainer.score([(1, "A: 2")] * (10 - broken) + [(2, "A: 2")] * broken, step=step)
    assert trainer.curves()["state"] == state


def test_errors_that_cost_no_reward_stop_nothing(train, make_environment):
    parts = [REWARD["parts"][0], {**REWARD["parts"][1], "role": "metric"}]
    trainer = train(make_environment([Task(id=1, prompt="No target.")], {"parts": parts}))
    for step in range(4):
        found = trainer.score([(1, "A: 2")] * 5, step=step)
    assert (found[0]["parts"]["correct"]["status"], trainer.curves()["state"]) == (
        "error",
        "running",
    )


def test_rollouts_that_break_while_they_are_played_stop_it_too(
    train, make_environment, worker, runtime
):
    trainer = train(make_environment([task_with(sandbox={"setup": "exit 3"})], tools=["bash"]))
    attempt = {"task": 1, "calls": [{"tool": "bash", "arguments": {"command": "ls"}}]}
    for step in range(3):
        trainer.score([attempt] * 4, step=step)
    assert "12 of the last 12 rollouts broke" in trainer.score([attempt], 409)


@pytest.mark.parametrize("size", [1, 4, 64, 4096])
def test_a_lasting_fault_is_noticed_after_any_history_and_rare_errors_never(size):
    lots, recent = random.Random(size), []

    def send(step, errors):
        error_rates._with_request(recent, ErrorCounts(step, size, errors))
        return error_rates._has_too_many(recent, 0.2)

    assert not any(send(n, sum(lots.random() < 0.02 for _ in range(size))) for n in range(60))
    assert not any(send(n, size * (n in (60, 61))) for n in range(60, 200))  # a short outage
    needed = next(n for n in range(1, 100) if send(200 + n, size))
    assert needed == max(3, 20 // size + 1)


@pytest.mark.parametrize("named", ["Stand-in", ""])
def test_a_training_keeps_its_judge_when_connections_are_renamed_and_added(
    api, train, make_environment, connection, standin, worker, named
):
    standin.respond = models.judge
    reward = {"parts": [{"name": "polite", "grader": {**RUBRIC, "connection": named}}]}
    trainer = train(make_environment(reward=reward))
    connection.name = "Judge"
    connection.save()
    connection.project.connections.create(name="Stand-in", model="m", base_url=f"{standin.url}/no")
    assert trainer.score([(1, "Yes, please.")])[0]["reward"] == 1


def test_a_saved_reward_finds_its_judge_under_a_new_name(
    api, make_environment, connection, standin, worker
):
    standin.respond = models.judge
    reward = {"parts": [{"name": "polite", "grader": {**RUBRIC, "connection": "Stand-in"}}]}
    path = f"environments/{make_environment(reward=reward).pk}/score/"
    for name in ("Judge", "Another name"):
        renamed = connections.ConnectionSettings(name=name, model="m", base_url=standin.url)
        connections.save(connection, renamed)
    [found] = api("post", path, {"attempts": [{"task": 1, "completion": "Do, please."}]})["results"]
    assert found["reward"] == 1
