import numpy as np
import pytest
from scipy.stats import ttest_rel

from environments.trajectory import Step
from rewards.analysis.statistics import paired_difference
from tests.agents import call
from tests.samples import BREVITY, REWARD, sums
from tests.standin import reply

ALONE = {"parts": REWARD["parts"][1:2]}


def answers(*rights):
    """For each task in turn, a string with a 1 for each right attempt and a 0 for each wrong."""
    return {
        n: [f"A: {n + int(mark)}" for mark in marks] for n, marks in enumerate(rights, 1) if marks
    }


@pytest.fixture
def environment(make_environment):
    tasks = sums(7)
    tasks[3:5] = [task.model_copy(update={"split": "held_out"}) for task in tasks[3:5]]
    return make_environment(tasks, ALONE)


@pytest.fixture
def compare(api, environment):
    def ask(*runs, **more):
        query = {"runs": [run.pk for run in runs], **more}
        return api("get", f"environments/{environment.pk}/compare/", query)

    return ask


def test_runs_are_paired_by_task_with_the_splits_apart(environment, recorded, compare, api, editor):
    old = recorded(environment, answers("00", "10", "11", "00", "00", "11", "11"))
    retagged, corrected = sums(7)[0].plain() | {"tags": ["a"]}, sums(7)[5].plain() | {"target": "6"}
    api("post", f"environments/{environment.pk}/versions/", {"tasks": [retagged, corrected]})
    environment.refresh_from_db()
    del environment.head
    new = recorded(environment, answers("1111", "1110", "1100", "11", "01", "00", ""))
    found = compare(old, new)
    assert found["left_out"] == {"unshared": 1, "edited": 1}
    train, held_out = found["splits"]
    before, after = train["agents"]
    assert (train["tasks"], before["mean_reward"], after["mean_reward"]) == (3, 0.5, 0.75)
    difference = after["reward_difference"]
    assert difference["mean"] == 0.25
    assert difference["standard_error"] == pytest.approx(np.std([1, 0.25, -0.5], ddof=1) / 3**0.5)
    assert difference["interval"] == [-1, 1]
    assert (list(before["pass_at_k"]), after["pass_all_k"]["2"]) == (
        ["1", "2"],
        pytest.approx(5 / 9),
    )
    moved = [[task["task"] for task in after[how]["tasks"]] for how in ("better", "worse")]
    assert moved == [["1", "2"], ["3"]]
    assert held_out["agents"][1]["success_difference"]["mean"] == 0.75
    pair = after["worse"]["tasks"][0]["pair"]
    assert [api("get", f"rollouts/{id_}/")["reward"] for id_ in pair] == [1, 0]
    page = editor.get(f"/environments/{environment.pk}/compare/?runs={new.pk}&runs={old.pk}").text
    assert all(text in page for text in ("Held out", "+0.250", f"/{pair[0]}/beside/{pair[1]}/"))
    assert "A: 3" in editor.get(f"/rollouts/{pair[0]}/beside/{pair[1]}/").text


def test_steps_tokens_cost_and_recovery(environment, recorded, launch, standin, work, compare):
    stumbling = [[call("gone"), Step(text)] for text in ("A: 2", "A: 0")]
    scripted = recorded(environment, {1: [*stumbling, "A: 2", "A: 2"]})
    standin.respond = lambda request: reply("A: 2", usage=(1000, 100))
    model = work(launch(environment, limit=1))
    assert compare(scripted, model)["splits"][0]["agents"][1]["cost"] is None
    model.connection.input_price, model.connection.output_price = 2, 10
    model.connection.save()
    one, other = compare(scripted, model)["splits"][0]["agents"]
    assert (one["steps"], one["with_tool_error"], one["recovered"]) == (1.5, 2, 1)
    assert (one["output_tokens"], other["output_tokens"], other["cost"]) == (None, 100, 0.003)
    assert other["reward_difference"]["interval"] is None


def test_runs_of_different_rewards_are_compared_under_one(
    environment, recorded, compare, api, work
):
    old, path = recorded(environment, answers("1", "0")), f"environments/{environment.pk}"
    reward = {"parts": [*ALONE["parts"], {"name": "brevity", "grader": BREVITY}]}
    api("post", f"{path}/versions/", {"reward": reward})
    environment.refresh_from_db()
    del environment.head
    new = recorded(environment, answers("1", "0"))
    waiting = compare(old, new)
    assert (waiting["splits"], waiting["gaps"][0]["missing"]) == ([], 2)
    api("post", f"{path}/reward/measure/", {"runs": [old.pk, new.pk]})
    work()
    for version, mean in ((1, 0.5), (2, 1.5)):
        agents = compare(old, new, reward_version=version)["splits"][0]["agents"]
        assert [agent["mean_reward"] for agent in agents] == [mean, mean]


def test_the_paired_interval_is_student_s_but_never_a_certainty():
    before, after = np.zeros(6), np.array([0.2, 0.4, 0.1, 0.5, 0.3, 0])
    expected = ttest_rel(after, before).confidence_interval()
    assert paired_difference(before, after, (0, 1)).interval == pytest.approx(tuple(expected))
    assert paired_difference(before, before, (0, 1)).interval == pytest.approx(
        (-0.393, 0.393), 0.01
    )


def test_the_paired_interval_covers_the_true_difference_about_95_times_in_100():
    random, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        ease = random.uniform(0, 0.9, 40)
        before, after = (random.binomial(4, ease + lift) / 4 for lift in (0, 0.1))
        low, high = paired_difference(before, after, (0, 1)).interval
        covered += low <= 0.1 <= high
    assert 930 <= covered <= 985
