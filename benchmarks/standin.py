"""A stand-in for a model server: it answers at once, in OpenAI's shape. Prints its port."""

import json
import socket

from aiohttp import web

WORKING = "First take the amounts that the question gives, then add them up with care. " * 3


async def complete(request):
    asked = await request.json()
    message = {"role": "assistant", "content": f"{WORKING}\nA: {asked['seed'] % 3}"}
    reply = {
        "model": asked["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 60, "completion_tokens": 55},
    }
    return web.Response(text=json.dumps(reply), content_type="application/json")


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)
