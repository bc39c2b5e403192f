"""Users' tools, the two ways of calling, limits, and the simulated user."""

import json

import pytest
from pydantic import ValidationError

from environments.episodes.simulator import ModelUser, ScriptedUser
from environments.formats.messages.chat import DROPPED
from environments.policies.model import Endpoint, RetryConfig, connect
from environments.tools.sets import ToolSet
from environments.trajectory import Step, Stop
from tests.agents import ACCOUNTS, BANK, bash, call, outputs, play, task_with
from tests.standin import failure, reply, tool_call

SETS = [{"name": "bank", "source": BANK}]
DESK = task_with(state=ACCOUNTS)


def model(standin, name="agent"):
    return connect(Endpoint("openai", name, standin.url, "key"), None, RetryConfig(tries=1))


def test_a_tool_s_schema_comes_from_its_types_and_docstring():
    pay = ToolSet(**SETS[0]).specs[1]
    assert (pay.description, pay.parameters["required"]) == (
        *("Pay out of an account.", ["account", "amount"]),
    )
    assert pay.parameters["properties"]["amount"] == {"type": "number", "description": "In euros."}
    assert pay.parameters["properties"]["speed"]["enum"] == ["slow", "fast"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(state, a): pass", "line 1: “a” needs a type"),
        ("def f(state, a: set): pass", "cannot send a set"),
        ("\ndef f(state:", "line 2"),
        ("def f(a: int): pass", "first parameter"),
    ],
)
def test_a_broken_tool_set_names_the_line(source, cause):
    with pytest.raises(ValidationError, match=cause):
        ToolSet(name="x", source=source)


def test_only_a_call_that_returns_changes_the_state_and_commands_cannot_reach_it(each_runtime):
    steps = [
        call("pay", account="a", amount=3),
        call("pay", account="a", amount=50),
        call("pay", account="a", amount="3"),
        call("balance", account="z"),
        bash("grep -rls 'not enough mone[y]' . /tmp /run; ls"),
    ]
    played = play(each_runtime, steps, DESK, tool_sets=SETS)
    assert outputs(played) == [
        "Done.",
        "Error: not enough money",
        "Error: amount: '3' is not of type 'number'",
        "Error: KeyError: 'z'",
        "[No output.]",
    ]
    assert 'bank.py", line 6' in played.steps[3].results[0].trace
    assert each_runtime.store.state(played.steps[-1].after)["accounts"] == {"a": 7, "b": 20}


def test_a_tool_s_random_numbers_follow_the_seed(runtime):
    sets = [{"name": "dice", "source": "import random\ndef roll(state): return random.random()"}]
    rolls = [
        outputs(play(runtime, [call("roll")], seed=seed, tool_sets=sets)) for seed in (1, 1, 2)
    ]
    assert rolls[0] == rolls[1] != rolls[2]


def test_a_bug_in_a_tool_is_no_failure_of_the_agent_and_a_huge_result_is(runtime):
    bugs = {
        "tpyo": "t.py, line 1: NameError",
        "1 + ''": "TypeError",
        "state.orders": "AttributeError",
        "1 / 0": "ZeroDivisionError",
        "__import__('os')._exit(1)": "its process died",
    }
    lines = [f"def bug{n}(state): return {bug}" for n, bug in enumerate(bugs)]
    lines += ["def big(state): return 'x' * 60_000_000", "def no(state): b'\\xff'.decode()"]
    sets = [{"name": "t", "source": "\n".join(lines)}]
    for n, cause in enumerate(bugs.values()):
        assert cause in play(runtime, [call(f"bug{n}")], tool_sets=sets).error
    assert "can't decode" in outputs(play(runtime, [call("no")], tool_sets=sets))[0]
    assert "larger than 48 MB" in outputs(play(runtime, [call("big")], tool_sets=sets))[0]


def test_starting_a_service_or_loading_tools_is_not_the_agent_s_time(runtime):
    sets = [{"name": "t", "source": "import time\ntime.sleep(3)\ndef quick(state): pass"}]
    sandbox = {"service": "sleep 3; touch /tmp/up", "service_ready": "test -f /tmp/up"}
    steps = [bash("true"), call("quick"), Step("Done.")]
    assert (
        play(runtime, steps, max_seconds=2.9, tool_sets=sets, sandbox=sandbox).stop == Stop.FINISHED
    )


def test_native_calls(runtime, standin):
    answers = [tool_call("python", '{"code": "print(6 * 7)"}'), reply("42")]
    standin.respond = lambda request: answers[request.number - 1]
    assert play(runtime, [], policy=model(standin), tools=["python"]).reply == "42"
    last = standin.requests[-1].body
    assert [tool["function"]["name"] for tool in last["tools"]] == ["python"]
    assert last["messages"][-1] == {"role": "tool", "tool_call_id": "c1", "content": "42\n"}


def test_calls_in_plain_text(runtime, standin):
    good = json.dumps({"name": "bash", "arguments": {"command": "echo hi"}})
    answers = [
        f"<think><tool_call>{good}</tool_call></think><tool_call>{{oops",
        f"So:<tool_call>{good}",
    ]
    standin.respond = lambda request: reply([*answers, "Done."][request.number - 1])
    played = play(runtime, [], policy=model(standin), tools=["bash"], tool_calls="text")
    assert [result[:21] for result in outputs(played)] == ["Error: not valid JSON", "hi\n"]
    last = standin.requests[-1].body
    assert "tools" not in last
    assert '"name":"bash"' in last["messages"][0]["content"]
    assert last["messages"][-1] == {
        "role": "user",
        "content": "<tool_result>\nhi\n\n</tool_result>",
    }


@pytest.mark.parametrize(
    ("limit", "stop", "steps"),
    [
        ({"max_turns": 2}, Stop.TURN_LIMIT, 2),
        ({"max_tokens": 12}, Stop.TOKEN_LIMIT, 3),
        ({"context_tokens": 15}, Stop.TOKEN_LIMIT, 2),
    ],
)
def test_limits_end_the_episode(runtime, standin, limit, stop, steps):
    standin.respond = lambda _: tool_call("bash", '{"command": "echo on"}')
    played = play(runtime, [], policy=model(standin), **limit)
    assert (played.stop, len(played.steps)) == (stop, steps)


def test_the_time_limit_cuts_a_call_short(runtime):
    played = play(runtime, [bash("sleep 100"), Step("Late.")], max_seconds=0.5)
    assert (played.stop, len(played.steps)) == (Stop.TIME_LIMIT, 1)


@pytest.mark.parametrize("policy", ["stop", "drop_old_output"])
def test_a_full_context(runtime, standin, policy):
    def respond(request):
        shown = [m["content"] for m in request.body["messages"] if m["role"] == "tool"]
        if len(shown) - shown.count(DROPPED) > 2:
            return failure(400, "This model's maximum context length is 8 tokens.")
        return reply("Done.") if len(shown) == 5 else tool_call("bash", '{"command": "echo x"}')

    standin.respond = respond
    played = play(runtime, [], policy=model(standin), on_overflow=policy)
    if policy == "stop":
        assert (played.stop, len(played.steps)) == (Stop.TOKEN_LIMIT, 4)
    else:
        assert [step.dropped for step in played.steps] == [None, None, None, 1, 2, 3]
        assert (played.reply, outputs(played)) == ("Done.", ["x\n"] * 5)


def test_a_scripted_user_says_each_fitting_line_once(runtime, standin):
    script = [{"say": "It is a.", "when": "account | number"}, {"say": "Yes.", "when": "sure"}]
    said = ["Are you sure?", "Which Account?", "Sure of the account?"]
    standin.respond = lambda request: reply(said[request.number - 1])
    task = task_with(user={"script": script})
    played = play(runtime, [], task, policy=model(standin), simulator=ScriptedUser())
    assert [step.user for step in played.steps] == ["Yes.", "It is a.", None]


def test_a_simulating_model_alone_sees_the_brief_and_sees_no_calls(runtime, standin):
    agent = iter(
        [tool_call("balance", '{"account": "b"}'), reply("<think>20</think>Who?"), reply("Bye.")]
    )
    user = iter([reply("It is me."), reply("<done/>")])
    standin.respond = lambda request: next(user if request.body["model"] == "user" else agent)
    task = task_with(state=ACCOUNTS, user={"brief": "PRIVATE"})
    simulator = ModelUser(model(standin, "user"))
    played = play(runtime, [], task, policy=model(standin), simulator=simulator, tool_sets=SETS)
    assert [step.user for step in played.steps] == [None, "It is me.", None]
    for request in standin.requests:
        sent, is_user = json.dumps(request.body["messages"]), request.body["model"] == "user"
        assert ("PRIVATE" in sent) == is_user
        assert not (is_user and "20" in sent)


def test_a_user_who_says_goodbye_gets_one_more_reply(runtime, standin):
    standin.respond = lambda r: reply("Thanks! <done/>" if r.body["model"] == "user" else "So.")
    task, simulator = task_with(user={"brief": "b"}), ModelUser(model(standin, "user"))
    played = play(runtime, [], task, policy=model(standin), simulator=simulator)
    assert ([step.user for step in played.steps], played.stop) == (["Thanks!", None], Stop.FINISHED)


@pytest.mark.parametrize("answer", [failure(500), reply(""), reply("I wa", "length")])
def test_a_simulator_that_fails_is_an_error_and_not_the_agent_s(runtime, standin, answer):
    standin.respond = lambda request: answer if request.body["model"] == "user" else reply("Who?")
    task, simulator = task_with(user={"brief": "b"}), ModelUser(model(standin, "user"))
    played = play(runtime, [], task, policy=model(standin), simulator=simulator)
    assert (played.stop, played.error[:26]) == (Stop.ERROR, "The user simulator failed.")
