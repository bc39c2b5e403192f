"""Tasks as datasets hold them: conversations, tools and images."""

import base64
import json

import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from environments.common.errors import InputError
from environments.episodes.loop import initial_trajectory
from environments.formats.messages.chat import as_sent, to_messages, to_tools
from environments.formats.tables import Table, TableRow
from environments.formats.task_mapping import TaskMapping, map_tasks
from environments.formats.tool_schemas import sendable_names
from environments.harness import Harness
from environments.tasks import Task
from tests.samples import PNG, PNG_URL

SYSTEM = {"role": "system", "content": "Be brief."}
EARLIER = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello."}]
ASKED = {"role": "user", "content": "Who am I?"}
CONVERSATION = [SYSTEM, *EARLIER, ASKED]
IMAGE = {"type": "image_url", "image_url": {"url": PNG_URL}}


def task_of(row, folder=None, **mapping):
    [task] = map_tasks(TaskMapping(**mapping), [TableRow.of(1, "t.jsonl", "line 1", row)], folder)
    assert Task(**task.plain()) == task
    return task


def sent(task, **harness):
    return to_messages(as_sent(initial_trajectory(Harness(**harness), task)))


@pytest.mark.parametrize(
    ("row", "mapping"),
    [
        ({"prompt": CONVERSATION}, {}),
        ({"Prompt": json.dumps(CONVERSATION)}, {}),
        ({"prompt": repr(CONVERSATION)}, {}),
        ({"messages": CONVERSATION}, {}),
        ({"question": [CONVERSATION]}, {}),
        ({"prompt": CONVERSATION[1:], "system": "Be brief."}, {}),
        ({"responses_create_params": {"input": CONVERSATION}}, {}),
        ({"chat": CONVERSATION}, {"prompt": "{{ chat }}"}),
        ({"q": "Who am I?"}, {"prompt": [*CONVERSATION[:3], {**ASKED, "content": "{{ q }}"}]}),
        (
            {
                "conversations": [
                    {"from": role, "value": message["content"]}
                    for role, message in zip(
                        ["system", "human", "gpt", "human"], CONVERSATION, strict=True
                    )
                ]
            },
            {},
        ),
    ],
)
def test_a_conversation_reaches_the_model_as_messages(row, mapping):
    task = task_of(row, **mapping)
    assert sent(task, system="The harness's.") == CONVERSATION
    assert task.question == "Who am I?"


@pytest.mark.parametrize("mapping", [{}, {"prompt": "{{ messages }}"}])
def test_the_last_reply_of_a_fine_tuning_row_is_the_reference_and_is_not_sent(mapping):
    task = task_of({"messages": [ASKED, {"role": "assistant", "content": "Ada."}]}, **mapping)
    assert (sent(task), task.target, task.reference.completion) == ([ASKED], "Ada.", "Ada.")


def test_a_last_reply_with_calls_is_the_target_and_earlier_calls_get_ids():
    def calling(city):
        call = {"type": "function", "function": {"name": "weather", "arguments": {"city": city}}}
        return {"role": "assistant", "tool_calls": [call]}

    result = {"role": "tool", "content": "Rain."}
    task = task_of({"messages": [ASKED, calling("Oslo"), result, ASKED, calling("Rome")]})
    assert json.loads(task.target) == [{"name": "weather", "arguments": {"city": "Rome"}}]
    _, call, answer, _ = sent(task)
    assert call["tool_calls"][0]["id"] == answer["tool_call_id"] != ""


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"prompt": EARLIER}, "prompt: ends with a message of the assistant"),
        ({"prompt": [SYSTEM]}, "prompt: has no message of the user"),
        ({"prompt": [[ASKED], [ASKED]]}, "prompt: holds 2 conversations"),
        ({"prompt": [{"role": "narrator", "content": "Hm."}]}, "unknown role “narrator”"),
        ({"prompt": [{"role": "user", "content": [{"type": "audio"}]}]}, "and no “audio”"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, "1 place for an image"),
        ({"prompt": "See.", "image": "cat.png"}, "“cat.png” is not a PNG"),
        (
            {"prompt": "A.", "tools": [{"name": "a"}, {"name": "a", "description": "b"}]},
            "two tools",
        ),
    ],
)
def test_a_bad_row_is_named(row, cause):
    with pytest.raises(InputError, match=f"t.jsonl: line 1: .*{cause}"):
        task_of(row)


def test_columns_that_only_share_a_name_stay_columns():
    row = {"prompt": "Hi.", "tools": ["bash"], "image": "python:3.12", "messages": CONVERSATION}
    task = task_of(row)
    assert (task.prompt, task.tools, set(task.columns)) == (
        "Hi.",
        [],
        {"tools", "image", "messages"},
    )


def test_with_a_template_an_image_s_address_is_sent_only_where_its_place_is_marked():
    row = {"q": "Price?", "image": "https://shop.example/1.jpg"}
    unmarked = task_of(row, prompt="{{ q }}")
    assert (unmarked.prompt, unmarked.columns) == ("Price?", row)
    assert task_of(row, prompt="<image>{{ q }}").images == [row["image"]]
    assert task_of(row | {"image": PNG_URL}, prompt="{{ q }}").images == [PNG_URL]


@pytest.mark.parametrize(
    "answer",
    [{"answer": 4}, {"ground_truth": "4"}, {"reward_model": "{'ground_truth': '4', 'n': None}"}],
)
def test_a_plain_prompt_gets_its_target_too(answer):
    assert task_of({"prompt": "2 + 2?", **answer}).target == "4"


def test_messages_as_numpy_prints_them_are_read_and_cut_ones_refused():
    printed = "[" + "\n ".join(map(repr, CONVERSATION)) + "]"
    assert task_of({"prompt": printed}).prompt == CONVERSATION
    with pytest.raises(InputError, match="begins as a list of messages"):
        task_of({"prompt": printed[:-9]})


def test_verl_s_extra_info_is_kept_where_it_is_no_object():
    row = {"prompt": [ASKED], "reward_model": {"ground_truth": "4"}, "extra_info": "from a book"}
    assert task_of(row).columns["extra_info"] == "from a book"


def test_an_empty_target_does_not_hide_the_answer():
    assert task_of({"prompt": [ASKED], "target": "", "answer": "4"}).target == "4"


def test_verl_s_parquet_gives_target_split_tag_and_images(tmp_path):
    row = {
        "data_source": "geo",
        "prompt": [{"role": "user", "content": "Find x in <image> now."}],
        "images": [{"bytes": PNG, "path": None}],
        "reward_model": {"style": "rule", "ground_truth": "3"},
        "extra_info": {"split": "test", "index": 0},
    }
    parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "t.parquet")
    [task] = map_tasks(TaskMapping(), Table.at(tmp_path / "t.parquet").rows())
    assert (task.target, task.split, task.tags) == ("3", "held_out", ("geo",))
    before, after = ({"type": "text", "text": text} for text in ("Find x in ", " now."))
    assert sent(task) == [{"role": "user", "content": [before, IMAGE, after]}]


@pytest.mark.parametrize(
    "block",
    [
        IMAGE,
        {"type": "input_image", "image_url": PNG_URL},
        {"type": "image", "image": "pictures/dot.png"},
        {"type": "image", "source": {"type": "base64", "data": base64.b64encode(PNG).decode()}},
    ],
)
def test_an_image_is_read_in_each_shape(block, tmp_path):
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures/dot.png").write_bytes(PNG)
    task = task_of({"prompt": [{"role": "user", "content": [block]}]}, tmp_path)
    assert sent(task)[0]["content"] == [IMAGE]


def test_no_image_is_read_from_outside_the_folder(tmp_path):
    (tmp_path / "secret.png").write_bytes(PNG)
    (tmp_path / "env").mkdir()
    with pytest.raises(InputError, match="there is no image"):
        task_of({"prompt": "See.", "image": "../secret.png"}, tmp_path / "env")


def test_tasks_that_differ_in_what_the_model_is_told_are_different_problems():
    other = {"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}
    variants = [{}, {"system": "Be rude."}, {"tools": [{"name": "f"}]}]
    variants += [{"prompt": [{"role": "user", "content": [each]}]} for each in (IMAGE, other)]
    digests = {Task(**{"id": 1, "prompt": "[image]", **each}).start_digest for each in variants}
    assert len(digests) == len(variants)


def test_bfcl_s_types_and_dotted_names_are_sent_as_providers_take_them():
    properties = {
        "type": {"type": "float"},
        "point": {"type": "tuple"},
        "what": {"type": "any", "default": {"type": "dict"}},
        "padding": None,
    }
    bare = {"name": "math.hypot", "parameters": {"type": "dict", "properties": properties}}
    task = task_of({"question": [[ASKED]], "function": [bare]})
    assert task == task_of({"prompt": [ASKED], "tools": [{"type": "function", "function": bare}]})
    [tool] = to_tools(as_sent(initial_trajectory(Harness(), task)))
    assert tool["function"]["name"] == "math_hypot"
    assert tool["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "type": {"type": "number"},
            "point": {"type": "array", "items": {}},
            "what": {"default": {"type": "dict"}},
        },
    }


@given(st.sets(st.text("a._2é", min_size=1, max_size=4) | st.text("a.", min_size=63, max_size=66)))
def test_sent_names_are_valid_and_stay_apart(names):
    renamed = sendable_names(sorted(names))
    final = [renamed.get(name, name) for name in names]
    assert len(set(final)) == len(names)
    assert all(len(name) <= 64 and name.isascii() and "." not in name for name in final)


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("verl/amc.parquet", 83),
        ("verl/math500.parquet", 500),
        ("multi-turn/nemo_gym_multichallenge_example.jsonl", 5),
    ],
)
def test_public_sets_need_no_template(public_data, path, count):
    tasks = list(map_tasks(TaskMapping(), Table.at(public_data / "tasks" / path).rows()))
    assert len(tasks) == count
    assert all(sent(task)[-1] == {"role": "user", "content": task.question} for task in tasks)
    assert all(task.target for task in tasks) == path.startswith("verl")
