"""A team's installation: the web app, and workers that each have a data folder of their own."""

import secrets
import socket
from contextlib import suppress

import psutil

from tests.installation import Installation, is_gone
from tests.samples import REWARD, sums, wait_for


class Team(Installation):
    def __init__(self, folder, database, broker, **variables):
        shared = {"DATABASE_URL": database, "BROKER_URL": broker}
        shared["REWARDLAB_STORE"] = str(folder / "store")
        shared["REWARDLAB_SECRET_KEY"] = secrets.token_urlsafe(50)
        super().__init__(folder, **shared | variables)
        self.workers = []

    def begin(self):
        self.serve("web")
        self.become_administrator()
        return self

    def have_workers(self, count):
        """Start as many as are lacking, and wait for them."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < count:
            folder = self.folder / f"host{len(self.started)}"
            self.workers.append(self.start("worker", REWARDLAB_DATA=str(folder)))
        wait_for(lambda: set(self.workers) <= self.doing().keys())

    def doing(self):
        """The work that each living worker has last reported."""
        named = {f"{socket.gethostname()}:{w.pid}": w for w in self.workers if w.poll() is None}
        seen = (each for each in self.api("system/")["workers"] if each["is_alive"])
        return {named[each["name"]]: each["work"] for each in seen if each["name"] in named}

    def holder_of(self, work):
        return wait_for(lambda: [w for w, own in self.doing().items() if work in own])[0]

    def family(self):
        """The living processes that the workers have started."""
        found = []
        for worker in self.workers:
            with suppress(psutil.NoSuchProcess):
                found += psutil.Process(worker.pid).children(recursive=True)
        return [each for each in found if not is_gone(each)]


def connect(site, standin, **settings):
    given = {"name": secrets.token_hex(4), "model": "tiny", "base_url": standin.url, **settings}
    return site.api("connections/", given)


def launch(site, connection, tasks, reward=REWARD, harness=None, **settings):
    """Gives the run's id. `tasks` may be a number of sums."""
    tasks = [task.plain() for task in sums(tasks)] if isinstance(tasks, int) else tasks
    made = {"name": "Sums", "tasks": tasks, "reward": reward, "harness": harness or {}}
    chosen = {"environment": site.api("environments/", made)["id"], "policy": "model"}
    return site.api("runs/", {**chosen, "connection": connection["id"], **settings})["id"]


def scored(site, run):
    return site.sql(f"SELECT scored FROM runs_run WHERE id = {run}")[0][0]


def ended(site, run):
    """Its summary, once every rollout is seen to be there once, with its reward or its cause."""
    state = f"SELECT 1 FROM runs_run WHERE id = {run} AND state NOT IN ('queued', 'running')"
    wait_for(lambda: site.sql(state) and not site.sql("SELECT 1 FROM work_lease"), 180)
    [(total, *counts, reward_sum)] = site.sql(
        f"SELECT total, scored, unscored, reward_sum FROM runs_run WHERE id = {run}"
    )
    rows = site.sql(
        f"""SELECT state, reward, reason, step_count,
                   (SELECT COUNT(*) FROM runs_step WHERE rollout_id = r.id),
                   (SELECT COUNT(*) FROM runs_measurement WHERE rollout_id = r.id)
            FROM runs_rollout r WHERE run_id = {run}"""
    )
    summary, good = site.api(f"runs/{run}/"), [row for row in rows if row[0] == "scored"]
    explained = [row for row in rows if row[0] == "unscored" and row[1] is None and row[2]]
    assert [len(good), len(explained)] == counts
    assert len(rows) == total == sum(counts)
    assert all(row[3:] == (row[4], row[4], len(summary["parts"])) for row in good)
    assert abs(sum(row[1] for row in good) - reward_sum) < 1e-6
    return summary
