"""Anthropic's Messages API and OpenAI's Responses API, which are both streamed."""

import anthropic
import pytest

from environments.policies.model import RetryConfig, Sampling
from environments.trajectory import Step, Stop, ToolCall, ToolResult
from tests.environments.policies.test_models import go_on, in_turn, play
from tests.standin import failure, message_events, output_text, response_events, streamed

ANSWER = [{"type": "text", "text": "A: 2"}]
BLOCKS = [
    {"type": "thinking", "thinking": "Hm, é.", "signature": "signed"},
    {"type": "redacted_thinking", "data": "sealed"},
    {"type": "text", "text": "Adding.\n\ndata: no event"},
    {"type": "tool_use", "id": "t1", "name": "add", "input": {"a": [1, "二"]}},
]
THOUGHT = {
    "id": "rs_1",
    "type": "reasoning",
    "summary": [{"type": "summary_text", "text": "Hm."}],
    "encrypted_content": "sealed",
}
CALL = {"id": "fc_1", "type": "function_call", "call_id": "c1", "name": "add", "arguments": "{}"}


def test_a_streamed_message_is_put_together_as_anthropic_s_sdk_does_it(standin):
    standin.respond = lambda _: streamed(*message_events(BLOCKS, "tool_use"))
    client = anthropic.Anthropic(api_key="none", base_url=standin.url.removesuffix("/v1"))
    with client, client.messages.stream(model="tiny", max_tokens=9, messages=[]) as stream:
        theirs = stream.get_final_message()
    [step] = go_on(standin, [])
    assert step.provider["blocks"] == theirs.to_dict(exclude_none=True)["content"] == BLOCKS
    assert (step.input_tokens, step.output_tokens) == (10, theirs.usage.output_tokens)
    sdk, ours = standin.requests
    assert (ours.path, ours.body["stream"]) == (sdk.path, True)
    assert ours.headers["authorization"] == sdk.headers["authorization"]


def test_a_conversation_is_cached_unless_the_server_refuses_that(standin):
    standin.respond = in_turn(
        streamed(*message_events(BLOCKS, "tool_use")),
        failure(400, "cache_control: Extra inputs are not permitted"),
        streamed(*message_events(ANSWER)),
    )
    assert play(standin, "anthropic").reply == "A: 2"
    cached = [request.body.get("cache_control") for request in standin.requests]
    assert cached == [None, {"type": "ephemeral"}, None]


def test_a_stream_that_breaks_off_is_retried(standin):
    start = message_events([{"type": "text", "text": "A: 1"}])[:-2]
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    standin.respond = in_turn(
        streamed(*start, overloaded), streamed(*start), streamed(*message_events(ANSWER))
    )
    assert play(standin, "anthropic").reply == "A: 2"


def test_only_silence_in_a_stream_is_timed(standin):
    retry_config, events = RetryConfig(tries=1, timeout=1), message_events(ANSWER)
    slow = [each for event in events for each in (0.15, event)]
    standin.respond = in_turn(streamed(*slow), streamed(events[0], 30))
    assert play(standin, "anthropic", retry_config=retry_config).reply == "A: 2"
    assert (
        "no reply"
        in play(standin, "anthropic", retry_config=RetryConfig(tries=1, timeout=0.1)).error
    )


def test_a_call_that_is_cut_off_is_kept_as_it_was_written(standin):
    cut = [{"type": "tool_use", "id": "t1", "name": "add", "input": '{"a": '}]
    standin.respond = in_turn(streamed(*message_events(cut, "max_tokens")))
    played = play(standin, "anthropic")
    assert (played.stop, played.steps[0].tool_calls[0].arguments) == (Stop.TOKEN_LIMIT, '{"a": ')


@pytest.mark.parametrize(
    ("words", "next_turn"),
    [
        ("max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens", 32_000),
        ("input length and `max_tokens` exceed context limit: 150000 + 64000 > 200000", 64_000),
    ],
)
def test_our_own_token_limit_gives_way_and_the_user_s_does_not(standin, words, next_turn):
    calls, answer = (streamed(*message_events(blocks)) for blocks in (BLOCKS, ANSWER))
    standin.respond = in_turn(failure(400, words), calls, answer, failure(400, words))
    assert play(standin, "anthropic").reply == "A: 2"
    assert play(standin, "anthropic", Sampling(max_tokens=50_000)).stop == Stop.ERROR
    asked = [request.body["max_tokens"] for request in standin.requests]
    assert asked == [64_000, 32_000, next_turn, 50_000]


def test_the_responses_api_gets_its_reasoning_back(standin):
    aside, answer = output_text("3?", phase="commentary"), output_text("A: 2", phase="final_answer")
    standin.respond = in_turn(
        streamed(*response_events([THOUGHT, CALL])), streamed(*response_events([aside, answer]))
    )
    played = play(standin, "responses", Sampling(max_tokens=50))
    first, second = standin.requests
    assert first.path == "/v1/responses"
    assert first.body == {
        "model": "tiny",
        "instructions": "Be brief.",
        "input": [{"role": "user", "content": "What is 1 plus 1?"}],
        "max_output_tokens": 50,
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "stream": True,
    }
    output = played.steps[0].results[0].content
    result = {"type": "function_call_output", "call_id": "c1", "output": output}
    assert second.body["input"][1:] == [THOUGHT, CALL, result]
    assert (played.reply, played.steps[0].reasoning, played.steps[0].tokens) == ("A: 2", "Hm.", 15)


def test_another_policy_s_steps_are_put_as_the_responses_api_takes_them(standin):
    standin.respond = in_turn(streamed(*response_events([output_text("A: 2")])))
    step = Step("So.", "", [ToolCall("", "add", "{oops")], [ToolResult("", "2")], user="And?")
    go_on(standin, [step], "responses")
    assert standin.requests[0].body["input"][1:] == [
        {"role": "assistant", "content": "So."},
        {"type": "function_call", "call_id": "step_1_call_1", "name": "add", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "step_1_call_1", "output": "2"},
        {"role": "user", "content": "And?"},
    ]


@pytest.mark.parametrize(
    ("status", "fields", "stop"),
    [
        ("incomplete", {"incomplete_details": {"reason": "max_output_tokens"}}, Stop.TOKEN_LIMIT),
        ("incomplete", {"incomplete_details": {"reason": "content_filter"}}, Stop.REFUSED),
        ("incomplete", {"incomplete_details": None}, Stop.ERROR),
        ("failed", {"error": {"code": "server_error", "message": "Sorry."}}, Stop.ERROR),
        ("failed", {"error": {"code": "bio_policy", "message": "No."}}, Stop.REFUSED),
    ],
)
def test_a_response_that_is_not_complete_is_no_answer(standin, status, fields, stop):
    standin.respond = lambda _: streamed(*response_events([output_text("A: 2")], status, **fields))
    assert play(standin, "responses").stop == stop


def test_a_response_that_used_up_its_tokens_is_cut_off_whatever_its_status(standin):
    standin.respond = in_turn(streamed(*response_events([output_text("A: 2")])))
    assert play(standin, "responses", Sampling(max_tokens=5)).stop == Stop.TOKEN_LIMIT


def test_a_model_that_takes_tools_only_through_the_responses_api_is_asked_there(standin):
    error = {"message": "Function tools are not supported.", "param": "reasoning_effort"}
    standin.respond = in_turn(
        (400, {"error": error}),
        streamed(*response_events([CALL])),
        streamed(*response_events([output_text("A: 2")])),
    )
    assert play(standin).reply == "A: 2"
    paths = [request.path for request in standin.requests]
    assert paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
