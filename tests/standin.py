"""A stand-in for a model server, on a loopback port. A test sets `respond`."""

import json
import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    number: int
    path: str
    headers: dict
    body: dict

    @property
    def prompt(self):
        messages = self.body.get("messages") or self.body["input"]
        return next(m["content"] for m in messages if m["role"] == "user")

    @property
    def text(self):
        """The prompt's last text, whether or not it comes with images."""
        return self.prompt if isinstance(self.prompt, str) else self.prompt[-1]["text"]


def reply(content, finish="stop", usage=(10, 5), **message):
    """In OpenAI's shape."""
    choice = {"message": {"role": "assistant", "content": content, **message}}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return 200, {"choices": [{**choice, "finish_reason": finish}], "usage": counts}


def tool_call(name, arguments):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return reply(None, "tool_calls", tool_calls=[call])


def failure(status, message="Something is wrong.", **headers):
    return status, {"error": {"message": message}}, headers


def streamed(*events):
    """Server-sent events. A number among them is a pause of that many seconds."""

    def chunks():
        for event in events:
            if isinstance(event, dict):
                yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            else:
                time.sleep(event)

    return 200, chunks(), {"Content-Type": "text/event-stream"}


def chunks(answer, *, cut_after=None):
    """What `reply` gave, as a stream of three characters at a time. It may break off."""
    [choice], usage = answer[1]["choices"], answer[1]["usage"]
    message, deltas = choice["message"], [{"role": "assistant"}]
    for key in ("reasoning_content", "content"):
        text = message.get(key) or ""
        deltas += [{key: text[n : n + 3]} for n in range(0, len(text), 3)]
    for index, call in enumerate(message.get("tool_calls", ())):
        text, name = call["function"]["arguments"], call["function"]["name"]
        pieces = [{**call, "function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": text[n : n + 3]}} for n in range(0, len(text), 3)]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    head = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "tiny"}
    events = [{**head, "choices": [each]} for each in choices]
    events.append({**head, "choices": [], "usage": usage})
    lines = [f"data: {data}\n\n".encode() for data in [*map(json.dumps, events), "[DONE]"]]
    return 200, iter(lines[:cut_after]), {"Content-Type": "text/event-stream"}


def turn(request, said="", *calls, thought=""):
    """A reply in the protocol of `request`. Each call is a tool's name and its arguments."""
    named = [(f"call_{request.number}_{n}", *call) for n, call in enumerate(calls)]
    if request.path.endswith("/messages"):
        blocks = [{"type": "thinking", "thinking": thought, "signature": "s"}] * bool(thought)
        blocks += [{"type": "text", "text": said}] * bool(said)
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in named]
        events = message_events(blocks, "tool_use" if calls else "end_turn")
        events[0]["message"]["id"] = f"msg_{request.number}"
        return streamed(*events)
    if request.path.endswith("/responses"):
        summary = [{"type": "summary_text", "text": thought}]
        reasoning = {"id": "rs_1", "type": "reasoning", "summary": summary}
        items = [{**reasoning, "encrypted_content": "s"}] * bool(thought)
        items += [output_text(said)] * bool(said)
        items += [
            {"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)}
            for i, n, a in named
        ]
        first, last = response_events(items)
        first["response"]["id"] = last["response"]["id"] = f"resp_{request.number}"
        done = [
            {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
            for index, item in enumerate(items)
            for stage in ("added", "done")
        ]
        return streamed(first, *done, last)
    listed = [
        {"id": i, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}}
        for i, n, a in named
    ]
    more = {"tool_calls": listed} if calls else {}
    more |= {"reasoning_content": thought} if thought else {}
    answer = reply(said or None, "tool_calls" if calls else "stop", **more)
    return chunks(answer) if request.body.get("stream") else answer


def message_events(blocks, finish="end_turn"):
    """Anthropic's events for a message with these content blocks, three characters at a time."""
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "tiny", "content": []}
    events = [{"type": "message_start", "message": {**message, "usage": usage}}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        start, deltas = dict(block), []
        for key in (key for key in ("text", "thinking", "input") if key in block):
            text = block[key] if isinstance(block[key], str) else json.dumps(block[key])
            kind, field = ("input_json", "partial_json") if key == "input" else (key, key)
            start[key] = {} if key == "input" else ""
            pieces = (text[n : n + 3] for n in range(0, len(text), 3))
            deltas += [{"type": f"{kind}_delta", field: piece} for piece in pieces]
        if "signature" in block:
            start["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": finish}, "usage": {"input_tokens": None, "output_tokens": 3}}
    return [*events, {"type": "message_delta", **end}, {"type": "message_stop"}]


def response_events(output, status="completed", **fields):
    """The first and the last event of OpenAI's Responses API."""
    response = {"id": "r", "object": "response", "model": "tiny", "created_at": 0}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    first = {**response, "status": "in_progress", "output": []}
    last = {**response, "status": status, "output": output, "usage": usage, **fields}
    return [
        {"type": "response.created", "sequence_number": 0, "response": first},
        {"type": f"response.{status}", "sequence_number": 1, "response": last},
    ]


def output_text(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
    return {**message, "content": content, **fields}


def solve(request, working=""):
    """Answers "What is N plus 1?" rightly."""
    return reply(f"{working}A: {int(request.prompt.split()[2]) + 1}")


def wordy(request):
    """As `solve`, and longer with each request."""
    return solve(request, "So. " * request.number + "\n")


def judged(request):
    """A judge's request: its seal, and each attempt's fenced text."""
    seal = re.search(r'"seal": "(\w+)"', request.text.rpartition("\n")[2])[1]
    return seal, re.findall(rf"<attempt-{seal} .*?>(.*?)</attempt-{seal}>", request.text, re.S)


def judge(request):
    """A criterion is met where the attempt holds its last word. Shorter attempts rank higher."""
    seal, attempts = judged(request)
    criteria = re.findall(r"(?m)^(\d+)\. .*?(\w+)\W*$", request.body["messages"][0]["content"])
    verdicts = {
        "criteria": [
            {
                "number": int(n),
                "met": word in attempts[0].replace(seal, ""),
                "reason": f"On {word}.",
                "steps": [1, 99],
            }
            for n, word in criteria
        ],
        "attempts": [
            {"number": n, "rank": len(text), "reason": "By length."}
            for n, text in enumerate(attempts, 1)
        ],
    }
    return reply(f"Let me see.\n```json\n{json.dumps({'seal': seal, **verdicts})}\n```")


def solve_or_judge(request):
    return judge(request) if '"seal"' in request.prompt else solve(request)


def classifier(request, labels=("LABEL_0",), room=2000):
    """As vLLM and TEI answer, for a model that takes `room` characters.

    The last label's logit is the count of "please" less that of "NOW", and any other's is 0.
    """
    body, is_tei = request.body, request.path == "/predict"
    if request.path not in ("/classify", "/pooling", "/predict"):
        return 404, {"detail": "Not Found"}
    text = json.dumps(body["inputs"] if is_tei else body.get("messages") or body["input"])
    if len(text) > room and not is_tei:
        return failure(400, f"This model's maximum context length is {room} tokens.")
    if len(text) > room and not body.get("truncate", True):
        said = f"Input validation error: `inputs` must have less than {room} tokens."
        return 422, {"error": said, "error_type": "Validation"}
    logit = text[:room].count("please") - text[:room].count("NOW")
    scores = [0.0] * (len(labels) - 1) + [float(logit)]
    if not body.get("raw_scores") and body.get("use_activation", True):
        total = sum(map(math.exp, scores)) + (len(labels) == 1)
        scores = [math.exp(score) / total for score in scores]
    ranked = sorted(zip(scores, labels, strict=True), reverse=True)
    if is_tei:
        return 200, [{"score": score, "label": label} for score, label in ranked]
    item = {"label": ranked[0][1], "probs": scores, "num_classes": len(labels)}
    if request.path == "/pooling":
        item = {"object": "pooling", "data": [[0.25] * len(labels), scores]}
    return 200, {"data": [{"index": 0, **item}], "usage": {"prompt_tokens": 7, "total_tokens": 7}}


class StandIn(ThreadingHTTPServer):
    request_queue_size = 256
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.respond = solve
        self.requests = []
        self.lock = threading.Lock()
        self.gate = threading.Event()  # for a `respond` that holds requests back

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients that are killed in mid-request are part of the tests."""

    def hold_after(self, count, respond=solve):
        """Answer `count` requests, and the rest only once `gate` is set."""

        def holding(request):
            if request.number > count:
                self.gate.wait(120)
            return respond(request)

        self.respond = holding


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        with self.server.lock:
            request = Request(len(self.server.requests) + 1, self.path, headers, body)
            self.server.requests.append(request)
        status, answer, *extra = self.server.respond(request)
        sent = {"Content-Type": "application/json", **(extra[0] if extra else {})}
        if isinstance(answer, Iterator):
            sent["Connection"] = "close"
        else:
            answer = [answer if isinstance(answer, bytes) else json.dumps(answer).encode()]
            sent["Content-Length"] = str(len(answer[0]))
        self.send_response(status)
        for name, value in sent.items():
            self.send_header(name.replace("_", "-"), value)
        with suppress(ConnectionError):
            self.end_headers()
            for chunk in answer:
                self.wfile.write(chunk)

    do_GET = do_POST

    def log_message(self, *_):
        pass
