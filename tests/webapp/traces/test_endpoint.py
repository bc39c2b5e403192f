import gzip
import http.client
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from django.db import OperationalError
from django.test import Client
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp

from tests import standin as stand
from tests.spans import chat, export, says, span, user
from webapp import asgi, database
from webapp.accounts import tokens
from webapp.api.traces import MAX_BYTES, PROTOBUF
from webapp.runs.models import Rollout, Run
from webapp.traces import receiving
from webapp.traces.models import SpanRow

HELLO = chat(1, 1, 1, [user("Hello?")], says("Hello."))


@pytest.fixture
def port():
    """Of the web app as it is served, which the test client passes by."""
    server = uvicorn.Server(uvicorn.Config(asgi.application, lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (thread := threading.Thread(target=server.run, args=[[listening]])).start()
        yield listening.getsockname()[1]
        server.should_exit = True
        thread.join()


def add_then_answer(request):
    is_answered = len(request.body.get("input") or request.body["messages"][1:]) > 1
    if "input" not in request.body:
        status, body = stand.reply("A: 2") if is_answered else stand.tool_call("add", '{"a": 1}')
        body["choices"][0]["index"] = 0
        return status, {**body, "id": f"r{request.number}", "model": "tiny"}
    call = {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a": 1}'}
    output = stand.output_text("A: 2") if is_answered else call
    return 200, stand.response_events([output])[-1]["response"]


def test_the_official_exporter_from_an_instrumented_client(
    port, project, standin, environment, build
):
    standin.respond = add_then_answer
    ways = ["genai", "oi", "genai oi root", "genai responses", "oi responses"]
    token = tokens.create(project, None, "agent")[1]
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{token},Rewardlab-Environment=Sums",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
        "OPENAI_BASE_URL": standin.url,
        "OPENAI_API_KEY": "none",
        "PATH": os.environ["PATH"],
    }
    script = Path(__file__).with_name("instrumented_agent.py")
    subprocess.run([sys.executable, script, *ways], env=variables, check=True, timeout=120)
    build()

    assert sorted(environment.runs.values_list("name", flat=True)) == sorted(ways)
    for run in Run.objects.all():
        rollout = run.rollouts.get()
        first, last = (row.step for row in rollout.steps.all())
        [(call, result)] = first.calls()
        seen = {
            "told": (rollout.opening.system, rollout.opening.prompt),
            "tools": [each["name"] for each in rollout.source.told["tools"]],
            "call": (call.name, json.loads(call.arguments), result.content),
            "end": (last.content, last.is_main, rollout.task_key, rollout.success),
            "tokens": (rollout.input_tokens, rollout.output_tokens, run.policy),
        }
        assert seen == {
            "told": ("Use the tool.", "What is 1 plus 1?"),
            "tools": ["add"],
            "call": ("add", {"a": 1}, "2"),
            "end": ("A: 2", True, "1", True),
            "tokens": (20, 10, "tiny"),
        }, run.name


def test_a_body_in_chunks_is_taken_up_to_the_limit(port, project, build):
    token = tokens.create(project, None, "agent")[1]

    def post(*chunks):
        client = http.client.HTTPConnection("127.0.0.1", port)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        client.request("POST", "/v1/traces", iter(chunks), headers)
        status = client.getresponse().status
        client.close()
        return status

    body = json.dumps(export([HELLO])).encode()
    assert post(body, b" " * MAX_BYTES) == 413
    assert not SpanRow.objects.exists()
    assert post(body[:50], body[50:]) == 200
    build()
    assert Rollout.objects.get().excerpt == "Hello."


def test_refusals_have_the_status_and_the_form_that_exporters_expect(api, person, monkeypatch):
    body = json.dumps(export([HELLO])).encode()

    def post(data=body, kind="application/json", client=api.client, **headers):
        return client.post("/v1/traces", data, kind, headers=headers)

    zipped = {"Content-Encoding": "gzip"}
    assert post(client=Client()).status_code == 401
    assert post(client=person("vic", "viewer").client).status_code == 403
    assert api.client.get("/v1/traces").status_code == 405
    assert post(kind="text/plain").status_code == 415
    assert post(**{"Content-Encoding": "br"}).status_code == 415
    assert post(gzip.compress(body + b" " * MAX_BYTES, 1), **zipped).status_code == 413
    for bad in (b"{", b"[]", b"\xff", b'{"resourceSpans": 3}'):
        assert post(bad).status_code == 400
    assert post(gzip.compress(body)[:-20], **zipped).status_code == 400
    refused = post(b"\xff\xff", PROTOBUF)
    assert (refused.status_code, refused["Content-Type"]) == (400, PROTOBUF)
    assert "not an OTLP trace request" in Status.FromString(refused.content).message
    assert not SpanRow.objects.exists()
    assert post(gzip.compress(body), **zipped).json() == {}

    def be_down(*_):
        raise OperationalError

    monkeypatch.setattr(receiving, "store_spans", be_down)
    monkeypatch.setattr(database, "is_outage", lambda _: True)
    assert (post().status_code, "Retry-After" in post()) == (503, True)


def test_a_bad_span_costs_only_itself(api, send):
    partial = send(HELLO, {**span(2, 1, 1), "traceId": "nonsense"})["partialSuccess"]
    assert (partial["rejectedSpans"], "traceId" in partial["errorMessage"]) == ("1", True)
    assert Rollout.objects.count() == 1

    request = otlp.ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.add(name="without ids")
    answer = api.client.post("/v1/traces", request.SerializeToString(), PROTOBUF)
    assert (
        otlp.ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans
        == 1
    )


def test_spans_without_content_say_how_to_turn_it_on(api, send, editor, project):
    setting = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY where"
    assert setting in send(chat(1, 1, 1, []), span(2, 1, 1))["partialSuccess"]["errorMessage"]
    status = api("get", "traces/")
    assert (status["traces"], status["without_calls"], status["runs"]) == (2, 1, [])
    assert setting in status["problems"][0]["message"]
    assert setting in editor.get(f"/projects/{project.pk}/runs/import/").text
    editor.post(f"/projects/{project.pk}/traces/discard/")
    assert not SpanRow.objects.exists()
