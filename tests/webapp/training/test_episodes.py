from datetime import timedelta

import pytest
from django.utils import timezone

from environments.sandboxes.settings import SandboxSettings
from environments.tasks import UserSpec
from tests import standin as models
from tests.agents import task_with
from tests.samples import wait_for
from tests.webapp.training.test_scoring import RANKED, with_held_out
from webapp import jobs
from webapp.catalog import scoring
from webapp.runs.models import Rollout
from webapp.training import capacity, episode_api
from webapp.training.models import LiveEpisode
from webapp.work import leases, workers
from webapp.work.models import Worker
from webapp.work.runtime import get_runtime

COUNTED = {
    "parts": [{"name": "once", "grader": {"type": "command", "run": "test $(wc -l <a) = 1"}}]
}
APPEND = {"tool": "bash", "arguments": {"command": "echo x >>a; cat a"}}
DONE = {"role": "assistant", "content": "Done."}

pytestmark = pytest.mark.usefixtures("worker", "runtime")


@pytest.fixture
def trainer(train, make_environment):
    return train(make_environment([task_with()], COUNTED, tools=["bash", "submit"], max_turns=3))


def said(*moves, content=""):
    calls = [
        {"type": "function", "function": {"name": m["tool"], "arguments": m["arguments"]}}
        for m in moves
    ]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def test_an_episode_is_played_scored_and_recorded(api, trainer):
    episode = trainer.reset(step=5)
    assert episode["messages"] == [{"role": "user", "content": "Do it."}]
    assert [tool["function"]["name"] for tool in episode["tools"]] == ["bash", "submit"]
    seen = trainer.step(episode, message=said(APPEND), number=1)
    assert (seen["done"], seen["reward"], seen["text"].strip()) == (False, None, "x")
    assert seen["messages"][0]["tool_call_id"] == "call_1_1"
    assert trainer.step(episode, message=said(APPEND), number=1) == seen  # and is not run again
    assert "another action" in trainer.step(episode, 409, say="No.", number=1)["detail"]
    assert "answered first" in trainer.step(episode, 409, say="No.", number=3)["detail"]
    end = trainer.step(episode, message=DONE, number=2)
    assert (end["done"], end["stop"], end["reward"]) == (True, "finished", 1)
    assert trainer.step(episode, message=DONE, number=2) == end
    assert "is over" in trainer.step(episode, 409, say="More.")["detail"]
    api("post", f"episodes/{episode['episode']}/close/")
    assert [(s["step"], s["rollouts"], s["mean_reward"]) for s in trainer.curves()["steps"]] == [
        (5, 1, 1)
    ]
    assert (
        api("get", f"rollouts/{end['result']['rollout']}/file/", {"path": "a"})["content"] == "x\n"
    )


def test_episodes_do_not_share_a_sandbox_and_meet_the_turn_limit(trainer):
    both = [trainer.reset(step=1), trainer.reset(step=1)]
    for lines in (1, 2, 3):
        seen = [trainer.step(episode, **APPEND) for episode in both]
        assert [each["text"].count("x") for each in seen] == [lines] * 2
    assert {(each["stop"], each["reward"]) for each in seen} == {("turn_limit", 0)}
    assert trainer.groups()[0]["dead"]


def test_a_repeated_reset_is_one_episode_and_there_is_a_limit(trainer, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_OPEN", 2)
    assert trainer.reset(request_id="r") == trainer.reset(request_id="r") != trainer.reset()
    assert "2 open episodes" in trainer.reset(status=409)["detail"]


def test_an_abandoned_episode_expires_as_unscored(trainer):
    untouched, begun = trainer.reset(), trainer.reset()
    trainer.step(begun, **APPEND)
    episode_api.tidy()
    assert not LiveEpisode.objects.filter(is_settled=True)
    LiveEpisode.objects.update(expires=timezone.now())
    episode_api.tidy()
    for episode in (untouched, begun):
        assert "expired after 1800 s" in trainer.step(episode, 409, say="Late.")["detail"]
    [[member]] = [group["members"] for group in trainer.groups()]
    assert (member["reward"], member["reason"]) == (
        None,
        "It expired after 1800 s without a request.",
    )
    wait_for(lambda: not leases.held_work())  # the worker has let go of its sandbox
    LiveEpisode.objects.update(expires=timezone.now() - timedelta(days=1))
    episode_api.tidy()
    assert not LiveEpisode.objects.exists()


def test_a_broken_task_is_unscored_and_not_zero(train, make_environment):
    task = task_with(sandbox={"setup": "exit 3"})
    trainer = train(make_environment([task], COUNTED, tools=["bash"]))
    end = trainer.step(trainer.reset(), **APPEND)
    assert (end["done"], end["stop"], end["reward"]) == (True, "error", None)
    assert "3" in end["reason"]
    assert trainer.curves()["steps"][0]["unscored"] == 1


def test_a_user_answers_and_calls_may_be_in_text(train, make_environment):
    task = task_with(user=UserSpec(script=["Go on."]))
    harness = {"tools": ["bash"], "tool_calls": "text", "user": "scripted"}
    trainer = train(make_environment([task], COUNTED, **harness))
    episode = trainer.reset()
    assert (episode["tools"], "<tool_call>" in episode["messages"][0]["content"]) == ([], True)
    assert trainer.step(episode, say="May I?")["messages"] == [
        {"role": "user", "content": "Go on."}
    ]
    call = '<tool_call>{"name": "bash", "arguments": {"command": "echo x >a"}}</tool_call>'
    assert trainer.step(episode, say=call)["text"].startswith("<tool_result>")
    assert trainer.step(episode, say="Done.")["reward"] == 1


def test_a_model_plays_the_user(train, make_environment, connection, standin):
    standin.respond = lambda request: models.reply("Yes." if request.number == 1 else "<done/>")
    trainer = train(
        make_environment([task_with(target="2", user={"brief": "Agree."})], user="model")
    )
    episode = trainer.reset()
    assert trainer.step(episode, say="Shall I?")["text"] == "Yes."
    assert trainer.step(episode, say="A: 2")["reward"] == 1.1


def test_ranked_episodes_are_deferred_and_scored_as_a_group(
    train, make_environment, connection, standin
):
    standin.respond = models.judge
    trainer = train(make_environment(reward=RANKED))
    assert "deferred" in trainer.reset(status=400)["detail"]
    both = [trainer.reset(deferred=True) for _ in range(2)]
    attempts = [{"task": 1, "episode": episode["episode"]} for episode in both]
    assert "has not ended" in trainer.score(attempts, 409)
    for episode, answer in zip(both, ("A: 2", "Well.\nA: 2"), strict=True):
        end = trainer.step(episode, say=answer)
        assert (end["done"], end["reward"]) == (True, None)
    assert [each["reward"] for each in trainer.score(attempts)] == [2, 1]
    assert "scored already" in trainer.score(attempts, 409, request_id="again")


def by_call(api, trainer, moves, messages, **extra):
    episode = trainer.reset(by_call=True)
    for move in moves:
        trainer.step(episode, **move)
    [found] = trainer.score(
        [{"task": 1, "episode": episode["episode"], "messages": messages, **extra}]
    )
    return api("get", f"rollouts/{found['rollout']}/")


LOOK = {"tool": "bash", "arguments": {"command": "ls"}}
SUBMIT = {"tool": "submit", "arguments": {"answer": "Mine."}}


def test_calls_made_one_by_one_become_the_model_s_own_turns(api, trainer):
    unknown, told = {"tool": "fly", "arguments": {}}, {"role": "tool", "content": "Not found."}
    turns = [said(LOOK, unknown, LOOK, LOOK, APPEND, content="Let me."), *[told] * 5, DONE]
    played = by_call(api, trainer, [LOOK, LOOK, LOOK, APPEND], turns)
    assert (played["reward"], played["stop"]) == (1, "finished")  # four calls, but two turns
    first, last = played["steps"]
    assert (first["content"], last["content"]) == ("Let me.", "Done.")
    assert [result["error"] for result in first["results"]] == [False, True, False, False, False]
    assert first["results"][4]["content"].strip() == "x"
    assert first["before"] != first["after"] == last["after"]


@pytest.mark.parametrize(
    ("moves", "after", "extra", "expected"),
    [
        ([APPEND, SUBMIT], [said(APPEND), DONE], {}, (1, "finished", 2)),
        ([LOOK, LOOK, LOOK, APPEND], [DONE], {}, (0, "turn_limit", 3)),
        ([APPEND], [DONE], {"truncated": True}, (1, "token_limit", 2)),
        ([], [said(APPEND)], {}, (0, "token_limit", 1)),
        ([], [DONE], {}, (0, "finished", 1)),
    ],
)
def test_they_end_where_the_harness_would_have_ended_them(
    api, trainer, moves, after, extra, expected
):
    played = by_call(api, trainer, moves, [*map(said, moves), *after], **extra)
    assert (played["reward"], played["stop"], played["step_count"]) == expected


def test_messages_cannot_hide_a_call(trainer):
    episode = trainer.reset(by_call=True)
    trainer.step(episode, **APPEND)
    attempt = {"task": 1, "episode": episode["episode"], "messages": [DONE]}
    assert "lack a call" in trainer.score([attempt], 400)


def test_a_last_step_whose_scoring_failed_can_be_sent_again(train, environment, monkeypatch):
    trainer = train(environment)
    episode = trainer.reset()

    def fail(*_):
        raise workers.WorkerUnavailable("Not now.")

    with monkeypatch.context() as patch:
        patch.setattr("webapp.training.scoring.score", fail)
        trainer.step(episode, 503, say="A: 2")
    assert trainer.step(episode, say="A: 2")["reward"] == 1.1


def test_a_set_up_that_failed_is_tried_again_for_the_next_episode(
    train, make_environment, monkeypatch
):
    sandbox = {"setup": 'test "$MOOD" = good'}
    trainer = train(make_environment([task_with()], COUNTED, tools=["bash"], sandbox=sandbox))
    monkeypatch.setattr(get_runtime(), "settings", SandboxSettings(setup_variables=("MOOD",)))
    assert "set-up script failed" in trainer.step(trainer.reset(), **APPEND)["reason"]
    monkeypatch.setenv("MOOD", "good")
    assert trainer.step(trainer.reset(), **APPEND)["text"] == "x\n"


def test_a_held_out_task_is_scored_only_for_an_evaluation(train, make_environment):
    trainer = train(make_environment(with_held_out()))
    assert "is held out" in trainer.reset("h", 400)["detail"]
    assert trainer.step(trainer.reset("h", trains=False), say="A: 8")["reward"] == 1.1
    deferred = trainer.reset("h", deferred=True)
    trainer.step(deferred, say="A: 8")
    attempts = [{"task": "h", "episode": deferred["episode"]}]
    assert "is held out" in trainer.score(attempts, 400)
    assert trainer.score(attempts, trains=False)[0]["reward"] == 1.1


def test_a_group_shares_a_seed_from_a_bounded_pool(train, make_environment):
    trainer = train(make_environment(with_held_out()), seed=100, seed_count=4)
    groups = [[trainer.reset(step=step)["seed"] for _ in range(2)] for step in range(20)]
    assert all(first == second for first, second in groups)
    assert {first for first, _ in groups} == {100, 101, 102, 103}
    assert {trainer.reset("h", step=step, trains=False)["seed"] for step in range(5)} == {100}
    uncounted = set()
    for _ in range(6):  # as TRL's come, with no step
        uncounted.add(trainer.reset()["seed"])
        trainer.score([(1, "A: 2")])
    assert len(uncounted) > 1


def test_an_episode_is_played_and_graded_with_its_own_seed(api, train, make_environment):
    reward = {"parts": [{"name": "same", "grader": {"type": "command", "run": "grep -x $SEED a"}}]}
    harness = {"tools": ["bash"], "sandbox": {"setup": "echo $SEED >made"}}
    trainer = train(make_environment([task_with()], reward, **harness))
    episode = trainer.reset(seed=77)
    seen = trainer.step(episode, tool="bash", arguments={"command": "tee a <made"})
    end = trainer.step(episode, say="Done.")
    assert (seen["text"], end["reward"]) == ("77\n", 1)
    rollout = Rollout.objects.get(pk=end["result"]["rollout"])
    test = api("post", f"rollouts/{rollout.pk}/reward-test/", {"expects": "at_least"})["test"]
    assert rollout.seed == test["seed"] == 77


@pytest.mark.parametrize(("command", "reward"), [("echo 1 >a", 1), ("date +%N >a", None)])
def test_another_worker_goes_on_only_from_the_same_state(train, make_environment, command, reward):
    made = {"parts": [{"name": "both", "grader": {"type": "command", "run": "test -f a -a -f b"}}]}
    trainer = train(make_environment([task_with()], made, tools=["bash"]))
    episode = trainer.reset()
    trainer.step(episode, tool="bash", arguments={"command": command})
    leases.revoke(f"episodes:{trainer.id}")
    seen = trainer.step(episode, tool="bash", arguments={"command": "cp a b"})
    end = seen if seen["done"] else trainer.step(episode, say="Done.")
    assert (end["reward"], "Its worker ended" in end["reason"]) == (reward, reward is None)


def test_a_task_with_the_network_is_not_played_again(train, make_environment):
    task = task_with().model_copy(update={"sandbox": {"network": True}})
    trainer = train(make_environment([task], COUNTED, tools=["bash"]))
    episode = trainer.reset()
    trainer.step(episode, **APPEND)
    leases.revoke(f"episodes:{trainer.id}")
    end = trainer.step(episode, say="Done.")
    assert (end["reward"], "Its worker ended" in end["reason"]) == (None, True)


def test_an_episode_that_opens_otherwise_after_a_loss_is_unscored(train, make_environment):
    source = (
        "import uuid\n"
        "class Echo:\n"
        "    def reset(self, task, seed): return uuid.uuid4().hex\n"
        "    def step(self, action): return '', 0, True\n"
    )
    trainer = train(make_environment([task_with()], env={"source": source, "class": "Echo"}))
    episode = trainer.reset()
    leases.revoke(f"episodes:{trainer.id}")
    end = trainer.step(episode, say="Done.")
    assert (end["reward"], "Its worker ended" in end["reason"]) == (None, True)


def test_a_batch_is_shared_among_workers_in_order(train, make_environment, monkeypatch):
    made = {"parts": [{"name": "made", "grader": {"type": "command", "run": "test -f a"}}]}
    trainer, sizes, in_worker = train(make_environment([task_with()], made)), [], scoring.in_worker
    Worker.objects.create(name="another", seen=timezone.now() + timedelta(minutes=1))
    wait_for(lambda: workers.alive_workers().count() > 1)

    def counting(order):
        sizes.append(len(order["items"]))
        return in_worker(order)

    monkeypatch.setitem(jobs.CALL_HANDLERS, "score", counting)
    attempts = [{"task": 1, "files": {"a" if n % 3 else "b": ""}} for n in range(6)]
    assert [each["reward"] for each in trainer.score(attempts)] == [0, 1, 1] * 2
    assert sorted(sizes) == [2, 4]


def test_an_episode_that_the_workers_have_no_room_for_is_refused_at_its_start(
    api, train, trainer, environment, make_environment, settings
):
    settings.EPISODES = 2
    first, _ = trainer.reset(), trainer.reset()
    assert "room for 2 episodes" in trainer.reset(status=409)["detail"]
    other = train(make_environment([task_with()], COUNTED, tools=["bash"]))
    assert "other trainings hold 2" in other.reset(status=409)["detail"]
    assert train(environment).reset()["episode"]  # it needs no sandbox
    api("post", f"episodes/{first['episode']}/close/")
    other.reset()
    api("post", f"runs/{trainer.id}/cancel/")
    assert other.reset()["episode"]
