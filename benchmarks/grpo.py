"""Real GRPO: the exported script, unchanged, against a running Rewardlab.

It fails unless our rewards and advantages equal those in TRL's own logs.
"""

import argparse
import io
import json
import random
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from pyarrow import parquet

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.installation import Installation

HARNESS = {"system": "Answer briefly.", "max_tokens": 14}
LAST_NUMBER = {"type": "number", "extract": {"regex": r"(\d+)\D*$"}}
SHORT = {"type": "length", "unit": "tokens", "full_until": 2, "zero_at": 14}
REWARD = {
    "parts": [
        {"name": "correct", "grader": LAST_NUMBER},
        {"name": "brevity", "weight": 0.3, "grader": SHORT},
    ]
}


def sums():
    """Both orders of a pair are in one split."""
    pairs = [(a, b) for a in range(10) for b in range(a, 10)]
    held_out = random.Random(0).sample(pairs, 11)
    return [
        {
            "id": f"{a}+{b}",
            "prompt": f"What is {a} + {b}?",
            "target": str(a + b),
            "split": "held_out" if (min(a, b), max(a, b)) in held_out else "train",
        }
        for a in range(10)
        for b in range(10)
    ]


def train(site, asked):
    site.api(
        "environments/", {"name": "Sums", "tasks": sums(), "harness": HARNESS, "reward": REWARD}
    )
    run_export(site, "environments/1/versions/1", asked.python, asked.options)


def run_export(site, version, python, options):
    headers = {"Authorization": f"Bearer {site.token}"}
    _, bundle = site.fetch(f"/api/v1/{version}/train/rewardlab-training.zip", None, headers)
    zipfile.ZipFile(io.BytesIO(bundle)).extractall(site.folder)
    began = time.perf_counter()
    subprocess.run(
        [python, "train.py", *options],
        cwd=site.folder,
        env=site.variables | {"REWARDLAB_TOKEN": site.token},
        stdout=sys.stderr,
        check=True,
    )
    print(f"Trained for {time.perf_counter() - began:.0f} s.")


def compare(site, steps):
    """TRL keeps the last batch before each log, which after an evaluation is a held-out one."""
    gaps, count = {"reward": 0, "advantage": 0, "mean reward": 0}, 0
    for path in sorted((site.folder / "trained/completions").glob("*.parquet")):
        theirs = parquet.read_table(path).to_pylist()
        groups = site.api(f"trainings/1/groups/?step={theirs[0]['step']}")["results"]
        ours = [member for group in groups for member in group["members"]][-len(theirs) :]
        for logged, recorded in zip(theirs, ours, strict=True):
            count += 1
            for name in ("reward", "advantage"):
                gaps[name] = max(gaps[name], abs(logged[name] - recorded[name]))
    history = json.loads((site.folder / "trained/trainer_state.json").read_text())["log_history"]
    keys = {"train": "reward", "held_out": "eval_reward"}
    logged = {
        (split, e["step"]): e[key] for e in history for split, key in keys.items() if key in e
    }
    assert logged.keys() == {(step["split"], step["step"]) for step in steps}
    for step in steps:
        gap = abs(logged[step["split"], step["step"]] - step["mean_reward"])
        gaps["mean reward"] = max(gaps["mean reward"], gap)
    print(f"Largest gaps to TRL, over {count} completions and {len(steps)} means:")
    print(", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items()))
    assert count
    assert max(gaps.values()) < 1e-4  # TRL computes in 32 bits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=lambda p: Path(p).absolute(), help="one that has trl")
    parser.add_argument("--keep", type=Path, help="a new folder, to leave the data and model in")
    asked, options = parser.parse_known_args()
    asked.options = options  # for the script
    with tempfile.TemporaryDirectory() as name:
        folder = (asked.keep or Path(name)).absolute()
        folder.mkdir(exist_ok=True)
        with Installation(folder) as site:
            site.serve()
            train(site, asked)
            found = site.api("trainings/1/?points=100000")
            print("split step reward correct brevity tokens cut-off rollouts")
            for step in found["steps"]:
                figures = (
                    step["mean_reward"],
                    *step["parts"].values(),
                    step["tokens"],
                    step["cut_off_share"],
                )
                print(step["split"], step["step"], *(f"{f:.3f}" for f in figures), step["rollouts"])
            print("Warning:", found["warning"] and found["warning"]["message"])
            compare(site, found["steps"])


if __name__ == "__main__":
    main()
