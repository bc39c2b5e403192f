import json

from hypothesis import given, settings
from hypothesis import strategies as st

from environments.formats.messages.requests import assistant_message, from_chat, from_responses
from environments.gateway.request_log import RequestLog
from environments.gateway.steps import ModelCall, StepBuilder
from environments.trajectory import Step, ToolCall, ToolResult, Trajectory


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def calling(command, id_="c1", name="bash"):
    return Step(tool_calls=[ToolCall(id_, name, json.dumps({"command": command}))])


def answered(step, output):
    result = {"role": "tool", "tool_call_id": step.tool_calls[0].id, "content": output}
    return [assistant_message(step), result]


def build(*calls, first=None, last=None):
    builder = StepBuilder(first)
    for number, call in enumerate(calls):
        if not isinstance(call, ModelCall):
            call = ModelCall(call[0], (), call[1], number + 1, number + 1.5, *call[2:])
        builder.add(call)
    return Trajectory("", "", builder.finish(last))


def marks(trajectory):
    return [(s.thread, bool(s.discarded), bool(s.rewritten)) for s in trajectory.steps]


START = [system("Fix it."), user("The bug.")]
LOOK, EDIT, DONE = calling("ls"), calling("sed"), Step("Done.")
SECOND = [*START, *answered(LOOK, "a.py")]
THIRD = [*SECOND, *answered(EDIT, "ok")]
PLAIN = (None, False, False)


def test_each_reply_is_a_step_with_its_results_and_its_changes():
    calls = (START, LOOK, "s0"), (SECOND, EDIT, "s0"), (THIRD, DONE, "s1")
    built = build(*calls, first="s0", last="s1")
    assert [step.results for step in built.steps] == [
        [ToolResult("c1", "a.py")],
        [ToolResult("c1", "ok")],
        [],
    ]
    assert [(s.before, s.after) for s in built.steps] == [("s0", "s0"), ("s0", "s1"), ("s1", "s1")]
    assert (marks(built), built.reply) == ([PLAIN] * 3, "Done.")


def test_what_an_agent_changes_before_its_first_request_is_in_the_first_step():
    [step] = build((START, DONE, "tampered"), first="s0", last="tampered").steps
    assert (step.before, step.after) == ("s0", "tampered")


def test_a_reply_that_was_asked_for_again_is_kept_and_its_calls_do_not_count():
    built = build((START, calling("rm -r /")), (START, LOOK), (SECOND, DONE))
    assert marks(built) == [(None, True, False), PLAIN, PLAIN]
    assert [call for _, call, _ in built.calls()] == LOOK.tool_calls


def test_the_first_of_two_replies_may_be_the_one_that_was_used():
    built = build((START, LOOK), (START, EDIT), (SECOND, DONE))
    assert marks(built) == [PLAIN, (None, True, False), PLAIN]


def test_a_repeated_request_whose_reply_changed_the_files_was_no_retry():
    built = build((START, EDIT, "s0"), (START, DONE, "s1"), first="s0", last="s1")
    assert (len(list(built.calls())), built.reply) == (1, "Done.")


def test_a_failed_request_makes_no_step_and_stays_with_the_next():
    built = build((START, None, None, {"number": 1}), (START, DONE, None, {"number": 2}))
    assert [step.requests for step in built.steps] == [[{"number": 1}, {"number": 2}]]


def test_a_request_that_got_no_reply_still_brings_the_results():
    assert build((START, LOOK), (SECOND, None)).steps[0].results == [ToolResult("c1", "a.py")]


def test_history_with_old_output_removed_is_marked():
    trimmed = [*START, *answered(LOOK, "[removed]"), *answered(EDIT, "ok")]
    built = build((START, LOOK), (SECOND, EDIT), (trimmed, DONE))
    assert marks(built) == [PLAIN, PLAIN, (None, False, True)]
    assert [step.results[0].content for step in built.steps[:2]] == ["a.py", "ok"]


def test_a_summary_carries_the_conversation_on():
    summarise = [system("Summarise."), user("ls gave a.py")]
    again = [START[0], user("So far: a.py was found.")]
    built = build((START, LOOK), (SECOND, EDIT), (summarise, Step("Found.")), (again, DONE))
    assert marks(built) == [PLAIN, PLAIN, (1, False, False), (None, False, True)]
    assert built.reply == "Done."


def test_sub_agents_side_by_side_each_keep_their_own_results():
    delegate = calling("both", name="delegate")
    one, two = [system("Help."), user("One.")], [system("Help."), user("Two.")]
    built = build(
        (START, delegate),
        (one, LOOK),
        (two, LOOK),
        ([*two, *answered(LOOK, "2")], Step("Two is done.")),
        ([*one, *answered(LOOK, "1")], Step("One is done.")),
        ([*START, *answered(delegate, "both are done")], DONE),
    )
    assert [step.thread for step in built.steps] == [None, 1, 2, 2, 1, None]
    assert [result.content for _, _, result in built.calls()] == ["both are done", "1", "2"]


def test_a_side_call_that_ends_last_is_not_the_answer_and_takes_no_changes():
    title = [system("Give a title."), user("The bug.")]
    built = build(
        (title, Step("A bug"), "s0"),
        (START, LOOK, "s0"),
        ([*title, user("Shorter.")], Step("Bug"), "s0"),
        (SECOND, DONE, "s1"),
        ([system("Rate it."), user("Done.")], Step("5"), "s1"),
        first="s0",
    )
    assert (built.reply, [step.thread for step in built.steps]) == ("Done.", [1, None, 1, None, 2])
    assert [step.before != step.after for step in built.steps] == [False, True, False, False, False]


def test_calls_that_an_agent_retells_as_text_still_get_their_results():
    retold = [{"role": "assistant", "content": "Calling tools: bash"}, user("Observation: a.py")]
    end = Step(tool_calls=[ToolCall("c2", "final_answer", '{"answer": 42}')])
    built = build((START, LOOK), ([*START, *retold], end))
    assert built.steps[0].results == [ToolResult("c1", "Observation: a.py")]
    assert (marks(built), built.reply) == ([PLAIN] * 2, "42")


def test_a_reply_that_the_agent_left_out_gets_the_complaint():
    built = build((START, Step("Hm.")), ([*START, user("Call a tool.")], DONE))
    assert (built.steps[0].user, marks(built)) == ("Call a tool.", [PLAIN] * 2)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=20))
def test_however_conversations_interleave_each_call_has_its_own_result(order):
    histories = {n: [system("Help."), user(f"Part {n}.")] for n in order}
    calls = []
    for number, n in enumerate([*order, *histories]):
        step = calling(f"echo {number}") if number < len(order) else Step(f"Done {n}.")
        calls.append((histories[n], step, f"s{number}"))
        if step.tool_calls:
            histories[n] = [*histories[n], *answered(step, f"echo {number}")]
    built = build(*calls, first="start", last="end")
    pairs = [(json.loads(call.arguments)["command"], got.content) for _, call, got in built.calls()]
    assert pairs == [(f"echo {n}", f"echo {n}") for n in range(len(order))]
    steps = built.steps
    assert [step.before for step in steps] + ["end"] == ["start"] + [step.after for step in steps]


def test_the_three_apis_give_the_same_messages():
    wanted = [*START, *answered(Step("Look.", "Hm.", LOOK.tool_calls), "a.py")]
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "text", "text": "Look."},
        {"type": "tool_use", "id": "c1", "name": "bash", "input": {"command": "ls"}},
    ]
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "a.py"}
    messages = [START[1], {"role": "assistant", "content": blocks}, user([result])]
    items = [
        START[1],
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Look."}]},
        {"type": "function_call", "call_id": "c1", **wanted[2]["tool_calls"][0]["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "a.py"},
    ]
    assert from_chat(wanted) == from_chat(messages, "Fix it.") == wanted
    assert from_responses(items, "Fix it.") == wanted


VALUES = st.one_of(st.none(), st.text("ab", max_size=2), st.lists(st.integers(2, 3), max_size=4))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from(["messages", "tools", "kept"]), VALUES)))
def test_the_log_gives_every_request_back_as_it_was_sent(bodies):
    log = RequestLog()
    stored = json.loads(json.dumps([log.add("openai", body) for body in bodies]))
    assert [record["body"] for record in RequestLog(stored).records.values()] == bodies


def test_the_log_stores_a_growing_history_once():
    log, turns = RequestLog(), [user(f"{n:01000}") for n in range(100)]
    stored = [log.add("openai", {"messages": turns[:count]}) for count in range(1, 101)]
    assert len(json.dumps(stored)) < 1.2 * len(json.dumps(turns))
