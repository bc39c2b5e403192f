"""Reads the arguments of a tool call, with messages that let the agent correct a mistake."""

from collections.abc import Collection, Sequence
from typing import Any

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.trajectory import ToolCall


def parse_arguments(call: ToolCall, offered: Sequence[str], own_tools: Collection[str] = ()) -> Any:
    if not call.name:  # a call in text that could not be read
        jsondata.parse(call.arguments)
        raise InputError('a call is one JSON object with "name" and "arguments"')
    if call.name not in (*offered, *own_tools):
        names = ", ".join(offered) or "none"
        raise InputError(f"there is no tool {quoted(call.name)}. Tools: {names}")
    arguments = jsondata.parse(call.arguments or "{}")
    if not isinstance(arguments, dict):
        raise InputError("the arguments must be one JSON object")
    return arguments
