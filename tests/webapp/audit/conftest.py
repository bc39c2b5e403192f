import pytest

from environments.tasks import Task
from tests.webapp.audit import flawed
from webapp.studio import auditing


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
        ended = work(auditing.start(environment, auditing.Audit(**settings), None))
        assert ended.state == "finished", ended.reason
        return auditing.report_of(ended)

    return run
