"""What a test or a benchmark starts for itself: Chromium, PostgreSQL, Redis, a stand-in for S3."""

import logging
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from tests.agents import lacks
from tests.samples import wait_for


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def chromium(playwright):
    """The lightest on the path, or else Playwright's own."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    path = next(filter(None, map(shutil.which, names)), None)
    return playwright.chromium.launch(executable_path=path, args=quiet)


class Postgres:
    def __init__(self, *options):
        self.options = " ".join(f"-c {option}" for option in options)

    def __enter__(self):
        found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
        if not any(found):
            lacks("PostgreSQL is not installed")
        self.programs = Path(next(filter(None, found))).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="rewardlab-pg-"))
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self._call("initdb", "-U", "rewardlab", "-A", "trust", "-E", "UTF8", "--locale=C", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-c listen_addresses='' -k {self.folder} {self.options}"
        self._call("pg_ctl", "-l", "log", "-w", "-o", options, "start")

    def stop(self):
        """As if the power went."""
        self._call("pg_ctl", "-m", "immediate", "-w", "stop")

    def new_database(self, like=None):
        """Its address. It may be a copy of another, given by its address."""
        name, source = f"d{uuid.uuid4().hex}", like and psycopg.conninfo.conninfo_to_dict(like)
        with psycopg.connect(self._url("postgres"), autocommit=True) as database:
            database.execute(
                f"CREATE DATABASE {name} TEMPLATE {(like and source['dbname']) or 'template0'}"
            )
        return self._url(name)

    def _url(self, name):
        return f"postgres:///{name}?user=rewardlab&host={self.folder}"

    def _call(self, program, *arguments):
        command = [self.programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True, check=True)


class Redis:
    def __enter__(self):
        if not shutil.which("redis-server"):
            lacks("Redis is not installed")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Empty, since it saves nothing."""
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(["redis-server", *options], stdout=subprocess.PIPE)
        wait_for(lambda: b"Ready to accept" in self.process.stdout.readline())

    def stop(self):
        self.process.kill()
        self.process.communicate()


@contextmanager
def s3():
    """The variables that lead to an empty bucket."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url, name = "http://{}:{}".format(*server.get_host_and_port()), uuid.uuid4().hex
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("s3", "us-east-1", endpoint_url=url, **keys)
    client.create_bucket(Bucket=name)
    try:
        yield (
            {
                **{key.upper(): value for key, value in keys.items()},
                "AWS_ENDPOINT_URL": url,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "REWARDLAB_STORE": f"s3://{name}/lab",
            },
            lambda: [each["Key"] for each in client.list_objects_v2(Bucket=name)["Contents"]],
        )
    finally:
        server.stop()


@contextmanager
def small_disk(folder, megabytes):
    """Mounted on `folder`."""
    folder.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    if subprocess.run(command, capture_output=True).returncode:
        lacks("a small disk cannot be mounted without root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill_up(folder):
    """Gives the file that takes all the room."""
    subprocess.run(["dd", "if=/dev/zero", f"of={folder}/ballast", "bs=4k"], capture_output=True)
    return folder / "ballast"
