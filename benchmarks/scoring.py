"""A trainer's batch: text completions with three parts, scored and stored, over HTTP."""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from rewardlab.client import Training
from tests.installation import Installation
from tests.samples import REWARD, sums

WORDS = "so we add the two numbers and carry one to get a total of that many in all".split()  # noqa: SIM905


def batch(chance, size, tasks, characters):
    def completion(task):
        working = " ".join(chance.choices(WORDS, k=characters // 4))[:characters]
        return f"{working}\nA: {task + chance.choice((1, 2))}"

    chosen = chance.sample(range(1, tasks + 1), size // 8)
    return [{"task": task, "completion": completion(task)} for task in chosen for _ in range(8)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--characters", type=int, default=600)
    asked, chance = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as name, Installation(Path(name)) as site:
        site.serve()
        tasks = [task.plain() for task in sums(asked.tasks)]
        site.api("environments/", {"name": "Sums", "tasks": tasks, "reward": REWARD})
        for share in (1, 0.1):
            training = Training(
                url=site.url, token=site.token, environment=1, version=1, keep_share=share
            )
            path, times = f"trainings/{training.id}/", []
            for step in range(1, asked.steps + 1):
                attempts = batch(chance, asked.size, asked.tasks, asked.characters)
                began = time.perf_counter()
                training.score(attempts, step=step, group_size=8)
                times.append(time.perf_counter() - began)
            found = site.api(path)
            assert found["rollouts"] == asked.size * asked.steps
            print(
                f"{found['kept']:,} of {found['rollouts']:,} kept: median "
                f"{statistics.median(times):.3f} s, slowest {max(times):.3f} s"
            )


if __name__ == "__main__":
    main()
