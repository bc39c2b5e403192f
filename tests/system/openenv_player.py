"""Plays scripted attempts at once with OpenEnv's own client, in the Python that has it."""

import asyncio
import json
import sys

from openenv.core import GenericEnvClient


async def play(url, token, attempt, everyone):
    headers = {"Authorization": f"Bearer {token}"}
    async with GenericEnvClient(url, headers=headers, message_timeout_s=300) as env:
        start = await env.reset(task=attempt["task"], step=1)
        for number, move in enumerate(attempt["calls"]):
            seen = await env.step(move)
            assert seen.done == (move.get("tool") == "submit") == (seen.reward is not None)
            if number == 0:
                await everyone.wait()  # so all have a sandbox at the same time
        end = seen if seen.done else await env.step({"say": attempt["completion"]})
        return {"start": vars(start), "end": vars(end), "state": await env.state()}


async def main(url, token, attempts):
    everyone = asyncio.Barrier(len(attempts))
    return await asyncio.gather(*(play(url, token, each, everyone) for each in attempts))


if __name__ == "__main__":
    json.dump(asyncio.run(main(*json.load(sys.stdin))), sys.stdout)
