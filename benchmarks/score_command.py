"""The CPU that `rewardlab score` takes for three attempts, which is nearly all its start."""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples/word-problems"


def cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main():
    with tempfile.TemporaryDirectory() as name:
        attempts, seconds = Path(name) / "attempts.jsonl", []
        attempts.write_text("\n".join((EXAMPLE / "attempts.jsonl").read_text().splitlines()[:3]))
        for _ in range(9):
            before = cpu_of_children()
            command = [sys.executable, "-m", "rewardlab", "score", EXAMPLE, attempts]
            assert len(subprocess.check_output(command).splitlines()) == 3
            seconds.append(cpu_of_children() - before)
    print(f"{statistics.median(seconds):.2f} s of CPU ({min(seconds):.2f} to {max(seconds):.2f})")


if __name__ == "__main__":
    main()
