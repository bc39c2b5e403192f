"""Graders as files: what they may include, several values, and trainers' own functions."""

import io
import zipfile

import pytest

from environments.common.errors import InputError
from environments.harness import Harness
from environments.sandboxes.user_code import UserCode
from environments.tasks import Task
from environments.trajectory import Step
from rewards.folder import EnvironmentFolder, write_zip
from rewards.grading.pipeline import score
from rewards.spec import Reward
from tests.agents import measure
from tests.samples import manifest, write_files

GRADER = {"type": "python", "file": "grade.py", "include": ["checks/", "data"]}
FILES = {
    "tasks.jsonl": [{"prompt": "Name a colour."}],
    "grade.py": """\
        from checks import words

        def grade(trajectory):
            reply = trajectory.reply
            return {"values": {"strict": words.knows(reply), "loose": words.knows(reply.lower())}}
        """,
    "checks/__init__.py": "",
    "checks/words.py": """\
        from pathlib import Path

        def knows(word):
            path = Path(__file__).parent.parent / "data/words.txt"
            if word == "spoil":
                path.write_text("spoil")
            return 1 // len(word) + (word in path.read_text().split())
        """,
    "checks/__pycache__/words.pyc": "litter",
    "data/words.txt": "red green",
}


def folder_with(path, *graders, **files):
    parts = [{"name": f"p{n}", "grader": grader} for n, grader in enumerate(graders)]
    written = {**FILES, **files, "environment.yaml": manifest(reward={"parts": parts})}
    return EnvironmentFolder.open(write_files(path, written))


def scored(folder, runtime, *replies):
    [task] = folder.tasks()
    attempts = [(task, [Step(reply)]) for reply in replies]
    return score(Harness(), folder.manifest.reward, attempts, runtime)


def test_parts_that_differ_in_key_share_one_call(tmp_path, runtime, monkeypatch):
    calls, call = [], UserCode.call
    monkeypatch.setattr(UserCode, "call", lambda *a, **k: calls.append(1) or call(*a, **k))
    folder = folder_with(tmp_path, *({**GRADER, "key": key} for key in ("strict", "loose")))
    results = scored(folder, runtime, "red", "Red", "sky")
    assert [[part.value for part in each.parts] for each in results] == [[1, 1], [0, 1], [0, 0]]
    assert len(calls) == 3


def test_a_fault_names_its_file_and_no_call_can_spoil_the_next(tmp_path, runtime):
    folder = folder_with(tmp_path, {**GRADER, "key": "strict"}, GRADER, {**GRADER, "key": "lose"})
    [broken] = scored(folder, runtime, "")
    assert broken.unscored_reason.startswith("p0: checks/words.py, line 7: ZeroDivisionError")
    assert 'File "grade.py", line 5' in broken.parts[0].measurement.details["output"]
    scored(folder, runtime, "spoil")
    right, keyless, misspelt = scored(folder, runtime, "red")[0].parts
    assert right.value == 1
    assert keyless.measurement.explanation.endswith("“strict”, “loose”. Choose one with “key”.")
    assert misspelt.measurement.explanation.startswith("The part’s key is “lose”")


def test_what_set_up_writes_beside_the_files_and_at_home_stays(tmp_path, each_runtime):
    files = {
        "fetch.sh": "cat data/words.txt >copy.txt\necho blue >~/more.txt",
        "grade.py": """\
            from pathlib import Path
            WORDS = Path("copy.txt").read_text() + " " + (Path.home() / "more.txt").read_text()
            def grade(trajectory): return trajectory.reply in WORDS.split()
            """,
    }
    folder = folder_with(tmp_path, {**GRADER, "setup": "fetch.sh"}, **files)
    assert [each.reward for each in scored(folder, each_runtime, "red", "blue", "x")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("change", "files", "cause"),
    [
        ({"file": "gone.py"}, {}, "line 10: .*file: there is no “gone.py”"),
        ({"include": ["../other"]}, {}, "line 11: .*include: “../other” is outside"),
        ({"include": ["link"]}, {}, "“link” is outside"),
        ({}, {"grade.py": "x = 1\ndef grade(:"}, "grade.py: line 2: invalid syntax"),
        ({"function": "reward"}, {}, "grade.py: there is no function reward"),
    ],
)
def test_bad_settings_name_their_file_and_line(tmp_path, change, files, cause):
    (tmp_path / "link").symlink_to("/etc/hostname")
    with pytest.raises(InputError, match=f"environment.yaml: .*{cause}"):
        folder_with(tmp_path, GRADER | change, **files)


def test_an_export_holds_the_files_even_where_two_have_one_name(tmp_path):
    read = folder_with(
        tmp_path / "a", {**GRADER, "key": "strict"}, {**GRADER, "key": "loose"}
    ).manifest
    parts = read.reward.plain()["parts"]
    edited = parts[0]["grader"] | {"source": "def grade(): return 1"}
    tools = {"name": "t", "file": "tasks.jsonl", "source": 'def f(state):\n    "F."'}
    changes = {
        "reward": Reward(parts=[*parts, {"name": "other", "grader": edited}]),
        "harness": Harness(tool_sets=[tools]),
    }
    write_zip(
        file := io.BytesIO(), "env", read.model_copy(update=changes), [Task(id=1, prompt="A")]
    )
    zipfile.ZipFile(file).extractall(tmp_path)
    again = EnvironmentFolder.open(tmp_path / "env").manifest
    assert (again.reward, again.harness) == (changes["reward"], changes["harness"])
    assert (tmp_path / "env/data/words.txt").read_text() == "red green"
    assert "- checks/\n" in (tmp_path / "env/environment.yaml").read_text()


TRAINERS = r"""
import re
from functools import partial

def in_messages(prompts, completions, answer, **kwargs):
    assert prompts[0][-1] == {"role": "user", "content": "2 + 2?"}
    return [2.0 * c[0]["content"].endswith(a) for c, a in zip(completions, answer)]

def in_text(completions, Level, log_metric, **kwargs):
    log_metric("seen", 1)
    return [-Level[0] * bool(re.match("<think>.*</think>", c, re.S)) for c in completions]

def has_word(completions, id, **kwargs):
    return ["It is" in c and id == ["1"] for c in completions]

def text_of(messages):
    return messages[0]["content"]

def through_helper(completions, target, **kwargs):
    return [int(text_of(c)[-1]) == t for c, t in zip(completions, target)]

async def later(completions, completion_ids, **kwargs):
    return [len(ids) for ids in completion_ids]

def abstains(completions, **kwargs):
    return [None]

def compute_score(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
    right = solution_str.endswith(ground_truth) and (data_source, extra_info) == ("sums", {"n": 7})
    return {"score": right + bonus, "acc": right, "pred": "4"}

def scorer(predict_str, ground_truth):
    return float(predict_str[-1] == ground_truth)

generous = partial(compute_score, bonus=5)
"""


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ({"function": "in_messages"}, 2),
        ({"function": "in_messages", "between": [0, 1]}, None),
        ({"function": "in_text"}, -3),
        ({"function": "has_word"}, 1),
        ({"function": "has_word", "completions": "messages"}, 0),
        ({"function": "through_helper"}, 1),
        ({"function": "later"}, 11),
        ({"function": "abstains"}, None),
        ({"function": "abstains", "if_none": "zero"}, 0),
        ({"function": "compute_score", "arguments": {"bonus": 0.5}}, 1.5),
        ({"function": "generous"}, 6),
        ({"function": "generous", "key": "acc"}, 1),
        ({"function": "scorer"}, 1),
    ],
)
def test_a_trainer_s_function_runs_unchanged(runtime, settings, value):
    columns = {"level": 3, "data_source": "sums", "extra_info": {"n": 7}}
    task = Task(id=1, prompt="2 + 2?", target="4", columns=columns)
    reply = Step("It is 4", reasoning="Hm.", output_tokens=11)
    found = measure(
        runtime, {"type": "python", "source": TRAINERS, **settings}, [reply], task, tools=[]
    )
    assert found.value == value, found


def test_a_gate_beside_an_unbounded_part_needs_a_floor():
    gate = {"name": "gate", "role": "gate", "grader": {"type": "regex", "pattern": "."}}
    parts = [
        gate,
        {"name": "own", "grader": {"type": "python", "source": TRAINERS, "function": "in_text"}},
    ]
    with pytest.raises(ValueError, match="“own” has no least value"):
        Reward(parts=parts)
    assert Reward(parts=parts, floor=-9).floor_value == -9
