"""Making a reward of a Python file that was written for TRL, for verl or for us."""

from collections.abc import Sequence

from environments.code import FunctionNode, parameter_names, parse_source
from environments.common.errors import InputError, errors_at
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
    defined = (node for node in parse_source(source).body if isinstance(node, FunctionNode))
    takes = {node.name: set(parameter_names(node)) for node in defined if node.name[0] != "_"}
    for usual in ("compute_score", "grade"):
        if usual in takes:
            return [usual]
    for_trl = [name for name in takes if "completions" in takes[name]]
    for_verl = [name for name in takes if {"solution_str", "ground_truth"} <= takes[name]]
    if for_trl or len(for_verl) == 1:
        return for_trl or for_verl
    if for_verl:  # verl calls only one
        raise InputError(f"name the function to use: {', '.join(for_verl)}")
    raise InputError(
        "it has no function that takes “completions”, as for TRL, or “solution_str” and "
        "“ground_truth”, as for verl. Name the function to use"
    )
