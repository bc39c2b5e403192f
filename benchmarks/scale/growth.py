"""What more workers give, and what more rollouts cost."""

import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.scale.rig import GROUP, cpu, verdict
from tests.installation import Installation
from tests.samples import REWARD, sums, wait_for
from tests.services import Postgres, Redis
from tests.team import Team, connect, ended, launch

SANDBOXES, ROLLOUTS, EPISODES = 8, 480, 192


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


def episodes(rig):
    """A trainer's episodes that each wait four seconds. A worker has room for eight of those."""
    seconds = {}
    with Postgres() as postgres, Redis() as redis, rig.scratch() as folder:
        addresses = postgres.new_database(), redis.url
        with Team(folder, *addresses, REWARDLAB_EPISODES=str(SANDBOXES)) as team:
            tasks, harness = [task.plain() for task in sums(1)], {"tools": ["bash"]}
            made = {"name": "Sums", "tasks": tasks, "reward": REWARD, "harness": harness}
            environment = team.begin().api("environments/", made)["id"]
            training = team.api("trainings/", {"environment": environment})["id"]

            def play(_):
                episode = team.api(f"trainings/{training}/episodes/", {"task": 1})["episode"]
                for _ in range(2):
                    move = {"tool": "bash", "arguments": {"command": "sleep 2"}}
                    team.api(f"episodes/{episode}/step/", move)
                return team.api(f"episodes/{episode}/step/", {"say": "A: 2"})["reward"]

            for count in (1, 4):
                team.have_workers(count)
                with ThreadPoolExecutor(SANDBOXES * count) as trainer:
                    list(trainer.map(play, range(SANDBOXES * count)))  # to warm each worker up
                    began = time.monotonic()
                    assert set(trainer.map(play, range(EPISODES))) == {1.1}
                seconds[count] = time.monotonic() - began
                print(f"{count} workers: {seconds[count]:.1f} s", flush=True)
            with ThreadPoolExecutor(3 * SANDBOXES) as trainer:
                rewards = trainer.map(play, range(3 * SANDBOXES))
                time.sleep(3)
                team.holder_of(f"episodes:{training}").kill()
                print(f"With a worker killed, the rewards were {Counter(rewards)}")
            [(lost,)] = team.sql("SELECT count(*) FROM training_liveepisode WHERE losses > 0")
    gain = seconds[1] / seconds[4]
    print(f"{lost} had lost their worker. {gain:.2f} times as fast; 3 is {verdict(gain >= 3)}")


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
