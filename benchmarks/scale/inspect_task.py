"""The benchmark's environment as Inspect runs it, with three scorers that do what our parts do."""

import re

from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import Score, match, mean, scorer
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import bash


@scorer(metrics=[mean()])
def has_format():
    async def score(state, target):
        return Score(value=float(bool(re.search("(?m)^A: ", state.output.completion))))

    return score


@scorer(metrics=[mean()])
def brevity():
    async def score(state, target):
        return Score(value=min(1, max(0, (1000 - len(state.output.completion)) / 900)))

    return score


@task
def benchmark(tasks, with_tools):
    told = system_message('End with a line "A: <number>".')
    return Task(
        dataset=json_dataset(tasks, FieldSpec(input="prompt")),
        solver=[told, use_tools(bash()), generate()] if with_tools else [told, generate()],
        scorer=[has_format(), match(numeric=True), brevity()],
        sandbox="local" if with_tools else None,
    )
