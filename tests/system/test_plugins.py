"""A user's own package, installed with pip, adds one class of each kind."""

import json
import re
import subprocess
import sys
import threading
import tomllib
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.installation import Installation
from tests.samples import ROOT, write_jsonl

PACKAGE = ROOT / "tests/plugin"
MANIFEST = """format: 1
name: Anagrams
tasks: {file: tasks.jsonl}
reward:
  parts:
    - {name: correct, grader: {type: anagram}}
"""
READ_PAGES = """
import json
from django.test import Client
from django.urls import reverse
from webapp.accounts import models, projects, tokens
user = models.User.objects.create_superuser("admin")
project = projects.default_project()
client = Client(SERVER_NAME="localhost")
client.force_login(user, "django.contrib.auth.backends.ModelBackend")
key = {"Authorization": "Bearer " + tokens.create(project, user, "Tests")[1]}
pages = {name: client.get(reverse(name, args=[1])) for name in ("reward", "harness", "new-model")}
pages["graders"] = client.get("/api/v1/graders/", headers=key)
connection = {"name": "Acme", "provider": "acme", "model": "tiny"}
pages["connection"] = client.post(
    "/api/v1/connections/", connection, "application/json", headers=key
)
print(json.dumps({name: page.content.decode() for name, page in pages.items()}))
"""


def build_wheel(folder):
    """From the package's pyproject.toml. A build back end would have to be downloaded."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    entry_points = []
    for group, entries in project["entry-points"].items():
        entry_points += [f"[{group}]", *(f"{name} = {path}" for name, path in entries.items())]
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "\n".join(entry_points),
        "RECORD": "",
    }
    path = folder / "acme_rewardlab-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for module in PACKAGE.glob("acme_rewardlab/*.py"):
            wheel.write(module, module.relative_to(PACKAGE))
        for name, text in about.items():
            wheel.writestr(f"acme_rewardlab-1.0.dist-info/{name}", text)
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    target = folder / "packages"
    install = ["-m", "pip", "install", "-q", "--no-index", "--target", target, build_wheel(folder)]
    subprocess.run([sys.executable, *install], check=True)
    with Installation(folder, PYTHONPATH=str(target), REWARDLAB_SANDBOX="marked") as installed:
        yield installed.migrated()


class AcmeServer(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = json.dumps({"answer": asked["question"][::-1]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


def write_anagrams(folder, harness=""):
    folder.mkdir()
    words = ["stop", "level"]
    write_jsonl(folder / "tasks.jsonl", [{"id": w, "prompt": w, "target": w} for w in words])
    (folder / "environment.yaml").write_text(MANIFEST + harness)
    return folder


def test_its_protocol_and_grader_work_in_a_worker_and_are_offered_by_forms_and_the_api(site):
    folder = write_anagrams(site.folder / "anagrams")
    with HTTPServer(("127.0.0.1", 0), AcmeServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        done = site.call("run", folder, "--policy", "acme:tiny", "--base-url", url, "--json")
        server.shutdown()
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["scored"], summary["mean_reward"]) == (2, 0.5)  # "level" reads the same

    done = site.call("shell", "--verbosity=0", "--command", READ_PAGES)
    assert done.returncode == 0, done.stderr
    pages = json.loads(done.stdout)
    assert "Accept the target itself" in pages["reward"]
    assert 'value="count_lines"' in pages["harness"]
    assert 'value="acme"' in pages["new-model"]
    assert "allow_same" in json.loads(pages["graders"])["graders"]["anagram"]["properties"]
    assert json.loads(pages["connection"])["provider"] == "acme"


def test_its_tool_and_sandbox_work_in_an_episode(site):
    folder = write_anagrams(site.folder / "tools", "harness: {tools: [bash, count_lines]}\n")
    manifest = folder / "environment.yaml"
    manifest.write_text(manifest.read_text().replace("Anagrams", "With tools"))
    calls = [
        {"tool": "count_lines", "arguments": {"text": "a\nb\nc"}},
        {"tool": "bash", "arguments": {"command": "echo marked=$ACME_SANDBOX"}},
    ]
    attempt = {"task": "stop", "calls": calls, "completion": "pots"}
    attempts = write_jsonl(folder / "attempts.jsonl", [attempt])
    done = site.call("run", folder, "--policy", f"recorded:{attempts}", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["mean_reward"] == 1
    steps = str(site.sql("SELECT body FROM runs_step"))
    assert "3 lines" in steps
    assert "marked=yes" in steps


def test_its_format_is_imported(site):
    row = {"quiz_id": "q1", "asked": "Two and two?", "said": "4", "points": 1}
    rows = [row, row | {"said": "5", "points": 0}, {"quiz_id": "q2"}]
    done = site.call("import", write_jsonl(site.folder / "quiz.jsonl", rows), "--json")
    assert json.loads(done.stdout)["mean_reward"] == 0.5
    assert "quiz.jsonl: line 3: asked: this is required" in done.stderr


def test_a_plugin_that_cannot_be_loaded_stops_every_command_with_one_line(site, tmp_path):
    (about := tmp_path / "broken-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: broken\n")
    (about / "entry_points.txt").write_text("[rewardlab.tools]\nsaw = no_such_module:Saw\n")
    done = site.call("worker", PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "The package broken adds “saw” to rewardlab.tools, but" in done.stderr


def test_the_page_on_extending_shows_the_package_s_own_code():
    sources = [path.read_text() for path in PACKAGE.glob("acme_rewardlab/*.py")]
    shown = re.findall("```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    assert shown
    assert [code for code in shown if code not in sources] == []
