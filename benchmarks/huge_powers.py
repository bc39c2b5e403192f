"""A batch of math answers, of which one in eight is a power too large to work out."""

import time

from environments.harness import Harness
from environments.tasks import Task
from environments.trajectory import Step
from rewards.grading.pipeline import score
from rewards.spec import Reward

REWARD = Reward(parts=[{"name": "correct", "grader": {"type": "math"}}])
TASK = Task(id=1, prompt="What is 3 + 4?", target="7")


def measure(size, huge):
    answers = [f"{base + 2}^{{9^{{9^9}}}}" for base in range(huge)] + ["7"] * (size - huge)
    began = time.monotonic()
    results = score(Harness(), REWARD, [(TASK, [Step(f"\\boxed{{{a}}}")]) for a in answers])
    assert sum(each.reward for each in results) == size - huge
    return time.monotonic() - began


def main():
    for _ in range(3):  # until the processes have imported SymPy
        measure(640, 80)
    for size, huge in ((64, 0), (64, 8), (640, 80)):
        print(f"{huge} of {size}: {measure(size, huge):.2f} s")


if __name__ == "__main__":
    main()
