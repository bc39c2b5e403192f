"""Importing a large file of made-up agent runs, and then searching it."""

import argparse
import itertools
import json
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.installation import Installation

STEPS = 10
WORDS = [f"word{n}" for n in range(20_000)]
SHARES = list(itertools.accumulate(1 / n for n in range(1, len(WORDS) + 1)))  # Zipf's law
QUERIES = {
    "a rare word": {"q": "word19999"},
    "a word that every rollout has": {"q": "word0"},
    "a phrase of two such words": {"q": '"word1 word2"'},
    "a tool, among failures": {"tool": "tool3", "outcome": "failure"},
}


def write(path, count):
    """One JSON list, as tau-bench writes it."""
    lots = random.Random(0)

    def text(words):
        return " ".join(lots.choices(WORDS, cum_weights=SHARES, k=words))

    with path.open("w") as file:
        for n in range(count):
            said = [{"role": "user", "content": text(30)}]
            for _ in range(STEPS):
                call = {"name": f"tool{lots.randrange(20)}", "arguments": f'{{"a": "{text(3)}"}}'}
                said.append({"role": "assistant", "content": text(20), "tool_calls": [call]})
                said.append({"role": "tool", "content": text(80)})
            row = {"task_id": n // 4, "trial": n % 4, "reward": lots.randrange(2), "traj": said}
            file.write(("," if n else "[") + json.dumps(row))
        file.write("]")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=20_000)
    count = parser.parse_args().rollouts
    with tempfile.TemporaryDirectory() as name, Installation(Path(name)) as site:
        path = site.folder / "runs.json"
        write(path, count)
        assert site.token
        start = time.perf_counter()
        assert site.start("import", path).wait() == 0, site.log.read_text()
        seconds = time.perf_counter() - start
        memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        sizes = [each.stat().st_size / 2**20 for each in (path, site.data / "rewardlab.sqlite3")]
        print(f"{count:,} rollouts, {sizes[0]:.0f} MB: {seconds:.1f} s, {memory:.0f} MB of memory")
        print(f"the database: {sizes[1]:.0f} MB")
        site.serve("web")
        for title, query in QUERIES.items():
            times = []
            for _ in range(5):
                start = time.perf_counter()
                found = site.api(f"rollouts/?page_size=25&{urlencode(query)}")["count"]
                times.append(time.perf_counter() - start)
            print(f"{title}: {found:,} found in {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
