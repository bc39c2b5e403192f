"""Behind a TLS proxy, with a store in S3, and moved from SQLite to PostgreSQL and back."""

import http.client
import json
import re
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime
from urllib.parse import urlencode

import pytest

from environments.formats import yaml
from tests import standin as models
from tests import team
from tests.installation import PASSWORD, Installation
from tests.samples import ROOT, wait_for
from tests.services import Postgres, Redis, s3

KEPT = ROOT / "tests/kept"
PUBLIC = "rewardlab.example.org"


@pytest.fixture(scope="module")
def postgres():
    with Postgres("fsync=off") as server:
        yield server


def test_behind_a_tls_proxy(tmp_path):
    def ask(method, path, body=None, **more):
        headers = {"Host": PUBLIC, "X-Forwarded-Proto": "https", **more}
        with closing(http.client.HTTPConnection(site.url.removeprefix("http://"))) as server:
            server.request(method, path, body, headers)
            return (answer := server.getresponse()), answer.read().decode()

    with Installation(tmp_path, REWARDLAB_PUBLIC_URL=f"https://{PUBLIC}/").migrated() as site:
        checked = site.call("check", "--deploy", "--fail-level", "WARNING")
        assert checked.stdout == "System check identified no issues (0 silenced).\n", checked.stderr
        site.serve("web")
        assert site.setup_link.startswith(f"https://{PUBLIC}/setup/")
        site.become_administrator()
        plain, _ = ask("GET", "/sign-in/", **{"X-Forwarded-Proto": "http"})
        assert plain.headers["Location"] == f"https://{PUBLIC}/sign-in/"
        answer, page = ask("GET", "/sign-in/")
        form = {"username": "admin", "password": PASSWORD}
        form["csrfmiddlewaretoken"] = re.search(r'token" value="(\w+)"', page)[1]
        headers = {"Cookie": answer.headers["Set-Cookie"].partition(";")[0]}
        headers |= {
            "Origin": f"https://{PUBLIC}",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        answer, _ = ask("POST", "/sign-in/", urlencode(form), **headers)
        assert (answer.status, "max-age" in answer.headers["Strict-Transport-Security"]) == (
            302,
            True,
        )
        assert ["Secure" in each for each in answer.headers.get_all("Set-Cookie")] == [True, True]


def test_only_workers_reach_the_docker_engine():
    services = yaml._yaml().load((ROOT / "compose.yaml").read_text())["services"]
    assert {name: "docker.sock" in str(each) for name, each in services.items()} == {
        "web": False,
        "worker": True,
        "postgres": False,
        "redis": False,
    }


def test_hosts_share_only_the_database_the_broker_and_s3(postgres, tmp_path, standin, runtime):
    def respond(request):
        if '"seal"' in request.prompt:
            return models.judge(request)
        if request.body["messages"][1:]:
            return models.reply("Done")
        return models.tool_call("bash", '{"command": "echo in S3 >made"}')

    standin.respond = respond
    judge = {"type": "rubric", "model": "wise", "criteria": ["It says Done"]}
    graders = {"made": {"type": "command", "run": "grep S3 made"}, "good": judge}
    reward = {"parts": [{"name": name, "grader": grader} for name, grader in graders.items()]}
    with (
        s3() as (variables, keys),
        Redis() as redis,
        team.Team(
            tmp_path, postgres.new_database(), redis.url, REWARDLAB_CLEAR_SECONDS="1", **variables
        ) as site,
    ):
        site.begin().have_workers(1)
        run = team.launch(site, team.connect(site, standin), 1, reward, {"tools": ["bash"]})
        assert team.ended(site, run)["mean_reward"] == 2
        assert site.api("rollouts/1/file/?step=1&path=made")["content"] == "in S3\n"

        site.workers[0].terminate()
        assert site.workers[0].wait(60) == 0
        site.have_workers(1)  # on another host
        again = site.api(f"runs/{run}/regrade/", {})["id"]
        assert (team.ended(site, again)["mean_reward"], len(standin.requests)) == (2, 3)

        upload = site.upload("environments/1/tasks/upload/", "more.csv", b"prompt\nAnother?\n")
        site.api(f"uploads/{upload['id']}/import/", {})
        wait_for(lambda: site.api("environments/1/tasks/")["count"] == 2)
        wait_for(lambda: not any("uploads" in key for key in keys()))

        def count(kind):
            return sum(f"/{kind}/" in key for key in keys())

        before = count("snapshots")
        for each in (run, again):
            site.api(f"runs/{each}/", method="DELETE")
        wait_for(lambda: count("snapshots") < before and count("trash"))
        assert not list(tmp_path.glob("*/lab/snapshots"))
        assert "Traceback" not in site.log.read_text()


def answers(site, paths):
    headers = {"Authorization": f"Bearer {site.token}"}
    found = {path: site.fetch(f"/api/v1/{path}", None, headers) for path in paths}
    assert [path for path, (status, _) in found.items() if status != 200] == []
    return {path: text.decode().replace(site.url, "") for path, (_, text) in found.items()}


def holds(given, kept):
    """A later release may say more, and a float may be summed in another order."""
    if isinstance(kept, dict):
        return all(key in given and holds(given[key], each) for key, each in kept.items())
    if isinstance(kept, list):
        return len(given) == len(kept) and all(map(holds, given, kept))
    return given == (pytest.approx(kept) if isinstance(kept, float) else kept)


def unlike(site, expected):
    def value(text):
        return json.loads(text) if text.startswith("{") else text

    found = answers(site, expected)
    return [path for path in expected if not holds(value(found[path]), value(expected[path]))]


RELEASES = sorted(path.name for path in KEPT.glob("*/") if path.name[0].isdigit())


@pytest.mark.parametrize("release", RELEASES)
def test_a_backup_that_a_release_made_is_restored(release, tmp_path):
    kept = json.loads((KEPT / release / "answers.json").read_text())
    with Installation(tmp_path) as site:
        site.token = kept["token"]
        site.call("restore", KEPT / release / "backup.zip").check_returncode()
        site.serve("web")
        assert unlike(site, kept["answers"]) == []


@pytest.mark.parametrize("release", RELEASES)
def test_a_release_s_data_folder_opens_and_moves_to_postgresql_and_back(
    release, postgres, tmp_path, runtime
):
    kept = json.loads((KEPT / release / "answers.json").read_text())
    sites = [Installation(tmp_path / name) for name in ("old", "team", "new")]
    old, middle, new = sites
    middle.variables["DATABASE_URL"] = postgres.new_database()
    zipfile.ZipFile(KEPT / release / "data.zip").extractall(old.data)
    for site in sites:
        site.folder.mkdir(exist_ok=True)
        site.token = kept["token"]

    with old:
        old.serve()
        assert unlike(old, kept["answers"]) == []
        again = old.api(f"runs/{kept['regrade']}/regrade/", {})["id"]
        first = old.api(f"runs/{kept['regrade']}/")
        assert team.ended(old, again)["mean_reward"] == first["mean_reward"]
        [[last]] = old.sql("SELECT MAX(id) FROM runs_rollout")
        old.api(f"runs/{again}/", method="DELETE")
        wait_for(lambda: not old.sql(f"SELECT 1 FROM runs_run WHERE id = {again}"))
        assert "Backed up" in old.call("backup", tmp_path / "1.zip").stdout

    with middle:
        restored = middle.call("restore", tmp_path / "1.zip")
        assert "enter the API keys again of: Stand-in" in restored.stdout, restored.stderr
        middle.serve("web")
        assert unlike(middle, kept["answers"]) == []
        assert "holds users" in middle.call("restore", tmp_path / "1.zip").stderr
        middle.call("backup", tmp_path / "2.zip").check_returncode()

    whole = (tmp_path / "2.zip").read_bytes()
    (tmp_path / "damaged.zip").write_bytes(whole[:2000] + bytes(9) + whole[2009:])
    refused = new.call("restore", tmp_path / "damaged.zip")
    assert (refused.returncode, "not a whole backup" in refused.stderr) == (2, True)
    key = (old.data / "secret-key").read_text()
    restored = new.call("restore", tmp_path / "2.zip", REWARDLAB_SECRET_KEY=key)
    assert (restored.returncode, "API keys" in restored.stdout) == (0, False)
    assert contents(new) == contents(old)
    assert new.sql("SELECT seq FROM sqlite_sequence WHERE name = 'runs_rollout'") == [(last,)]


def contents(site):
    """Tokens are left out, since they note their last use."""
    ours = ("accounts_", "catalog_", "runs_", "review_", "studio_", "training_")
    ours += ("suites_", "traces_", "webhooks_")
    with closing(sqlite3.connect(site.data / "rewardlab.sqlite3")) as database:
        database.row_factory = sqlite3.Row
        names = [
            row[0]
            for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        tables = {
            name: list(map(dict, database.execute(f"SELECT * FROM {name} ORDER BY 1")))
            for name in names
            if name.startswith(ours) and not name.startswith(("runs_search", "accounts_token"))
        }
    for table, column in [
        ("catalog_storedtask", "last_stored"),
        ("webhooks_trainingwatch", "checked"),
    ]:
        for row in tables[table]:  # SQLite's own clock writes fewer digits
            row[column] = datetime.fromisoformat(row[column])
    files = (path for path in (site.data / "lab/snapshots").rglob("*") if path.is_file())
    return tables, {path.name: path.read_bytes() for path in files}
