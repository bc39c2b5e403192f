"""Calls a reward function that was written for TRL or verl, with what that trainer would pass."""

from __future__ import annotations

import inspect
import json
import types
from collections.abc import Callable
from typing import Any

_TARGET_NAMES = ("target", "ground_truth", "answer", "solution")
_VERL_NAMES = ("data_source", "solution_str", "ground_truth", "extra_info")


def call_as_trainer(
    function: Callable[..., Any], attempt: dict[str, Any], options: dict[str, Any]
) -> Any:
    parameters = inspect.signature(function).parameters
    if is_verls(list(parameters)):
        given = _as_verl_would(attempt, list(parameters))
    else:
        given = _as_trl_would(attempt, list(parameters))
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    taken = {name: value for name, value in given.items() if takes_any or name in parameters}
    return function(**taken | options)


def is_verls(parameters: list[str]) -> bool:
    return "completions" not in parameters and bool({*_VERL_NAMES} & {*parameters})


def _as_verl_would(attempt: dict[str, Any], parameters: list[str]) -> dict[str, Any]:
    columns = attempt["columns"]
    given = {
        "data_source": columns.get("data_source", ""),
        "solution_str": attempt["text"],
        "ground_truth": attempt["ground_truth"],
        "extra_info": columns.get("extra_info") or columns,
    }
    if "solution_str" not in parameters and parameters[0] not in _VERL_NAMES:
        given[parameters[0]] = given.pop("solution_str")  # as in verl's own scorers
    return given


def _as_trl_would(attempt: dict[str, Any], parameters: list[str]) -> dict[str, Any]:
    """A batch of one, so that a reward depends on its attempt alone."""
    truth = attempt["ground_truth"]
    target = _Target(truth) if isinstance(truth, str) else truth
    columns = dict.fromkeys(_TARGET_NAMES, target) | attempt["columns"]
    columns |= {name: columns[name.lower()] for name in parameters if name.lower() in columns}
    given: dict[str, Any] = {name: [value] for name, value in columns.items()}
    given |= {"prompts": [attempt["prompt"]], "completions": [attempt["completion"]]}
    if attempt["tokens"] is not None:
        given["completion_ids"] = given["completions_ids"] = [_TokenCount(attempt["tokens"])]
    given["trainer_state"] = types.SimpleNamespace(global_step=0, epoch=0.0, max_steps=1)
    given["log_metric"] = given["log_extra"] = lambda *_, **__: None
    return given


class _Target(str):
    """The row may have held it as a number or a list, so it equals that too."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str(self) == other
        try:
            return bool(json.loads(self) == other)
        except ValueError:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other


class _TokenCount:
    """Stands for a completion's ids. Only their number is known, so any other use raises."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count
