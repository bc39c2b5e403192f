"""Several trainers at once on SQLite, each sending batches without a pause."""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from benchmarks.scoring import batch
from tests.installation import Installation
from tests.samples import REWARD, sums

TASKS = 1000


def train(site, asked, number):
    """The seconds and the status of each request. One that fails is not sent again."""
    path = f"/api/v1/trainings/{site.api('trainings/', {'environment': 1})['id']}/score/"
    headers = {"Authorization": f"Bearer {site.token}", "Content-Type": "application/json"}
    chance, answers = random.Random(number), []
    for step in range(1, asked.steps + 1):
        attempts = batch(chance, asked.size, TASKS, 600)
        body = {"attempts": attempts, "step": step, "group_size": 8, "request_id": str(step)}
        began = time.perf_counter()
        status, _ = site.fetch(path, json.dumps(body).encode(), headers)
        answers.append((time.perf_counter() - began, status))
    return answers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainers", type=int, nargs="+", default=[1, 8, 80])
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--busy", type=int, default=0, help="other processes that use the CPU")
    asked = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        Installation(Path(name)) as site,
        ExitStack() as end,
    ):
        site.serve()
        tasks = [task.plain() for task in sums(TASKS)]
        site.api("environments/", {"name": "Sums", "tasks": tasks, "reward": REWARD})
        for _ in range(asked.busy):
            spinner = end.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            end.callback(spinner.kill)
        for count in asked.trainers:
            began = time.perf_counter()
            with ThreadPoolExecutor(count) as threads:
                each = threads.map(partial(train, site, asked), range(count))
                seconds, statuses = zip(*(answer for own in each for answer in own), strict=True)
            rate = statuses.count(200) * asked.size / (time.perf_counter() - began)
            print(
                f"{count} at once: median {statistics.median(seconds):.2f} s, slowest "
                f"{max(seconds):.2f} s, {rate:,.0f} rollouts a second, {dict(Counter(statuses))}",
                flush=True,
            )


if __name__ == "__main__":
    main()
