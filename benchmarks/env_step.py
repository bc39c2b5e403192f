"""The CPU that one step of an environment class costs, beyond the class's own code.

The class does nothing. Two episodes of different lengths are played through the whole loop, so
that their difference leaves out the start. CPU is that of this process and of the sandbox's.
"""

import argparse
import asyncio
import statistics

import psutil

from environments.harness import Harness
from environments.policies.base import EpisodeSpec
from environments.policies.recorded import RecordedPolicy
from environments.sandboxes.runtime import SandboxRuntime
from environments.tasks import Task
from environments.trajectory import Step
from rewards.grading.runner import RolloutRunner
from rewards.spec import Reward

TARGET_MS = 2
SOURCE = """
class Idle:
    def reset(self, task, seed):
        return "Go."

    def step(self, action):
        return "Go on.", 0, False
"""


def cpu_seconds():
    """With that of the children that have ended."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def play(runtime, steps):
    runner = RolloutRunner(runtime, Harness(env={"source": SOURCE, "class": "Idle"}), Reward())
    episode = EpisodeSpec(Task(id=1, prompt="-"), recording=[Step("A move.")] * steps)
    before = cpu_seconds()
    played = asyncio.run(runner.play(episode, RecordedPolicy())).trajectory
    assert len(played.steps) == steps, played.error
    return cpu_seconds() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    steps = parser.parse_args().steps
    with SandboxRuntime.temporary() as runtime:
        play(runtime, 1)
        runs = [(play(runtime, steps + 1) - play(runtime, 1)) / steps * 1000 for _ in range(5)]
        start = statistics.mean(play(runtime, 1) for _ in range(100)) * 1000
    median = statistics.median(runs)
    print(
        f"{median:.2f} ms of CPU a step ({min(runs):.2f} to {max(runs):.2f}), "
        f"{'under' if median < TARGET_MS else 'NOT under'} {TARGET_MS} ms; "
        f"{start:.1f} ms for an episode of one step"
    )


if __name__ == "__main__":
    main()
