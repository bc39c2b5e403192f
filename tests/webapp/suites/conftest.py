from types import SimpleNamespace

import pytest

from tests.samples import sums
from tests.standin import reply
from webapp import jobs
from webapp.suites.running import coordinator


@pytest.fixture
def finish(work, api, monkeypatch):
    """Does a suite's run to its end. Its members are worked on whenever it would wait for them."""
    monkeypatch.setattr(coordinator, "time", SimpleNamespace(sleep=lambda _: work()))

    def do(started):
        jobs.do(f"suite:{started['id']}")
        return api("get", f"suite-runs/{started['id']}/")

    return do


@pytest.fixture
def make_suite(make_environment, api):
    """From each member's weight and reward parts, by name. Gives its path, and the ids by name."""

    def make(tasks=4, **members):
        ids = {}
        for name, (_, parts) in members.items():
            own = [
                each.model_copy(update={"prompt": f"{each.prompt} {name}"}) for each in sums(tasks)
            ]
            ids[name] = make_environment(own, {"parts": parts}).pk
            api("patch", f"environments/{ids[name]}/", {"name": name})
        listed = [{"environment": ids[name], "weight": members[name][0]} for name in members]
        suite = api("post", "suites/", {"name": "Mixture", "environments": listed})
        return f"suites/{suite['id']}/", ids

    return make


@pytest.fixture
def launch_model(api, finish, connection, standin):
    """`solves(name, task, request)` says whether the stand-in answers rightly."""

    def launch(suite, solves, **settings):
        def respond(request):
            words = request.prompt.split()
            task = int(words[2])
            return reply(f"A: {task + 1 if solves(words[-1], task, request) else 0}")

        standin.respond = respond
        body = {"policy": "model", "connection": connection.pk, **settings}
        return finish(api("post", f"{suite}runs/", body))

    return launch
