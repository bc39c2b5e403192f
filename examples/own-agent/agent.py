"""A whole agent: a loop with one tool. It knows only a model server's address, key and name."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path
from typing import Any

PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
SHELL = {"name": "shell", "description": "Runs a shell command.", "parameters": PARAMETERS}


def ask(messages: list[Any]) -> Any:
    tools = [{"type": "function", "function": SHELL}]
    body = {"model": os.environ["REWARDLAB_MODEL"], "messages": messages, "tools": tools}
    headers = {
        "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
        "Content-Type": "application/json",
    }
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as answer:
        return json.load(answer)["choices"][0]["message"]


messages = [{"role": "user", "content": Path(os.environ["REWARDLAB_PROMPT_FILE"]).read_text()}]
while (reply := ask(messages)).get("tool_calls"):
    messages.append(reply)
    for call in reply["tool_calls"]:
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
print(reply["content"])
