"""`rewardlab.load`, with its real child process."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import rewardlab
from tests.samples import REWARD, manifest, sums, wait_for, write_files

END = 2
TASKS = [
    *(task.plain() for task in sums(3)),
    {"id": "held", "prompt": "7 + 1?", "target": "8", "split": "held_out"},
    {"id": "broken", "prompt": "No target."},
    {"id": "aside", "prompt": "?", "target": "1", "set_aside": "Unclear."},
]
FIRST = TASKS[0]
RIGHT = {"task": FIRST["id"], "completion": f"A: {FIRST['target']}"}
WRONG = {"task": FIRST["id"], "completion": "A: -1"}


def write_sums(path):
    return write_files(path, {"environment.yaml": manifest(reward=REWARD), "tasks.jsonl": TASKS})


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with rewardlab.load(write_sums(tmp_path_factory.mktemp("sums")), end_tokens=[END]) as found:
        yield found


def rewards(environment, *attempts):
    return [record["reward"] for record in environment.score(attempts)]


def test_tasks_are_a_list_of_rows_that_give_nothing_away(loaded):
    assert [row["task"] for row in loaded.tasks] == [task["id"] for task in (*TASKS[:3], TASKS[4])]
    assert loaded.tasks[0].keys() == {"prompt", "task", "split", "digest"}
    assert loaded.tasks[0]["prompt"] == [{"role": "user", "content": FIRST["prompt"]}]
    assert loaded.tasks() == loaded.tasks == pickle.loads(pickle.dumps(loaded.tasks))
    assert [row["task"] for row in loaded.tasks("held_out")] == ["held"]


def test_the_reward_treats_cut_off_unscored_and_held_out_as_the_exported_client_does(loaded):
    paid, unpaid = rewards(loaded, RIGHT, WRONG)
    assert paid > unpaid
    tasks, reply = [FIRST["id"], FIRST["id"], "broken"], RIGHT["completion"]
    ids = [[7, END], [7, 7], [7, END]]
    assert loaded.reward([reply] * 3, task=tasks, completion_ids=ids) == [paid, 0, None]
    with pytest.raises(rewardlab.RewardlabError, match="held out"):
        loaded.reward(["A: 8"], task=["held"])
    assert loaded.reward(["A: 8"], task=["held"], trains=False) == [paid]
    with pytest.raises(rewardlab.RewardlabError, match="not the one in this version"):
        loaded.reward([reply], task=tasks[:1], digest=["other"])


def test_bad_attempts_are_named_and_cost_no_restart(loaded):
    pid = loaded.engine.pid
    for attempts, message in [
        ([RIGHT, {"task": "x", "completion": ""}], "attempts.1: there is no task “x”"),
        ([{"task": FIRST["id"]}], "attempts.0: needs “completion”"),
        (["A: 1"], "attempts.0: should be a dict"),
        (RIGHT, "a list of attempts"),
    ]:
        with pytest.raises(rewardlab.RewardlabError, match=message):
            loaded.score(attempts)
    assert (loaded.score([]), loaded.engine.pid) == ([], pid)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_threads_and_forks_each_get_their_own_answers(loaded):
    paid, unpaid = rewards(loaded, RIGHT, WRONG)
    with ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda n: rewards(loaded, *[RIGHT] * n, WRONG), range(16))
    assert list(found) == [[paid] * n + [unpaid] for n in range(16)]
    pid, context = loaded.engine.pid, multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    fork = context.Process(target=lambda: answers.put((rewards(loaded, RIGHT), loaded.engine.pid)))
    fork.start()
    fork.join()
    assert fork.exitcode == 0
    in_fork, its_pid = answers.get()
    assert in_fork == rewards(loaded, RIGHT)
    assert its_pid != pid == loaded.engine.pid


def test_it_starts_again_after_a_crash_but_not_on_an_edited_folder(loaded):
    before, copy = rewards(loaded, RIGHT), pickle.loads(pickle.dumps(loaded.reward))
    psutil.Process(loaded.engine.pid).kill()
    assert rewards(loaded, RIGHT) == before
    with open(f"{loaded.engine.settings['folder']}/tasks.jsonl", "a") as file:  # noqa: PTH123
        file.write('{"id": "new", "prompt": "?"}\n')
    assert rewards(loaded, RIGHT) == before
    with pytest.raises(rewardlab.RewardlabError, match="was edited after it was loaded"):
        copy([RIGHT["completion"]], task=[RIGHT["task"]])


def test_a_bad_folder_names_its_line(tmp_path):
    write_files(tmp_path, {"environment.yaml": "format: 1\nname: X\ntasks: {}\nrewrd: {}\n"})
    with pytest.raises(rewardlab.RewardlabError, match=r"environment\.yaml: line 4: rewrd"):
        rewardlab.load(tmp_path)


TRAINER = """
import json, os, sys
import rewardlab, rewards
from environments import mine

environment = rewardlab.load("environments/sums")
records = environment.score(map(json.loads, open("attempts.jsonl")))
heavy = {"django", "numpy", "pydantic", "webapp"} & sys.modules.keys()
found = [records, rewards.WHOSE, mine.WHOSE, list(heavy), environment.engine.pid]
print(json.dumps(found), flush=True)
os.kill(os.getpid(), 9)
"""


def test_in_a_project_with_modules_named_like_ours_it_gives_the_command_s_records(tmp_path):
    own = "WHOSE = 'theirs'"
    files = {"rewards.py": own, "environments/mine.py": own, "train.py": TRAINER}
    write_files(tmp_path, files | {"attempts.jsonl": [RIGHT, WRONG, WRONG | {"task": "broken"}]})
    write_sums(tmp_path / "environments" / "sums")

    def run(*arguments):
        variables = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=variables, stdout=subprocess.PIPE
        )
        return list(map(json.loads, done.stdout.splitlines()))

    [[records, *whose, heavy, pid]] = run("train.py")
    assert (whose, heavy) == (["theirs"] * 2, [])
    assert records == run("-m", "rewardlab", "score", "environments/sums", "attempts.jsonl")
    assert [record["reward"] is None for record in records] == [False, False, True]
    wait_for(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")
