"""What more workers give, and what more rollouts cost."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.scale.rig import GROUP, cpu, verdict
from tests.installation import Installation
from tests.samples import wait_for
from tests.services import Postgres, Redis
from tests.team import Team, connect, ended, launch

SANDBOXES, ROLLOUTS = 8, 480


def workers(rig):
    """One run whose rollouts each wait two seconds in a sandbox. A worker has eight of those."""
    seconds, harness = {}, {"tools": ["bash"]}
    with Postgres() as postgres, Redis() as redis, rig.scratch() as folder:
        addresses = postgres.new_database(), redis.url
        with Team(folder, *addresses, REWARDLAB_SANDBOXES=str(SANDBOXES)) as team:
            connection = connect(team.begin(), rig, model="sleeper")
            for count in (1, 2, 4):
                team.have_workers(count)
                warming = launch(team, connection, 32 * count, harness=harness, concurrency=256)
                ended(team, warming)  # each worker prepares the sandboxes' Python once
                run = launch(team, connection, ROLLOUTS, harness=harness, concurrency=256)
                assert ended(team, run)["scored"] == ROLLOUTS
                [(took,)] = team.sql(f"SELECT ended - created FROM runs_run WHERE id = {run}")
                seconds[count] = took.total_seconds()
                gain = seconds[1] / seconds[count]
                print(
                    f"{count} workers: {seconds[count]:.1f} s, {gain:.2f} times as fast", flush=True
                )
    print(f"the target of 3.5 is {verdict(gain >= 3.5)}")


def memory(rig):
    """A worker's most, with its grader processes, while it plays one run."""
    for rollouts in (10_000, 100_000):
        with rig.scratch() as folder, Installation(folder).migrated() as site, cpu() as used:
            worker = site.start("worker")
            wait_for(lambda site=site: site.sql("SELECT 1 FROM work_worker"))
            command = site.start(
                *rig.run_arguments(rig.environment(folder, rollouts), "instant", 64)
            )
            most, began = 0, time.monotonic()
            while command.poll() is None:
                most = max(most, _resident(worker.pid))
                time.sleep(0.1)
            took = time.monotonic() - began
            wait_for(lambda site=site: not site.sql("SELECT 1 FROM work_lease"))
            status = Path(f"/proc/{worker.pid}/status").read_text()
            own = int(status.partition("VmHWM:")[2].split()[0])
            worker.terminate()
            worker.wait()
            summary = json.loads(re.search(r"(?m)^\{.*", site.log.read_text())[0])
            assert (summary["scored"], summary["groups"]) == (rollouts, rollouts // GROUP)
            size = (site.data / "rewardlab.sqlite3").stat().st_size
        print(
            f"{rollouts:,} rollouts: {own / 1024:.0f} MB in the worker, {most / 2**20:.0f} MB with "
            f"its graders; each took {1000 * used[0] / rollouts:.2f} ms of CPU, "
            f"{1000 * took / rollouts:.2f} ms by the clock and {size / rollouts:,.0f} bytes",
            flush=True,
        )


def _resident(pid):
    with suppress(psutil.Error):
        worker = psutil.Process(pid)
        return sum(each.memory_info().rss for each in (worker, *worker.children(recursive=True)))
    return 0
