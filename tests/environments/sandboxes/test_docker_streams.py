"""What the engine streams during a build, through the real SDK from a stand-in."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import docker
import pytest

from environments.sandboxes.backends.docker import DockerBackend
from environments.sandboxes.base import SandboxError, TaskSetupError
from environments.sandboxes.spec import SandboxSpec


@pytest.fixture
def build(tmp_path):
    """Builds with an engine that sends `events`, and then falls silent or hangs up."""
    done = threading.Event()

    class Engine(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_error(404, explain="No such image")

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for line in (json.dumps(event).encode() for event in self.server.events):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            done.wait(self.server.silence)
            self.close_connection = True

        def log_message(self, *_):
            pass

    def build(events, log, silence=0, seconds=30):
        server.events, server.silence = events, silence
        owner = SimpleNamespace(home_name="test", layers=tmp_path)
        settings = SimpleNamespace(sandbox_image="", docker_network="none")
        backend = DockerBackend(SimpleNamespace(owner=owner, settings=settings))
        with docker.APIClient(f"tcp://127.0.0.1:{server.server_port}", "1.52") as backend.api:
            backend.api.trust_env = False
            backend.base(SandboxSpec(dockerfile="FROM a", setup_seconds=seconds), log.append)

    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield build
        done.set()
        server.shutdown()


def test_errors_and_progress_are_known_by_their_details_alone(build):
    log = []
    events = [
        {"status": "Downloading", "progressDetail": {"current": 1, "total": 9}},
        {"status": "Pull complete", "progressDetail": {}},
        {"errorDetail": {"message": "No luck."}},
    ]
    with pytest.raises(TaskSetupError, match="does not build: No luck"):
        build(events, log)
    assert log == ["Pull complete\n", "No luck.\n"]


def test_a_build_that_falls_silent_meets_its_limit(build):
    with pytest.raises(TaskSetupError, match=r"took more than 0\.5 s"):
        build([{"stream": "RUN sleep 999\n"}], [], silence=30, seconds=0.5)


def test_an_engine_that_hangs_up_in_a_build_is_a_sandbox_error(build):
    with pytest.raises(SandboxError, match="Docker failed"):
        build([{"stream": "RUN make\n"}], [])
