"""Finding the classes of a package, so that adding one is adding a file."""

import pkgutil
from importlib import import_module
from typing import Any


def classes_in(package: str, base: type, key: str) -> dict[str, Any]:
    """The subclasses of `base` that set the attribute `key`, by its value."""
    modules = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    names = sorted((module.name for module in modules), key=lambda name: name.rpartition(".")[2])
    return {
        getattr(found, key): found
        for name in names
        for found in vars(import_module(name)).values()
        if isinstance(found, type) and issubclass(found, base) and key in vars(found)
    }
