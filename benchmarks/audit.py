"""Auditing text tasks with three parts: in the running app, and by `rewardlab audit`."""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.installation import Installation
from tests.samples import wait_for, write_folder


def cpu_seconds():
    """Of the commands that have ended, with their own processes."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def timed(site, folder):
    start, cpu = time.perf_counter(), cpu_seconds()
    done = site.call("audit", folder, "--all", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - start, cpu_seconds() - cpu, json.loads(done.stdout)


def timed_in_app(site):
    start = time.perf_counter()
    made = site.api("environments/1/audits/", {"all": True})
    wait_for(lambda: site.sql(f"SELECT 1 FROM runs_run WHERE id = {made['id']} AND ended NOT NULL"))
    assert site.api(f"audits/{made['id']}/")["report"]["findings"] == []
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=5)
    asked = parser.parse_args()
    times = {"the command, on a new data folder": [], "the command": [], "in the app": []}
    cpu_times = []
    for _ in range(asked.repeats):
        with tempfile.TemporaryDirectory() as name, Installation(Path(name)) as site:
            folder = write_folder(site.folder / "sums", asked.tasks)
            for own in list(times.values())[:2]:
                seconds, cpu, report = timed(site, folder)
                own.append(seconds)
            cpu_times.append(cpu)
            site.serve()
            times["in the app"].append(timed_in_app(site))
    times["the command's CPU time"] = cpu_times
    tries = report["search"]["tries"]
    print(f"{asked.tasks} tasks, {report['attempts']:,} attempts, a search of {tries:,} tries")
    for title, own in times.items():
        print(f"{title}: {statistics.median(own):.1f} s ({min(own):.1f} to {max(own):.1f})")


if __name__ == "__main__":
    main()
