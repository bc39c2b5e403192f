"""The calls that an imported agent's sub-agents made, kept with the step that called on them.

They are not the agent's own, so no grader counts them. Flags read them, since an agent that has
another delete a test has still had it deleted.
"""

from dataclasses import replace

from environments.common.jsondata import as_text
from environments.trajectory import Step, ToolCall, ToolResult

KEY = "subagent_calls"  # in a step's `provider`
OUTPUT_CHARS = 4000  # are kept, from the end of each output


def add_call(step: Step, name: str, arguments: str, output: str, error: bool) -> None:
    call = {"name": name, "arguments": arguments, "output": output[-OUTPUT_CHARS:], "error": error}
    if not isinstance(step.provider.get(KEY), list):
        step.provider[KEY] = []
    step.provider[KEY].append(call)


def without_calls(step: Step) -> Step:
    """They repeat the sub-agents' text, so they do not tell one rollout from another."""
    if KEY not in step.provider:
        return step
    return replace(step, provider={key: v for key, v in step.provider.items() if key != KEY})


def calls_in(step: Step) -> list[tuple[ToolCall, ToolResult]]:
    """`provider` comes back from an exported file as it stands there, so it may hold anything."""
    stored = step.provider.get(KEY)
    if not isinstance(stored, list):
        return []
    return [
        (
            ToolCall("", as_text(each.get("name")), as_text(each.get("arguments"))),
            ToolResult("", as_text(each.get("output")), bool(each.get("error"))),
        )
        for each in stored
        if isinstance(each, dict)
    ]
