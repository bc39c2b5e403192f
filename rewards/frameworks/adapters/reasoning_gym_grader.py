"""Grades with the scorer of one of reasoning-gym's sets."""

import base64
import json
import pickle
from contextlib import suppress
from typing import Any

import reasoning_gym
from reasoning_gym.factory import DATASETS
from reasoning_gym.utils import SYSTEM_PROMPTS, extract_answer

SETTINGS: dict[str, Any] = {}

# Sets with many right answers have no answer of their own, and may keep an example under these.
EXAMPLE_KEYS = ("possible_answer", "example_answer", "example_correct", "solution")

# It is made once, as the file loads, since some sets take long to make theirs.
SCORER: Any = SETTINGS["name"] in DATASETS and reasoning_gym.get_score_answer_fn(SETTINGS["name"])


def grade(task: Any, trajectory: Any) -> dict[str, Any]:
    metadata = task.columns["metadata"]
    if isinstance(metadata, str):
        metadata = pickle.loads(base64.b64decode(metadata))
    entry = {"question": task.prompt, "answer": task.target, "metadata": metadata}
    answer = extract_answer(trajectory.reply)
    said = "There is no <answer> block." if answer is None else f"The answer is “{answer[:200]}”."
    try:
        return {"value": float(SCORER(answer, entry)), "explanation": said}
    except Exception as error:  # some scorers raise on an answer that they cannot read
        return {"value": 0, "explanation": f"{said} The scorer raised {type(error).__name__}."}


def list_sets() -> list[str]:
    return sorted(DATASETS.keys() - {"composite"})  # which only mixes the others


def describe(count: int, seed: int) -> dict[str, Any]:
    name = SETTINGS["name"]
    if name not in DATASETS:
        raise ValueError(f"reasoning-gym has no set “{name}”. Sets: {', '.join(sorted(DATASETS))}")
    dataset = reasoning_gym.create_dataset(name, size=count, seed=seed)
    tasks = [
        {
            "prompt": entry["question"],
            "target": entry["answer"],
            "reference": _reference(dataset, entry),
            "metadata": _storable(entry["metadata"]),
        }
        for entry in dataset
    ]
    return {"tasks": tasks, "system": SYSTEM_PROMPTS["default"]}


def _reference(dataset: Any, entry: dict[str, Any]) -> str | None:
    if entry["answer"] is not None:
        return f"<answer>{entry['answer']}</answer>"
    for example in filter(None, map(entry["metadata"].get, EXAMPLE_KEYS)):
        text = example if isinstance(example, str) else json.dumps(example, default=str)
        with suppress(Exception):
            if dataset.score_answer(text, entry) == 1:
                return f"<answer>{text}</answer>"
    return None


def _storable(metadata: dict[str, Any]) -> Any:
    """JSON would turn tuples into lists, and some scorers can tell."""
    with suppress(TypeError, ValueError):
        if repr(json.loads(json.dumps(metadata, allow_nan=False))) == repr(metadata):
            return metadata
    return base64.b64encode(pickle.dumps(metadata)).decode()
