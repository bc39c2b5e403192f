import asyncio
import time

import pytest

from environments.episode import run_episode
from environments.harness import Harness
from environments.policies.base import Episode, PolicyUnusable
from environments.policies.model import Endpoint, Patience, Sampling, connect
from environments.trajectory import Stop
from tests.samples import sums
from tests.standin import failure, reply, tool_call

QUICK = Patience(tries=3, first_wait=0.001)


def play(standin, provider="openai", sampling=None, patience=QUICK, key="sk-secret"):
    async def episode():
        policy = connect(Endpoint(provider, "tiny", standin.url, key), sampling, patience)
        try:
            return await run_episode(
                Episode(sums(1)[0], seed=7), Harness(system="Be brief."), policy
            )
        finally:
            await policy.close()

    return asyncio.run(episode())


def in_turn(*answers):
    return lambda request: answers[min(request.number, len(answers)) - 1]


def test_the_request_carries_the_settings_and_the_step_keeps_what_came_back(standin):
    standin.respond = in_turn(reply("A: 2", reasoning_content="One and one.", usage=(12, 9)))
    [step] = play(standin, sampling=Sampling(temperature=0, max_tokens=50)).steps
    [request] = standin.requests
    assert (request.path, request.headers["authorization"]) == (
        "/v1/chat/completions",
        "Bearer sk-secret",
    )
    assert request.headers["content-type"] == "application/json"
    assert request.body == {
        "model": "tiny",
        "temperature": 0,
        "max_tokens": 50,
        "seed": 7,
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "What is 1 plus 1?"},
        ],
    }
    assert (step.content, step.reasoning) == ("A: 2", "One and one.")
    assert (step.input_tokens, step.output_tokens) == (12, 9)
    assert step.seconds > 0


def test_anthropic_thinking_and_tool_turns_go_back_as_they_came(standin):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "signed"},
        {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": 1}},
    ]
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 3}
    standin.respond = in_turn(
        (200, {"content": blocks, "stop_reason": "tool_use", "usage": usage}),
        (200, {"content": [{"type": "text", "text": "A: 2"}], "stop_reason": "max_tokens"}),
    )
    played = play(standin, "anthropic")
    first, second = standin.requests
    assert (first.path, first.headers["authorization"]) == ("/v1/messages", "Bearer sk-secret")
    assert "anthropic-version" in first.headers
    assert (first.body["system"], first.body["max_tokens"]) == ("Be brief.", 4096)
    assert second.body["messages"][1] == {"role": "assistant", "content": blocks}
    assert second.body["messages"][2]["content"][0]["tool_use_id"] == "t1"
    assert (played.steps[0].reasoning, played.steps[0].input_tokens) == ("Hm.", 10)
    assert (played.reply, played.stop) == ("A: 2", Stop.TOKEN_LIMIT)


@pytest.mark.parametrize(
    "trouble",
    [
        failure(429),
        failure(500),
        failure(503, "The model was not found in the cache yet."),
        (200, b"<html>"),
        (200, {"choices": []}),
        reply("", "error"),
    ],
)
def test_passing_trouble_is_retried(standin, trouble):
    standin.respond = in_turn(trouble, trouble, reply("A: 2"))
    assert play(standin).reply == "A: 2"


def test_lasting_trouble_leaves_an_error_and_no_answer(standin):
    standin.respond = in_turn(failure(503, "Overloaded."))
    played = play(standin)
    assert (played.stop, played.steps, len(standin.requests)) == (Stop.ERROR, [], 3)
    assert played.error == "Gave up after 3 tries. The server answered 503: Overloaded."


def test_the_server_s_own_wait_is_kept(standin):
    standin.respond = in_turn(failure(429, Retry_After="0.4"), reply("A: 2"))
    started = time.monotonic()
    assert play(standin).reply == "A: 2"
    assert time.monotonic() - started >= 0.4


def test_a_server_that_stalls_is_given_up_on(standin):
    standin.hold_after(0)
    assert "no reply in 0.1 s" in play(standin, patience=Patience(tries=1, timeout=0.1)).error


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (failure(401, "Incorrect key: sk-secret"), "The key was refused"),
        (failure(404, "No such thing."), "model name “tiny”"),
        (failure(400, "tiny is not a valid model ID"), "model name “tiny”"),
        (failure(429, "insufficient_quota"), "no credit"),
    ],
)
def test_a_wrong_setting_is_not_retried_and_the_key_is_not_shown(standin, provider, answer, cause):
    standin.respond = in_turn(answer)
    with pytest.raises(PolicyUnusable, match=cause) as raised:
        play(standin, provider)
    assert len(standin.requests) == 1
    assert "sk-secret" not in str(raised.value)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_process_s_own_key_never_goes_to_a_connection_without_one(
    standin, monkeypatch, provider
):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "private")
    play(standin, provider, key="")
    assert "private" not in str(standin.requests[0].headers)


def test_the_token_limit_goes_by_its_new_name_where_the_server_demands_it(standin):
    standin.respond = in_turn(failure(400, "Use 'max_completion_tokens' instead."), reply("A: 2"))
    assert play(standin, sampling=Sampling(max_tokens=9)).reply == "A: 2"
    assert standin.requests[1].body["max_completion_tokens"] == 9
    assert "max_tokens" not in standin.requests[1].body


def test_broken_tool_arguments_are_not_sent_back_for_the_server_to_refuse(standin):
    standin.respond = in_turn(tool_call("add", '{"a": '), reply("A: 2"))
    assert play(standin).steps[0].tool_calls[0].arguments == '{"a": '
    assert standin.requests[1].body["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_one_prompt_that_is_moderated_does_not_stop_the_others(standin):
    standin.respond = in_turn(failure(403, "Your input was flagged."))
    assert play(standin).stop == Stop.ERROR


def test_a_full_context_is_the_policy_s_doing_only_after_it_has_acted(standin):
    full = failure(400, "This model's maximum context length is 8 tokens.")
    standin.respond = in_turn(full, tool_call("search", "{}"), full)
    assert play(standin).stop == Stop.ERROR
    assert play(standin).stop == Stop.TOKEN_LIMIT


def test_a_proxy_and_openai_s_headers_come_from_the_environment(standin, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", standin.url.removesuffix("/v1"))
    monkeypatch.setenv("OPENAI_ORG_ID", "ours")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: a:b\nnonsense")
    play(standin)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    play(standin)
    through, direct = standin.requests
    assert (through.path, direct.path) == (
        f"{standin.url}/chat/completions",
        "/v1/chat/completions",
    )
    assert (direct.headers["openai-organization"], direct.headers["x-team"]) == ("ours", "a:b")
