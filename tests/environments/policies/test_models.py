import asyncio
import time
from email.utils import formatdate

import pytest

from environments.episodes.loop import run_episode
from environments.formats.messages.chat import assistant_step
from environments.harness import Harness
from environments.policies.base import EpisodeSpec, PolicyUnusable
from environments.policies.http import retry_after
from environments.policies.model import Endpoint, RetryConfig, Sampling, connect
from environments.trajectory import Step, Stop, ToolCall, ToolResult, Trajectory
from tests.samples import sums
from tests.standin import failure, reply, tool_call

QUICK = RetryConfig(tries=3, first_wait=0.001)


def play(standin, provider="openai", sampling=None, retry_config=QUICK, key="sk-secret"):
    async def episode():
        policy = connect(Endpoint(provider, "tiny", standin.url, key), sampling, retry_config)
        try:
            return await run_episode(
                EpisodeSpec(sums(1)[0], seed=7), Harness(system="Be brief."), policy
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
    assert (first.body["system"], first.body["max_tokens"]) == ("Be brief.", 64_000)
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
        reply("A: 1", "insufficient_system_resource"),
        reply("A: 1", "aborted"),
        reply("A: 1", "network_error"),
        reply("A: 1", "a reason of next year"),
        failure(429, "Too many tokens, please wait before trying again."),
        (200, {"error": {"code": 502, "message": "The provider is down."}}),
    ],
)
def test_passing_trouble_is_retried(standin, trouble):
    standin.respond = in_turn(trouble, trouble, reply("A: 2"))
    assert play(standin).reply == "A: 2"


@pytest.mark.parametrize(
    ("finish", "stop"),
    [
        (None, Stop.FINISHED),
        ("eos", Stop.FINISHED),
        ("STOP", Stop.FINISHED),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", Stop.FINISHED),
        ("model_length", Stop.TOKEN_LIMIT),
        ("model_context_window_exceeded", Stop.TOKEN_LIMIT),
        ("sensitive", Stop.REFUSED),
        ("guardrail_intervened", Stop.REFUSED),
        ("content_filtered", Stop.REFUSED),
        ("insufficient_system_resource", Stop.ERROR),
    ],
)
def test_each_provider_s_reason_for_ending_is_understood(standin, finish, stop):
    standin.respond = in_turn(reply("A: 2", finish))
    assert play(standin).stop == stop


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
        (422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}),
    ],
)
def test_a_seed_that_the_server_refuses_is_left_out_from_then_on(standin, refusal):
    standin.respond = in_turn(refusal, tool_call("add", "{}"), reply("A: 2"))
    played = play(standin)
    assert ["seed" in request.body for request in standin.requests] == [True, False, False]
    assert (played.reply, played.steps[1].provider["not_sent"]) == ("A: 2", ["seed"])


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
    assert (
        "no reply in 0.1 s" in play(standin, retry_config=RetryConfig(tries=1, timeout=0.1)).error
    )


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (failure(401, "Incorrect key: sk-secret"), "The key was refused"),
        (failure(404, "No such thing."), "model name “tiny”"),
        (failure(400, "tiny is not a valid model ID"), "model name “tiny”"),
        (failure(429, "insufficient_quota"), "no credit"),
        (failure(429, "enforced_spend_limit_reached"), "no credit"),
        (failure(400, "You have reached your specified workspace API usage limits."), "no credit"),
        (failure(400, "`temperature` is deprecated for this model."), "Leave the temperature"),
        (failure(400, "Unsupported value: 'temperature' does not support 0"), "Leave the temp"),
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


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 8 tokens.",
        "input length and `max_tokens` exceed context limit: 7 + 2 > 8",
        "The decoder prompt (length 9) is longer than the maximum model length of 8.",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
        "Input is too long for requested model.",
        "Too many input tokens. Max input tokens: 8, request input token count: 9",
        "This model's maximum prompt length is 8 but the request contains 9 tokens.",
        "Invalid request: Your request exceeded model token limit: 8",
        "Please reduce the length of the messages or completion.",
        "Prompt exceeds max length",
    ],
)
def test_a_full_context_is_the_policy_s_doing_only_after_it_has_acted(standin, words):
    full = failure(400, words)
    standin.respond = in_turn(full, tool_call("search", "{}"), full)
    assert play(standin).stop == Stop.ERROR
    assert play(standin).stop == Stop.TOKEN_LIMIT


def test_a_proxy_and_openai_s_headers_come_from_the_environment(standin, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", standin.url.removesuffix("/v1"))
    monkeypatch.setenv("OPENAI_BASE_URL", standin.url)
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


def go_on(standin, steps, provider="anthropic", model="tiny"):
    """One more step after `steps`, with a result for each call."""

    async def act():
        policy = connect(Endpoint(provider, model, standin.url), None, QUICK)
        try:
            return await policy.act(EpisodeSpec(sums(1)[0]), Trajectory("", "Go.", steps))
        finally:
            await policy.close()

    step = asyncio.run(act())
    step.results = [ToolResult(call.id, "Done.") for call in step.tool_calls]
    return [*steps, Step.from_plain(step.plain())]


def thought(signature):
    thinking = {"type": "thinking", "thinking": "", "signature": signature}
    return 200, {"content": [thinking, {"type": "text", "text": "Well?"}]}


def signatures(request):
    blocks = (b for m in request.body["messages"] for b in m["content"] if isinstance(b, dict))
    return [block["signature"] for block in blocks if block["type"] == "thinking"]


def test_anthropic_s_sampling_settings_go_to_the_version_that_takes_them(standin):
    standin.respond = in_turn(thought("a"))
    for sampling in (Sampling(temperature=0), Sampling(top_p=0.5), Sampling(max_tokens=9)):
        play(standin, "anthropic", sampling)
    is_old = [each.headers["anthropic-version"] == "2023-06-01" for each in standin.requests]
    assert is_old == [True, True, False]
    assert standin.requests[0].body["temperature"] == 0


def test_thinking_goes_back_from_every_turn_until_it_is_refused_and_then_stays_out(standin):
    stale = failure(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
    standin.respond = in_turn(thought("a"), thought("b"), stale, thought("c"), thought("d"))
    steps = []
    for _ in range(4):
        steps = go_on(standin, steps)
        steps[-1].user = "Go on."
    assert list(map(signatures, standin.requests)) == [[], ["a"], ["a", "b"], [], ["c"]]
    assert standin.requests[-1].body["messages"][1]["content"] == [
        {"type": "text", "text": "Well?"}
    ]


def test_another_policy_s_steps_are_put_as_anthropic_takes_them(standin):
    def calling(*ids):
        calls = [ToolCall(id_, "add", "{}") for id_ in ids]
        return Step(tool_calls=calls, results=[ToolResult(id_, "2") for id_ in ids])

    standin.respond = in_turn(thought("a"))
    go_on(standin, [calling("c"), calling("c"), calling("functions.add:0", ""), Step(user=" ")])
    *turns, said, answered = (m["content"] for m in standin.requests[0].body["messages"][1:])
    ids = ["c", "step_2_call_1", "step_3_call_1", "step_3_call_2"]
    assert [block["id"] for turn in turns[::2] for block in turn] == ids
    assert [block["tool_use_id"] for turn in turns[1::2] for block in turn] == ids
    assert (said, answered) == ("…", "…")


def test_reasoning_goes_back_with_its_calls_but_only_to_the_model_that_wrote_it(standin):
    signed = {"google": {"thought_signature": "s"}}
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    extras = {"reasoning": "Hm.", "reasoning_content": "", "reasoning_details": [{"data": "d"}]}
    calls = [{**call, "extra_content": signed}]
    standin.respond = in_turn(reply(None, "tool_calls", tool_calls=calls, **extras))
    steps = go_on(standin, [], "openai")
    for model in ("tiny", "other"):
        go_on(standin, steps, "openai", model)
    same, other = (request.body["messages"][1] for request in standin.requests[1:])
    assert same == {"role": "assistant", "content": "", "tool_calls": calls, **extras}
    assert other == {"role": "assistant", "content": "", "tool_calls": [call]}


def test_a_wait_may_be_given_in_milliseconds_or_as_a_date():
    assert float(retry_after({"retry-after-ms": "1500", "retry-after": "2"})) == 1.5
    date = formatdate(time.time() + 30, usegmt=True)
    assert float(retry_after({"retry-after": date})) == pytest.approx(30, abs=5)
    assert (retry_after({"retry-after": "7"}), retry_after({})) == ("7", "")


def test_openai_s_rarer_calls_and_refusals_are_read():
    custom = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    assert assistant_step({"tool_calls": [custom]}).tool_calls == [ToolCall("c", "sql", "SELECT 1")]
    old = assistant_step({"function_call": {"name": "add", "arguments": "{}"}})
    assert old.tool_calls == [ToolCall("", "add", "{}")]
    refused = assistant_step({"content": [{"type": "refusal", "refusal": "No."}]})
    assert (refused.content, refused.stop) == ("No.", Stop.REFUSED)
