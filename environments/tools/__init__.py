"""What an agent can call. A subclass of `Tool` that sets `name` is found without being listed."""

import pkgutil
from functools import cache
from importlib import import_module

from environments.tools.base import Tool


@cache
def built_in() -> dict[str, type[Tool]]:
    modules = [import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {
        found.name: found
        for module in modules
        for found in vars(module).values()
        if isinstance(found, type) and issubclass(found, Tool) and "name" in vars(found)
    }
