"""The real command, in processes of its own, on a data folder of its own."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import closing, suppress
from functools import cache, cached_property
from pathlib import Path

import psutil
import psycopg

from tests.samples import wait_for

PASSWORD = "a long enough password"
_ADMINISTRATOR = f"""
from webapp.accounts import models, projects, tokens
user = models.User.objects.create_superuser("admin", password={PASSWORD!r})
print(tokens.create(projects.default_project(), user, "Tests")[1])
"""


class Installation:
    def __init__(self, folder, command=(sys.executable, "-m", "webapp"), **variables):
        self.folder, self.data, self.command = folder, folder / "data", [*command]
        ours = (
            "REWARDLAB_",
            "DATABASE_URL",
            "BROKER_URL",
            "AWS_",
            "OPENAI_",
            "ANTHROPIC_",
            "PYTHONPATH",
        )
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self.variables |= {"REWARDLAB_DATA": str(self.data), **variables}
        self.variables.setdefault("REWARDLAB_RETRY_WAIT_SECONDS", "0.001")
        self.variables.setdefault("REWARDLAB_CACHE", str(folder / "cache"))
        self.variables.setdefault("REWARDLAB_EXAMPLES", "false")
        self.log, self.started = folder / "log.txt", []

    def __enter__(self):
        return self

    def migrated(self):
        """With tables and no rows, which is quicker to copy than to make."""
        self.data.mkdir(mode=0o700, exist_ok=True)
        (self.data / "rewardlab.sqlite3").write_bytes(_empty_database())
        return self

    def __exit__(self, *_):
        for process in self.started:
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                process.wait()
                for child in family:
                    with suppress(psutil.NoSuchProcess):
                        child.kill()

    def call(self, *arguments, **variables):
        return subprocess.run(
            [*self.command, *map(str, arguments)],
            env=self.variables | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def start(self, *arguments, **variables):
        with self.log.open("a") as log:
            process = subprocess.Popen(
                [*self.command, *map(str, arguments)],
                env=self.variables | variables,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.started.append(process)
        return process

    def serve(self, command="up"):
        self.log.write_text("")
        process = self.start(command, "--port", 0)
        wait_for(lambda: "Ctrl-C" in self.log.read_text() or process.poll() is not None)
        assert process.poll() is None, self.log.read_text()
        self.url = re.search(r"(http://[^/]+)/,? and keeps", self.log.read_text())[1]
        self.setup_link = next(iter(re.findall(r"\S+/setup/\S+", self.log.read_text())), None)
        wait_for(lambda: self.fetch("/healthz")[0] == (200 if command == "up" else 503))
        return process

    def fetch(self, path, data=None, headers=None, method=None):
        request = urllib.request.Request(self.url + path, data, headers or {}, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as got:
                return got.status, got.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    @cached_property
    def token(self):
        return self.call("token").stdout.strip()

    def api(self, path, body=None, method=None):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        status, content = self.fetch(f"/api/v1/{path}", data, headers, method)
        assert status < 300, content
        return json.loads(content or "null")

    def upload(self, path, name, content):
        head = f'--x\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'
        headers = {"Authorization": f"Bearer {self.token}"}
        headers["Content-Type"] = "multipart/form-data; boundary=x"
        body = head.encode() + content + b"\r\n--x--\r\n"
        status, answer = self.fetch(f"/api/v1/{path}", body, headers)
        assert status < 300, answer
        return json.loads(answer)

    def become_administrator(self):
        """The token is an administrator's from now on."""
        made = self.call("shell", "--verbosity=0", "--command", _ADMINISTRATOR)
        made.check_returncode()
        self.token = made.stdout.strip()

    def pause_outside_a_transaction(self, process):
        """On SQLite, a process that is paused while it writes would block every other."""
        with closing(sqlite3.connect(self.data / "rewardlab.sqlite3", timeout=30)) as database:
            database.execute("BEGIN IMMEDIATE")
            process.send_signal(signal.SIGSTOP)
            wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)

    def sql(self, statement):
        """No rows, for as long as the database is not there yet."""
        if url := self.variables.get("DATABASE_URL"):
            with psycopg.connect(url) as database:
                return database.execute(statement).fetchall()
        address = f"file:{self.data}/rewardlab.sqlite3?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as db:
            return db.execute(statement).fetchall()
        return []


@cache
def _empty_database():
    with tempfile.TemporaryDirectory() as folder:
        site = Installation(Path(folder))
        code = "from webapp.cli import install; install.migrate()"
        site.call("shell", "--command", code).check_returncode()
        return (site.data / "rewardlab.sqlite3").read_bytes()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
