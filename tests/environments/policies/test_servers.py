"""What is sent to which server, how much is read from one, and servers that are set up wrongly."""

import asyncio
import gzip
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from environments.common.errors import InputError
from environments.episodes.loop import run_episode
from environments.formats.messages.unparsed_calls import find_unparsed_call
from environments.harness import Harness
from environments.policies import http
from environments.policies.base import EpisodeSpec, PolicyError, PolicyUnusable
from environments.policies.model import Endpoint, connect
from environments.trajectory import Step, Stop
from tests.environments.policies.test_models import go_on, in_turn, play
from tests.samples import sums
from tests.standin import StandIn, failure, message_events, reply, streamed
from webapp.cli import flags, servers

PROVIDERS = ["openai", "responses", "anthropic"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_environment_s_headers_go_only_to_the_server_they_are_for(
    standin, monkeypatch, provider
):
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Team: private\nauthorization: Bearer private")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    standin.respond = in_turn(failure(400))
    play(standin, provider)
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.setenv(name, standin.url)
    play(standin, provider)
    other, own = (request.headers for request in standin.requests)
    assert "private" not in str(other)
    assert (own["x-team"], own["authorization"]) == ("private", "Bearer sk-secret")


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("status", [302, 307])
def test_nothing_follows_a_redirect_to_another_server(standin, provider, status):
    with StandIn() as other:
        standin.respond = in_turn(failure(status, Location=other.url))
        with pytest.raises(PolicyUnusable, match=f"redirects to .*{other.server_port}"):
            play(standin, provider)
        assert not other.requests


def test_a_redirect_within_the_server_is_followed(standin):
    standin.respond = in_turn(failure(307, Location="/v2/chat"), reply("A: 2"))
    assert play(standin).reply == "A: 2"


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ("", "of-openai"),
        ("--base-url https://api.openai.com/v1", "of-openai"),
        ("--base-url http://localhost:8000/v1", "of-openai"),
        ("--base-url http://api.openai.com/v1", ""),
        ("--base-url https://api.openai.com.example/v1", ""),
        ("--base-url https://localhost.example/v1", ""),
        ("--base-url https://models.example/v1 --key-variable OTHER_KEY", "of-another"),
    ],
)
def test_the_command_line_picks_a_key_by_the_server_s_address(monkeypatch, given, key):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "of-openai")
    monkeypatch.setenv("OTHER_KEY", "of-another")
    for prefix in ("", "user-", "judge-"):
        words = f"{given} --header X-Team=a=b".replace("--", f"--{prefix}").split()
        arguments = flags.build()[0].parse_args(["run", "folder", "--policy", "noop", *words])
        endpoint = servers.endpoint(arguments, prefix, "openai", "tiny")
        assert (endpoint.key, endpoint.headers) == (key, {"X-Team": "a=b"})


def test_a_key_that_is_given_in_place_of_its_variable_is_not_printed():
    words = ["run", "folder", "--policy", "noop", "--key-variable", "sk-secret"]
    with pytest.raises(InputError, match=r"^--key-variable names no environment variable"):
        servers.endpoint(flags.build()[0].parse_args(words), "", "openai", "tiny")


def endless(chunk, content_type="text/event-stream"):
    return 200, itertools.repeat(chunk), {"Content-Type": content_type}


def event(**data):
    return f"data: {json.dumps(data)}\n\n".encode()


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("openai", endless(b" " * 1000, "application/json")),
        ("openai", (200, gzip.compress(b" " * 10**6), {"Content-Encoding": "gzip"})),
        ("anthropic", endless(b"x" * 1000)),
        ("anthropic", endless(event(type="ping"))),
        (
            "anthropic",
            endless(event(type="content_block_delta", index=0, delta={"text": "x" * 99})),
        ),
        ("responses", endless(event(type="response.output_text.delta", delta="x" * 999))),
    ],
)
def test_reading_stops_at_the_limit_of_a_reply(standin, monkeypatch, provider, answer):
    monkeypatch.setattr(http, "REPLY_BYTES", 50_000)
    monkeypatch.setattr(http, "STREAM_BYTES", 100_000)
    standin.respond = in_turn(answer)
    played = play(standin, provider)
    assert (played.stop, len(standin.requests)) == (Stop.ERROR, 1)
    assert "is larger than" in played.error


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.text(st.characters(categories=["L", "Z", "P"])), st.integers(1, 50), st.booleans())
def test_a_stream_may_be_split_anywhere(text, size, has_crlf):
    _, chunks, _ = streamed(*message_events([{"type": "text", "text": text}]))
    whole = b": a comment\n\n" + b"".join(chunks)
    whole = whole.replace(b"\n", b"\r\n") if has_crlf else whole
    events = http._EventSplitter()
    found = [data for n in range(0, len(whole), size) for data in events.feed(whole[n : n + size])]
    assert list(map(json.loads, found)) == message_events([{"type": "text", "text": text}])


def ollama(prompt_tokens, has_own_routes=True, fits=True):
    def respond(request):
        if request.path == "/v1/chat/completions":
            status, answer = reply("A: 2", usage=(prompt_tokens, 50))
            return status, {**answer, "system_fingerprint": "fp_ollama"}
        if not has_own_routes:
            return failure(404)
        if request.path == "/api/ps":
            return 200, {"models": [{"name": "tiny:latest", "context_length": 4096}]}
        assert request.body["truncate"] is False
        return (
            (200, {}) if fits else (400, {"error": "the input length exceeds the context length"})
        )

    return respond


@pytest.mark.parametrize(
    ("words", "server", "is_shortened"),
    [
        (10, ollama(40), False),
        (3000, ollama(3500), False),
        (3000, ollama(3500, has_own_routes=False), False),
        (3000, ollama(3500, fits=False), True),
        (3000, ollama(4090), True),
        (9000, ollama(4000, has_own_routes=False), True),
    ],
)
def test_ollama_s_shortening_is_noticed(standin, words, server, is_shortened):
    standin.respond, steps = server, [Step("Yes?", user="word " * words)]
    if is_shortened:
        with pytest.raises(PolicyError, match="OLLAMA_CONTEXT_LENGTH"):
            go_on(standin, steps, "openai")
    else:
        assert go_on(standin, steps, "openai")[-1].content == "A: 2"


ARGUMENTS = '{"command": "ls"}'
CALL = f'{{"name": "bash", "arguments": {ARGUMENTS}}}'
HERMES = f"<tool_call>\n{CALL}\n</tool_call>"
MARKED_CALLS = [
    HERMES,
    "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>",
    "<seed:tool_call><function=bash></function></seed:tool_call>",
    "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
    f"[TOOL_CALLS]bash[ARGS]{ARGUMENTS}",
    f"[TOOL_CALLS] [{CALL}]",
    f'<|python_tag|>{{"name": "bash", "parameters": {ARGUMENTS}}}',
    f"<function=bash>{ARGUMENTS}</function>",
    '<|tool_call_start|>[bash(command="ls")]<|tool_call_end|>',
    '<function_calls>bash(command="ls")\nbash(command="pwd")</function_calls>',
    f"<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    f"<|start|>assistant to=functions.bash<|channel|>commentary json<|message|>{ARGUMENTS}<|call|>",
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>bash<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
    "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>bash\n"
    f"```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="bash">\n<｜DSML｜parameter name="command" '
    'string="true">ls</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>',
    '<｜DSML｜ calls><｜DSML｜ invoke name="bash"></｜DSML｜ invoke></｜DSML｜ calls>',
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0"
    f"<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    '<|open|>tools<|sep|><|open|>call tool="bash" index="1"<|sep|><|close|>call<|sep|>',
    '<minimax:tool_call><invoke name="bash"><parameter name="command">ls</parameter></invoke>'
    "</minimax:tool_call>",
    '<|tool_call>call:bash{command:<|"|>ls<|"|>}<tool_call|>',
    "<start_function_call>call:bash{command:<escape>ls<escape>}<end_function_call>",
    f'<|START_ACTION|>[{{"tool_name": "bash", "parameters": {ARGUMENTS}}}]<|END_ACTION|>',
    f"<|tool_call|>[{CALL}]",
]


def is_left(content):
    return bool(find_unparsed_call(Step(content).said_and_thought()[0], ["bash"]))


@pytest.mark.parametrize("call", MARKED_CALLS)
def test_a_call_counts_only_where_it_is_whole_and_names_an_offered_tool(call):
    for text in (call, f"Let me look.\n\n{call}", f"<think>Hm.</think>{call}\n{call}"):
        assert is_left(text)
    assert not is_left(call.replace("bash", "zsh"))
    assert not is_left(call[: call.index("bash") + 6])


@pytest.mark.parametrize("call", MARKED_CALLS)
def test_a_call_that_is_only_quoted_does_not_count(call):
    for text in ("Write `{}`", "So:\n```\n{}\n```", "~~~\n{}", "It is {}", "See:\n{}\nThat is it."):
        assert not is_left(text.format(call))
    assert not is_left(f"<think>{call}</think>A: 2")


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        (CALL, True),
        ('[bash(command="ls")]', True),
        (f"analysisWe need to look.assistantcommentary to=functions.bash json{ARGUMENTS}", True),
        (f"The call was {CALL}", False),
        ('{"name": "bash", "version": 5}', False),
        ('{"name": "bash", "description": "A shell.", "parameters": {}}', False),
        (HERMES.replace('"ls"', "ls"), False),
        (f"<tool_call>{CALL}", False),
        ("[bash(ls)]", False),
        ("[bash(a=" + "(" * 10_000, False),
        ("[" * 100_000, False),
    ],
    ids=range(11),
)
def test_calls_without_markers_and_malformed_ones(text, counts):
    assert is_left(text) == counts


def test_a_call_left_in_the_text_leaves_the_rollout_unscored_and_says_what_to_fix(standin):
    async def episode():
        policy = connect(Endpoint("openai", "tiny", standin.url))
        try:
            return await run_episode(EpisodeSpec(sums(1)[0]), Harness(tools=["bash"]), policy)
        finally:
            await policy.close()

    standin.respond = in_turn(reply(HERMES), reply(HERMES, "length"), reply(HERMES[:-20]))
    left, cut_off, malformed = (asyncio.run(episode()) for _ in range(3))
    assert (left.stop, left.steps[0].content) == (Stop.ERROR, HERMES)
    assert "--tool-call-parser" in left.error
    assert (cut_off.stop, malformed.stop) == (Stop.TOKEN_LIMIT, Stop.FINISHED)
