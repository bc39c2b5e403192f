"""Makes a small data folder and its backup with this release, which every later one must open.

Run it once for each release, from the checkout: python -m tests.kept.make
"""

import json
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from tests import standin as models
from tests import team
from tests.installation import Installation
from tests.samples import REWARD, chat, wait_for
from tests.system.test_deployment import KEPT, answers

PATHS = [
    *(
        "project/",
        "members/",
        "environments/",
        "runs/",
        "queues/",
        "views/",
        "rollouts/1/annotations/",
    ),
    *(f"environments/{n}/{rest}" for n in (1, 2) for rest in ("", "versions/", "tasks/")),
    *(f"runs/{n}/{rest}" for n in (1, 2, 3, 4) for rest in ("", "rollouts/")),
    *(f"rollouts/{n}/" for n in range(1, 10)),
    *("rollouts/?q=done", "rollouts/?verdict=failure", "rollouts/5/file/?step=1&path=made"),
    *("environments/1/reward-tests/", "trainings/4/groups/"),
    *(f"suites/1/{rest}" for rest in ("", "versions/", "runs/", "board/")),
    *("suite-runs/1/", "audits/6/", "webhooks/", "agents/"),
]


def respond(request):
    if '"seal"' in request.prompt:
        return models.judge(request)
    if not request.body.get("tools"):
        return models.wordy(request)
    if request.body["messages"][1:]:
        return models.reply("Done")
    return models.tool_call("bash", '{"command": "cp given made; ln -s made link"}')


def fill(site, standin):
    standin.respond = respond
    site.become_administrator()
    connection = team.connect(site, standin, name="Stand-in", key="sk-made-up", concurrency=4)
    judge = {"type": "rubric", "model": "wise", "criteria": ["It says So"]}
    reward = {"parts": [*REWARD["parts"], {"name": "good", "grader": judge}]}
    team.ended(site, team.launch(site, connection, 2, reward, group_size=2))
    made = {"parts": [{"name": "made", "grader": {"type": "command", "run": "grep é link"}}]}
    tasks = [{"id": "copy", "prompt": "Copy the file.", "files": {"given": "café\n"}}]
    team.ended(site, team.launch(site, connection, tasks, made, {"tools": ["bash"]}))
    rows = "\n".join(
        json.dumps(chat("Two and two?", reply, reward=n))
        for n, reply in enumerate(("Five.", "Four."))
    )
    upload = site.upload("runs/import/", "scripted.jsonl", rows.encode())
    wait_for(lambda: site.api(f"uploads/{upload['id']}/")["state"] == "done")
    site.api("trainings/", {"environment": 1, "name": "Scripted"})
    attempts = [{"task": 1, "completion": reply} for reply in ("So.\nA: 2", "A: 3")]
    site.api("trainings/4/score/", {"attempts": attempts, "step": 1})
    site.api("trainings/4/finish/", {})
    site.api("rollouts/1/annotations/", {"verdict": "failure", "step": 1, "text": "Scripted note."})
    site.api("queues/", {"name": "Check", "filter": {"run": 1}})
    site.api("views/", {"name": "Failures", "filter": {"verdict": "failure"}})
    test = {"name": "Wrong is cheap", "task": 1, "completion": "A: 3", "at_most": 0.5}
    site.api("environments/1/reward-tests/", test)
    site.api("environments/1/versions/", {"reward": REWARD})
    add_suite(site, standin)
    return {"token": site.token, "regrade": 2, "answers": answers(site, PATHS)}


def add_suite(site, standin):
    """With an audit, an agent and a webhook."""
    site.api("suites/", {"name": "Mixture", "environments": [{"environment": 1, "weight": 3}]})
    site.api("suites/1/runs/", {"policy": "reference", "group_size": 2})
    wait_for(lambda: site.api("suite-runs/1/")["state"] == "finished")
    team.ended(site, site.api("environments/1/audits/", {"search_budget": 0})["id"])
    site.api("agents/", {"name": "Own", "command": "python3 agent.py"})
    hook = {"name": "Channel", "url": standin.url, "on_runs": False, "on_findings": False}
    site.api("webhooks/", hook)


def main():
    (into := KEPT / version("rewardlab")).mkdir()
    with tempfile.TemporaryDirectory() as name, models.StandIn() as standin:
        with Installation(Path(name)) as site:
            server = site.serve()
            (into / "answers.json").write_text(json.dumps(fill(site, standin), indent=1))
            server.terminate()
            server.wait()
            site.call("backup", into / "backup.zip").check_returncode()
        with closing(sqlite3.connect(site.data / "rewardlab.sqlite3")) as database:
            database.execute("VACUUM")
        with zipfile.ZipFile(into / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in filter(is_kept, sorted(site.data.rglob("*"))):
                archive.write(path, path.relative_to(site.data))


def is_kept(path):
    """Not the sandboxes' caches, which belong to one machine."""
    return path.is_file() and "sandboxes" not in path.parts and path.suffix != ".lock"


if __name__ == "__main__":
    main()
