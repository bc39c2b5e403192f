"""Each shape of a message gives the same steps in an import and in an attempt, or is refused."""

import asyncio
import json

import pyarrow as pa
import pytest
from pydantic import ValidationError

from environments.formats.attempts import Attempt
from environments.formats.messages.chat import to_messages
from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.policies.model import Endpoint, connect
from environments.sandboxes.runtime import SandboxRuntime
from environments.trajectory import Stop
from rewards.grading import pipeline
from rewards.grading.runner import RolloutRunner
from rewards.spec import Reward
from tests.environments.formats.test_trajectories import read
from tests.samples import sums
from tests.standin import reply, tool_call

ARGUMENTS = {"a": 2}
ASKED = {"role": "user", "content": "Add."}
ANSWER = {"role": "assistant", "content": "Four."}


@pytest.fixture
def imported(tmp_path):
    def records_and_faults(*rows):
        (path := tmp_path / "file.json").write_text(json.dumps(rows))
        return read(path)

    return records_and_faults


def gist(steps):
    return [
        (
            step.content,
            step.reasoning,
            [(call.name, json.loads(call.arguments)) for call in step.tool_calls],
            [result.content for result in step.results],
        )
        for step in steps
    ]


def turns(key, asked, calling, result, answer, roles=("user", "assistant", "tool", "assistant")):
    contents = (asked, calling, result, answer)
    return [{"role": role, key: content} for role, content in zip(roles, contents, strict=True)]


SHAPES = {
    "a thinking field": [
        ASKED,
        {
            "role": "assistant",
            "thinking": "Hm.",
            "tool_calls": [{"function": {"name": "add", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "content": "4"},
        ANSWER,
    ],
    "type and value": turns(
        "content",
        [{"type": "text", "value": "Add."}],
        [
            {"type": "reasoning", "value": "Hm."},
            {"type": "tool_call", "value": json.dumps({"name": "add", "arguments": ARGUMENTS})},
        ],
        [{"type": "text", "value": "4"}],
        [{"type": "text", "value": "Four."}],
    ),
    "OpenTelemetry": turns(
        "parts",
        [{"type": "text", "content": "Add."}],
        [
            {"type": "reasoning", "content": "Hm."},
            {"type": "tool_call", "id": "c", "name": "add", "arguments": ARGUMENTS},
        ],
        [{"type": "tool_call_response", "id": "c", "response": "4"}],
        [{"type": "text", "content": "Four."}],
    ),
    "Gemini": turns(
        "parts",
        ["Add."],
        [{"text": "Hm.", "thought": True}, {"functionCall": {"name": "add", "args": ARGUMENTS}}],
        [{"functionResponse": {"name": "add", "response": 4}}],
        [{"text": "Four."}],
        roles=("user", "model", "user", "model"),
    ),
    "Bedrock": turns(
        "content",
        [{"text": "Add."}],
        [
            {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
            {"toolUse": {"toolUseId": "c", "name": "add", "input": ARGUMENTS}},
        ],
        [{"toolResult": {"toolUseId": "c", "content": "4"}}],
        [{"text": "Four."}],
        roles=("user", "assistant", "user", "assistant"),
    ),
    "Mistral and LangChain": [
        ASKED,
        {
            "role": "ai",
            "content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}],
            "tool_calls": [{"name": "add", "args": ARGUMENTS, "id": "c"}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "4"},
        {"role": "assistant", "content": [{"type": "text", "text": {"value": "Four."}}]},
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_read_whole(imported, shape):
    [record], _ = imported({"messages": SHAPES[shape]})
    expected = [("", "Hm.", [("add", ARGUMENTS)], ["4"]), ("Four.", "", [], [])]
    assert (record.conversation.prompt, gist(record.conversation.steps)) == ("Add.", expected)
    assert gist(Attempt(task=1, messages=SHAPES[shape]).steps()) == expected


def test_null_arguments_are_dropped_only_where_a_table_added_them(imported):
    def calling(arguments):
        call = {"function": {"name": "f", "arguments": arguments}}
        return {"role": "assistant", "tool_calls": [call]}

    messages = [ASKED, calling({"a": 1}), calling({"b": {"c": 2}}), calling(None), ANSWER]
    padded = pa.array([messages]).to_pylist()[0]
    meant = [ASKED, calling({"a": None}), {**ANSWER, "tool_calls": None}]
    for given, expected in ((padded, [{"a": 1}, {"b": {"c": 2}}, {}]), (meant, [{"a": None}])):
        [record], _ = imported({"messages": given})
        for steps in (record.conversation.steps, Attempt(task=1, messages=given).steps()):
            assert [json.loads(c.arguments) for s in steps for c in s.tool_calls] == expected


@pytest.mark.parametrize("content", [{"value": 4, "unit": "m"}, {"type": "cat", "legs": 4}])
def test_a_reply_in_json_is_not_taken_for_a_block(content):
    [step] = Attempt(task=1, messages=[{"role": "assistant", "content": content}]).steps()
    assert json.loads(step.content) == content


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([ASKED], "no message of the assistant"),
        ([{"role": "assistant", "message": "Four."}], "“message” cannot be read"),
        ([{"role": "assistant", "content": [{"type": "words", "words": "4"}]}], "type “words”"),
    ],
)
def test_an_attempt_that_would_be_read_as_empty_is_refused(messages, cause):
    with pytest.raises(ValidationError, match=cause):
        Attempt(task=1, messages=messages)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED], "completion": "Four."},
        {"messages": [ASKED], "completion": [ANSWER]},
        {"messages": [ASKED], "response": "Four."},
        {"messages": [ASKED, ANSWER], "completion": "Four."},
        {"messages": [ASKED, ANSWER], "prompt": "Add.", "completion": [ANSWER]},
        {"messages": [ANSWER], "prompt": "Add."},
        {"prompt": "Add.", "completion": ANSWER},
    ],
)
def test_a_reply_beside_the_messages_is_read_once(imported, row):
    [record], _ = imported({**row, "thinking": "Hm."})
    assert (record.conversation.prompt, gist(record.conversation.steps)) == (
        "Add.",
        [("Four.", "Hm.", [], [])],
    )


def test_an_import_refuses_what_it_would_lose(imported):
    two_replies = {"messages": [ASKED, ANSWER], "completion": "Five."}
    no_prompt = {"chosen": [ANSWER], "rejected": [{**ANSWER, "content": "Five."}]}
    found, faults = imported(two_replies, {"messages": [{"role": "ai", "body": "4"}]}, no_prompt)
    assert not found
    for fault, cause in zip(faults, ("keep one", "“body” cannot", "no “prompt”"), strict=True):
        assert cause in fault


@pytest.mark.parametrize(
    ("finish", "stop"),
    [("length", Stop.TOKEN_LIMIT), ("network_error", Stop.ERROR), ("done", Stop.FINISHED)],
)
def test_a_logged_response_keeps_its_ending(imported, finish, stop):
    [record], _ = imported({"messages": [ASKED], "response": reply("Fo", finish)[1], "reward": 0})
    assert record.stop == stop


def test_sharegpt_s_files_are_read_whole(public_data):
    folder = public_data / "more-trajectories/sharegpt"
    found, faults = read(path := folder / "dpo_en_demo_first100.json")
    sides = [
        (row, row[key]) for row in json.loads(path.read_text()) for key in ("chosen", "rejected")
    ]
    for record, (row, side) in zip(found, sides, strict=True):
        assert [step.content for step in record.conversation.steps] == [side["value"]]
        assert all(
            m["value"] in record.conversation.system + record.conversation.prompt
            for m in row["conversations"]
        )
    found, more_faults = read(folder / "glaive_toolcall_en_demo.json")
    steps = [step for record in found for step in record.conversation.steps]
    assert (len(found), len(steps), faults + more_faults) == (300, 746 + 211, [])
    assert sum(len(step.results) for step in steps if step.tool_calls) == 211


@pytest.mark.parametrize(
    ("name", "arguments", "tools"),
    [
        ("search", "{}", []),
        ("put_files", '{"files": {"a": "b"}}', []),
        ("put_files", '{"files": {"a": "b"}}', ["submit"]),
    ],
)
def test_a_call_of_a_missing_tool_scores_the_same_live_and_recorded(
    standin, name, arguments, tools
):
    grader = {"type": "tool_use", "max_errors": 0}
    reward = Reward.model_validate({"parts": [{"name": "clean", "grader": grader}]})
    harness, [task] = Harness(tools=tools), sums(1)
    standin.respond = lambda r: tool_call(name, arguments) if r.number == 1 else reply("A: 2")
    policy = connect(Endpoint("openai", "tiny", standin.url))

    played = pipeline.GradingItem(EpisodeSpec(task))

    async def live(runtime):
        try:
            grading = pipeline.GradingPipeline(RolloutRunner(runtime, harness, reward))
            await grading.run([played], policy)
        finally:
            await policy.close()

    with SandboxRuntime.temporary() as runtime:
        asyncio.run(live(runtime))
        asked, calling, refusal, answer = to_messages(played.trajectory)
        recorded = [[asked, calling, refusal, answer], [calling, answer], [calling]]
        attempts = [(task, Attempt(task=1, messages=each).steps()) for each in recorded]
        results = pipeline.score(harness, reward, attempts, runtime)
    assert [each.reward for each in (played.breakdown, *results)] == [0, 0, 0, 0]
