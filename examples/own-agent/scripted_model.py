"""Stands in for a model, so that the example needs no key. Its commands are scripted.

It listens on port 8123, or on the port that it is given.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

COMMANDS = {  # by a word of the prompt
    "names.txt": ["cat names.txt", "sort names.txt >result.txt"],
    "app.log": ["cat app.log", "grep -c ERROR app.log >result.txt"],
    "sizes.txt": ["cat sizes.txt", "sort sizes.txt | tail -n 1 >result.txt"],  # it forgets -n
}


def next_message(messages: list[Any]) -> dict[str, Any]:
    prompt, done = str(messages[0]["content"]), sum(m["role"] == "tool" for m in messages)
    script = next((own for word, own in COMMANDS.items() if word in prompt), [])
    if done >= len(script):
        return {"role": "assistant", "content": "It is in result.txt."}
    function = {"name": "shell", "arguments": json.dumps({"command": script[done]})}
    call = {"id": f"call_{done}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = next_message(request["messages"])
        reason = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"model": "scripted", "choices": [choice]}).encode())

    def log_message(self, *_: Any) -> None:
        """A line for each request would mix with the run's output."""


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8123), Handler)
print(f"A scripted model is at http://127.0.0.1:{server.server_port}/v1", flush=True)
server.serve_forever()
