import shutil
import threading
from contextlib import contextmanager

import pytest
from django.core.cache import cache
from django.db import connection as database
from django.test import Client

from environments.formats.attempts import ParsedAttempt
from environments.harness import Harness
from environments.trajectory import Step
from rewards.spec import Reward
from tests.samples import REWARD, sums
from tests.webapp.world import world  # noqa: F401 - a fixture
from webapp import jobs
from webapp.accounts import connections, projects, tokens
from webapp.accounts.models import Connection, User
from webapp.catalog import environments, recordings, task_store
from webapp.catalog.versions import SaveInfo, VersionChange
from webapp.runs.launch import launching
from webapp.work import workers
from webapp.work.runtime import get_runtime

PASSWORD = "a long enough password"


@pytest.fixture(autouse=True, scope="session")
def _flush_by_deleting():
    """PostgreSQL's TRUNCATE makes new files for every table, which took a third of most tests."""

    def statements(self, style, tables, **options):
        return ["; ".join(f'DELETE FROM "{table}"' for table in tables)]

    with pytest.MonkeyPatch.context() as patch:
        if database.vendor == "postgresql":
            patch.setattr(type(database.ops), "sql_flush", statements)
        yield


@pytest.fixture(autouse=True)
def _database(transactional_db):
    """Real transactions, since a worker's threads have connections of their own."""
    cache.clear()
    shutil.rmtree(get_runtime().folder / "verdicts", ignore_errors=True)


@pytest.fixture
def project():
    return projects.default_project()


@pytest.fixture
def member(project):
    """Makes a user with a role. "administrator" and "outsider" are in no project."""

    def make(role, name=None):
        user = User.objects.create_user(name or role, password=PASSWORD)
        user.is_superuser = role == "administrator"
        user.save()
        if role not in ("administrator", "outsider"):
            project.memberships.create(user=user, role=role)
        return user

    return make


@pytest.fixture
def editor(member):
    client = Client()
    client.force_login(member("editor"), "django.contrib.auth.backends.ModelBackend")
    return client


@pytest.fixture
def api(project):
    """Calls the API with the command line's token."""
    return _api(tokens.create(project, None, "tests")[1])


@pytest.fixture
def api_with():
    return _api


def _api(token):
    client = Client(headers={"Authorization": f"Bearer {token}"})

    def call(method, path, body=None, status=None, file=None):
        send, url = getattr(client, method), f"/api/v1/{path}"
        if file or method == "get":
            response = send(url, {"file": file} if file else body)
        else:
            response = send(url, body or {}, content_type="application/json")
        assert response.status_code == status or (not status and response.status_code < 300), (
            response.content
        )
        return response.json() if response.get("Content-Type") == "application/json" else response

    call.client = client
    return call


@pytest.fixture
def make_environment(project):
    def make(tasks=None, reward=REWARD, **harness):
        stored = task_store.store(sums(3) if tasks is None else tasks)
        change = VersionChange(Harness(**harness), Reward(**reward), stored)
        return environments.create(
            project, environments.EnvironmentDetails(name="Sums"), change, SaveInfo()
        )

    return make


@pytest.fixture
def environment(make_environment):
    return make_environment()


@pytest.fixture
def connection(project, standin):
    settings = {"name": "Stand-in", "model": "tiny", "base_url": standin.url, "key": "sk-secret"}
    return connections.save(Connection(project=project), connections.ConnectionSettings(**settings))


@pytest.fixture
def launch(connection):
    def start(environment, policy="model", **settings):
        chosen = launching.LaunchSettings(policy=policy, connection=connection.pk, **settings)
        return launching.launch(environment, chosen, None)

    return start


@pytest.fixture
def work():
    """Does what a worker would do with all the work that waits, and refreshes the given objects."""

    def do(*objects):
        for waiting in jobs.unclaimed_work():
            jobs.do(waiting)
        for each in objects:
            each.refresh_from_db()
        return next(iter(objects), None)

    return do


@pytest.fixture
def recorded(work):
    """A finished run of the given replies, or lists of steps, by task id."""

    def run(environment, groups):
        attempts = [
            ParsedAttempt("", key, "", "", [Step(each)] if isinstance(each, str) else each)
            for key, group in groups.items()
            for each in group
        ]
        recording = recordings.create(environment.head, "Scripted", attempts)
        chosen = launching.LaunchSettings(policy="recorded", recording=recording.pk)
        return work(launching.launch(environment, chosen, None))

    return run


@pytest.fixture
def working(work):
    """The same in a thread, while the block runs."""

    @contextmanager
    def background():
        thread = threading.Thread(target=lambda: (work(), database.close()), daemon=True)
        thread.start()
        yield
        thread.join(60)
        assert not thread.is_alive()

    return background


@pytest.fixture
def worker():
    """Takes all work as it comes, each piece in a thread, until the test ends."""
    done, threads = threading.Event(), {}

    def sweep():
        while not done.wait(0.02):
            workers.report("tests")
            for work in jobs.unclaimed_work():
                if work not in threads or not threads[work].is_alive():
                    threads[work] = threading.Thread(target=jobs.task, args=[work])
                    threads[work].start()
        database.close()

    workers.report("tests")
    (sweeper := threading.Thread(target=sweep)).start()
    yield
    done.set()
    sweeper.join()
    workers.stopping.set()
    for thread in threads.values():
        thread.join()
    workers.stopping.clear()


@pytest.fixture
def person(project, member, api_with):
    """A member's API, with their signed-in client as `pages`."""

    def make(name, role="reviewer"):
        user = member(role, name)
        call = api_with(tokens.create(project, user, "tests")[1])
        call.pages = Client()
        call.pages.force_login(user, "django.contrib.auth.backends.ModelBackend")
        return call

    return make
