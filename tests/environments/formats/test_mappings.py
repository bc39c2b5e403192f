import pytest
from pydantic import ValidationError

from environments.common.errors import InputError
from environments.formats.attempts import AttemptMapping, map_attempts, read_attempts
from environments.formats.tables import TableRow
from environments.formats.task_mapping import TaskMapping, map_tasks


def rows(*values):
    return [TableRow.of(n, "file", f"line {n}", row) for n, row in enumerate(values, 1)]


def tasks(*values, **mapping):
    return list(map_tasks(TaskMapping(**mapping), rows(*values)))


def test_templates_render_once_and_keep_their_last_newline():
    [task] = tasks(
        {
            "Full Question": "Is {{ 7 * 7 }} text?",
            "answer": "so #### 1,000 ",
            "gold": {"items": [1]},
        },
        prompt="{{ full_question }}|{{ row['FULL QUESTION'] }}\n",
        target="{{ Answer.split('####')[-1] | trim }}",
        reference={"completion": "{{ gold }} {{ gold.items }} {{ answer | before('####') }}"},
    )
    assert (task.id, task.target) == ("1", "1,000")
    assert task.prompt == "Is {{ 7 * 7 }} text?|Is {{ 7 * 7 }} text?\n"
    assert task.reference.completion == '{"items": [1]} [1] so'


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"prompt": "{{ qq }}"}, "line 1: prompt: there is no column “qq” \\(there are “q”, “n”"),
        ({"prompt": "{{ q }}"}, "line 2: prompt: is empty"),
        ({"prompt": "x", "id": "{{ n }}"}, "line 2: an earlier row has the id “5” too"),
        ({"prompt": "x", "split": "{{ q }}"}, "line 1: split: “a” is neither"),
        ({"prompt": "{{ q | after('#') }}"}, "line 1: prompt: “a” does not hold “#”"),
        ({"prompt": "{{ q.__class__ }}"}, "line 1: prompt: .*unsafe"),
        ({"prompt": "{{ n ** (9 ** 9 ** 2) }}"}, "line 1: a template was stopped"),
        ({}, "line 1: there is no column “prompt”"),
    ],
)
def test_a_fault_names_its_row_and_cause(mapping, message):
    with pytest.raises(InputError, match=message):
        tasks({"q": "a", "n": 5}, {"q": " ", "n": 5}, **mapping)


@pytest.mark.parametrize(
    "cell", [["x", "y"], '["x", "y"]', {"A": "x", "B": "y"}, {"text": ["x", "y"], "label": []}]
)
def test_options_in_their_usual_shapes(cell):
    [task] = tasks(
        {"Row": 1, "o": cell},
        prompt="{{ [_row.o] | lettered }}",
        columns={"options": "{{ [o] | options }}"},
    )
    assert (task.prompt, task.columns["options"]) == ("A) x\nB) y", '["x", "y"]')


def test_a_broken_template_is_refused_before_any_row_is_read():
    with pytest.raises(ValidationError, match="the template is broken"):
        TaskMapping(prompt="{{ q ")


def test_without_templates_rows_are_tasks_as_they_stand():
    [task] = tasks({"Prompt": "{{ kept }}", "target": {"a": 1}, "level": 3})
    assert (task.prompt, task.target, task.columns) == ("{{ kept }}", '{"a": 1}', {"level": 3})


def test_a_row_may_hold_several_attempts():
    chat = [{"role": "assistant", "content": [{"type": "output_text", "text": "z"}]}]
    found = map_attempts(
        AttemptMapping(replies=["small.text", "large.text"]),
        rows({"small": {"text": "x"}, "Large": {"text": ["y", None, chat]}}),
    )
    assert [(each.position, each.label, each.steps[0].content) for each in found] == [
        (1, "small", "x"),
        (1, "large", "y"),
        (1, "large", "z"),
    ]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"task": 1}, "needs “completion”, “messages” or “files”"),
        ({"task": 1, "completion": None}, "needs “completion”, “messages” or “files”"),
        ({"completion": "x"}, "task: this is required"),
        ({"task": 1, "files": {"../a.py": ""}}, "not a path inside the workspace"),
        ({"task": 1, "messages": [{"role": "robot"}]}, "unknown role “robot”"),
    ],
)
def test_a_bad_attempt_names_its_row_and_cause(record, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        list(read_attempts(rows(record)))
