import os
import runpy
import shutil
import subprocess
from queue import Empty

import pytest
from celery import current_app
from kombu import Connection

from tests.agents import lacks
from tests.services import free_port
from webapp.work import broker
from webapp.work.transport import FolderTransport


def test_messages_need_no_temporary_folder_and_an_empty_one_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing" / "too"))
    folders = dict.fromkeys(("data_folder_in", "data_folder_out"), str(tmp_path))
    (tmp_path / "0_lost.jobs.msg").touch()
    with Connection(transport=FolderTransport, transport_options=folders) as connection:
        channel = connection.channel()
        channel._put("jobs", {"work": "run:1"})
        assert channel._get("jobs") == {"work": "run:1"}
        with pytest.raises(Empty):
            channel._get("jobs")
    assert list(tmp_path.iterdir()) == []


def test_another_project_s_celery_variables_do_not_move_the_broker(monkeypatch):
    names = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
    monkeypatch.setattr(os, "environ", {**os.environ, **{f"CELERY_{n}": "other://" for n in names}})
    before = current_app._get_current_object()
    conf = runpy.run_path(broker.__file__)["app"].conf
    before.set_current()
    assert (conf.broker_read_url, conf.broker_write_url) == ("filesystem://localhost",) * 2
    assert conf.result_backend is None


@pytest.fixture(scope="module")
def redis_with_tls(tmp_path_factory):
    """Its port, and its certificate, which is for “localhost” and signed by itself."""
    if not (shutil.which("redis-server") and shutil.which("openssl")):
        lacks("Redis or OpenSSL is not installed")
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*make.split(), *names], cwd=folder, check=True, capture_output=True)
    serve = f"redis-server --bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no"
    files = ["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem", "--save", ""]
    with subprocess.Popen([*serve.split(), *files], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"Ready to accept" in line for line in server.stdout)
            yield port, folder / "cert.pem"
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("address", "trouble"),
    [
        ("localhost:{port}/0", "certificate verify failed"),
        ("127.0.0.1:{port}/0?ssl_ca_certs={certificate}", "IP address mismatch"),
        ("localhost:{port}/0?ssl_ca_certs={certificate}", ""),
        ("127.0.0.1:{port}/0?ssl_cert_reqs=none", ""),
    ],
)
def test_a_broker_s_certificate_is_checked(redis_with_tls, settings, address, trouble):
    port, certificate = redis_with_tls
    settings.BROKER_URL = "rediss://" + address.format(port=port, certificate=certificate)
    before = current_app._get_current_object()
    found = runpy.run_path(broker.__file__)["unavailable_reason"]()
    before.set_current()
    assert trouble in found
    assert bool(found) == bool(trouble)
