import random

import pytest

from tests import standin as stand
from tests.mutation import ROUNDS
from tests.samples import BREVITY
from tests.spans import agent, calls, chat, export, returns, says, span, tool, user
from tests.webapp.deleting.test_no_trace import dangling_ids, rows_holding
from webapp.catalog.models import Environment
from webapp.review.models import Annotation
from webapp.runs.models import Rollout, Run, SearchText
from webapp.traces.models import SpanRow

ASK, LOOK = user("What is 1 plus 1?"), calls("look", "call_looking")
LOOKED = [ASK, LOOK, returns("two", "call_looking")]
FIRST, SECOND = chat(1, 2, 1, [ASK], LOOK, parent=1), chat(1, 3, 3, LOOKED, says("A: 2"), parent=1)
CHAT = [user("Hi"), says("One"), user("More"), says("Two"), user("Again"), says("Three")]
TURNS = [chat(10 + n, 1, 10 + n, CHAT[: 2 * n + 1], CHAT[2 * n + 1]) for n in range(3)]
SPANS = [
    # Its root names a real environment.
    FIRST,
    SECOND,
    span(1, 1, 0.5, 4, rewardlab__environment="Sums"),
    # Only their history joins these.
    *TURNS,
    # A session of two traces, with a wrapper, a sub-agent, and a reward that comes in a third.
    agent(2, 1, 1, 9, session__id="s", rewardlab__task="errand"),
    chat(2, 2, 2, [user("Go")], calls("helper"), parent=1, ended=3),
    chat(2, 3, 2.2, [user("Go")], calls("helper"), parent=2),
    tool(2, 4, 4, "helper", "Helped", parent=1, ended=6),
    chat(2, 5, 5, [user("Help")], says("Helped"), parent=4),
    chat(3, 1, 20, [user("Thanks")], says("Welcome"), session__id="s"),
    span(4, 1, 30, session__id="s", rewardlab__reward=2.5),
    # It failed, whatever its reward.
    chat(5, 2, 1, [user("Hi")], says("Well"), parent=1, rewardlab__reward=0),
    span(5, 1, 0.5, 3, error="Out of memory"),
    chat(6, 1, 1, [user("Hi")], says("Hello"), rewardlab__reward=1),
]


@pytest.fixture
def owner(person):
    return person("olga", "owner")


def everything():
    """All that a user can see, apart from ids and from numbers that go by arrival."""
    rollouts = {}
    for each in Rollout.objects.filter(run__deleted=False):
        words = SearchText.objects.filter(rollout=each).order_by("step")
        rollouts[each.source.facts["trace"]] = {
            "place": (each.run.environment.name, each.stored.task.prompt, each.label),
            "group": each.run.rollouts.filter(group=each.group).count(),
            "result": (each.state, each.reward, each.reason, each.stop, each.input_tokens),
            "steps": each.step_bodies,
            "told": (each.source.told, each.source.facts),
            "words": list(words.values_list("step", "text")),
            "measured": sorted(each.measurements.values_list("grader", "status", "value")),
            "traces": each.traces.count(),
        }
    runs = Run.objects.values_list(
        "environment__name", "state", "total", "scored", "unscored", "reward_sum"
    )
    tasks = {each.name: each.head.task_count for each in Environment.objects.all()}
    return rollouts, sorted(runs), tasks, SpanRow.objects.count()


@pytest.mark.parametrize("seed", range(1, 3 * ROUNDS + 1))
def test_any_order_with_repeats_gives_what_one_delivery_does(
    seed, environment, send, api, owner, build
):
    send(*SPANS)
    expected = everything()
    assert expected[1:] == (
        [
            ("Sums", "finished", 1, 1, 0, pytest.approx(1, abs=0.2)),
            ("Traces", "finished", 4, 2, 2, 3.5),
        ],
        {"Sums": 3, "Traces": 2},
        len(SPANS),
    )
    owner("delete", f"environments/{Environment.objects.get(name='Traces').pk}/")
    api("delete", f"runs/{environment.runs.get().pk}/")
    build()
    assert not SpanRow.objects.exists()

    chance = random.Random(seed)
    spans = [*SPANS, *chance.choices(SPANS, k=5)]
    chance.shuffle(spans)
    while spans:
        count = chance.randint(1, 3)
        send(*spans[:count])
        spans = spans[count:]
    found = everything()
    for traces, rollout in expected[0].items():
        assert found[0].get(traces) == rollout
    assert found == expected


def test_an_annotation_stays_with_its_step_and_old_measurements_go(send, api, build):
    send(SECOND, chat(1, 9, 5, [*LOOKED, says("A: 2"), user("Sure?")], says("A: 3"), parent=1))
    rollout = Rollout.objects.get()
    note = api("post", f"rollouts/{rollout.pk}/annotations/", {"step": 2, "text": "Right here."})
    here = f"environments/{rollout.run.environment_id}"
    api(
        "post",
        f"{here}/versions/",
        {"reward": {"parts": [{"name": "n", "grader": {"type": "regex", "pattern": "A: 2"}}]}},
    )
    again = api("post", f"runs/{rollout.run_id}/regrade/")["id"]
    build()
    copy = Rollout.objects.get(run=again)
    assert copy.reward is not None
    api("post", f"{here}/reward/measure/", {"runs": [rollout.run_id]})
    build()

    send(SECOND)
    assert rollout.measurements.count() == 1
    send(
        chat(
            1,
            4,
            0.2,
            [user("Name this chat.")],
            says("Sums"),
            parent=1,
            gen_ai__system_instructions="Be brief.",
        ),
        FIRST,
    )
    assert list(Rollout.objects.exclude(run=again)) == [rollout]
    assert not rollout.measurements.exists()
    step = Annotation.objects.get(pk=note["id"], trajectory=rollout.pk).step
    assert (step, rollout.steps.get(number=step).step.content) == (3, "A: 2")
    copy.refresh_from_db()
    assert (copy.step_count, copy.trajectory) == (3, copy.pk)
    assert [each["id"] for each in api("get", "rollouts/", {"q": "sums"})["results"]] == [
        rollout.pk
    ]


def test_spans_wait_while_the_studio_measures(send, api, work):
    send(FIRST)
    run = Run.objects.get()
    asked = {"runs": [run.pk], "reward": {"parts": [{"name": "brief", "grader": BREVITY}]}}
    api("post", f"environments/{run.environment_id}/reward/measure/", asked)
    api.client.post("/v1/traces", export([SECOND]), "application/json")
    assert api("get", "traces/")["waits_for_grading"]
    work()
    assert Rollout.objects.get().measurements.count() == 1
    work()
    assert (Rollout.objects.get().step_count, Rollout.objects.get().measurements.count()) == (2, 0)


def test_two_rollouts_that_a_late_trace_joins_keep_their_annotations(send, api, owner):
    send(TURNS[0], TURNS[2])
    first, last = Rollout.objects.order_by("step_count")
    api("post", f"rollouts/{first.pk}/annotations/", {"step": 1, "text": "One"})
    api("post", f"rollouts/{last.pk}/annotations/", {"step": 3, "text": "Three"})
    owner("post", "queues/", {"name": "All"})
    send(TURNS[1])
    rollout = Rollout.objects.get()
    notes = Annotation.objects.filter(trajectory=rollout.pk)
    assert [rollout.steps.get(number=each.step).excerpt for each in notes] == ["One", "Three"]
    assert (rollout.input_tokens, rollout.run.total, dangling_ids()) == (30, 1, set())


def test_a_late_span_is_graded_anew_by_the_named_environment(environment, send):
    send(FIRST, rewardlab__environment="Sums")
    rollout = Rollout.objects.get()
    assert rollout.success is False
    send(SECOND, rewardlab__environment="Sums")
    rollout.refresh_from_db()
    assert (rollout.success, rollout.run.reward_sum) == (True, rollout.reward)
    assert Environment.objects.get().head_number == 1


def test_a_late_rival_has_its_group_ranked_anew(make_environment, connection, standin, send):
    standin.respond = stand.judge
    make_environment(
        reward={
            "parts": [
                {
                    "name": "rank",
                    "grader": {"type": "ranking", "model": "wise"},
                }
            ]
        }
    )
    for trace, reply in enumerate(["A long reply", "A longer reply", "Short"], 1):
        send(chat(trace, 1, 1, [ASK], says(reply)), rewardlab__environment="Sums")
    assert list(Rollout.objects.order_by("pk").values_list("reward", flat=True)) == [0.5, 0, 1]


def test_a_trace_waits_for_its_task_to_be_added(environment, send, api, build):
    send(chat(1, 1, 1, [user("What is the time?")], says("A: 5")), rewardlab__environment="Sums")
    assert "No single task of “Sums”" in api("get", "traces/")["problems"][0]["message"]
    task = {"id": "time", "prompt": "What is the time?", "target": "5"}
    api("post", f"environments/{environment.pk}/versions/", {"tasks": [task]})
    api("post", "traces/retry/")
    build()
    assert (Rollout.objects.get().success, api("get", "traces/")["problems"]) == (True, [])


def test_new_traces_get_the_reward_that_their_environment_was_given(send, api):
    send(TURNS[0], service__name="bot")
    environment = Environment.objects.get(name="bot")
    reward = {"parts": [{"name": "n", "grader": {"type": "regex", "pattern": "A: 2"}}]}
    api("post", f"environments/{environment.pk}/versions/", {"reward": reward})
    for trace in (1, 2):
        send(chat(trace, 1, 1, [user(f"Say {trace}")], says("No")), service__name="bot")
    assert list(Run.objects.order_by("pk").values_list("total", "scored")) == [(1, 0), (2, 2)]


@pytest.mark.parametrize("kind", ["runs", "environments"])
def test_deleting_takes_the_spans(kind, environment, send, owner, build):
    send(
        chat(1, 1, 1, [ASK], says("zzspan")),
        chat(2, 1, 1, [user("zzspan")], says("No")),
        rewardlab__environment="sums",
    )
    assert "traces.SpanRow" in rows_holding("zzspan")
    owner("delete", f"{kind}/{(Run if kind == 'runs' else Environment).objects.get().pk}/")
    build()
    assert rows_holding("zzspan") == set()
