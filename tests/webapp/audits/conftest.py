import pytest

from environments.tasks import Task
from tests.samples import WHOLE
from tests.webapp.audits import flawed
from webapp.audits import audits


@pytest.fixture
def build(make_environment, connection, standin):
    standin.respond = flawed.judge

    def make(given):
        tasks = [Task(**task) for task in given["tasks"]]
        return make_environment(tasks, given["reward"], **given.get("harness", {}))

    return make


@pytest.fixture
def audit(work):
    def run(environment, **settings):
        settings.setdefault("search_budget", None if WHOLE else 0)
        ended = work(audits.start(environment, audits.AuditSettings(**settings), None))
        assert ended.state == "finished", ended.reason
        return audits.report_of(ended)

    return run
