"""One grader a file. A subclass of `Grader` that sets `type` is found without being listed."""

import pkgutil
from functools import cache
from importlib import import_module

from rewards.graders.base import Grader


@cache
def grader_types() -> dict[str, type[Grader]]:
    modules = [import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    return {
        found.type: found
        for module in modules
        for found in vars(module).values()
        if isinstance(found, type) and issubclass(found, Grader) and "type" in vars(found)
    }
