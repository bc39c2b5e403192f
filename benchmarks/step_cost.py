"""What one step costs beyond its command's own work, and how snapshots grow.

A step is a `bash` call that appends a line to one file, and the snapshot after it, timed in the
worker's thread. Starting the sandbox, and the first step, are left out.
"""

import argparse
import json
import statistics
import time

from environments.episodes.sandbox_env import SandboxEnv
from environments.harness import Harness
from environments.sandboxes.runtime import SandboxRuntime, SandboxSession
from environments.sandboxes.settings import SandboxSettings
from environments.sandboxes.spec import SandboxSpec
from environments.tasks import Task
from environments.trajectory import Step, ToolCall

TARGETS_MS = {10: 10, 5000: 100}  # by the number of files


def stored_bytes(runtime):
    return sum(path.stat().st_size for path in runtime.store.folder.rglob("*") if path.is_file())


def measure(runtime, count, steps):
    files = {f"package_{n // 50}/module_{n}.py": f"VALUE = {n}\n" * 100 for n in range(count)}
    with SandboxSession(runtime) as session:
        env = SandboxEnv(session, Harness(tools=["bash"]), Task(id=1, prompt="-", files=files))
        env.reset()

        def step(number):
            command = f"echo '# {count} {number}' >> package_0/module_{number % 10}.py"
            made = Step(tool_calls=[ToolCall("c", "bash", json.dumps({"command": command}))])
            began = time.perf_counter()
            env.step(made, 60)
            assert made.after != made.before, made.results
            return (time.perf_counter() - began) * 1000

        step(0)
        before = stored_bytes(runtime)
        times = sorted(step(number) for number in range(1, steps + 1))
        return statistics.median(times), times[int(0.95 * steps)], stored_bytes(runtime) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps
    for backend in ("bubblewrap", "docker"):
        settings = SandboxSettings.from_environment().model_copy(update={"sandbox": backend})
        for count, target in TARGETS_MS.items():
            with SandboxRuntime.temporary(settings) as runtime:
                if unavailable_reason := runtime.unavailable_reason(SandboxSpec()):
                    print(unavailable_reason)
                    break
                median, slow, grown = measure(runtime, count, steps)
            print(
                f"{backend}, {count:,} files: {median:.1f} ms a step (95%: {slow:.1f}), "
                f"{'under' if median < target else 'NOT under'} {target} ms; "
                f"{grown / steps:.0f} bytes stored a step"
            )


if __name__ == "__main__":
    main()
