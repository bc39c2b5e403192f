import json

import pytest

from environments.gateway.request_log import RequestLog
from environments.trajectory import Stop
from tests.environments.formats.test_trajectories import read
from tests.samples import write_files


@pytest.fixture
def load(tmp_path):
    """Reads lists of lines as one file, or a mapping of files as a folder."""

    def do(given, faults=()):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        files = given if isinstance(given, dict) else {"log.jsonl": given}
        texts = {n: v if n.endswith(".jsonl") else json.dumps(v) for n, v in files.items()}
        write_files(folder, texts)
        found, causes = read(folder if isinstance(given, dict) else folder / "log.jsonl")
        assert causes == list(faults)
        return found

    return do


def told(record):
    return [
        (step.thread, step.content, [(c.name, r and r.content) for c, r in step.calls()])
        for step in record.conversation.steps
    ]


def claude(uuid, parent, kind, content, reply="", session="s", message=(), **more):
    message = {"role": kind, "content": content, **dict(message)}
    message |= {"id": reply, "model": message.get("model", "claude")} if reply else {}
    marks = {"uuid": uuid, "parentUuid": parent, "sessionId": session}
    return {"type": kind, "message": message, "timestamp": uuid, **marks, **more}


def use(id_, name="Read"):
    return [{"type": "tool_use", "id": id_, "name": name, "input": {}}]


def result(id_, text):
    return [{"type": "tool_result", "tool_use_id": id_, "content": text}]


def used(output):
    return {"usage": {"input_tokens": 5, "cache_read_input_tokens": 95, "output_tokens": output}}


CLAUDE = [
    {"type": "queue-operation", "sessionId": "s"},
    claude("a", None, "user", "Caveat: local commands follow.", isMeta=True),
    claude("b", "a", "user", "<command-name>/model</command-name>"),
    claude("c", "b", "user", "Fix it."),
    claude("d", "c", "assistant", "Looking.", "m1", message=used(1)),
    claude("e", "d", "assistant", use("t1"), "m1", message=used(9)),
    claude("f", "e", "user", result("t1", "one")),
    claude("g", "e", "assistant", use("t2", "Task"), "m1", message=used(30)),
    claude("k", "g", "user", result("t2", "two")),
    claude("l", "k", "assistant", "Fixed.", "m2"),
]
SIDECHAIN = [
    claude("h", None, "user", "Search.", isSidechain=True),
    claude("i", "h", "assistant", "Found.", "m9", isSidechain=True),
]
MAIN = [(None, "Looking.", [("Read", "one"), ("Task", "two")]), (None, "Fixed.", [])]


def test_claude_code_s_lines_of_one_reply_are_one_step(load):
    [record] = load(CLAUDE + CLAUDE)
    first = record.conversation.steps[0]
    assert (told(record), record.conversation.prompt) == (MAIN, "Fix it.")
    assert (first.input_tokens, first.output_tokens, record.policy) == (100, 30, "claude")
    assert "Caveat" in record.conversation.system


@pytest.mark.parametrize("name", ["", "agent-1.jsonl", "s/subagents/agent-1.jsonl"])
def test_claude_code_s_sub_agents_are_threads(load, name):
    own = [line | {"agentId": "1"} for line in SIDECHAIN]
    inline = {"s.jsonl": CLAUDE[:8] + SIDECHAIN + CLAUDE[8:]}
    [record] = load({"s.jsonl": CLAUDE, name: own} if name else inline)
    assert told(record) == [MAIN[0], (1, "Found.", []), MAIN[1]]
    [alone] = load(own)
    assert (alone.conversation.prompt, told(alone)) == ("Search.", [(None, "Found.", [])])


def test_claude_code_s_rewinds_and_summaries_are_kept(load):
    boundary = {"type": "system", "uuid": "q", "parentUuid": None, "logicalParentUuid": "p"}
    later = [
        claude("m", "l", "user", "Delete it."),
        claude("n", "m", "assistant", "Deleted.", "m3"),
        claude("o", "l", "user", "Test it."),
        claude("p", "o", "assistant", "Tested.", "m4"),
        boundary | {"sessionId": "resumed"},
        claude("r", "q", "user", "So far: fixed.", session="resumed", isCompactSummary=True),
        claude("s", "r", "assistant", "Done.", "m5", session="resumed"),
        claude("t", None, "user", "Hello.", session="other"),
        claude("u", "t", "assistant", "Hi.", "m6", session="other"),
    ]
    record, other = load(CLAUDE + later)
    _, fixed, deleted, tested, done = record.conversation.steps
    assert (fixed.user, deleted.thread, tested.thread) == ("Test it.", 1, None)
    assert deleted.notice.endswith("Delete it.")
    assert (tested.system, done.rewritten) == ("So far: fixed.", True)
    assert told(other) == [(None, "Hi.", [])]


@pytest.mark.parametrize(
    ("text", "stop"), [("API Error: 529", Stop.ERROR), ("Prompt is too long", Stop.TOKEN_LIMIT)]
)
def test_claude_code_s_errors_are_no_replies(load, text, stop):
    error = claude("z", "k", "assistant", text, "x", isApiErrorMessage=True)
    [failed] = load([*CLAUDE[:-1], error])
    [retried] = load([*CLAUDE[:-1], error, CLAUDE[-1] | {"parentUuid": "z"}])
    assert (told(failed), failed.stop) == (MAIN[:1], stop)
    assert (told(retried), retried.stop) == (MAIN, Stop.FINISHED)
    assert retried.conversation.steps[-1].notice == text


def test_claude_code_s_printed_events_are_read(load):
    def printed(line, parent=None):
        kept = {key: line[key] for key in ("type", "message", "uuid")}
        return kept | {"session_id": "s", "parent_tool_use_id": parent}

    lines = [*map(printed, CLAUDE[4:8]), printed(SIDECHAIN[1], "t2"), printed(CLAUDE[8])]
    end = {"type": "result", "subtype": "error_max_turns", "session_id": "s"}
    [record] = load([{"type": "system", "subtype": "init", "session_id": "s"}, *lines, end])
    assert (told(record), record.stop) == ([MAIN[0], (1, "Found.", [])], Stop.TURN_LIMIT)


def test_a_bad_line_of_a_session_costs_only_itself(load):
    cause = "log.jsonl: line 7: its “message” should be an object with “content”"
    [record] = load([*CLAUDE[:6], CLAUDE[6] | {"message": 3}, *CLAUDE[7:]], [cause])
    assert told(record) == [(None, "Looking.", [("Read", None), ("Task", "two")]), MAIN[1]]


def said(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def called(id_="c1"):
    return {"type": "function_call", "call_id": id_, "name": "shell", "arguments": "{}"}


def returned(text, id_="c1"):
    return {"type": "function_call_output", "call_id": id_, "output": text}


ITEMS = [
    said("user", "<environment_context>cwd</environment_context>"),
    said("user", "Fix it."),
    called(),
    returned("Exit code: 2\nOutput:\nno"),
    said("assistant", "Fixed."),
]


def codex(kind, **payload):
    return {"timestamp": "2025-12-01T10:00:00Z", "type": kind, "payload": payload}


def count(total, last):
    usage = {"total_token_usage": total, "last_token_usage": last}
    info = {key: {"input_tokens": n, "output_tokens": n // 10} for key, n in usage.items()}
    return codex("event_msg", type="token_count", info=info)


HEAD = codex("session_meta", id="s", base_instructions={"text": "Be Codex."})
LINES = [codex("response_item", **item) for item in ITEMS]


@pytest.mark.parametrize("places", [(2, 4), (3, 5), (4, 5)])
def test_codex_s_tokens_count_once_wherever_they_are_logged(load, places):
    one, two = places
    echo = codex("event_msg", type="agent_message", message="Fixed.")
    first, second = [count(100, 100)] * 2, [count(300, 200), echo, codex("world_state")]
    [record] = load([HEAD, *LINES[:one], *first, *LINES[one:two], *second, *LINES[two:]])
    steps = record.conversation.steps
    assert [(s.content, s.input_tokens) for s in steps] == [("", 100), ("Fixed.", 200)]
    assert (record.input_tokens, record.output_tokens, steps[0].results[0].status) == (300, 30, 2)
    assert (record.conversation.prompt, record.conversation.system[:9]) == ("Fix it.", "Be Codex.")


def test_codex_s_older_layouts_give_the_same_steps(load):
    head = {"id": "s", "timestamp": "2025-08-01T10:00:00Z", "instructions": None}
    [new], [old] = load([HEAD, *LINES]), load([head, {"record_type": "state"}, *ITEMS])
    [oldest] = load({"rollout.json": {"session": head, "items": ITEMS}})
    assert new.conversation.steps == old.conversation.steps == oldest.conversation.steps


def test_codex_s_rollbacks_summaries_and_errors_are_kept(load):
    def turn(asked, answer):
        items = said("user", asked), said("assistant", answer)
        return [codex("response_item", **item) for item in items]

    back = codex("event_msg", type="thread_rolled_back", num_turns=1)
    later = [*turn("Delete it.", "Deleted."), back, codex("compacted", message="So far.")]
    later += [*turn("Test it.", "Tested."), codex("event_msg", type="error", message="502")]
    record, other = load([HEAD, *LINES, *later, codex("session_meta", id="t"), *LINES])
    _, fixed, deleted, tested = record.conversation.steps
    assert (fixed.user, fixed.system, deleted.thread) == ("Test it.", "So far.", 1)
    assert (tested.rewritten, record.stop, record.error) == (True, Stop.ERROR, "502")
    assert (other.source_id, other.stop) == ("t", Stop.FINISHED)


def gym(reward=1, response=(), **more):
    request = {"input": [said("developer", "Be brief."), said("user", "Fix it.")]}
    response = {"model": "m", "output": ITEMS[2:], **dict(response)}
    return {"responses_create_params": request, "response": response, "reward": reward, **more}


def test_nemo_gym_s_indexes_components_and_endings_are_read(load):
    cut = {"incomplete_details": {"reason": "max_output_tokens"}}
    first = gym(2, reward_components={"format": 0.5}, accuracy=True, expected_answer=4)
    rows = [first | {"_ng_task_index": 7, "_ng_rollout_index": 3}, gym(0, cut)]
    rows += [gym(0, truncated=True), gym(0, _ng_failure_class="judge_failed")]
    cause = "log.jsonl: line 5: it is a task of NeMo Gym and no rollout, as it has no “response”"
    found = load([*rows, {"responses_create_params": {"input": "Hi"}}], [cause])
    scores = {name: score.value for name, score in found[0].scores.items()}
    assert (scores, found[0].reward) == ({"reward": 2, "format": 0.5, "accuracy": 1}, 2)
    assert (found[0].task, found[0].attempt, found[0].target) == ("7", 3, 4)
    assert [r.stop for r in found[1:]] == [Stop.TOKEN_LIMIT, Stop.TURN_LIMIT, Stop.ERROR]


def test_a_game_s_first_observation_is_no_part_of_its_task(load):
    def hand(cards):
        request = {"input": [said("user", "Deal."), said("user", cards)]}
        return gym(terminated=True, _ng_task_index=0) | {"responses_create_params": request}

    one, two = load([hand("8, 5"), hand("K, 2")])
    assert (one.statement, two.statement) == ("Deal.", "Deal.")
    assert two.conversation.prompt == "Deal.\n\nK, 2"


def action(id_, name, reply="", source="agent", **args):
    event = {"id": id_, "source": source, "action": name, "args": args}
    response = {"id": reply, "usage": {"prompt_tokens": 10, "completion_tokens": 1}}
    metadata = {"function_name": name, "tool_call_id": f"c{id_}", "model_response": response}
    return event | ({"tool_call_metadata": metadata} if reply else {})


def observation(id_, cause, text, name="run", **extras):
    return {"id": id_, "cause": cause, "observation": name, "content": text, "extras": extras}


EVENTS = [
    action(1, "message", source="user", content="Fix it."),
    action(2, "run", "r1", thought="Looking."),
    observation(3, 2, "one", metadata={"exit_code": 1}),
    action(4, "delegate", "r1"),
    action(5, "message", content="Browsed."),
    observation(6, 4, "two", "delegate"),
    action(7, "condensation", summary="So far."),
    action(8, "finish", "r2", final_thought="Fixed."),
]


def test_openhands_events_are_read_from_a_list_a_row_or_a_folder(load):
    [record] = load({"trajectory.json": EVENTS})
    first, _, last = record.conversation.steps
    assert told(record) == [
        (None, "Looking.", [("run", "one"), ("delegate", "two")]),
        (1, "Browsed.", []),
        (None, "", [("finish", None)]),
    ]
    assert (first.input_tokens, first.results[0].status, first.system) == (10, 1, "So far.")
    assert (last.submitted, last.rewritten) == ("Fixed.", True)
    files = {f"events/{event['id'] + 5}.json": event for event in EVENTS}
    pairs = [{"history": [EVENTS[:2], *EVENTS[2:]], "instance_id": "a", "test_result": {}}]
    for same in (*load(files), *load(pairs), *load(EVENTS * 2)):
        assert same.conversation == record.conversation


@pytest.mark.parametrize(
    ("error", "stop"),
    [
        (None, Stop.FINISHED),
        ("RuntimeError: Agent reached maximum iteration in headless mode.", Stop.TURN_LIMIT),
        ("RuntimeError: Agent reached maximum budget in headless mode.", Stop.TOKEN_LIMIT),
        ("AgentStuckInLoopError: Agent got stuck in a loop", Stop.CRASHED),
        ("Timeout after 3600 seconds", Stop.TIME_LIMIT),
        ("APIError: the length of the queue exceeds its cost", Stop.ERROR),
    ],
)
def test_only_what_openhands_agent_did_not_cause_is_an_error(load, error, stop):
    row = {"instance_id": "a-1", "history": EVENTS, "test_result": {}, "error": error}
    [record] = load([row | {"report": {"resolved": False}}])
    assert (record.task, record.reward, record.stop) == ("a-1", 0, stop)


def test_a_swe_bench_report_scores_openhands_output(load):
    rows = [{"instance_id": id_, "history": EVENTS, "test_result": {}} for id_ in "ab"]
    rows.append({"instance_id": "c", "history": None, "test_result": {}, "error": "No runtime"})
    report = {"resolved_ids": ["a"], "unresolved_ids": ["b"]}
    found = load({"output.jsonl": rows, "report.json": report})
    assert [(r.reward, r.error) for r in found] == [(1, ""), (0, ""), (None, "No runtime")]


def test_the_openhands_sdk_s_events_are_read(load):
    def event(kind, **more):
        return {"kind": kind, "source": "agent", "timestamp": "2026-01-01T10:00:00", **more}

    def call(id_, thought):
        marks = {"id": f"e{id_}", "tool_call_id": id_, "llm_response_id": "r1"}
        made = {"id": id_, "name": "terminal", "arguments": '{"command": "ls"}'}
        return event("ActionEvent", tool_name="terminal", tool_call=made, thought=thought, **marks)

    def text(words):
        return [{"type": "text", "text": words, "cache_prompt": False}]

    events = [
        event("SystemPromptEvent", system_prompt=text("Be good.")[0], tools=[{"title": "finish"}]),
        event("MessageEvent", llm_message={"role": "user", "content": text("Fix it.")}),
        call("1", text("Looking.")),
        call("2", []),
        event("ObservationEvent", action_id="e1", observation={"content": text("one")}),
        event("AgentErrorEvent", tool_call_id="2", error="two"),
        event("ConversationErrorEvent", code="MaxIterationsReached", detail="500"),
    ]
    [record] = load({f"events/event-{n:05}-x.json": each for n, each in enumerate(events)})
    assert told(record) == [(None, "Looking.", [("terminal", "one"), ("terminal", "two")])]
    assert (record.conversation.system, record.stop) == ("Be good.", Stop.TURN_LIMIT)
    assert record.conversation.steps[0].results[1].error


def exchanges(protocol, task, tag=""):
    """The two calls of an agent that uses one tool."""
    id_, user = f"call_of_one_reply_{task}{tag}", {"role": "user", "content": task}
    if protocol == "responses":
        replies = [{"object": "response", "output": [each]} for each in (called(id_), ITEMS[-1])]
        requests = [{"input": [user]}, {"input": [user, called(id_), returned("no", id_)]}]
    elif protocol == "anthropic":
        turns = [{"role": "assistant", "content": each} for each in (use(id_, "shell"), "Fixed.")]
        replies = [each | {"type": "message", "stop_reason": "end_turn"} for each in turns]
        answer = {"role": "user", "content": result(id_, "no")}
        requests = [{"messages": [user]}, {"messages": [user, turns[0], answer]}]
    else:
        call = {"id": id_, "function": {"name": "shell", "arguments": "{}"}}
        turns = [{"role": "assistant", "tool_calls": [call]}, said("assistant", "Fixed.")]
        replies = [{"choices": [{"message": each}]} for each in turns]
        answer = {"role": "tool", "tool_call_id": id_, "content": "no"}
        requests = [{"messages": [user]}, {"messages": [user, turns[0], answer]}]
    return [
        {
            "request": {"model": "m", "stream": False, **request},
            "response": {"id": f"{id_}_{n}", "model": "m", **reply},
        }
        for n, (request, reply) in enumerate(zip(requests, replies, strict=True))
    ]


WHOLE = [(None, "", [("shell", "no")]), (None, "Fixed.", [])]
each_protocol = pytest.mark.parametrize("protocol", ["openai", "responses", "anthropic"])


@each_protocol
def test_the_requests_of_each_conversation_make_one_rollout(load, protocol):
    runs = [exchanges(protocol, *each) for each in (["A"], ["B"], ["A", "again"])]
    found = load([run[0] for run in runs] + [run[1] for run in reversed(runs)])
    assert [(r.conversation.prompt, told(r)) for r in found] == [(t, WHOLE) for t in "ABA"]
    assert [r.place for r in found] == [f"log.jsonl: line {n}" for n in (1, 2, 3)]
    stored = RequestLog.of_steps(found[2].conversation.steps).records.values()
    assert [(r["protocol"], r["body"]) for r in stored] == [
        (protocol, line["request"]) for line in runs[2]
    ]


@each_protocol
def test_every_layout_of_a_request_log_gives_the_same_steps(load, protocol):
    lines = exchanges(protocol, "A")
    pairs = {f"{n}.{key}.json": v for n, line in enumerate(lines) for key, v in line.items()}
    layouts = [
        pairs,
        {name: body for name, body in pairs.items() if name != "0.response.json"},
        lines[1:],
        [{key: {"body": json.dumps(body)} for key, body in line.items()} for line in lines],
        [line["request"] | {"response": line["response"]} for line in lines],
    ]
    for layout in layouts:
        [record] = load(layout)
        assert (told(record), record.stop) == (WHOLE, Stop.FINISHED)
    [asked], [answered] = load([line["request"] for line in lines]), load([lines[1]["response"]])
    assert (told(asked), asked.stop, told(answered)) == (WHOLE[:1], Stop.ERROR, WHOLE[1:])


def test_attempts_with_the_same_short_call_id_are_told_apart_by_their_arguments(load):
    def attempt(n):
        text = json.dumps(exchanges("openai", "A")).replace("call_of_one_reply_A", "call_0")
        text = text.replace('"{}"', f'"[{n}]"').replace('"no"', f'"{n}"')
        return json.loads(text.replace("call_0_", f"reply_{n}_"))

    one, two = attempt(1), attempt(2)
    found = load([one[0], two[0], one[1], two[1]])
    made = [next(record.conversation.steps[0].calls()) for record in found]
    assert [(call.arguments, result.content) for call, result in made] == [
        ("[1]", "1"),
        ("[2]", "2"),
    ]


STREAMS = {
    "openai": [
        {"choices": [{"delta": {"content": "Fix"}}]},
        {"choices": [{"delta": {"content": "ed."}, "finish_reason": "stop"}]},
    ],
    "responses": [
        {"type": "response.created"},
        {"type": "response.completed", "response": {"output": [ITEMS[-1]]}},
    ],
    "anthropic": [
        {"type": "message_start", "message": {"type": "message"}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": "Fixed."}},
        {"type": "message_stop"},
    ],
}


@each_protocol
def test_a_logged_stream_is_put_together(load, protocol):
    (first, second), events = exchanges(protocol, "A"), STREAMS[protocol]
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    for response in (events, {"status_code": 200, "body_raw": text}):
        [record] = load([first, second | {"response": response}])
        assert told(record) == WHOLE
    [broken] = load([first, second | {"response": events[:-1]}])
    assert (told(broken), broken.error) == (WHOLE[:1], "The stream broke off.")


def test_a_request_may_go_on_from_a_response_s_id(load):
    first, second = exchanges("responses", "A")
    second["request"] |= {"previous_response_id": first["response"]["id"]}
    second["request"]["input"] = second["request"]["input"][-1:]
    [record] = load([first, second | {"reward": 0.5, "task_id": "a"}])
    assert (told(record), record.reward, record.task) == (WHOLE, 0.5, "a")


def test_a_failed_request_is_kept_and_is_an_error_only_at_the_end(load):
    lines = exchanges("openai", "A")
    failed = [line | {"response": {"error": {"message": "Overloaded"}}} for line in lines]
    [retried], [ended] = (
        load([failed[0], lines[0], failed[1], lines[1]]),
        load([lines[0], failed[1]]),
    )
    stored = RequestLog.of_steps(retried.conversation.steps).records.values()
    assert (told(retried), retried.stop) == (WHOLE, Stop.FINISHED)
    assert [record.get("error") for record in stored] == ["Overloaded", None] * 2
    assert (told(ended), ended.error) == (WHOLE[:1], "Overloaded")


def test_a_named_conversation_keeps_its_side_calls_and_no_key(load):
    main, side = exchanges("openai", "A"), exchanges("openai", "B")
    main[0]["request"] |= {"api_key": "secret", "mcp_servers": [{"authorization_token": "secret"}]}
    [record] = load([line | {"session_id": "s"} for line in (main[0], *side, main[1])])
    assert [step.thread for step in record.conversation.steps] == [None, 1, 1, None]
    assert "secret" not in repr(record)
