"""What large files cost a worker: filling the disk, and a log that grows at each step.

Each case runs in a process of its own, so that its peak memory is its own.
"""

import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from environments.harness import Harness
from environments.sandboxes.runtime import SandboxRuntime
from environments.tasks import Task
from environments.trajectory import Step, ToolCall
from rewards.grading.pipeline import score
from rewards.spec import Reward

APPEND = "head -c 150000 /dev/urandom | base64 -w0 >>log"  # 200 kB that hardly compress
CASES = {
    "yes >big, 1 rollout": (["yes >big"], 1, 512),
    "yes >big, 6 rollouts": (["yes >big"], 6, 512),
    "yes >big, 1 rollout with ten times the disk": (["yes >big"], 1, 5120),
    "a log that grows, 100 steps": ([APPEND] * 100, 1, 512),
    "a log that grows, 1,000 steps": ([APPEND] * 1000, 1, 512),
}


def measure(commands, rollouts, disk_mb):
    calls = (ToolCall("c", "bash", json.dumps({"command": command})) for command in commands)
    steps = [Step(tool_calls=[call]) for call in calls]
    harness = Harness(tools=["bash"], sandbox={"disk_mb": disk_mb})
    grader = {"type": "command", "run": "test -s big || test -s log"}
    reward = Reward(parts=[{"name": "kept", "grader": grader}])
    task = Task(id=1, prompt="-")
    with SandboxRuntime.temporary() as runtime:
        score(harness, reward, [(task, [Step()])], runtime)
        began = time.process_time()
        results = score(harness, reward, [(task, steps)] * rollouts, runtime)
        seconds = time.process_time() - began
        stored = sum(
            path.stat().st_size for path in runtime.store.folder.rglob("*") if path.is_file()
        )
    assert [each.reward for each in results] == [1] * rollouts
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{seconds:.1f} s of CPU, a peak of {peak:.0f} MB, {stored / 1e6:.0f} MB stored"


def main():
    for name, case in CASES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"{name}: {process.submit(measure, *case).result()}", flush=True)


if __name__ == "__main__":
    main()
