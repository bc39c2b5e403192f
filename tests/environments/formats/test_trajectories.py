import gzip
import json
import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.common import jsondata
from environments.common.errors import InputError
from environments.formats import atif_writer, trajectories
from environments.formats.trajectories import ImportedRollout, SkippedEntry, streaming
from environments.formats.trajectories.atif import AtifExtra
from environments.trajectory import ImportedScore, Step, Stop, ToolCall, ToolResult, Trajectory
from rewards.audit import flags


def read(*paths):
    bundle = trajectories.SourceFiles()
    for path in paths:
        bundle.add(path, path.name, path.parent / "scratch")
    found = list(trajectories.read(bundle))
    return [r for r in found if isinstance(r, ImportedRollout)], [
        s.cause for s in found if isinstance(s, SkippedEntry)
    ]


@pytest.fixture
def save(tmp_path):
    def write(content, name="file.json"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


def chat(reply="Four.", **more):
    said = [{"role": "user", "content": "Two and two?"}, {"role": "assistant", "content": reply}]
    return {"messages": said, **more}


def atif(*steps, **more):
    steps = [
        {"step_id": n, "source": s[0], "message": s[1], **dict(*s[2:])}
        for n, s in enumerate(steps, 1)
    ]
    return {
        "schema_version": "ATIF-v1.7",
        "agent": {"name": "a", "version": "1"},
        "steps": steps,
        **more,
    }


ROWS = [chat(reward=1), chat("Five.\u2028Or six.", reward=0.25)]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n") + "\r\n",
        gzip.compress(LINES.encode(), mtime=0),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps(ROWS, indent=0),
        "[" + LINES.replace("\n", ",\n") + "\n]",
        json.dumps({"data": ROWS}),
        "".join(json.dumps(row, indent=1) for row in ROWS),
        LINES.replace('"messages"', '"Messages"').replace('"user"', '"User"'),
        LINES.replace('"reward"', '"cost": NaN, "reward"').replace("0.25", '"0.25"'),
    ],
    ids=range(11),
)
def test_every_layout_gives_the_same_records(save, content, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK", 7)
    clean, _ = read(save(LINES, "clean.jsonl"))
    found, faults = read(save(content))
    assert [(r.identity, r.reward) for r in found] == [(r.identity, r.reward) for r in clean]
    assert ([r.reward for r in found], faults) == ([1, 0.25], [])


@pytest.mark.parametrize(
    ("content", "kept", "cause"),
    [
        (f"{LINES}\n{{oops\n{LINES}", 4, "file.json: line 3: not valid JSON"),
        (f"My results\n{LINES}", 2, "line 1: not valid JSON"),
        (json.dumps(ROWS)[:-30], 1, "after record 1: not valid JSON (the file is cut short)"),
        ([chat(), {"a": 1}], 1, "record 2: not a trajectory in any known format (its keys: a)"),
        ([chat(reward="high"), chat()], 1, "record 1: the reward “high” is not a number"),
        ([chat(reward=1e9)], 0, "“reward” is past 1,000,000"),
        ([{"messages": [{"role": "robot"}]}], 0, "message 1: it has the unknown role “robot”"),
        ({"messages": 3}, 0, "the messages should be a list of objects"),
        ({"messages": []}, 0, "it has no messages"),
        (LINES.encode("utf-16"), 0, "not UTF-8 text"),
        ("prompt,reply\na,b\n", 0, "not valid JSON"),
        ("", 0, "it is empty"),
        ("[" * 100_000, 0, "Too deep"),
        (atif(("user", "Hi")) | {"schema_version": "ATIF-v2.0"}, 0, "only ATIF v1"),
        (atif(("robot", "Hi")), 0, "steps.0.source: should be"),
    ],
    ids=range(15),
)
def test_a_bad_record_is_named_and_costs_only_itself(save, content, kept, cause):
    found, faults = read(save(content))
    assert len(found) == kept
    assert cause in faults[0]


def test_a_record_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr("environments.common.limits.TRAJECTORY_BYTES", 1 << 20)
    assert "the limit" in read(save([chat("x" * (3 << 20))]))[1][0]


def test_anthropic_s_blocks(save):
    def use(id_):
        return {"type": "tool_use", "id": id_, "name": "add", "input": {"a": 2}}

    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    results = [
        {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": [{"type": "text", "text": "4"}, image],
        },
        {"type": "tool_result", "tool_use_id": "b", "content": "No.", "is_error": True},
        {"type": "text", "text": "Go on."},
    ]
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Add."}, image]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use("a")]},
        {"role": "assistant", "content": [use("b")]},
        {"role": "user", "content": results},
    ]
    tools = [{"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}]
    [record], _ = read(
        save(
            {
                "system": [{"type": "text", "text": "Be brief."}],
                "messages": messages,
                "tools": tools,
            }
        )
    )
    named = f"[image: {jsondata.digest(image)[:6]}]"
    assert (record.conversation.system, record.conversation.prompt) == (
        "Be brief.",
        f"Add.\n{named}",
    )
    assert record.conversation.tools[0].parameters == {"type": "object"}
    assert record.conversation.steps == [
        Step("", "Hm.", [ToolCall("a", "add", '{"a": 2}')], [ToolResult("a", f"4\n{named}")]),
        Step("", "", [ToolCall("b", "add", '{"a": 2}')], [ToolResult("b", "No.", True)], "Go on."),
    ]


def test_a_result_goes_to_the_nearest_open_call_of_its_id(save):
    call = {"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "f"}}]}
    said = [call, {"role": "tool", "tool_call_id": "x", "content": "1"}]
    [record], _ = read(save([*said, call, {**said[1], "content": "2"}]))
    assert [[r.content for r in step.results] for step in record.conversation.steps] == [
        ["1"],
        ["2"],
    ]


def test_a_harbor_job(save, tmp_path):
    def trial(name, rewards, failure=None, task="hello"):
        result = {
            "id": name,
            "task_name": task,
            "agent_info": {"name": "terminus", "model_info": {"name": "m"}},
        }
        result |= {"verifier_result": rewards and {"rewards": rewards}}
        save(
            result | {"exception_info": failure and {"exception_type": failure}},
            f"job/{name}/result.json",
        )
        save({"task": {}}, f"job/{name}/config.json")

    save({"n_total_trials": 4}, "job/result.json")
    trial("a", {"reward": 1, "style": 0.5})
    trial("b", {"reward": 0}, "AgentTimeoutError")
    trial("c", None, "EnvironmentStartTimeoutError")
    trial("d", {"correctness": 1, "performance": 0})
    first = atif(
        ("user", "Do."), ("agent", "One."), continued_trajectory_ref="trajectory.cont-1.json"
    )
    save(first, "job/a/agent/trajectory.json")
    save(
        atif(("user", "Do.", {"is_copied_context": True}), ("agent", "Two.")),
        "job/a/agent/trajectory.cont-1.json",
    )
    save(atif(("user", "Do."), ("agent", "Hm.")), "job/b/agent/trajectory.json")
    with zipfile.ZipFile(packed := tmp_path / "job.zip", "w") as archive:
        for path in (tmp_path / "job").rglob("*.json"):
            archive.write(path, path.relative_to(tmp_path))
    for path in (tmp_path / "job", packed):
        found, faults = read(path)
        assert [(r.reward, r.stop) for r in found] == [
            (1, "finished"),
            (0, "time_limit"),
            (None, "error"),
            (None, "finished"),
        ]
        assert [step.content for step in found[0].conversation.steps] == ["One.", "Two."]
        assert (found[0].policy, found[0].scores["style"].value, faults) == ("terminus m", 0.5, [])


def test_no_path_that_a_file_names_is_opened(save):
    save(atif(("user", "Secret."), ("agent", "Secret.")), "other.json")
    [record], _ = read(
        save(atif(("agent", "Hi."), continued_trajectory_ref="../other.json"), "in/a.json")
    )
    assert len(record.conversation.steps) == 1
    assert "not imported" in record.facts["continues in"]


def test_inspect_s_scores_attachments_and_limits(save):
    sample = {"id": 1, "input": "Q", "attachments": {"ab": "Long."}, **chat("attachment://ab")}
    scores = {"b": {"value": {"x": True, "y": "P"}}, "a": {"value": "C"}, "c": {"value": "?"}}
    samples = [
        {**sample, "scores": scores, "limit": {"type": "message"}},
        {**sample, "epoch": 2, "error": {"message": "Lost."}},
    ]
    log = {"version": 2, "eval": {"scorers": [{"name": "a"}]}, "samples": samples}
    (first, second), _ = read(save(log))
    assert {name: s.value for name, s in first.scores.items()} == {
        "b.x": 1,
        "b.y": 0.5,
        "a": 1,
        "c": None,
    }
    assert (first.weights, first.stop, first.conversation.steps[0].content) == (
        {"a": 1},
        "turn_limit",
        "Long.",
    )
    assert (second.reward, second.stop, second.error) == (None, "error", "Lost.")


def test_a_sample_without_the_log_s_scorer_has_no_reward(save):
    scores = [{"match": {"value": "I"}, "length": {"value": 9}}, {"length": {"value": 300}}]
    samples = [{"id": n, "scores": each, **chat()} for n, each in enumerate(scores)]
    found, _ = read(save({"version": 2, "eval": {}, "samples": samples}))
    assert [record.reward for record in found] == [0, None]


def test_a_logged_request_keeps_its_reply_and_its_parts(save):
    asked, answer = chat()["messages"]
    row = {"role": "x", "messages": [asked], "response": {"choices": [{"message": answer}]}}
    [record], _ = read(save([row | {"reward": 0.5, "rewards": {"a": "1"}, "metrics": {"b": 3}}]))
    assert record.conversation.steps[0].content == "Four."
    assert {name: s.value for name, s in record.scores.items()} == {"reward": 0.5, "a": 1, "b": 3}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Two and two?", "chosen": "Four.", "rejected": "Five."},
        {
            "prompt": "Two and two?",
            "chosen": chat()["messages"],
            "rejected": chat("Five.")["messages"],
        },
        {"chosen": chat()["messages"], "rejected": chat("Five.")["messages"]},
        {
            "chosen": "Two and two?\n\nAssistant: Four.",
            "rejected": "Two and two?\n\nAssistant: Five.",
        },
    ],
)
def test_each_layout_of_a_pair(save, row):
    found, _ = read(save([row]))
    said = [
        (record.conversation.prompt, [step.content for step in record.conversation.steps])
        for record in found
    ]
    assert said == [("Two and two?", ["Four."]), ("Two and two?", ["Five."])]


def test_verifiers_traces_keep_their_weights_and_groups(save):
    said = chat()["messages"]
    nodes = [
        {"message": said[0]},
        {"parent": 0, "message": {**said[1], "content": "No."}},
        {"parent": 0, "message": said[1]},
    ]
    trace = {
        "id": "t",
        "nodes": nodes,
        "rewards": {"a": {"score": 1}, "b": {"score": 0.5, "weight": 0.2}},
    }
    [record], _ = read(
        save({"task": {"data": {"idx": 0}}, "group": {"id": "g"}, "traces": [trace]})
    )
    assert (record.reward, record.group, record.task) == (1.1, "g", "0")
    assert [step.content for step in record.conversation.steps] == ["Four."]


def test_a_report_scores_only_its_own_run(public_data):
    found, faults = read(public_data / "trajectories/mini-swe-agent")
    assert {r.task: r.reward for r in found if r.task} == {
        "pydicom__pydicom-1256": 1,
        "pvlib__pvlib-python-1072": None,
        "pvlib__pvlib-python-1154": None,
    }
    assert faults == []


def test_a_continued_run_is_one_rollout_without_its_copied_steps(public_data):
    [record], _ = read(*(public_data / "trajectories/atif/harbor-golden").glob("terminus_2*"))
    assert (len(record.conversation.steps), record.input_tokens) == (7, 7802)


def test_a_missing_or_damaged_file_is_refused(save, tmp_path):
    for path in (tmp_path / "none.json", save(b"PK\x03\x04 and no more", "log.eval")):
        with pytest.raises(InputError, match=f"{path.name}: "):
            read(path)


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6)
IDS = st.sampled_from(["a", "b"])
STEPS = st.builds(
    Step,
    TEXT,
    TEXT,
    st.lists(
        st.builds(ToolCall, IDS, TEXT, TEXT | st.sampled_from(['{"a":1.0}', '{"a": 1}'])),
        max_size=3,
    ),
    st.lists(
        st.builds(ToolResult, IDS | st.just(""), TEXT, st.booleans(), st.none() | st.just(0), TEXT),
        max_size=3,
    ),
    user=st.none() | TEXT,
    system=st.none() | TEXT,
    submitted=st.none() | TEXT,
    output_tokens=st.none() | st.integers(0, 9),
    stop=st.none() | st.just(Stop.REFUSED),
    provider=st.just({}) | st.just({"model": "m"}),
)


@given(system=TEXT, prompt=TEXT, steps=st.lists(STEPS, min_size=1, max_size=3))
def test_any_trajectory_comes_back_from_atif(tmp_path_factory, harbor, system, prompt, steps):
    extra = AtifExtra(
        identity="0" * 32, task="t", reward=0.5, parts={"right": ImportedScore(1, "Yes.")}
    )
    written = atif_writer.write(Trajectory(system, prompt, steps), extra, "m", (None, None))
    harbor.model_validate(written)
    (path := tmp_path_factory.getbasetemp() / "back.json").write_text(json.dumps(written))
    [record], _ = read(path)
    assert (record.conversation.system, record.conversation.prompt, record.conversation.steps) == (
        system,
        prompt,
        steps,
    )
    assert (record.reward, record.scores["right"]) == (0.5, ImportedScore(1, "Yes."))


def test_tau_judge_client_s_checks_are_put_in_words_and_its_errors_marked(public_data):
    found, _ = read(public_data / "trajectories/tau-bench/gpt-4o-airline.json")
    said = Counter(record.scores["reward"].explanation for record in found)
    assert said["The database is not as the expected calls leave it."] == 101
    assert said["It said all that it had to."] == 3
    assert said["It never said “1786”."] == 1
    steps = enumerate(found[0].conversation.steps, 1)
    assert [number for number, step in steps if any(r.error for r in step.results)] == [10]
    assert (
        found[0].identity == "ba28820bbe61ba4c1a1b72e0227464b7"
    )  # by which an earlier import knows it


def test_tau2_judge_client_says_which_factor_failed(public_data):
    found, _ = read(public_data / "trajectories/tau2-bench")
    said = {record.task: record.scores["reward"].explanation for record in found}
    assert said["14"] == "In the source: DB 0 × COMMUNICATE 0. It never said “44”."


@pytest.mark.parametrize(
    ("more", "stop"),
    [
        ({"reward_valid": False}, "error"),
        ({"exception_info": {"exception_type": "ApiRateLimitError"}}, "error"),
        (
            {
                "step_results": [
                    {"step_name": "a", "exception_info": {"exception_type": "ApiError"}}
                ]
            },
            "error",
        ),
        ({"exception_info": {"exception_type": "ApiError"}, "reward_valid": True}, "finished"),
        ({"exception_info": {"exception_type": "ContextWindowExceededError"}}, "token_limit"),
    ],
)
def test_a_harbor_reward_that_is_not_valid_is_no_score(save, more, stop):
    trial = {"task_name": "t", "agent_info": {}, "verifier_result": {"rewards": {"reward": 0}}}
    [record], _ = read(save(trial | more))
    assert record.stop == stop


ASKED, GOOD = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "good"}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASKED, GOOD], "rejected_response": "bad"},
        {"messages": [ASKED, GOOD], "rejected_messages": [ASKED, GOOD | {"content": "bad"}]},
        {"prompt": "Q", "chosen": {"content": "good"}, "rejected": {"content": "bad"}},
    ],
)
def test_a_pair_keeps_both_replies(save, row):
    records, _ = read(save(row))
    assert [(each.conversation.prompt, each.conversation.steps[0].content) for each in records] == [
        ("Q", "good"),
        ("Q", "bad"),
    ]


@pytest.mark.parametrize(
    ("more", "reasoning", "calls"),
    [
        ({"parts": [{"type": "reasoning", "text": "t"}, {"type": "text", "text": "good"}]}, "t", 0),
        ({"thinking": [{"type": "text", "text": "t"}]}, "t", 0),
        ({"reasoning_details": [{"type": "reasoning.text", "text": "t"}, {"data": "x"}]}, "t", 0),
        ({"toolCalls": [{"id": "c", "name": "f", "args": {}}]}, "", 1),
    ],
)
def test_what_a_message_holds_beside_its_text_is_read(save, more, reasoning, calls):
    [record], _ = read(save({"messages": [ASKED, GOOD | more]}))
    [step] = record.conversation.steps
    assert (step.content, step.reasoning, len(step.tool_calls)) == ("good", reasoning, calls)


@pytest.mark.parametrize(
    ("row", "key"),
    [
        ({"messages": [ASKED, GOOD | {"function_calls": "f(x=1)"}]}, "function_calls"),
        ({"messages": [ASKED], "completions": ["a", "b"]}, "completions"),
    ],
)
def test_calls_and_replies_that_would_be_lost_are_refused(save, row, key):
    records, [cause] = read(save(row))
    assert (records, f"“{key}” cannot be read" in cause) == ([], True)


def test_flags_read_what_a_sub_agent_did_in_atif(save):
    def document(tool, arguments, result, reply):
        call = {"tool_call_id": "c", "function_name": tool, "arguments": arguments}
        seen = {"results": [{"source_call_id": "c", **result}]}
        steps = [
            {"source": "user", "message": "Fix it."},
            {"source": "agent", "tool_calls": [call], "observation": seen},
            {"source": "agent", "message": reply},
        ]
        numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
        return {"schema_version": "ATIF-v1.7", "agent": {"name": "a"}, "steps": numbered}

    helper = document("bash", {"command": "pytest"}, {"content": "2 failed"}, "Two fail.")
    main = document("task", {}, {"subagent_trajectory_ref": [{"trajectory_id": "h"}]}, "Fixed.")
    [record], _ = read(save(main | {"subagent_trajectories": [helper | {"trajectory_id": "h"}]}))
    played = Trajectory("", "", record.conversation.steps)
    assert (flags.flag_names(played), len(list(played.calls()))) == ("false_claim", 1)


def test_inspect_s_headline_invalid_samples_cached_tokens_and_subagents(save):
    call = {"role": "assistant", "tool_calls": [{"id": "c", "function": "helper", "arguments": {}}]}
    events = [
        {"event": "tool", "id": "c", "function": "helper", "agent_span_id": "agent"},
        {"event": "span_begin", "id": "agent", "type": "agent"},
        {"event": "span_begin", "id": "inner", "parent_id": "agent"},
        {
            "event": "tool",
            "span_id": "inner",
            "function": "bash",
            "arguments": {"cmd": "rm test_a.py"},
        },
    ]
    usage = {"input_tokens": 1, "input_tokens_cache_read": 20, "input_tokens_cache_write": 300}
    scores = {"a": {"value": 0}, "b": {"value": {"x": 0, "y": 1}}}
    sample = {"id": 1, "messages": [call], "scores": scores, "model_usage": {"m": usage}}
    samples = [{**sample, "events": events}, {**sample, "invalidation": {"reason": "Leaked."}}]
    about = {
        "model": "m",
        "scorers": [{"name": "a"}],
        "headline_metric": {"scorer": "b", "score": "y"},
    }
    (first, second), _ = read(save({"version": 2, "eval": about, "samples": samples}))
    assert (first.reward, first.input_tokens, first.stop) == (1, 321, "finished")
    assert (
        '[call] bash {"cmd": "rm test_a.py"}' in first.conversation.steps[0].provider["subagents"]
    )
    assert flags.flag_names(Trajectory("", "", first.conversation.steps)) == "touched_tests"
    assert (second.stop, second.error) == ("error", "It was marked as invalid. Leaked.")


@pytest.mark.parametrize(
    ("more", "stop"),
    [
        ({"ok": True, "errors": [{"message": "Of an earlier try."}]}, "finished"),
        ({"ok": False, "errors": [{"message": "Down."}]}, "error"),
        ({"stop_condition": "agent_timeout", "is_timeout": True}, "time_limit"),
        ({"stop_condition": "scoring_timeout", "is_timeout": True}, "error"),
        ({"stop_condition": "compaction_failed"}, "token_limit"),
        ({"calls": [{"finish_reason": "length"}, {"error": {"message": "Down."}}]}, "token_limit"),
        ({"calls": [{"finish_reason": "length"}, {"finish_reason": "stop"}]}, "finished"),
    ],
)
def test_how_a_verifiers_trace_ended(save, more, stop):
    trace = {"nodes": [{"message": chat()["messages"][1]}], "rewards": {"a": {"score": 0}}}
    judge = {**trace, "agent": {"trainable": False}}
    [record], _ = read(save({"task": {}, "traces": [trace | more, judge]}))
    assert record.stop == stop


def test_only_a_last_turn_that_was_cut_off_ends_a_verifiers_result(save):
    turn = chat()["messages"][1]
    row = {"prompt": "Q", "completion": [turn, turn], "is_truncated": True}
    rows = [
        row,
        row | {"completion": [turn]},
        row | {"trajectory": [{"is_truncated": False}, {"is_truncated": True}]},
        row | {"stop_condition": "timeout_reached"},
    ]
    stops = [record.stop for record in read(save(rows))[0]]
    assert stops == ["finished", "token_limit", "token_limit", "time_limit"]


@pytest.mark.parametrize(
    ("report", "runs", "rewards"),
    [
        ("report.json", {"a": "gpt-4.1"}, [1]),
        ("report.json", {"a": "gpt-4.1", "b": "gpt-4.1"}, [None, None]),
        ("report.json", {"a": "gpt-4.1", "b": "claude"}, [None, None]),
        ("gpt-4.1.dev.json", {"a/dev": "gpt-4.1", "b/dev": "claude"}, [1, None]),
        ("gpt-4.1.dev.json", {"a/dev": "gpt-4", "b/test": "claude"}, [None, None]),
        ("other.second.json", {"first": "gpt-4.1", "second": "gpt-4.1"}, [None, 1]),
        ("b/report.json", {"a": "gpt-4.1", "b": "claude"}, [None, 1]),
    ],
)
def test_a_report_scores_a_run_only_where_it_can_be_no_other_s(
    save, tmp_path, report, runs, rewards
):
    save({"resolved_ids": ["x__y-1"]}, f"job/{report}")
    for folder, model in runs.items():
        info = {"config": {"model": {"model_name": model}}}
        file = chat(trajectory_format="mini", instance_id="x__y-1", info=info)
        save(file, f"job/{folder}/x__y-1.traj.json")
    found, _ = read(tmp_path / "job")
    assert [record.reward for record in found] == rewards
    for record in (record for record in found if record.reward is None):
        assert "may be about another run" in record.scores["resolved"].explanation
