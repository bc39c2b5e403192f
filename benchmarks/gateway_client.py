"""The agent of benchmarks/gateway.py. It prints what it measured, as JSON."""

import asyncio
import http.client
import json
import os
import statistics
import sys
import time
from urllib.parse import urlsplit

ADDRESS = urlsplit(os.environ["OPENAI_BASE_URL"])
HEADERS = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
PATH = f"{ADDRESS.path}/chat/completions"
MODEL = os.environ["REWARDLAB_MODEL"]


def latency(conversations=10, turns=30):
    """Each conversation grows by 1 kB of tool output a turn."""
    connection, times = http.client.HTTPConnection(ADDRESS.netloc), []
    for number in range(conversations):
        messages = [{"role": "user", "content": f"Task {number}."}]
        for turn in range(turns):
            body = json.dumps({"model": MODEL, "messages": messages}).encode()
            began = time.perf_counter()
            connection.request("POST", PATH, body, HEADERS)
            reply = connection.getresponse().read()
            times.append(1000 * (time.perf_counter() - began))
            messages.append(json.loads(reply)["choices"][0]["message"])
            messages.append({"role": "user", "content": f"Output {turn}. " * 100})
    return {"median": statistics.median(times), "p95": statistics.quantiles(times, n=20)[-1]}


async def one_stream(number):
    messages = [{"role": "user", "content": f"Task {number}."}]
    body = json.dumps({"model": MODEL, "messages": messages, "stream": True})
    fields = {**HEADERS, "Host": ADDRESS.netloc, "Content-Length": len(body), "Connection": "close"}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    reader, writer = await asyncio.open_connection(ADDRESS.hostname, ADDRESS.port)
    writer.write(f"POST {PATH} HTTP/1.1\r\n{head}\r\n{body}".encode())
    received = await reader.readuntil(b"word")
    began = time.monotonic()
    received += await reader.read()
    writer.close()
    return began, time.monotonic(), received.count(b"word") == 100 and b"[DONE]" in received


async def streams(count=256):
    began = time.monotonic()
    starts, ends, whole = zip(*await asyncio.gather(*map(one_stream, range(count))), strict=True)
    at_once = sum(start < min(ends) for start in starts)
    return {"whole": sum(whole), "at_once": at_once, "seconds": max(ends) - began}


if __name__ == "__main__":
    print(json.dumps(latency() if sys.argv[1] == "latency" else asyncio.run(streams())))
