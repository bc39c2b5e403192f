"""What an agent can call. A subclass of `Tool` that sets `name` is found without being listed."""

from functools import cache

from environments.common.plugins import classes_in
from environments.tools.base import Tool


@cache
def built_in_tools() -> dict[str, type[Tool]]:
    return classes_in(__name__, Tool, "name")
