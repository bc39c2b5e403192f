"""An environment class and an MCP server for tests."""

GUESS = """
import os
import random


class Guess:
    def reset(self, task, seed):
        self.secret, self.moves = task["secret"] + seed, 0
        return "Guess my number."

    def step(self, action):
        self.moves += 1
        if action == "crash":
            return self.moves / 0
        if action == "dice":
            return os.urandom(8).hex(), 0, False
        if action == "junk":
            return "Only an observation."
        if not action.strip().isdecimal() or len(action) > 9:
            return "A number, please.", -0.25, False
        if int(action) == self.secret:
            return f"Right, in {self.moves}.", 2, True
        return "Higher." if int(action) < self.secret else "Lower.", -0.25, False
"""
GAME = {"source": GUESS, "file": "game.py", "class": "Guess"}
BY_ENV = {"parts": [{"name": "game", "grader": {"type": "env"}}]}

COUNTER = """
import os

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server, total = MCPServer("counter"), 0


@server.tool()
def add(amount: int) -> int:
    "Add to the total, and give it."
    global total
    if amount == 666:
        os._exit(1)
    if amount < 0:
        raise ToolError("It only goes up.")
    total += amount
    return total


if "PORT" in os.environ:
    server.run("streamable-http", port=int(os.environ["PORT"]))
else:
    server.run()
"""
MCP_SERVER = {
    "name": "counter",
    "command": "python server.py",
    "include": {"server.py": COUNTER},
    "packages": ["mcp==2.4.1"],
}
