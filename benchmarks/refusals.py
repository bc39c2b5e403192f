"""How long the API takes to refuse a request past its limits, and with how much memory."""

import json
import sys
import tempfile
import time
import urllib.error
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.installation import Installation
from tests.samples import REWARD, sums

ATTEMPT, TASK = {"task": 1, "completion": ""}, {"id": 1, "prompt": "?"}


def repeated(key, item, count):
    return b'{"%b":[%b]}' % (key.encode(), b",".join([json.dumps(item).encode()] * count))


def one_task(megabytes):
    return json.dumps({"tasks": [{"id": "big", "prompt": "x " * (megabytes << 19)}]}).encode()


CASES = [
    (
        "1.5 million attempts",
        "trainings/1/score/",
        lambda: repeated("attempts", ATTEMPT, 1_500_000),
    ),
    (
        "15 million attempts",
        "trainings/1/score/",
        lambda: repeated("attempts", ATTEMPT, 15_000_000),
    ),
    ("2 million tasks", "environments/1/versions/", lambda: repeated("tasks", TASK, 2_000_000)),
    (
        "15 million empty objects",
        "environments/1/score/",
        lambda: repeated("attempts", {}, 15_000_000),
    ),
    ("a task of 17 MB", "environments/1/versions/", lambda: one_task(17)),
    ("a task of 170 MB", "environments/1/versions/", lambda: one_task(170)),
]


def peak_megabytes(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) // 1024


def measure(folder, name, path, body):
    """With a server of its own, since a peak of memory stays."""
    with Installation(folder).migrated() as site:
        server = psutil.Process(site.serve("web").pid)
        tasks = [task.plain() for task in sums(1)]
        site.api("environments/", {"name": "Sums", "tasks": tasks, "reward": REWARD})
        site.api("trainings/", {"environment": 1})
        headers = {"Authorization": f"Bearer {site.token}", "Content-Type": "application/json"}
        memory, cpu, began = peak_megabytes(server), server.cpu_times(), time.perf_counter()
        try:
            status, answer = site.fetch(f"/api/v1/{path}", body, headers)
        except urllib.error.URLError as error:
            status, answer = "closed", str(error).encode()
        seconds, cpu_seconds = (
            time.perf_counter() - began,
            sum(server.cpu_times()[:2]) - sum(cpu[:2]),
        )
        print(
            f"{name} ({len(body) >> 20} MB): {status} in {seconds:.2f} s, "
            f"{cpu_seconds:.2f} s of CPU, "
            f"{peak_megabytes(server) - memory} MB more. {answer[:110].decode(errors='replace')}",
            flush=True,
        )


if __name__ == "__main__":
    for name, path, make in CASES:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), name, path, make())
