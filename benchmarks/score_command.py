"""The CPU that `rewardlab score` takes for three attempts, which is nearly all its start."""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
from benchmarks.scale.rig import cpu, spread
from tests.samples import ROOT

EXAMPLE = ROOT / "examples/word-problems"


def main():
    with tempfile.TemporaryDirectory() as name:
        attempts, seconds = Path(name) / "attempts.jsonl", []
        attempts.write_text("\n".join((EXAMPLE / "attempts.jsonl").read_text().splitlines()[:3]))
        command = [sys.executable, "-m", "rewardlab", "score", EXAMPLE, attempts]
        for _ in range(9):
            with cpu() as used:
                assert len(subprocess.check_output(command).splitlines()) == 3
            seconds += used
    print(spread(seconds, "s of CPU"))


if __name__ == "__main__":
    main()
