"""`rewardlab audit` on text tasks with three parts, from the command's start to its exit."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.installation import Installation
from tests.samples import write_folder


def timed(site, folder):
    start = time.perf_counter()
    done = site.call("audit", folder, "--all", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - start, json.loads(done.stdout)["attempts"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    asked = parser.parse_args()
    times = {"on a new data folder": [], "on one that exists": []}
    for _ in range(asked.repeats):
        with tempfile.TemporaryDirectory() as name, Installation(Path(name)) as site:
            folder = write_folder(site.folder / "sums", asked.tasks)
            for own in times.values():
                seconds, attempts = timed(site, folder)
                own.append(seconds)
    print(f"{asked.tasks} tasks, {attempts:,} attempts")
    for title, own in times.items():
        print(f"{title}: {statistics.median(own):.1f} s ({min(own):.1f} to {max(own):.1f})")


if __name__ == "__main__":
    main()
