"""A stand-in for a model server, in OpenAI's shape. It prints its port.

The model's name says how it behaves: "slow" takes a second, "bash" makes ten calls before it
answers, "sleeper" makes one that takes two seconds, "brisk" takes 20 ms, and any other answers at
once. A streamed reply has 100 chunks, over five seconds.
"""

import asyncio
import json
import socket
import time

from aiohttp import web

WORKING = "First take the amounts that the question gives, then add them up with care. " * 3
COMMANDS = {"bash": [f"echo {n} >>notes; wc -l notes" for n in range(10)], "sleeper": ["sleep 2"]}

spans = []


async def complete(request):
    asked, began = await request.json(), time.monotonic()
    if asked.get("stream"):
        return await stream(request)
    message = {"role": "assistant", "content": f"{WORKING}\nA: {len(spans) % 3}"}
    made, finish = sum(each["role"] == "tool" for each in asked["messages"]), "stop"
    for command in COMMANDS.get(asked["model"], [])[made:][:1]:
        [name] = asked["tools"][0]["function"]["parameters"]["required"]
        function = {"name": "bash", "arguments": json.dumps({name: command})}
        call = {"id": f"call{made}", "type": "function", "function": function}
        message, finish = {**message, "content": None, "tool_calls": [call]}, "tool_calls"
    if asked["model"] == "slow":
        await asyncio.sleep(1)
    if asked["model"] == "brisk":
        await asyncio.sleep(0.02)
    reply = {
        "id": "1",
        "object": "chat.completion",
        "created": 0,
        "model": asked["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 55, "total_tokens": 115},
    }
    spans.append((began, time.monotonic()))
    return web.Response(text=json.dumps(reply), content_type="application/json")


async def stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for number in range(100):
        finish = "stop" if number == 99 else None
        choice = {"index": 0, "delta": {"content": "word "}, "finish_reason": finish}
        await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        await asyncio.sleep(0.05)
    await response.write(b"data: [DONE]\n\n")
    return response


async def tally(request):
    """Since it was last asked: the requests, and the seconds from the first to the last reply."""
    seconds = spans[-1][1] - min(spans)[0] if spans else 0
    answer = web.json_response({"requests": len(spans), "seconds": seconds})
    spans.clear()
    return answer


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_get("/v1/tally", tally)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)
