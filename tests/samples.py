"""A small environment that many tests share: "What is N plus 1?"."""

import base64
import json
import os
import time
from pathlib import Path
from textwrap import dedent

from environments.formats import yaml
from environments.tasks import Task
from environments.trajectory import Step, Trajectory
from rewards.grader_spec import GraderSpec
from rewards.grading.measure import measure_here

ROOT = Path(__file__).parent.parent
WHOLE = bool(os.environ.get("REWARDLAB_TEST_WHOLE"))  # all tasks, where a sample is usual

PNG_URL = (  # one red pixel
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
PNG = base64.b64decode(PNG_URL.partition(",")[2])

BREVITY = {"type": "length", "unit": "chars", "full_until": 100, "zero_at": 1000}
REWARD = {
    "parts": [
        {"name": "format", "role": "gate", "grader": {"type": "regex", "pattern": "(?m)^A: "}},
        {"name": "correct", "grader": {"type": "number", "extract": {"after": "A:"}}},
        {"name": "brevity", "weight": 0.1, "only_if": "correct", "grader": BREVITY},
    ]
}


def sums(count):
    return [
        Task(id=n, prompt=f"What is {n} plus 1?", target=str(n + 1), reference=f"A: {n + 1}")
        for n in range(1, count + 1)
    ]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def write_folder(path, count=3):
    path.mkdir(exist_ok=True)
    write_jsonl(path / "tasks.jsonl", [task.plain() for task in sums(count)])
    manifest = {"format": 1, "name": "Sums", "tasks": {"file": "tasks.jsonl"}, "reward": REWARD}
    (path / "environment.yaml").write_text(yaml.dump(manifest))
    return path


def write_files(folder, files):
    """Text goes in as it is, without its indentation, and any other content as YAML or JSONL."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            write_jsonl(path, content)
        else:
            path.write_text(dedent(content) if isinstance(content, str) else yaml.dump(content))
    return folder


def manifest(**fields):
    return {"format": 1, "name": "Test", "tasks": {"file": "tasks.jsonl"}, **fields}


def grade(type_, reply, target=None, columns=None, **settings):
    """One grader on one reply, in this process. `reply` may be a whole step."""
    task = Task(id="1", prompt="The question.", target=target, columns=columns or {})
    step = reply if isinstance(reply, Step) else Step(reply)
    trajectory = Trajectory("", task.prompt, [step], step.stop or "finished")
    return measure_here((GraderSpec(type=type_, **settings), task, trajectory))


def wait_for(condition, seconds=90):
    """The limit only keeps a broken test from hanging."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never happened"
        time.sleep(min(1, 0.05 + waited / 8))  # asking takes CPU from what is waited for
    return result


def chat(prompt, reply, **more):
    """A row of a file of chat messages."""
    said = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    return {"messages": said, **more}
