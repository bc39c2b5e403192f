"""What an agent can call. A subclass of `Tool` that sets `name` is found without being listed."""

from functools import cache

from environments.common.plugins import Registry
from environments.tools.base import Tool


@cache
def tool_types() -> Registry[Tool]:
    return Registry("tools", f"{__name__}.base:Tool", __name__)
