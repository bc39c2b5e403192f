"""Task folders in Harbor's format."""

from tests.agents import DEBIAN

REWARD = "/logs/verifier/reward.txt"
SHOP_SETTINGS = """
[environment]
allow_internet = false
healthcheck = { command = "test -s /shared/opened" }

[[steps]]
name = "order"
min_reward = 0.5

[[steps]]
name = "receipt"
verifier.env = { WANTED = "2 x tea" }
healthcheck = { command = "test -e notes", retries = 1 }
"""
SHOP_COMPOSE = """
services:
  main:
    depends_on: {shop: {condition: service_healthy}}
    environment: [SHOP=http://shop:8000]
    volumes: ["shared:/shared:ro"]
  shop:
    build: {context: ./shop, args: {PORT: 8000}}
    ports: ["8000:8000"]
    volumes: ["shared:/out", "./greeting:/etc/greeting:ro"]
    healthcheck: {test: [CMD, test, -s, /out/opened], interval: 1s}
volumes: {shared: }
"""
SHOP = """
import http.server, os, shutil
orders = []
class Shop(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        orders.extend(filter(None, [self.path[1:]]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join(orders).encode() + b"\\n")
server = http.server.HTTPServer(("", int(os.environ["PORT"])), Shop)
shutil.copy("/etc/greeting", "/out/opened")
server.serve_forever()
"""
ASK = """#!/bin/bash
exec 3<>/dev/tcp/shop/8000; printf 'GET /%s HTTP/1.0\\r\\n\\r\\n' "$1" >&3; tail -1 <&3
"""


def write_files(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(content)
    return folder


def write_shop(folder, **others):
    """Two steps and a service, which keeps the orders in its memory."""
    files = {
        "task.toml": SHOP_SETTINGS,
        "environment/Dockerfile": f"FROM {DEBIAN}\nWORKDIR /app\nCOPY ask .\n",
        "environment/ask": ASK,
        "environment/greeting": "Welcome",
        "environment/docker-compose.yaml": SHOP_COMPOSE,
        "environment/shop/Dockerfile": (
            f'FROM {DEBIAN}\nARG PORT\nENV PORT=$PORT\nCOPY shop.py /\nCMD ["python3", "/shop.py"]'
        ),
        "environment/shop/shop.py": SHOP,
        "tests/ask": ASK,
        "tests/helpers.sh": f'pay() {{ if "$@"; then echo 1; else echo 0; fi >{REWARD}; }}',
        "steps/order/instruction.md": "Order tea with `bash ask tea`.",
        "steps/order/workdir/notes": "Keep these.",
        "steps/order/tests/test.sh": (
            '. /tests/helpers.sh; cp /tests/test.sh copy; pay [ "$(bash /tests/ask)" = tea ]'
        ),
        "steps/order/solution/solve.sh": "bash ask tea",
        "steps/receipt/instruction.md": "Write the amount and the order to receipt.",
        "steps/receipt/workdir/setup.sh": "echo 2 >amount; rm -- $0",
        "steps/receipt/tests/test.sh": '. /tests/helpers.sh; pay grep -qx "$WANTED" receipt',
        "steps/receipt/solution/solve.sh": 'echo "$(cat amount) x $(bash ask)" >receipt',
    }
    return write_files(folder, files | others)


# A counter that speaks MCP on its standard streams, or on a port. The test images have no SDK.
COUNTER = """
import http.server, json, os, sys
open("pid", "w").write(str(os.getpid()))
total = 0
def answer(line):
    global total
    asked = json.loads(line)
    if asked["method"] == "initialize":
        result = {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}},
                  "serverInfo": {"name": "counter", "version": "1"}}
    elif asked["method"] == "tools/call":
        total += asked["params"]["arguments"]["amount"]
        open("total", "w").write(str(total))
        result = {"content": [{"type": "text", "text": str(total)}]}
    else:
        result = {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]}
    return "id" in asked and json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result})
class Counter(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        said = answer(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if said else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write((said or "").encode())
if sys.argv[1:]:
    http.server.HTTPServer(("", int(sys.argv[1])), Counter).serve_forever()
for said in filter(None, map(answer, sys.stdin)):
    print(said, flush=True)
"""
