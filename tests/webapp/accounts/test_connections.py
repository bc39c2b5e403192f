import re

import pytest
from django.test import Client
from pydantic import ValidationError

from environments.common.errors import InputError
from rewards.spec import Reward
from tests.standin import failure, reply
from webapp.accounts import connections
from webapp.accounts.connections import ConnectionSettings
from webapp.accounts.models import Connection
from webapp.catalog import judges
from webapp.cli import flags, running
from webapp.cli.commands import score


def test_the_test_button_asks_the_model(connection, standin):
    standin.respond = lambda _: reply("OK")
    assert connections.check(connection).message.startswith("It answered “OK”")
    standin.respond = lambda _: failure(401, "Bad key sk-secret")
    assert connections.check(connection) == connections.ConnectionTestResult(
        False, "The key was refused. The server answered 401: Bad key [key]"
    )


def test_the_key_is_encrypted_kept_on_edit_and_never_shown(connection, member, api):
    client = Client()
    client.force_login(member("administrator"), "django.contrib.auth.backends.ModelBackend")
    page = f"/models/{connection.pk}/"
    rejected = client.post(page, {"name": "", "key": "sk-secret"})
    assert "Enter the key again" in client.post(page, {"name": "Moved", "model": "tiny"}).text
    assert (
        client.post(
            page, {"name": "Renamed", "model": "tiny", "base_url": connection.base_url}
        ).status_code
        == 302
    )
    connection.refresh_from_db()
    assert (connection.name, connections.make_endpoint(connection).key) == ("Renamed", "sk-secret")
    seen = [
        vars(connection),
        rejected.content,
        client.get(page).content,
        api("get", "connections/"),
    ]
    assert "sk-secret" not in str([*seen, connections.make_endpoint(connection)])


def test_a_key_can_be_named_as_a_variable(connection, standin, monkeypatch):
    standin.respond = lambda _: reply("OK")
    named = ConnectionSettings(name="x", model="m", base_url=standin.url, key_variable="TEAM_KEY")
    connections.save(connection, named)
    assert "TEAM_KEY holds no key" in connections.check(connection).message
    monkeypatch.setenv("TEAM_KEY", "from-variable")
    assert connections.check(connection).works
    assert standin.requests[0].headers["authorization"] == "Bearer from-variable"


def test_an_azure_deployment_is_given_its_version_and_its_key(connection, standin):
    standin.respond = lambda _: reply("OK")
    path = "/openai/deployments/tiny/chat/completions?api-version=2025-04-01-preview"
    address = standin.url.removesuffix("/v1") + path
    connections.save(connection, ConnectionSettings(name="x", model="m", base_url=address, key="k"))
    assert connections.check(connection).works
    [request] = standin.requests
    assert (request.path, request.headers["api-key"]) == (path, "k")
    assert "authorization" not in request.headers


def test_headers_are_encrypted_and_do_not_follow_to_another_address(connection, standin, api):
    def save(**more):
        given = {"name": "x", "model": "m", "base_url": standin.url, **more}
        return connections.save(connection, ConnectionSettings(**given))

    standin.respond = lambda _: failure(401, "Not gateway-secret")
    save(headers={"X-Gateway-Key": "gateway-secret"})
    checked = connections.check(save())
    assert standin.requests[0].headers["x-gateway-key"] == "gateway-secret"
    seen = str([vars(connection), checked, api("get", "connections/")])
    assert "gateway-secret" not in seen
    assert connection.header_names == ["X-Gateway-Key"]
    with pytest.raises(ValidationError, match="enter them again"):
        save(base_url="http://127.0.0.1:1/v1", key="")
    save(headers={}, key_variable="TEAM_KEY")
    with pytest.raises(ValidationError, match="would go to another server"):
        save(base_url="http://127.0.0.1:1/v1", key_variable="TEAM_KEY")


def test_a_judge_without_its_connection_is_not_asked_elsewhere(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    grader = {"type": "ranking", "model": "wise", "connection": "Local"}
    reward = Reward.model_validate({"parts": [{"name": "rank", "grader": grader}]})
    arguments = flags.build()[0].parse_args(["audit", "folder"])
    with pytest.raises(InputError, match=r"called “Local”.*--judge-base-url"):
        running.judge_connection(project, reward, arguments)
    with pytest.raises(InputError, match=r"connection “Local”.*--judge-base-url"):
        score.judges_of(arguments, reward)


@pytest.mark.parametrize(
    "bad",
    [
        {"base_url": "localhost:1"},
        {"base_url": "http://127.0.0.256:1"},
        {"base_url": "http://me:pw@localhost"},
        {"base_url": "http://localhost/v1?key=secret"},
        {"headers": {"X-Team: a": ""}},
        {"headers": {"X-Team": "a\r\nHost: b"}},
        {"headers": {"Content-Length": "1"}},
        {"key": "a\nb"},
        {"key_variable": "sk-1"},
    ],
)
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValidationError):
        ConnectionSettings(name="x", model="m", **bad)


def named(connection, name):
    return connections.save(connection, ConnectionSettings(name=name, model="m"))


@pytest.mark.parametrize("name", ["Big judge", "BIG  JUDGE", "Big\u00a0judge", "Old", "old"])
def test_a_name_leads_to_one_connection(project, name):
    first = named(named(Connection(project=project), "Old"), "Big judge")
    second = named(Connection(project=project), "Other")
    for connection in (Connection(project=project), second):
        with pytest.raises(ValidationError, match="Big judge"):
            named(connection, name)
    assert named(Connection(project=project, listed=False), name).name == name
    assert named(first, name).name == name


def test_stored_connections_that_share_a_name_work_as_before(project):
    upper, lower, twin = (
        project.connections.create(name=name, provider="openai", model="m")
        for name in ("GPT", "gpt", "gpt")
    )

    def judge(name):
        grader = {"type": "ranking", "model": "m", "connection": name}
        part = Reward(parts=[{"name": "j", "grader": grader}]).parts[0]
        return judges.connection_for(project, part)

    assert judge("GPT") == named(upper, "GPT")
    named(twin, "gpt")
    with pytest.raises(InputError, match="2 model connections are called"):
        judge("gpt")
    named(twin, "Mended")
    assert judge("gpt") == lower


def test_a_refused_form_keeps_the_key_without_showing_it(connection, project, person):
    client = person("admin", "administrator").pages
    url, form = f"/projects/{project.pk}/models/new/", {"name": "stand-in", "model": "m"}
    refused = client.post(url, {**form, "key": "sk-typed"}).text
    assert "Another connection is called “Stand-in”" in refused
    assert "sk-typed" not in refused
    stolen = client.post(url, {**form, "name": "New", "typed_key": connection.encrypted_key})
    assert "Enter the key again" in stolen.text
    carried = re.search(r'name="typed_key" value="(.+?)" checked', refused)[1]
    client.post(url, {**form, "name": "New", "typed_key": carried})
    assert connections.make_endpoint(project.connections.get(name="New")).key == "sk-typed"
