"""Memory and CPU time for a model's reply that is far too large: plain, compressed and streamed.

Each case runs in a process of its own, against a server on loopback.
"""

import asyncio
import json
import resource
import subprocess
import sys
import time
import zlib

from environments.common.limits import MB
from environments.policies.base import EpisodeSpec, PolicyError
from environments.policies.model import Endpoint, RetryConfig, connect
from environments.tasks import Task
from environments.trajectory import Trajectory
from tests.standin import StandIn, message_events

SIZES_IN_MB = (15, 200, 2000)
PIECE = "All work, no play. " * 54  # a little over 1 kB


def plain(size):
    yield b'{"choices": [{"finish_reason": "stop", "message": {"content": "'
    yield from (PIECE.encode() * 1024 for _ in range(size))
    yield b'"}}]}'


def compressed(size):
    packer = zlib.compressobj(wbits=31)
    yield from map(packer.compress, plain(size))
    yield packer.flush()


def streamed(size):
    *start, delta, stop, reason, end = (
        f"data: {json.dumps(event)}\n\n".encode()
        for event in message_events([{"type": "text", "text": "@"}])
    )
    yield from start
    yield from (delta.replace(b"@", PIECE.encode()) * 1024 for _ in range(size))
    yield from (stop, reason, end)


KINDS = {
    plain: ("openai", {}),
    compressed: ("openai", {"Content-Encoding": "gzip"}),
    streamed: ("anthropic", {"Content-Type": "text/event-stream"}),
}


async def ask(provider, url):
    policy, began = connect(Endpoint(provider, "m", url), None, RetryConfig(1)), time.process_time()
    try:
        step = await policy.act(EpisodeSpec(Task(id="1", prompt="Go.")), Trajectory("", "Go."))
        outcome = f"read {len(step.content) / MB:.0f} MB"
    except PolicyError as error:
        outcome = str(error)
    await policy.close()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"peak {peak:4.0f} MB, {time.process_time() - began:.2f} s of CPU: {outcome}")


def main():
    with StandIn() as server:
        for body, (provider, headers) in KINDS.items():
            for size in SIZES_IN_MB:
                answer = (200, body(size), headers)
                server.respond = lambda _, answer=answer: answer
                print(f"{body.__name__:10} {size:5,} MB  ", end="", flush=True)
                command = [sys.executable, "-m", "benchmarks.large_replies", provider, server.url]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(ask(*sys.argv[1:]))
    else:
        main()
