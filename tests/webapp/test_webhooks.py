import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from django.utils import timezone

from tests.samples import REWARD
from tests.standin import failure
from webapp.audits import audits
from webapp.catalog.versions import SaveInfo
from webapp.deleting.projects import ProjectDeletion
from webapp.runs.launch import control, launching
from webapp.suites import suites
from webapp.suites.running import coordinator, suite_runs
from webapp.webhooks import webhooks
from webapp.webhooks.models import TrainingWatch, WebhookDelivery


@pytest.fixture
def channel():
    """A server that keeps what it is sent, and answers with its `statuses` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/services/hush"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def admin(person, channel):
    call = person("admin", "administrator")
    call.hook = f"webhooks/{call('post', 'webhooks/', {'name': 'Lab', 'url': channel.url})['id']}/"
    return call


@pytest.fixture
def heard(admin, channel, work):
    def texts():
        work()
        work()
        return [channel.bodies.pop(0)["text"] for _ in channel.bodies.copy()]

    return texts


def test_a_run_is_told_once_and_names_stay_text(heard, launch, environment, admin, standin):
    run = launch(environment, "reference", name="<!channel> & <https://a.example|b>")
    assert heard() == [
        "The run “&lt;!channel&gt; &amp; &lt;https://a.example|b&gt;” of “Sums” has finished. "
        f"3 scored, 0 unscored. The mean reward is 1.100.\nhttp://testserver/runs/{run.pk}/"
    ]
    control.cancel(launch(environment, "noop"))
    assert heard() == []
    standin.respond = lambda _: failure(401)
    launch(environment)
    assert "has failed." in heard()[0]
    admin("post", "queues/", {"name": "Blind", "hides_reward": True})
    launch(environment, "reference")
    assert "mean" not in heard()[0]


def test_only_an_audit_with_findings_is_told(heard, make_environment):
    quick = audits.AuditSettings(search_budget=0)
    audits.start(make_environment(reward={"parts": REWARD["parts"][:2]}), quick, None)
    assert heard() == []
    loose = {"parts": [{"name": "in", "grader": {"type": "contains"}}]}
    audits.start(make_environment(reward=loose), quick, None)
    [text] = heard()
    assert text.startswith("The audit of “Sums” has 2 findings.\n• A reply with several answers")


def test_a_suite_speaks_for_its_members(heard, project, make_environment, work, monkeypatch):
    weights = {make_environment().pk: 1 for _ in range(2)}
    suite = suites.create(project, suites.SuiteDetails(name="Both"), weights, SaveInfo())
    monkeypatch.setattr(coordinator, "time", type("Clock", (), {"sleep": lambda _: work()}))
    suite_runs.launch(suite, launching.LaunchSettings(policy="reference"), None)
    [text] = heard()
    assert text.startswith("The run “reference” of the suite “Both” has finished. 6 scored")


@pytest.mark.parametrize("is_blind", [False, True])
def test_a_training_s_warning_is_told_once(heard, api, make_environment, project, is_blind):
    project.queues.create(name="Queue", reviews_per_item=1, hides_reward=is_blind)
    polite = {"name": "polite", "grader": {"type": "regex", "pattern": "Thanks"}}
    environment = make_environment(reward={"parts": [REWARD["parts"][1], polite]})
    path = f"trainings/{api('post', 'trainings/', {'environment': environment.pk})['id']}/"

    def train(steps, thanks):
        for step in steps:
            replies = [f"{'Thanks. ' * (n < thanks)}A: {2 * (n % 2)}" for n in range(16)]
            attempts = [{"task": 1, "completion": each} for each in replies]
            api("post", f"{path}score/", {"attempts": attempts, "step": step})
        TrainingWatch.objects.update(checked=timezone.now() - timedelta(minutes=2))
        return heard()

    assert train(range(1, 7), thanks=1) == []
    [text] = train(range(7, 13), thanks=15)
    assert (api("get", path)["warning"]["message"] in text) != is_blind
    assert train([13], thanks=15) == []


@pytest.mark.parametrize(("statuses", "tries"), [([503, 429], 3), ([500] * 9, 5), ([302], 1)])
def test_only_a_fault_that_may_pass_is_retried(
    heard, channel, launch, environment, statuses, tries
):
    channel.statuses, texts = statuses.copy(), []
    launch(environment, "noop")
    for _ in range(7):
        texts += heard()
        WebhookDelivery.objects.update(due=timezone.now() - timedelta(seconds=1))
    assert (len(texts), WebhookDelivery.objects.count()) == (tries, 0)


def test_its_address_is_never_shown(admin, channel, project):
    channel.statuses = [404]
    tried = admin("post", f"{admin.hook}test/")
    assert tried["last_error"] == "127.0.0.1 answered with the status 404."
    assert admin("post", f"{admin.hook}test/")["last_error"] == ""
    page = admin.pages.get(f"/projects/{project.pk}/webhooks/").text
    page += admin.pages.post(f"/projects/{project.pk}/webhooks/", {"url": channel.url}).text
    assert "hush" not in f"{page} {admin('get', 'webhooks/')} {project.webhooks.values()}"
    for url in ("file:///etc/passwd", "hooks.slack.com/x", "http://"):
        admin("post", "webhooks/", {"name": "Bad", "url": url}, status=400)


def test_one_that_would_be_lost_is_named(admin, project):
    assert "Lab" in str(list(ProjectDeletion(project).losses()))
    assert webhooks.with_unreadable_addresses() == []
    project.webhooks.update(encrypted_url="under another key")
    assert webhooks.with_unreadable_addresses() == ["Lab"]
