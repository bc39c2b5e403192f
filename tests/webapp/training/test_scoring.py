import threading
from datetime import timedelta

import numpy as np
import pytest
from django.db import connection as database
from django.utils import timezone

from environments.tasks import Task
from tests import standin as models
from tests.agents import task_with
from tests.samples import REWARD, sums
from webapp.catalog import versions
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.runs.models import Run
from webapp.runs.reports import results, summary
from webapp.training import episode_api, scoring, trainings
from webapp.training.models import IdempotencyRecord, TrainingGroup, TrainingSession
from webapp.training.schemas import TrainerBatch

GROUP = [(1, "A: 2"), (1, "A: 3"), (1, "No idea."), (1, "So. " * 100 + "\nA: 2")]
RANKED = {
    "parts": [REWARD["parts"][1], {"name": "rank", "grader": {"type": "ranking", "model": "m"}}]
}


def with_held_out():
    return [*sums(3), Task(id="h", prompt="What is 7 plus 1?", target="8", split="held_out")]


def test_a_batch_gets_the_rewards_of_the_plain_endpoint_and_becomes_a_run(api, train, environment):
    trainer = train(environment)
    found = trainer.score(GROUP, step=3)
    attempts = [{"task": task, "completion": text} for task, text in GROUP]
    plain = api("post", f"environments/{environment.pk}/score/", {"attempts": attempts})["results"]
    assert [{key: each[key] for key in plain[0]} for each in found] == plain
    run = api("get", f"runs/{trainer.id}/")
    assert (run["kind"], run["state"], run["rollouts"], run["groups"]) == (
        "training",
        "running",
        4,
        1,
    )
    rewards = np.array([each["reward"] for each in found])
    [group] = trainer.groups(step=3)
    as_trl = (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-4)
    assert [member["advantage"] for member in group["members"]] == pytest.approx(as_trl)
    replayed = api("get", f"rollouts/{found[1]['rollout']}/")
    assert (replayed["steps"][0]["content"], replayed["label"]) == ("A: 3", "step 3")
    assert replayed["advantage"] == pytest.approx(as_trl[1])
    assert api("get", "rollouts/", {"q": "idea"})["count"] == 1


def test_the_version_stays_pinned(train, environment):
    trainer = train(environment)
    doubled = {"parts": [{**REWARD["parts"][1], "weight": 2}]}
    versions.save(
        environment, VersionChange(reward=type(environment.head.reward.spec)(**doubled)), SaveInfo()
    )
    assert trainer.score(GROUP[:1])[0]["reward"] == pytest.approx(1.1)
    assert train(environment).score(GROUP[:1])[0]["reward"] == 2
    assert train(environment, version=1).score(GROUP[:1])[0]["reward"] == pytest.approx(1.1)


def test_a_repeat_is_answered_alike_and_recorded_once(train, environment):
    trainer = train(environment)
    for request in "ab":
        assert trainer.score(GROUP, request_id=request) == trainer.score(GROUP, request_id=request)
    assert [trainer.score(GROUP[:2])[0]["step"] for _ in range(2)] == [3, 4]  # no id, no repeat
    assert trainer.curves()["rollouts"] == 12
    assert "another request" in trainer.score(GROUP[:2], 409, request_id="a")
    IdempotencyRecord.objects.update(created=timezone.now() - timedelta(hours=2))
    episode_api.tidy()
    assert "over an hour ago" in trainer.score(GROUP, 409, request_id="a")
    assert trainer.curves()["rollouts"] == 12


def test_requests_at_the_same_time_are_each_recorded_once(train, environment):
    trainer, answers = train(environment), []

    def send(number):
        attempts = [{"task": 1, "completion": f"A: {number}"}]
        batch = TrainerBatch(attempts=attempts, step=1, request_id=str(number))
        answers.append(scoring.score(trainings.undeleted_trainings().get(), batch)[0]["rollout"])
        database.close()

    threads = [threading.Thread(target=send, args=[number // 2]) for number in range(8)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert (len(answers), len(set(answers))) == (8, 4)
    [step] = trainer.curves()["steps"]
    assert (step["rollouts"], step["groups"], step["success_rate"]) == (4, 1, 0.25)


def test_curves_count_every_rollout_whatever_is_kept(api, train, make_environment):
    environment = make_environment(with_held_out())
    batch = [(task, f"A: {answer}") for task in (1, 2, 3) for answer in (2, 3)] * 2
    batch += [("h", "A: 8"), ("h", "A: 8")]
    found = {}
    for share in (1, 0.25, 0):
        trainer = train(environment, keep_share=share)
        for step in (1, 2):
            trainer.score(batch, step=step, group_size=2, trains=False)
        found[share] = trainer.curves()
        assert api("get", f"runs/{trainer.id}/")["rollouts"] == found[share]["kept"]
    assert [each["kept"] for each in found.values()] == [28, 10, 0]
    assert found[1]["steps"] == found[0.25]["steps"] == found[0]["steps"]
    first, _, held_out, _ = found[0]["steps"]
    assert (first["rollouts"], first["groups"], first["dead_groups"]) == (12, 6, 2)
    assert first["mean_reward"] == pytest.approx(1.1 / 3)
    assert first["parts"] == pytest.approx({"format": 1, "correct": 1 / 3, "brevity": 1})
    assert (first["characters"], first["tokens"]) == (4, None)
    assert (held_out["split"], held_out["mean_reward"], held_out["dead_share"]) == (
        "held_out",
        1.1,
        1,
    )
    assert {m["rollout"] for group in trainer.groups() for m in group["members"]} == {None}
    api("patch", trainer.path, {"keep_share": 1})
    assert trainer.score(GROUP, step=3)[0]["rollout"]
    assert trainer.curves(points=1)["steps"][0]["last_step"] == 3


def test_what_is_unscored_is_null_and_in_no_mean(train, make_environment):
    trainer = train(make_environment([*sums(1), Task(id=2, prompt="No target.")]))
    found = trainer.score([(1, "A: 2"), (2, "A: 2")])
    assert [each["reward"] for each in found] == [1.1, None]
    assert found[1]["reason"] == "correct: The task has no target."
    [step] = trainer.curves()["steps"]
    assert (step["mean_reward"], step["unscored_share"]) == (1.1, 0.5)


def test_groups_gather_over_requests_and_steps_are_counted(train, make_environment):
    trainer = train(make_environment(with_held_out()), rollouts_per_step=4)
    sent = [(1, "A: 2"), (2, "A: 3"), (1, "A: 5"), (2, "A: 3"), ("h", "A: 8"), (1, "A: 2")]
    found = [trainer.score([each], trains=each[0] != "h")[0] for each in sent]
    assert [(each["step"], each["group"]) for each in found] == [
        (1, 1),
        (1, 2),
        (1, 1),
        (1, 2),
        (1, 3),
        (2, 4),
    ]
    assert [group["dead"] for group in trainer.groups(step=1, split="train")] == [False, True]
    assert trainer.curves()["steps"][0]["dead_groups"] == 1


def test_named_groups_of_one_task_stay_apart(train, environment):
    attempts = [{"task": 1, "completion": "A: 2", "group": name} for name in (0, "x", 0)]
    assert [each["group"] for each in train(environment).score(attempts)] == [1, 2, 1]


def test_a_cut_off_reply_fails_as_it_would_in_a_run(train, make_environment):
    trainer = train(make_environment(max_tokens=10))
    extras = ({"tokens": 10}, {"tokens": 11}, {"truncated": True, "tokens": 3})
    found = trainer.score([{"task": 1, "completion": "A: 2", **extra} for extra in extras])
    assert [each["reward"] for each in found] == [1.1, 0, 0]
    [step] = trainer.curves()["steps"]
    assert (step["tokens"], step["cut_off_share"]) == (8, pytest.approx(2 / 3))


def test_reasoning_is_kept_apart_from_the_answer(train, environment):
    chat = [{"role": "assistant", "content": "A: 3", "reasoning_content": "A: 2"}]
    assert train(environment).score([(1, chat)])[0]["parts"]["correct"]["extracted"] == "3"


@pytest.mark.parametrize(
    ("attempt", "terms", "cause"),
    [
        ({"task": 9, "completion": ""}, {}, "Version 1 has no task “9”."),
        ({"task": 1}, {}, "needs “completion”"),
        ({"task": 1, "completion": "", "trunctaed": True}, {}, "unknown key"),
        ({"task": 1, "completion": "", "digest": "old"}, {}, "not the one in this version"),
        ({"task": "h", "completion": ""}, {"trains": True}, "is held out"),
        ({"task": "h", "completion": ""}, {}, "is held out"),
        ({"task": 1, "episode": 77}, {}, "no episode 77"),
        ({"task": 1, "completion": ""}, {"step": -1}, "step"),
    ],
)
def test_bad_input_is_named_and_records_nothing(train, make_environment, attempt, terms, cause):
    trainer = train(make_environment(with_held_out()))
    assert cause in trainer.score([(2, "A: 3"), attempt], 400, **terms)
    assert trainer.curves()["rollouts"] == 0


def test_a_ranking_needs_whole_groups(api, train, make_environment, connection, standin, worker):
    standin.respond = models.judge
    trainer = train(make_environment(reward=RANKED))
    for attempts, terms in ((GROUP[:1], {}), (GROUP[:3], {"group_size": 2})):
        assert "must come whole" in trainer.score(attempts, 400, **terms)
    for request in "ab":
        found = trainer.score(GROUP, step=1, group_size=2, request_id=request)
        assert [each["parts"]["rank"]["value"] for each in found] == [0.5, 0.5, 1, 0]
    assert [len(group["members"]) for group in trainer.groups()] == [2] * 4
    assert Run.objects.get().tokens_spent == 15 * len(standin.requests) > 0
    standin.respond = lambda _: models.failure(400)
    assert [each["reward"] for each in trainer.score([(2, "A: 3"), (2, "A: 33")])] == [None, None]


def test_without_a_worker_it_says_to_try_again(api, train, make_environment, connection):
    environment = make_environment(reward=RANKED)
    assert "needs a worker" in train(environment).score(GROUP, 503)
    path, body = f"/api/v1/environments/{environment.pk}/score/", {"task": 1, "completion": "A: 2"}
    answer = api.client.post(path, {"attempts": [body]}, content_type="application/json")
    assert (answer.status_code, answer["Retry-After"]) == (503, "5")


def test_a_conversation_is_played_in_the_sandbox_with_only_the_harness_s_tools(
    train, make_environment, worker, runtime
):
    def calling(name, **arguments):
        call = {"type": "function", "function": {"name": name, "arguments": arguments}}
        told = {"role": "tool", "name": name, "content": "Made up."}
        return [{"role": "assistant", "tool_calls": [call]}, told]

    done = [{"role": "assistant", "content": "Done."}]
    reward = {"parts": [{"name": "made", "grader": {"type": "command", "run": "test -f a"}}]}
    trainer = train(make_environment([task_with()], reward, tools=["bash"], max_turns=2))
    attempts = [
        (1, calling("bash", command="touch a") + done),
        (1, calling("put_files", files={"a": ""}) + done),
        (1, calling("bash", command="ls") * 2 + calling("bash", command="touch a") + done),
        {"task": 1, "files": {"a": ""}},
    ]
    assert [each["reward"] for each in trainer.score(attempts)] == [1, 0, 0, 1]
    assert trainer.groups()[0]["members"][2]["stop"] == "turn_limit"


def test_the_monitor_warns_when_only_another_part_rises(train, make_environment, editor):
    parts = [REWARD["parts"][1], {**REWARD["parts"][2], "only_if": None}]
    trainer = train(make_environment(reward={"parts": parts}))
    for step in range(1, 10):
        padding = "x" * (1000 - 100 * step)
        trainer.score([(t, f"{padding}\nA: {t + n}") for t in (1, 2, 3) for n in (1, 2)], step=step)
        assert bool(trainer.curves()["warning"]) == (step >= 4)
    warning = trainer.curves()["warning"]
    assert (warning["part"], warning["early"], warning["late"]) == ("brevity", [1, 3], [7, 9])
    assert "correct went from 0.500 to 0.500" in editor.get(f"/{trainer.path}").text


def test_a_key_is_shared_until_its_training_is_cancelled(api, train, environment, work):
    first = train(environment, key="k")
    assert train(environment, key="k").id == first.id != train(environment).id
    assert api("post", f"{first.path}finish/")["state"] == "finished"
    first.score(GROUP)
    work()  # no worker takes it for a run to play
    assert first.curves()["state"] == "running"
    api("post", f"runs/{first.id}/cancel/")
    assert "cancelled" in first.score(GROUP[:1], 409)
    assert "Grade it again" in api("post", f"runs/{first.id}/retry/", status=400)["detail"]
    assert train(environment, key="k").id != first.id
    api("delete", f"runs/{first.id}/")
    work()
    assert (
        TrainingGroup.objects.count(),
        IdempotencyRecord.objects.count(),
        TrainingSession.objects.count(),
    ) == (0, 0, 2)


def test_a_quiet_training_finishes_and_opens_in_the_studio(api, train, environment, work):
    trainer = train(environment)
    trainer.score(GROUP)
    TrainingSession.objects.update(seen=timezone.now() - timedelta(hours=1))
    episode_api.tidy()
    assert trainer.curves()["state"] == "finished"
    assert api("post", f"environments/{environment.pk}/reward/preview/", {"runs": [trainer.id]})
    again = api("post", f"runs/{trainer.id}/regrade/")
    work()
    means = [api("get", f"runs/{id_}/")["mean_reward"] for id_ in (again["id"], trainer.id)]
    assert means[0] == means[1] > 0


def test_a_run_that_grows_while_it_is_read_is_read_as_it_stood(train, environment):
    trainer = train(environment)
    trainer.score(GROUP)
    run = Run.objects.get()
    trainer.score([(2, "A: 3")])
    assert len(results.results_of(run).matrix.values) == summary.summarize(run).scored == 4


@pytest.mark.parametrize("share", [0, 0.5])
def test_pages_open_on_a_training_with_few_or_no_kept_rollouts(
    api, train, environment, editor, share
):
    trainer = train(environment, keep_share=share)
    own = [f"/{trainer.path}", f"/{trainer.path}groups/", f"/runs/{trainer.id}/"]
    tabs = [
        f"/environments/{environment.pk}/{tab}/" for tab in ("train", "runs", "reward", "compare")
    ]
    lists = [f"/projects/{environment.project_id}/{name}/" for name in ("environments", "find")]
    for request in "abc":
        assert dict.fromkeys(own + tabs + lists, 200) == {
            p: editor.get(p).status_code for p in own + tabs + lists
        }
        assert api("get", f"runs/{trainer.id}/")["id"] == trainer.id
        found = trainer.score([(1, "<b>"), (2, "A: 3"), (3, "A: 4")], step=1, request_id=request)
        api("post", f"{trainer.path}finish/")
    if share:
        assert (
            f"/rollouts/{found[2]['rollout'] - 4}/"
            in editor.get(f"/rollouts/{found[0]['rollout']}/").text
        )
        assert "&lt;b&gt;" in editor.get(own[1]).text


def test_other_groups_are_kept_at_each_step_and_one_at_least(train, make_environment):
    trainer = train(make_environment(sums(8)), keep_share=0.01)
    batch = [(task, "A: 2") for task in range(1, 9)]
    found = [trainer.score(batch, step=step) for step in range(0, 200, 10)]
    kept = [[each["task"] for each in results if each["rollout"]] for results in found]
    assert {len(tasks) for tasks in kept} == {1}
    assert {task for [task] in kept} == set(range(1, 9))


def test_one_request_can_hold_several_counted_steps(train, environment):
    found = train(environment, rollouts_per_step=2).score([(1, "A: 2")] * 6)
    assert [(each["step"], each["group"]) for each in found[::2]] == [(1, 1), (2, 2), (3, 3)]


def test_a_finished_training_can_be_cancelled(api, train, environment):
    trainer = train(environment)
    api("post", f"{trainer.path}finish/")
    assert api("post", f"runs/{trainer.id}/cancel/")["state"] == "cancelled"
    assert "cancelled" in trainer.score(GROUP, 409)


def test_what_the_assistant_did_not_say_is_refused(train, environment):
    trainer, asked = train(environment), {"role": "user", "content": "A: 2"}
    assert "assistant" in trainer.score([{"task": 1, "messages": [asked]}], 400)
    for message in (asked, {"role": "assistant", "text": "A: 2"}):
        assert "assistant" in trainer.step(trainer.reset(), 400, message=message)["detail"]
