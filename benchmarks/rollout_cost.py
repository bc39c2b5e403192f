"""CPU for each single-turn rollout with three parts, against a zero-latency stand-in server.

It times `rewardlab run` from start to exit, so the figure holds every process of ours: the
command, the Celery worker and the grader pool, with their start-up, the import of the tasks,
storage and the summary. Only the stand-in server and the one-time migration are left out.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_MS = 3.5
GROUP_SIZE = 4
ENVIRONMENT = """
format: 1
name: Benchmark
tasks: {file: tasks.jsonl, prompt: "{{ question }}", target: "{{ answer }}"}
harness: {system: 'End with a line "A: <number>".'}
reward:
  parts:
    - {name: format, role: gate, grader: {type: regex, pattern: '(?m)^A: '}}
    - {name: correct, grader: {type: number, extract: {after: "A:"}}}
    - name: brevity
      weight: 0.1
      only_if: correct
      grader: {type: length, unit: chars, full_until: 100, zero_at: 1000}
"""


def children_cpu():
    """Of every descendant that has ended. The stand-in server has not."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(rollouts, port):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "environment.yaml").write_text(ENVIRONMENT)
        filler = "A shop sells some things on one day and more things on the next day. " * 3
        rows = [
            json.dumps({"question": f"{filler}What is {number} modulo 3?", "answer": number % 3})
            for number in range(rollouts // GROUP_SIZE)
        ]
        (folder / "tasks.jsonl").write_text("\n".join(rows))

        def rewardlab(*arguments):
            environment = {**os.environ, "REWARDLAB_DATA": str(folder / "data")}
            command = [sys.executable, "-m", "webapp", *map(str, arguments)]
            return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)

        rewardlab("token")
        cpu, clock = children_cpu(), time.monotonic()
        done = rewardlab(
            *("run", folder, "--policy", "openai:stand-in", "--json"),
            *("--base-url", f"http://127.0.0.1:{port}/v1"),
            *("--group-size", GROUP_SIZE, "--concurrency", 64),
        )
        cpu, clock = children_cpu() - cpu, time.monotonic() - clock
    if (scored := json.loads(done.stdout)["scored"]) != rollouts:
        sys.exit(f"Only {scored} of {rollouts} rollouts were scored.")
    print(f"{rollouts:,} rollouts: {cpu:.1f} s of CPU, {clock:.1f} s by the clock")
    return cpu / rollouts * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    standin = [sys.executable, Path(__file__).with_name("standin.py")]
    with subprocess.Popen(standin, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline())
            costs = [measure(arguments.rollouts, port) for _ in range(arguments.repeats)]
        finally:
            server.terminate()
    median = statistics.median(costs)
    print(f"{median:.2f} ms of CPU a rollout ({min(costs):.2f} to {max(costs):.2f})")
    print(f"The target of {TARGET_MS} ms is {'met' if median <= TARGET_MS else 'missed'}.")


if __name__ == "__main__":
    main()
