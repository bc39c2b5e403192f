"""Rewards and time limits beside busy processes, for each grader that runs code."""

import argparse
import subprocess
import sys
import time

from environments.harness import Harness
from environments.sandboxes.runtime import SandboxRuntime
from environments.tasks import Task
from environments.trajectory import Step
from rewards.grading.pipeline import score
from rewards.spec import Reward

LIMIT = 4
WORK = """import time
def solve():
    began = time.process_time()
    while time.process_time() - began < {}: pass
    return 1
"""
SOLUTIONS = {
    "needs 1 s of CPU": WORK.format(1),
    "loops for ever": WORK.format(1e9),
    "sleeps for ever": "import time\ndef solve(): time.sleep(1e6)",
}


def graders(source):
    cases = {"function": "s:solve", "cases": [{"expected": 1}], "case_seconds": LIMIT}
    return [
        {"type": "command", "run": "python -c 'import s; s.solve()'", "seconds": LIMIT},
        {"type": "tests", "seconds": LIMIT},
        {"type": "cases", **cases},
        {"type": "python", "source": f"{source}\ndef grade(): return solve()", "seconds": LIMIT},
    ]


def measure(runtime, source, grader):
    test = "import s\ndef test(): s.solve()"
    task = Task(id=1, prompt="-", files={"s.py": source}, hidden_files={"test_s.py": test})
    reward = Reward(parts=[{"name": "part", "grader": grader}])
    began = time.monotonic()
    [result] = score(Harness(), reward, [(task, [Step()])], runtime)
    return f"{grader['type']} {result.reward} in {time.monotonic() - began:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, default=16)
    count = parser.parse_args().busy
    with SandboxRuntime.temporary() as runtime:
        measure(runtime, "def solve(): pass", graders("")[0])  # which prepares Python
        command = [sys.executable, "-Sc", "while True: pass"]
        # Linux shares the cores among sessions first, so each needs its own to be felt.
        busy = [subprocess.Popen(command, start_new_session=True) for _ in range(count)]
        try:
            for name, source in SOLUTIONS.items():
                found = [measure(runtime, source, grader) for grader in graders(source)]
                print(f"{name}: {', '.join(found)}", flush=True)
        finally:
            for process in busy:
                process.kill()


if __name__ == "__main__":
    main()
