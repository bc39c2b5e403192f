"""A suite of many small environments: its cost beside a large one, audit, board and training."""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from pyarrow import parquet

sys.path.insert(0, str(Path(__file__).parent.parent))
from benchmarks import grpo
from tests.browser.conftest import sign_up
from tests.installation import Installation
from tests.samples import REWARD, manifest, write_files
from tests.services import chromium
from tests.standin import StandIn, solve

ANYWHERE = "def grade(task, trajectory):\n    return task.target in trajectory.reply"
FLAWED = [  # each pays for some wrong answer
    {"type": "contains"},
    {"type": "regex", "pattern": r"\d"},
    {"type": "python", "source": ANYWHERE},
]
FLAWED_EVERY = 50
MADE_UP_BOARD = """
import random
from webapp.accounts.projects import default_project
from webapp.catalog.models import Environment
from webapp.catalog.versions import SaveInfo
from webapp.runs.models import Run
from webapp.suites import suites
from webapp.suites.models import LatestCheck, MemberRun
project, first, chance = default_project(), Run.objects.get(), random.Random(0)
made = Environment.objects.bulk_create(
    Environment(project=project, name=f"Member {n}", head_number=1) for n in range(COUNT)
)
fields = {f.attname: getattr(first, f.attname) for f in Run._meta.concrete_fields if f.name != "id"}
runs = Run.objects.bulk_create(Run(**fields | {"environment_id": e.pk}) for e in made)
details = suites.SuiteDetails(name="Large")
suite = suites.create(project, details, {e.pk: chance.random() for e in made}, SaveInfo())
launch = suite.runs.create(
    version=suite.head, kind="launch", name="Own", settings={"policy": "model"}, state="finished"
)
MemberRun.objects.bulk_create(
    MemberRun(
        suite_run=launch, environment=e, run=run, weight=1, state="ended", revision=run.revision,
        scored=160, groups=20, dead_groups=chance.randint(0, 20), success_rate=chance.random(),
        cost=chance.random(), signal=chance.random(), unscaled_signal=chance.random(),
        summary={"room": "x" * 1500},
    )
    for e, run in zip(made, runs)
)
LatestCheck.objects.bulk_create(
    LatestCheck(
        environment=e, kind=kind, run=run, version_number=1, is_incomplete=False,
        faults=chance.random() < 0.05,
    )
    for e, run in zip(made, runs) for kind in ("audit", "validation")
)
"""


def write_environment(folder, numbers, reward=REWARD):
    tasks = [
        {"id": n, "prompt": f"What is {n} plus 1?", "target": n + 1, "reference": f"A: {n + 1}"}
        for n in numbers
    ]
    own = manifest(name=folder.name, reward=reward)
    return write_files(folder, {"environment.yaml": own, "tasks.jsonl": tasks})


def write_suite(folder, members, tasks, has_flaws=False):
    for n in range(members):
        reward = {"parts": REWARD["parts"][:2]} if has_flaws else REWARD
        if has_flaws and n % FLAWED_EVERY == 0:
            grader = FLAWED[n // FLAWED_EVERY % len(FLAWED)]
            reward = {"parts": [{"name": "correct", "grader": grader}]}
        write_environment(folder / f"e{n}", range(1 + n * tasks, 1 + (n + 1) * tasks), reward)
    listed = [{"path": f"e{n}"} for n in range(members)]
    return write_files(
        folder, {"suite.yaml": {"format": 1, "name": "Many", "environments": listed}}
    )


def measured(site, *arguments):
    """The command's JSON, the CPU of all its processes, and its time."""

    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, start, output = cpu(), time.monotonic(), site.folder / "output.json"
    site.log = output
    output.write_text("")
    site.start(*arguments, "--json").wait()
    printed = next(line for line in output.read_text().splitlines() if line.startswith("{"))
    return json.loads(printed), cpu() - before, time.monotonic() - start


def cost(root, asked):
    """The large one runs before and after the suite, since a shared machine's speed drifts."""
    count, costs = asked.members * asked.tasks, []
    folders = {
        "One environment": write_environment(root / "large", range(1, count + 1)),
        "The suite": write_suite(root / "suite", asked.members, asked.tasks),
        "One environment again": write_environment(root / "again", range(1, count + 1)),
    }
    for title, folder in folders.items():
        with Installation(folder) as site, StandIn() as model:
            model.respond = solve
            policy = ("--policy", "openai:tiny", "--base-url", model.url, "--concurrency", 64)
            found, cpu, seconds = measured(
                site, "run", folder, *policy, "--group-size", asked.group
            )
        assert found["scored"] == count * asked.group, found["scored"]
        each = 1000 * cpu / found["scored"]
        print(f"{title}: {each:.2f} ms of CPU for each of {found['scored']:,}, in {seconds:.0f} s")
        costs.append(each)
    print(f"The suite takes {costs[1] / statistics.mean(costs[::2]):.2f} times as much.")


def audit(root, asked):
    folder = write_suite(root / "suite", asked.members, asked.tasks, has_flaws=True)
    planted = {f"e{n}" for n in range(0, asked.members, FLAWED_EVERY)}
    with Installation(root) as site:
        for title in ("The audit", "The same again"):
            found, cpu, seconds = measured(site, "audit", folder)
            named = {each["environment_name"] for each in found["findings"]}
            counts = (
                f"{len(named & planted)} of {len(planted)} found, {len(named - planted)} others"
            )
            print(f"{title}: {counts}, in {seconds:.0f} s and {cpu:.0f} s of CPU. {found['gap']}")


def board(root, asked):
    with Installation(root) as site, sync_playwright() as playwright:
        site.call("run", write_environment(root / "one", [1]), "--policy", "noop")
        done = site.call("shell", "-c", f"exec({MADE_UP_BOARD!r}, {{'COUNT': {asked.rows}}})")
        assert done.returncode == 0, done.stderr
        site.serve()
        page = chromium(playwright).new_page(base_url=site.url)
        sign_up(page, site.setup_link, "admin")
        page.wait_for_timeout(5000)  # for the server's grader processes to start
        times = []
        for query in ("", "sort=name", "sort=-cost", "concern=any", "search=7", "page=90") * 2:
            start = time.monotonic()
            page.goto(f"/suites/1/?{query}")
            times.append(time.monotonic() - start)
            assert page.locator(".board tbody tr").count()
    spread = f"{min(times):.2f} to {max(times):.2f}"
    print(f"A board of {asked.rows:,}: {statistics.median(times):.2f} s ({spread})")


def train(root, asked):
    """The exported script, unchanged. The shares are counted in TRL's own log too."""
    members = {
        "Sums": (3, {f"What is {a} + {b}?": a + b for a in range(10) for b in range(10)}),
        "Next": (2, {f"Which number comes after {n}?": n + 1 for n in range(12)}),
        "Larger": (1, {f"Give the larger of {n} and 20.": max(n, 20) for n in range(40)}),
    }
    with Installation(root) as site:
        site.serve()
        listed = []
        for name, (weight, targets) in members.items():
            tasks = [{"id": n, "prompt": p, "target": targets[p]} for n, p in enumerate(targets)]
            made = {"name": name, "tasks": tasks, "harness": grpo.HARNESS, "reward": grpo.REWARD}
            listed.append({"environment": site.api("environments/", made)["id"], "weight": weight})
        site.api("suites/", {"name": "Three", "environments": listed})
        grpo.run_export(site, "suites/1/versions/1", asked.python, [])
        logs = sorted((root / "trained/completions").glob("*.parquet"))
        rows = [row for path in logs for row in parquet.read_table(path).to_pylist()]
        monitor = {each["name"]: each for each in site.api("suite-runs/1/curves/")["results"]}
        for name, (weight, targets) in members.items():
            own = [row["reward"] for row in rows if any(p in str(row["prompt"]) for p in targets)]
            early, late = (statistics.mean(half) for half in (own[:32], own[-32:]))
            print(
                f"{name}: asked for {weight / 6:.1%}, got {len(own) / len(rows):.1%} of "
                f"{len(rows)} completions; reward {early:.2f} at first and {late:.2f} at the end. "
                f"The monitor says {monitor[name]['share']:.1%}."
            )


def main():
    sections = {"cost": cost, "audit": audit, "board": board, "train": train}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--members", type=int, default=1000)
    parser.add_argument("--tasks", type=int, default=25, help="of each member")
    parser.add_argument("--group", type=int, default=8, help="rollouts of each task")
    parser.add_argument("--rows", type=int, default=7000, help="of the board")
    parser.add_argument("--python", type=lambda p: Path(p).absolute(), help="one that has trl")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        sections[asked.section](Path(name), asked)


if __name__ == "__main__":
    main()
