import time

import pytest

from environments.common.errors import InputError
from tests.samples import REWARD, sums
from tests.standin import failure, judge, judged, solve, solve_or_judge, wordy
from tests.webapp.markup import unwrapped
from webapp.runs.launch import control

RUBRIC = {"name": "rubric", "grader": {"type": "rubric", "model": "wise", "criteria": ["Has 2"]}}
RANKING = {"name": "rank", "grader": {"type": "ranking", "model": "wise"}}


def with_part(part):
    return {"parts": [*REWARD["parts"][:2], part]}


def calls(standin):
    return [request for request in standin.requests if request.body["model"] == "wise"]


def test_a_run_s_verdicts_link_their_steps_and_keep_the_exchange(
    make_environment, connection, standin, recorded, editor, api
):
    standin.respond = judge
    environment = make_environment(reward=with_part(RUBRIC))
    run = recorded(environment, {1: ["<script>x</script> A: 2\nA: 2", "two", "A: 3"]})
    first, gated, _ = api("get", f"runs/{run.pk}/rollouts/")["results"]
    assert (run.reward_sum, run.tokens_spent, len(standin.requests)) == (2, 30, 2)
    assert (gated["reward"], gated["parts"]["rubric"]["status"]) == (0, "skipped")
    assert first["parts"]["rubric"]["criteria"][0]["steps"] == [1]
    page = unwrapped(editor.get(f"/rollouts/{first['id']}/").text)
    assert ('?step=1" data-step="1">step 1</a>' in page, "<script>x" in page) == (True, False)
    [exchange] = api("get", f"rollouts/{first['id']}/exchanges/", {"part": "rubric"})["exchanges"]
    assert exchange["prompt"] in [request.prompt for request in standin.requests]


def test_a_launch_names_the_missing_connection_and_says_what_judging_takes(
    make_environment, launch, editor
):
    elsewhere = {**RUBRIC, "grader": {**RUBRIC["grader"], "connection": "Gone"}}
    with pytest.raises(InputError, match="rubric: no model connections are called “Gone”"):
        launch(make_environment(reward=with_part(elsewhere)))
    url = f"/environments/{make_environment(reward={'parts': [RUBRIC, RANKING]}).pk}/launch/"
    size = editor.post(url, {"policy": "noop", "group_size": 4}, headers={"HX-Request": "true"})
    assert "Up to 15 judge calls, with about" in size.text


def test_a_refused_judge_stops_the_run_and_a_retry_calls_no_policy(
    make_environment, launch, standin, work
):
    standin.respond = lambda r: failure(401) if r.body["model"] == "wise" else solve(r)
    run = work(launch(make_environment(sums(1), with_part(RUBRIC))))
    assert (run.state, run.unscored, "The judge cannot be used" in run.reason) == (
        "failed",
        1,
        True,
    )
    standin.respond = solve_or_judge
    control.retry(run)
    assert (work(run).reward_sum, len(standin.requests) - len(calls(standin))) == (2, 1)


def test_a_group_is_ranked_whole_and_again_when_a_member_is_retried(
    make_environment, launch, standin, work
):
    def respond(request):
        if request.body["model"] == "wise":
            return judge(request)
        return failure(400) if request.number == 1 else wordy(request)

    standin.respond = respond
    run = work(launch(make_environment(sums(2), with_part(RANKING)), group_size=3, concurrency=1))
    assert [len(judged(request)[1]) for request in calls(standin)] == [2, 3]
    assert [each.reward for each in run.rollouts.order_by("id")] == [None, 2, 1, 2, 1.5, 1]
    control.retry(run)
    assert [each.reward for each in work(run).rollouts.order_by("id")] == [1, 2, 1.5, 2, 1.5, 1]
    assert (run.scored, run.unscored, run.reward_sum, len(calls(standin))) == (6, 0, 9, 3)


def test_a_group_that_the_budget_cuts_short_is_ranked_as_it_stands(
    make_environment, launch, standin, work
):
    standin.respond = lambda r: judge(r) if r.body["model"] == "wise" else wordy(r)
    settings = {"group_size": 4, "concurrency": 1, "token_budget": 30}
    run = work(launch(make_environment(sums(1), with_part(RANKING)), **settings))
    assert (run.state, run.scored, run.unscored, run.reward_sum) == ("stopped", 2, 2, 3)


def test_the_scoring_api_ranks_the_attempts_at_each_task(
    make_environment, connection, standin, worker, api
):
    standin.respond = judge
    attempts = [{"task": n, "completion": text} for text in ("A: 2", "So.\nA: 3") for n in (1, 2)]
    url = f"environments/{make_environment(reward=with_part(RANKING)).pk}/score/"
    results = api("post", url, {"attempts": attempts})["results"]
    assert [each["reward"] for each in results] == [2, 1, 0, 1]


def test_a_slow_judge_holds_back_the_policy_so_that_the_budget_holds(
    make_environment, launch, standin, work
):
    standin.respond = lambda r: (time.sleep(0.1 * (r.body["model"] == "wise")), solve_or_judge(r))[
        1
    ]
    environment = make_environment(sums(40), with_part(RUBRIC))
    run = work(launch(environment, concurrency=1, token_budget=150))
    assert (run.state, run.tokens_spent <= 150 + 3 * 30) == ("stopped", True)
