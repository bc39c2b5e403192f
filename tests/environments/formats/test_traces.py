import json

import pytest

from environments import subagents
from environments.common.errors import InputError
from environments.formats import trajectories
from environments.formats.traces.grouping import group_traces, summarize
from environments.formats.traces.otlp_json import read_export
from environments.formats.traces.rollouts import read_rollout
from environments.formats.traces.steps import FROM_HISTORY
from environments.gateway.request_log import RequestLog
from environments.trajectory import Stop
from tests.spans import agent, calls, chat, export, returns, says, span, tool, user

ASK = user("Go")


def rollout_of(*spans):
    return read_rollout(list(read_export(export(spans))))


def outline(record):
    return [
        (step.thread, step.content or step.tool_calls[0].name, [r.content for r in step.results])
        for step in record.conversation.steps
    ]


def groups_of(*spans):
    found = group_traces(summarize([each]) for each in read_export(export(spans)))
    return [[int(id_, 16) for id_ in group] for group in found]


@pytest.mark.parametrize("has_content", ["outer", "inner", "both"])
def test_a_wrapper_and_its_inner_span_are_one_call(has_content):
    content = [[ASK], says("Done")]
    outer = chat(1, 1, 1, *content if has_content != "inner" else [[]], ended=4)
    inner = chat(1, 3, 2, *content if has_content != "outer" else [[]], parent=2)
    record = rollout_of(outer, span(1, 2, 1.5, 3, parent=1), inner)
    assert (outline(record), record.input_tokens, record.error) == ([(None, "Done", [])], 10, "")


def test_tool_spans_give_what_no_request_holds():
    both = calls("read", "c1", path="a")
    both["parts"] += calls("read", "c2", path="b")["parts"]
    record = rollout_of(
        chat(1, 1, 1, [ASK], calls("list", "c0")),
        tool(1, 2, 2, "list", "as the tool gave it", error="Denied"),
        chat(1, 3, 3, [ASK, calls("list", "c0"), returns("as it was shown", "c0")], both),
        tool(1, 4, 4, "read", "B", gen_ai__tool__call__arguments='{"path":"b"}'),
        tool(1, 5, 5, "read", error="No such file"),
        tool(1, 6, 6, "tidy", "Tidied"),
    )
    first, last = record.conversation.steps
    found = [(r.content, r.error) for step in (first, last) for _, r in step.calls()]
    assert found == [("as it was shown", True), ("No such file", True), ("B", False)]
    assert [(c.name, r.content) for c, r in subagents.calls_in(last)] == [("tidy", "Tidied")]
    assert record.error == ""


@pytest.mark.parametrize(
    "around", [agent(1, 3, 2, 8, parent=1), tool(1, 3, 2, "x", ended=8, parent=1)]
)
def test_a_nested_agent_is_a_thread_though_it_ends_last(around):
    told = [user("Help"), calls("look", "c2"), returns("Seen", "c2")]
    record = rollout_of(
        agent(1, 1, 0.5, 9),
        chat(1, 2, 1, [ASK], calls("delegate"), parent=1),
        around,
        chat(1, 4, 3, told[:1], told[1], parent=3),
        chat(1, 5, 5, told, says("Helped"), parent=3),
    )
    assert outline(record) == [(None, "delegate", []), (1, "look", ["Seen"]), (1, "Helped", [])]
    assert record.conversation.prompt == "Go"


def test_turns_that_no_span_has_come_from_the_history():
    turns = [ASK, calls("a", "c1"), returns("1", "c1"), calls("b", "c2"), returns("2", "c2")]
    turns += [calls("c", "c3"), returns("3", "c3")]
    record = rollout_of(chat(1, 1, 1, turns[:3], turns[3]), chat(1, 2, 2, turns, says("Done")))
    assert [each[1:] for each in outline(record)] == [
        ("a", ["1"]),
        ("b", ["2"]),
        ("c", ["3"]),
        ("Done", []),
    ]
    steps = record.conversation.steps
    assert [step.notice for step in steps] == [FROM_HISTORY, None, FROM_HISTORY, None]
    assert (record.conversation.prompt, record.input_tokens) == ("Go", 20)


def test_requests_without_the_history_lose_no_turn():
    record = rollout_of(
        chat(1, 1, 1, [ASK], calls("look")),
        chat(1, 2, 2, [returns("Seen")], says("Done")),
        chat(1, 3, 3, [user("Thanks")], says("Welcome")),
    )
    assert outline(record) == [(None, "look", ["Seen"]), (None, "Done", []), (None, "Welcome", [])]
    assert record.conversation.steps[1].user == "Thanks"


def test_a_context_that_the_agent_filled_is_a_limit_and_no_error():
    full = "This model's maximum context length is 10 tokens."
    first = chat(1, 2, 1, [ASK], calls("look"), parent=1)
    second = chat(1, 3, 2, [ASK, calls("look"), returns("Long")], error=full, parent=1)
    record = rollout_of(first, second, span(1, 1, 0.5, 3, error=full))
    assert (record.stop, record.error) == (Stop.TOKEN_LIMIT, "")
    assert full in rollout_of(chat(1, 1, 1, [ASK], error=full)).error  # the task is too long


def test_only_a_failure_that_ended_it_is_an_error():
    failed, retried = (
        chat(1, 2, 1, [ASK], error="Overloaded"),
        chat(1, 3, 2, [ASK], says("Done"), parent=1),
    )
    record = rollout_of(failed, retried)
    log = RequestLog.of_steps(record.conversation.steps).records.values()
    assert (record.error, [each.get("error") for each in log]) == ("", ["Overloaded", None])
    assert "Overloaded" in rollout_of(failed).error
    assert "Crashed" in rollout_of(retried, span(1, 1, 0.5, 3, error="Crashed")).error
    assert "reply is missing" in rollout_of(chat(1, 1, 1, [ASK])).error
    assert "“high”" in rollout_of(retried, span(1, 1, 1, rewardlab__reward="high")).error
    cut = rollout_of(chat(1, 1, 1, [ASK], {**says("Do"), "finish_reason": "length"}))
    assert (cut.stop, cut.error) == (Stop.TOKEN_LIMIT, "")


def test_names_outside_the_conventions_lose_no_call_and_no_text():
    told = {"role": "user", "parts": [{"type": "compaction", "content": "So far"}]}
    call = chat(1, 1, 1, [told], says("Done"))
    call["attributes"][0]["value"] = {"stringValue": "responses"}
    assert rollout_of(call).conversation.prompt == "So far"


def test_messages_in_events():
    given = span(1, 1, 1, gen_ai__operation__name="chat")
    events = [
        ("gen_ai.user.message", {"content": '[{"text": "Go"}]'}),
        (
            "gen_ai.choice",
            {"message": '[{"toolUse": {"toolUseId": "t", "name": "look", "input": {}}}]'},
        ),
    ]
    given["events"] = [
        {"name": n, "attributes": span(1, 1, 1, **a)["attributes"]} for n, a in events
    ]
    record = rollout_of(given)
    assert (record.conversation.prompt, outline(record)) == ("Go", [(None, "look", [])])


def test_content_that_is_hidden_or_cut_short_is_explained():
    hidden = {
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "__REDACTED__",
    }
    with pytest.raises(InputError, match="OPENINFERENCE_HIDE_INPUTS"):
        rollout_of(span(1, 1, 1, **hidden))
    with pytest.raises(InputError, match=r"span 0+1 .*OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"):
        rollout_of(span(1, 1, 1, gen_ai__input__messages=json.dumps([ASK])[:-5]))


def test_which_traces_are_one_rollout():
    def first(trace, **more):
        return chat(trace, 1, trace, [ASK], says("One"), **more)

    def second(trace, *replies, **more):
        return chat(trace, 1, trace, [ASK, says("One"), user("More")], *replies, **more)

    assert groups_of(first(1), first(2)) == [[1], [2]]
    assert groups_of(first(1), second(2, error="Busy"), second(3, says("Two"))) == [[1, 2, 3]]
    assert groups_of(first(1), second(2, says("Two")), second(3, says("2"))) == [[1, 2], [3]]
    assert groups_of(first(1, session__id="a"), second(2, says("Two"), session__id="b")) == [
        [1],
        [2],
    ]
    tasks = [first(n, session__id="a", rewardlab__task=task) for n, task in enumerate("xyx", 1)]
    assert groups_of(*tasks) == [[1, 3], [2]]


def test_a_span_that_lost_attributes_is_read_from_its_bodies():
    kept = {
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Go",
    }
    turns = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    choice = {"message": {"role": "assistant", "content": "Done"}, "finish_reason": "stop"}
    bodies = {
        "input.value": json.dumps({"model": "tiny", "messages": turns}),
        "output.value": json.dumps({"choices": [choice], "usage": {"prompt_tokens": 7}}),
    }
    record = rollout_of({**span(1, 2, 2, **kept, **bodies), "droppedAttributesCount": 9})
    assert outline(record) == [(None, "assistant", []), (None, "Done", [])]
    assert (record.policy, record.input_tokens, record.error) == ("tiny", 7, "")
    bare = {**span(1, 2, 2, **kept), "droppedAttributesCount": 9}
    assert "ATTRIBUTE_COUNT_LIMIT" in rollout_of(chat(1, 1, 1, [ASK], says("So")), bare).error


def read_files(*paths):
    files = trajectories.SourceFiles()
    for path in paths:
        files.add(path, path.name, path.parent)
    return list(trajectories.read(files))


def test_the_collector_s_lines_in_several_files(tmp_path):
    first = chat(1, 1, 1, [ASK], calls("look"))
    last = chat(1, 2, 2, [ASK, calls("look"), returns("Seen")], says("Done"))
    bad = {**first, "spanId": "?"}
    lines = {
        "a.json": [export([last, bad]), {"resourceLogs": [{}]}, export([chat(2, 1, 1, [])])],
        "b.json": [export([first]), export([last])],
    }
    for name, exports in lines.items():
        (tmp_path / name).write_text("".join(f"{json.dumps(each)}\n" for each in exports))
    unread, record, empty = read_files(tmp_path)
    assert outline(record) == [(None, "look", ["Seen"]), (None, "Done", [])]
    assert record.input_tokens == 20
    assert "a.json: line 1: the span “work”: its “spanId”" in unread.cause
    assert "a.json: line 3: trace 0" in empty.cause
    assert "CAPTURE_MESSAGE_CONTENT" in empty.cause


@pytest.mark.parametrize(
    ("name", "replies", "in_threads", "tool_calls", "tokens"),
    [
        ("genai_semconv_openai_chat.json", 4, 0, 1, (202, 29)),
        ("smol_deep_research_agent.json", 6, 3, 2, (17952, 7122)),
        ("tempo_export_with_batches.json", 2, 0, 1, (4648, 129)),
    ],
)
def test_published_traces(public_data, name, replies, in_threads, tool_calls, tokens):
    [record] = read_files(public_data / "more-trajectories/otel" / name)
    steps = record.conversation.steps
    assert (len(steps), sum(bool(step.thread) for step in steps)) == (replies, in_threads)
    assert sum(len(step.tool_calls) for step in steps) == tool_calls
    assert ((record.input_tokens, record.output_tokens), record.error) == (tokens, "")
