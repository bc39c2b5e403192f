"""OpenAI's and Anthropic's own clients, through the gateway, to a server of each protocol."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anthropic
import openai
import pytest

from environments.gateway.gateway import Gateway
from environments.gateway.outcome import FINISHED, conclude
from environments.gateway.request_log import RequestLog
from environments.gateway.server import GatewayServer
from environments.gateway.steps import StepBuilder
from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.policies.model import Endpoint, RetryConfig, Sampling, connect
from environments.trajectory import Stop
from tests.agents import REAL_KEY, task_with
from tests.standin import chunks, failure, reply, tool_call, turn

PROTOCOLS = ["openai", "responses", "anthropic"]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
ASK = [{"role": "user", "content": "Read it."}]


class Recorder(Gateway):
    def __init__(self, *arguments):
        super().__init__(*arguments, has_network=False)
        self.builder = StepBuilder()

    async def keep(self, call, record):
        call.record = self.log.add(**record)
        self.builder.add(call)

    def trajectory(self):
        ending = self.ending or FINISHED
        return conclude(self.harness, self.episode.task, "own", self.builder, self.log, ending)


@pytest.fixture
def serve(standin):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def on_loop(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    async def start(protocol="openai", sampling=None, episode=None, **harness):
        endpoint = Endpoint(protocol, "tiny", standin.url, REAL_KEY)
        policy = connect(endpoint, sampling, RetryConfig(tries=3, first_wait=0))
        gateway = Recorder(policy, episode or EpisodeSpec(task_with(), 7), Harness(**harness))
        server, listener = GatewayServer(gateway), socket.create_server(("127.0.0.1", 0))
        await server.listen(listener)
        stack.callback(lambda: [on_loop(each.close()) for each in (server, policy)])
        url, options = f"http://127.0.0.1:{listener.getsockname()[1]}", {"api_key": server.key}
        gateway.openai = stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", **options))
        gateway.anthropic = stack.enter_context(anthropic.Anthropic(base_url=url, **options))
        return gateway

    with ExitStack() as stack:
        yield lambda *arguments, **options: on_loop(start(*arguments, **options))
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def chat(gateway, messages=ASK, **options):
    return gateway.openai.chat.completions.create(model="other", messages=messages, **options)


def chat_agent(gateway, stream):
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
    messages = [{"role": "system", "content": "Be brief."}, *ASK]
    while True:
        if stream:
            create = gateway.openai.chat.completions.stream
            with create(model="other", messages=messages, tools=tools) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = chat(gateway, messages, tools=tools).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            path = json.loads(call.function.arguments)["path"]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": f"In {path}."})


def responses_agent(gateway, stream):
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
    request = {"model": "other", "instructions": "Be brief.", "tools": tools, "input": "Read it."}
    while True:
        if stream:
            with gateway.openai.responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = gateway.openai.responses.create(**request)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        request["previous_response_id"] = response.id
        request["input"] = [
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": f"In {json.loads(call.arguments)['path']}.",
            }
            for call in calls
        ]


def anthropic_agent(gateway, stream):
    tools, messages = [{"name": "read", "input_schema": SCHEMA}], list(ASK)
    request = {"model": "other", "system": "Be brief.", "tools": tools, "max_tokens": 500}
    while True:
        if stream:
            with gateway.anthropic.messages.stream(**request, messages=messages) as events:
                message = events.get_final_message()
        else:
            message = gateway.anthropic.messages.create(**request, messages=messages)
        calls = [block for block in message.content if block.type == "tool_use"]
        if message.stop_reason != "tool_use":
            return message.content[-1].text
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": f"In {call.input['path']}."}
            for call in calls
        ]
        messages.append({"role": "assistant", "content": message.content})
        messages.append({"role": "user", "content": results})


def read_then_answer(request):
    if request.number > 1:
        return turn(request, "It says “ü”.")
    calls = [("read", {"path": name}) for name in ("a.txt", "b.txt")]
    return turn(request, "Let me look.", *calls, thought="Two files.")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("agent", [chat_agent, responses_agent, anthropic_agent])
def test_any_client_gets_the_same_rollout_from_any_server(serve, standin, agent, protocol, stream):
    standin.respond, gateway = read_then_answer, serve(protocol)
    assert agent(gateway, stream) == "It says “ü”."
    played = gateway.trajectory()
    first, second = played.steps
    assert (first.content, first.reasoning, played.reply) == (
        "Let me look.",
        "Two files.",
        "It says “ü”.",
    )
    calls = [(c.name, json.loads(c.arguments)["path"], r.content) for _, c, r in played.calls()]
    assert calls == [("read", "a.txt", "In a.txt."), ("read", "b.txt", "In b.txt.")]
    assert (played.stop, [tool.name for tool in played.tools]) == (Stop.FINISHED, ["read"])
    assert [step.input_tokens for step in played.steps] == [10, 10]
    assert (second.rewritten, second.thread, first.user) == (None, None, None)
    last = standin.requests[-1]
    assert (last.body["model"], REAL_KEY in str(last.headers)) == ("tiny", True)
    sent = json.dumps(last.body)
    assert all(text in sent for text in ("Be brief.", "Read it.", "In b.txt.", "Two files."))
    assert "previous_response_id" not in sent
    assert REAL_KEY not in json.dumps([step.plain() for step in played.steps])


@pytest.mark.parametrize("ask", ["openai", "anthropic"])
def test_text_reaches_the_agent_before_the_reply_has_ended(serve, standin, ask):
    def slowly(request):
        status, lines, headers = chunks(reply("one two"))
        first = [next(lines), next(lines)]
        rest = (line for _ in [0] if standin.gate.wait(60) for line in lines)
        return status, (line for part in (first, rest) for line in part), headers

    standin.respond, gateway = slowly, serve()
    if ask == "openai":
        texts = (chunk.choices[0].delta.content for chunk in chat(gateway, stream=True))
    else:
        events = gateway.anthropic.messages.create(
            model="m", max_tokens=9, messages=ASK, stream=True
        )
        texts = (event.delta.text for event in events if event.type == "content_block_delta")
    texts = filter(None, texts)
    assert next(texts) == "one"
    standin.gate.set()
    assert "".join(texts) == " two"


def test_the_run_chooses_the_model_and_its_sampling_wins(serve, standin):
    standin.respond = lambda _: reply("Yes.")
    gateway = serve(sampling=Sampling(temperature=0.5, max_tokens=100))
    chat(gateway, temperature=1, top_p=0.9, max_tokens=500, extra_body={"top_k": 3})
    chat(gateway, max_completion_tokens=20, seed=1)
    first, second = ({**request.body, "messages": None} for request in standin.requests)
    shared = {"model": "tiny", "temperature": 0.5, "messages": None}
    assert first == {**shared, "top_p": 0.9, "max_tokens": 100, "top_k": 3, "seed": 7}
    assert second == {**shared, "max_completion_tokens": 20, "seed": 1}


def test_settings_are_translated(serve, standin):
    standin.respond = lambda request: turn(request, "Yes. Observation: made up")
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
    options = {"tools": tools, "tool_choice": "required", "stop": ["Observation:"]}
    answers = [chat(serve(each), **options, max_tokens=9) for each in ("anthropic", "responses")]
    to_anthropic, to_responses = (request.body for request in standin.requests)
    assert to_anthropic["tool_choice"] == {"type": "any"}
    assert (to_anthropic["stop_sequences"], to_anthropic["max_tokens"]) == (["Observation:"], 9)
    assert (to_responses["tool_choice"], to_responses["max_output_tokens"]) == ("required", 9)
    assert answers[1].choices[0].message.content == "Yes. "


def test_an_image_in_a_tool_s_result_reaches_a_server_of_another_protocol(serve, standin):
    standin.respond = lambda _: reply("A cat.")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    messages = [
        *ASK,
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t", "name": "r", "input": {}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "t", "content": [image]}],
        },
    ]
    serve().anthropic.messages.create(model="m", max_tokens=9, messages=messages)
    *_, result, shown = standin.requests[0].body["messages"]
    assert (result["role"], result["content"]) == ("tool", "[image]")
    assert shown["content"][0]["image_url"]["url"] == "data:image/png;base64,AA"


def test_a_tool_that_takes_plain_text_works_on_a_server_without_such(serve, standin):
    standin.respond = lambda request: turn(request, "", ("patch", {"input": "+line"}))
    gateway, tools = serve(), [{"type": "custom", "name": "patch"}]
    [call] = gateway.openai.responses.create(model="m", input="Go.", tools=tools).output
    assert (call.type, call.input) == ("custom_tool_call", "+line")


def test_tools_that_the_provider_runs_are_withheld(serve, standin):
    standin.respond, gateway = lambda request: turn(request, "No."), serve("responses")
    tools = [{"type": "web_search"}, {"type": "function", "name": "read", "parameters": SCHEMA}]
    gateway.openai.responses.create(model="m", input="Go.", tools=tools, store=True)
    body = standin.requests[0].body
    assert (body["tools"], body["store"]) == (tools[1:], False)
    assert gateway.log.records[1]["withheld"] == ["web_search"]


def test_a_busy_server_is_tried_again_and_makes_one_step(serve, standin):
    answers = iter([failure(429), chunks(reply("No."), cut_after=1), chunks(reply("Yes."))])
    standin.respond, gateway = lambda _: next(answers), serve()
    said = [chunk.choices[0].delta.content for chunk in chat(gateway, stream=True)]
    assert "".join(filter(None, said)) == "Yes."
    assert [step.content for step in gateway.trajectory().steps] == ["Yes."]


def test_a_stream_that_breaks_leaves_it_unscored_unless_the_agent_asks_again(serve, standin):
    standin.respond = lambda request: chunks(
        reply("Yes."), cut_after=2 if request.number < 3 else None
    )
    gave_up, went_on = serve(), serve()
    for gateway in (gave_up, went_on):
        with pytest.raises(openai.APIError, match="the stream ended before the reply did"):
            list(chat(gateway, stream=True))
    list(chat(went_on, stream=True))
    assert gave_up.trajectory().stop == Stop.ERROR
    played = went_on.trajectory()
    assert (played.stop, played.reply, len(played.steps)) == (Stop.FINISHED, "Yes.", 1)
    assert ["error" in each for each in RequestLog.of_steps(played.steps).records.values()] == [
        True,
        False,
    ]


def test_a_server_that_stays_down_ends_it_as_an_error_that_shows_no_key(serve, standin):
    standin.respond, gateway = lambda _: failure(500, f"Bad {REAL_KEY}."), serve()
    with pytest.raises(openai.InternalServerError, match=r"Bad \[key\]"):
        chat(gateway)
    played = gateway.trajectory()
    assert (played.stop, len(standin.requests)) == (Stop.ERROR, 3)
    assert played.error == "Gave up after 3 tries. The server answered 500: Bad [key]."


def test_a_full_context_goes_to_the_agent_and_is_a_limit_if_it_gives_up(serve, standin):
    full = failure(400, "This model's maximum context length is 10 tokens.")
    standin.respond = lambda request: reply("Hm.") if request.number == 1 else full
    gateway = serve()
    chat(gateway)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        gateway.anthropic.messages.create(model="m", max_tokens=9, messages=ASK)
    assert gateway.trajectory().stop == Stop.TOKEN_LIMIT


@pytest.mark.parametrize(
    ("limit", "stop"), [({"max_turns": 2}, Stop.TURN_LIMIT), ({"max_tokens": 6}, Stop.TOKEN_LIMIT)]
)
def test_a_request_past_a_limit_is_refused(serve, standin, limit, stop):
    standin.respond, gateway = lambda _: reply("More."), serve(**limit)
    chat(gateway), chat(gateway)
    assert gateway.ending is None
    with pytest.raises(openai.BadRequestError, match="It reached its"):
        chat(gateway)
    assert (gateway.trajectory().stop, len(standin.requests)) == (stop, 2)


def test_requests_side_by_side_cannot_pass_the_turn_limit(serve, standin):
    standin.respond, gateway = lambda _: reply("More."), serve(max_turns=3)
    with ThreadPoolExecutor(8) as pool:
        asked = [pool.submit(chat, gateway) for _ in range(8)]
    assert sum(not each.exception() for each in asked) == len(standin.requests) == 3


def test_a_reply_that_was_cut_off_is_no_answer(serve, standin):
    standin.respond, gateway = lambda _: reply("The answer is", "length"), serve()
    assert gateway.openai.responses.create(model="m", input="Go.").status == "incomplete"
    assert gateway.trajectory().stop == Stop.TOKEN_LIMIT


def test_a_model_s_broken_arguments_do_not_go_back_to_the_server(serve, standin):
    standin.respond, gateway = lambda _: tool_call("read", '{"path'), serve()
    message = chat(gateway).choices[0].message.model_dump(exclude_none=True)
    chat(gateway, [*ASK, message, {"role": "tool", "tool_call_id": "c1", "content": "Bad JSON."}])
    assert standin.requests[1].body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert gateway.trajectory().steps[0].tool_calls[0].arguments == '{"path'


def test_a_model_without_tool_calls_gets_them_in_text(serve, standin):
    said = '<tool_call>{"name": "read", "arguments": {"path": "a"}}</tool_call>'
    standin.respond = lambda request: turn(request, said if request.number == 1 else "Done.")
    assert chat_agent(serve(tool_calls="text"), stream=True) == "Done."
    assert "tools" not in standin.requests[1].body
    assert "<tool_result>\nIn a." in standin.requests[1].body["messages"][-1]["content"]


def test_token_ids_and_logprobs_are_kept(serve, standin):
    def as_vllm(request):
        status, body = reply("Yes.")
        logprobs = {"content": [{"token": "Yes", "logprob": -0.5}, {"token": ".", "logprob": -1}]}
        body["choices"][0] |= {"token_ids": [8, 9], "logprobs": logprobs}
        return status, {**body, "prompt_token_ids": list(range(3 * request.number))}

    standin.respond = as_vllm
    gateway = serve(episode=EpisodeSpec(task_with(), wants_token_ids=True))
    chat(gateway), chat(gateway)
    assert standin.requests[0].body["return_token_ids"] is True
    tokens = RequestLog.of_steps(gateway.trajectory().steps).records[2]["tokens"]
    assert tokens == {"prompt_token_ids": [*range(6)], "token_ids": [8, 9], "logprobs": [-0.5, -1]}


def test_another_key_is_refused_and_recorded_nowhere(serve, standin):
    gateway, other = serve(), serve()
    gateway.openai.api_key = other.openai.api_key
    with pytest.raises(openai.AuthenticationError):
        chat(gateway)
    assert (standin.requests, gateway.log.records) == ([], {})


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/chat/completions", [], "not a JSON object"),
        ("/chat/completions", {"messages": "Hi"}, "should be a list of objects"),
        ("/chat/completions", {"messages": [{"role": "boss"}]}, "unknown role"),
        ("/chat/completions", {"messages": ASK, "n": 2}, "must be 1"),
        ("/chat/completions", {"messages": ASK, "tools": 3}, "should be a list of objects"),
        ("/responses", {"input": "Hi", "previous_response_id": "x"}, "No reply of this rollout"),
        ("/responses", {"input": 3}, "should be text"),
        ("/embeddings", {}, "The gateway serves"),
    ],
)
def test_a_bad_request_gets_its_cause_and_reaches_no_server(serve, standin, path, body, cause):
    with pytest.raises(openai.APIStatusError, match=cause):
        serve().openai.post(path, body=body, cast_to=object)
    assert not standin.requests


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/chat/completions", {"messages": ASK, "n": 2}),
        ("/responses", {"input": "Hi", "background": True}),
        ("/responses/compact", {"input": "Hi"}),
        ("/embeddings", {"input": "Hi"}),
    ],
)
def test_a_request_that_the_gateway_cannot_serve_is_no_zero(serve, standin, path, body):
    standin.respond, gateway = lambda _: reply("A plan."), serve()
    chat(gateway)
    with pytest.raises(openai.APIStatusError, match="The gateway"):
        gateway.openai.post(path, body=body, cast_to=object)
    assert (gateway.trajectory().stop, len(gateway.log.records)) == (Stop.ERROR, 2)


def test_a_temperature_that_only_the_agent_set_does_not_end_the_run(serve, standin):
    refused = failure(400, "Unsupported parameter: 'temperature' is not supported.")
    standin.respond = lambda request: refused if "temperature" in request.body else reply("Yes.")
    gateway = serve()
    with pytest.raises(openai.BadRequestError, match="'temperature' is not supported"):
        chat(gateway, temperature=0)
    chat(gateway)
    assert (gateway.unusable, gateway.trajectory().reply) == (None, "Yes.")


@pytest.mark.parametrize(
    "field", [{"parallel_tool_calls": False}, {"stream_options": {"include_usage": True}}]
)
def test_a_field_that_was_refused_in_one_request_still_goes_with_others(serve, standin, field):
    refused = failure(400, f"{next(iter(field))} is not allowed in this request.")
    standin.respond = lambda request: refused if request.number == 1 else turn(request, "Yes.")
    gateway = serve()
    chat(gateway, **field)
    list(chat(gateway, **field, stream=True))
    assert {name: standin.requests[-1].body.get(name) for name in field} == field


def test_a_thinking_budget_does_not_lower_the_limit_of_later_replies(serve, standin):
    refused = failure(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    standin.respond = lambda request: refused if "thinking" in request.body else turn(request, "Y")
    gateway, thinking = serve("anthropic"), {"type": "enabled", "budget_tokens": 9000}
    with pytest.raises(anthropic.BadRequestError):
        gateway.anthropic.messages.create(
            model="m", max_tokens=9000, messages=ASK, extra_body={"thinking": thinking}
        )
    chat(gateway)
    assert standin.requests[-1].body["max_tokens"] == 64_000
