"""Listing, filtering, searching and replaying in a large installation, on both databases."""

import http.client
import itertools
import json
import random
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from urllib.parse import quote, urlsplit

from benchmarks.scale.rig import GROUP, verdict
from tests.installation import Installation
from tests.services import Postgres

ROLLOUTS, STEPS, ENVIRONMENTS, ANNOTATED = 100_000, 10, 7000, 2000
WORDS = [f"word{n}" for n in range(20_000)]
SHARES = list(itertools.accumulate(1 / n for n in range(1, len(WORDS) + 1)))  # Zipf's law
ROUNDS = 20

_MORE = f"""
from environments.harness import Harness
from webapp.accounts import projects
from webapp.catalog import environments, task_store
from webapp.catalog.versions import SaveInfo, VersionChange
from environments.tasks import Task
project = projects.default_project()
reward = project.environments.get().head.reward.spec
for n in range(1, {ENVIRONMENTS}):
    tasks = task_store.store(Task(id=t, prompt=f"What is {{n}} plus {{t}}?") for t in range(3))
    details = environments.EnvironmentDetails(name=f"Environment {{n}}", description="Made up.")
    environments.create(project, details, VersionChange(Harness(), reward, tasks), SaveInfo())
"""
_SIGN_IN = """
from django.test import Client
from webapp.accounts.models import User
(client := Client()).force_login(User.objects.get(), "django.contrib.auth.backends.ModelBackend")
print(client.cookies.output(attrs=[], header="").strip())
"""


def measure(rig):
    folder, backup = rig.folder / "large", rig.folder / "large.zip"
    if not backup.exists():
        folder.mkdir()
        _fill(rig, folder, backup)
    with Installation(folder) as site:
        _ask("SQLite", site)
    with ExitStack() as stack:
        url = rig.postgres or stack.enter_context(Postgres("shared_buffers=512MB")).new_database()
        site = stack.enter_context(
            Installation(stack.enter_context(rig.scratch()), DATABASE_URL=url)
        )
        if not rig.postgres:
            _timed("restoring it to PostgreSQL", site, "restore", backup)
        _ask("PostgreSQL", site)


def _timed(what, site, *arguments):
    began = time.monotonic()
    assert site.start(*arguments).wait() == 0, site.log.read_text()
    print(f"{what}: {time.monotonic() - began:.0f} s", flush=True)


def _fill(rig, folder, backup):
    """One run holds all the rollouts, which is the hard case for its page."""
    chance, attempts = random.Random(0), folder / "attempts.jsonl"

    def text(words):
        return " ".join(chance.choices(WORDS, cum_weights=SHARES, k=words))

    with attempts.open("w") as file:
        for n in range(ROLLOUTS):
            said = []
            for _ in range(STEPS - 1):
                call = {"name": f"tool{chance.randrange(20)}", "arguments": {"a": text(3)}}
                said.append({"role": "assistant", "content": text(12), "tool_calls": [call]})
                said.append({"role": "tool", "content": text(35)})
            said.append({"role": "assistant", "content": f"{text(30)}\nA: {chance.randrange(3)}"})
            print(json.dumps({"task": n // GROUP + 1, "messages": said}), file=file)
    with Installation(folder).migrated() as site:
        environment = rig.environment(folder, ROLLOUTS)
        _timed("playing them", site, "run", environment, "--policy", f"recorded:{attempts}")
        attempts.unlink()
        _timed("making the environments", site, "shell", "--command", _MORE)
        site.serve("web")
        site.become_administrator()
        for id_ in chance.sample(range(1, ROLLOUTS), ANNOTATED):
            site.api(
                f"rollouts/{id_}/annotations/", {"verdict": chance.choice(["success", "failure"])}
            )
        _timed("backing it up", site, "backup", backup)


def _addresses(chance):
    """One of each kind, with other values in each round."""

    def some(most):
        return chance.randint(1, most)

    def word():
        """As often as the text has it, so common words are common searches."""
        return chance.choices(WORDS, cum_weights=SHARES)[0]

    find, rollout = "/projects/1/find/", some(ROLLOUTS)
    phrase, low = quote(f'"{word()} {word()}"'), round(chance.random(), 2)
    return {
        "list": {
            "environments": f"/projects/1/environments/?page={some(ENVIRONMENTS // 50)}",
            "runs": "/projects/1/runs/",
            "tasks": f"/environments/1/?page={some(400)}",
            "a run": f"/runs/1/?page={some(2000)}",
            "all rollouts": f"{find}?page={some(4000)}",
            "rollouts, by the API": f"/api/v1/runs/1/rollouts/?page={some(1000)}",
        },
        "filter": {
            "environments by name": f"/projects/1/environments/?search={some(999)}",
            "a run's failures, sorted": f"/runs/1/?outcome=failure&sort=-advantage&page={some(9)}",
            "a run by a part": f"/runs/1/?part=brevity&low={low}",
            "all by reward, sorted": f"{find}?low={low}&sort=-reward",
            "all by a part": f"{find}?part=brevity&low={low}",
            "all by task": f"{find}?task={some(ROLLOUTS // GROUP)}",
            "all by tool, among failures": f"{find}?tool=tool{some(19)}&outcome=failure",
            "all by verdict": f"{find}?verdict=failure&page={some(9)}",
        },
        "search": {
            "a rare word": f"{find}?q={chance.choice(WORDS[5000:])}",
            "any word": f"{find}?q={word()}",
            "two words": f"{find}?q={word()}+{word()}",
            "a phrase": f"{find}?q={phrase}",
        },
        "replay": {
            "a rollout": f"/rollouts/{rollout}/",
            "another step": f"/rollouts/{rollout}/?step={some(STEPS)}",
            "its transcript": f"/rollouts/{rollout}/?view=transcript",
            "by the API": f"/api/v1/rollouts/{some(ROLLOUTS)}/",
        },
    }


def _ask(database, site):
    """No request is left out as a warm-up."""
    site.serve("web")
    cookie = site.call("shell", "--verbosity=0", "--command", _SIGN_IN).stdout.strip()
    headers = {"Cookie": cookie, "Authorization": f"Bearer {site.token}"}
    server, chance = http.client.HTTPConnection(urlsplit(site.url).netloc), random.Random(1)
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for kind, addresses in _addresses(chance).items():
            for name, address in addresses.items():
                began = time.perf_counter()
                server.request("GET", address, headers=headers)
                answer = server.getresponse()
                answer.read()
                assert answer.status == 200, address
                times[kind, name].append(1000 * (time.perf_counter() - began))
    for (kind, name), own in times.items():
        print(f"  {kind}, {name}: median {statistics.median(own):.0f} ms, most {max(own):.0f}")
    for kind in (*dict.fromkeys(kind for kind, _ in times), ""):
        own = [each for key, some in times.items() if kind in ("", key[0]) for each in some]
        p95 = statistics.quantiles(own, n=20, method="inclusive")[-1]
        figures = f"median {statistics.median(own):.0f} ms, 95% under {p95:.0f} ms"
        print(f"{database}, {kind or 'all'}: {figures}; 200 ms is {verdict(p95 < 200)}", flush=True)
