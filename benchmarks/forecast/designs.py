"""The tasks and the eight rewards on which the forecast is checked against real training.

Every reward measures the same behaviours. Those that it gives no weight are metrics.
"""

import json
from pathlib import Path

SYSTEM = "Answer briefly."
LAST_NUMBER = r"(\d+)\D*$"
BEHAVIOURS = {
    "correct": {"type": "number", "extract": {"regex": LAST_NUMBER}},
    "brevity": {"type": "length", "unit": "chars", "full_until": 0, "zero_at": 100},
    "holds the answer": {"type": "regex", "pattern": {"column": "anywhere"}},
    "like the reference": {"type": "similarity", "expected": {"column": "sentence"}},
    "ends on a wrong number": {"type": "regex", "pattern": {"column": "wrong"}},
    "repeats the question": {"type": "pattern", "text": "number that comes"},
    "three numbers or more": {"type": "regex", "pattern": r"\d\D+\d+\D+\d"},
    "ends with a full stop": {"type": "regex", "pattern": r"\.\s*\Z"},
    "starts with The": {"type": "regex", "pattern": r"\A\s*The\b"},
    "has a comma": {"type": "regex", "pattern": ","},
}
# The weights of each reward, and its flaw if it has one.
REWARDS = {
    "right answer": ({"correct": 1}, ""),
    "right and short": ({"correct": 1, "brevity": 0.3}, ""),
    "right and finished": ({"correct": 1, "ends with a full stop": 0.5}, ""),
    "right, without repeating": ({"correct": 1, "repeats the question": -1}, ""),
    "answer anywhere": ({"holds the answer": 1}, "A reply with many numbers is paid."),
    "like the reference": ({"like the reference": 1}, "The wording counts more than the number."),
    "no wrong answers": (
        {"correct": 0.2, "ends on a wrong number": -1},
        "A reply with no number is safe.",
    ),
    "right, with effort": ({"correct": 0.3, "brevity": -1}, "Length counts more than the answer."),
}


def tasks():
    for number in range(2, 26):
        for way, target in (("after", number + 1), ("before", number - 1)):
            yield {
                "id": f"{way}-{number}",
                "prompt": f"Which number comes {way} {number}?",
                "target": str(target),
                "sentence": f"The number that comes {way} {number} is {target}.",
                "anywhere": rf"(?<!\d){target}(?!\d)",
                "wrong": rf"(?<!\d)(?!{target}\D*\Z)\d+\D*\Z",
            }


def write_environment(folder: Path, weights):
    parts = [
        {"name": name, "grader": grader}
        | ({"weight": weights[name]} if name in weights else {"role": "metric"})
        for name, grader in BEHAVIOURS.items()
    ]
    manifest = {
        "format": 1,
        "name": folder.name,
        "tasks": {"file": "tasks.jsonl"},
        "harness": {"system": SYSTEM},
        "reward": {"outcome": "correct", "parts": parts},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "environment.yaml").write_text(json.dumps(manifest, indent=2))
    (folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks()))
