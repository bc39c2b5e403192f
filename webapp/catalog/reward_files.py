"""Making a reward of a Python file that was written for TRL, for verl or for us."""

import ast
from collections.abc import Sequence

from environments.code import FunctionNode, parameter_names, parse_source
from environments.common.errors import InputError, errors_at
from environments.sandboxes.inside.reward_functions import is_verls
from rewards.graders.code.python import OFFERED
from rewards.spec import Reward

MAX_PARTS = 12


def reward_from(
    file: str, source: str, functions: Sequence[str], packages: Sequence[str]
) -> Reward:
    """A part for each of `functions`. By default, those are what a trainer would call."""
    with errors_at(file):
        names = list(dict.fromkeys(functions)) or _reward_functions(source)
        if len(names) > MAX_PARTS:
            raise InputError(f"it has more than {MAX_PARTS} reward functions. Name those to use")
        code = {"type": "python", "file": file, "source": source, "packages": packages}
        parts = [{"name": name[:60], "grader": {**code, "function": name}} for name in names]
        return Reward.model_validate({"parts": parts})


def _reward_functions(source: str) -> list[str]:
    defined = [node for node in parse_source(source).body if isinstance(node, FunctionNode)]
    public = {node.name: node for node in defined if node.name[0] != "_"}
    takes = {name: parameter_names(node) for name, node in public.items()}
    is_for_verl = is_verls(takes.get("compute_score", []))
    if is_for_verl and _outermost(["compute_score"], defined):
        return ["compute_score"]
    # TRL passes more than it is asked for, so it cannot call a function without **kwargs.
    for_trl = [name for name in public if "completions" in takes[name] and public[name].args.kwarg]
    if for_trl:
        if _outermost(for_trl, defined) != for_trl:
            raise InputError(
                f"some call others, so name the functions to use: {', '.join(for_trl)}"
            )
        return for_trl
    if is_for_verl:
        return ["compute_score"]
    if "grade" in takes and {*takes["grade"]} <= {*OFFERED}:
        return ["grade"]
    for_trl = _outermost([name for name in takes if "completions" in takes[name]], defined)
    for_verl = [name for name in takes if {"solution_str", "ground_truth"} <= {*takes[name]}]
    if for_trl or len(for_verl) == 1:
        return for_trl or for_verl
    if for_verl:  # verl calls only one
        raise InputError(f"name the function to use: {', '.join(for_verl)}")
    raise InputError(
        "it has no function that takes “completions”, as for TRL, or “solution_str” and "
        "“ground_truth”, as for verl. Name the function to use"
    )


def _outermost(names: list[str], defined: Sequence[FunctionNode]) -> list[str]:
    """Those that no other function calls."""
    called = {
        node.func.id
        for function in defined
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if node.func.id != function.name
    }
    return [name for name in names if name not in called]
