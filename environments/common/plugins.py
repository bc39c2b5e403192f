"""Finds the classes of one kind: our own, and those that installed packages add.

A package adds one through an entry point. docs/extending.md shows how.
"""

import inspect
import pkgutil
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from importlib import import_module, metadata
from typing import TypeVar, cast

Base = TypeVar("Base")

GROUP_PREFIX = "rewardlab."


class PluginError(Exception):
    """An installed package adds something that cannot be used. The message names the package."""


@cache
def installed_entry_points() -> list[metadata.EntryPoint]:
    found = metadata.entry_points()
    groups = sorted(group for group in found.groups if group.startswith(GROUP_PREFIX))
    entry_points = [entry for group in groups for entry in found.select(group=group)]
    return sorted(entry_points, key=lambda entry: (entry.name, entry.value))


class Registry(Mapping[str, type[Base]]):
    """Classes by name, our own first. A plugin is imported only when its class is asked for."""

    def __init__(
        self,
        group: str,
        base: str,
        built_in: str | Mapping[str, str],
        key: str = "name",
        reserved: Collection[str] = (),
    ) -> None:
        """
        group: of the entry points, without the prefix.
        base: the class that all derive from, as "module:Class".
        built_in: a package to scan, with its subpackages. Where our own classes are slow to
            import, it is each one's "module:Class" by its name instead.
        key: the class attribute that holds the name.
        reserved: names that mean something else where these names are used.
        """
        self.group = GROUP_PREFIX + group
        self._base, self._built_in, self._key, self._reserved = base, built_in, key, reserved
        self._loaded: dict[str, type[Base]] = {}

    def __getitem__(self, name: str) -> type[Base]:
        if name not in self._loaded:
            source = self._sources[name]
            if isinstance(source, str):
                self._loaded[name] = pkgutil.resolve_name(source)
            else:
                self._loaded[name] = self._load_plugin(source)
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def check_plugins(self) -> None:
        """Import every plugin, and raise `PluginError` for the first that cannot be used."""
        for name, source in self._sources.items():
            if not isinstance(source, str):
                self._loaded[name] = self._load_plugin(source)

    @cached_property
    def _sources(self) -> dict[str, str | metadata.EntryPoint]:
        own = self._scan(self._built_in) if isinstance(self._built_in, str) else self._built_in
        sources: dict[str, str | metadata.EntryPoint] = dict(own)
        for entry in installed_entry_points():
            if entry.group != self.group:
                continue
            if entry.name in sources or entry.name in self._reserved:
                other = sources.get(entry.name, "")
                owner = "Rewardlab" if isinstance(other, str) else _package_of(other)
                raise _plugin_error(entry, f"that name is taken by {owner}")
            sources[entry.name] = entry
        return sources

    def _scan(self, package: str) -> dict[str, str]:
        """The subclasses that set their own name, in the order of their files' names."""
        base = pkgutil.resolve_name(self._base)
        modules = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
        found: dict[str, str] = {}
        for module in sorted(modules, key=lambda module: module.name.rpartition(".")[2]):
            for each in vars(import_module(module.name)).values():
                if inspect.isclass(each) and issubclass(each, base) and self._key in vars(each):
                    name, path = getattr(each, self._key), f"{each.__module__}:{each.__name__}"
                    if found.setdefault(name, path) != path:
                        raise PluginError(f"{found[name]} and {path} are both named “{name}”")
        return found

    def _load_plugin(self, entry: metadata.EntryPoint) -> type[Base]:
        try:
            found = entry.load()
        except Exception as error:
            cause = f"{entry.value} cannot be loaded ({type(error).__name__}: {error})"
            raise _plugin_error(entry, cause) from error
        if not (inspect.isclass(found) and issubclass(found, pkgutil.resolve_name(self._base))):
            raise _plugin_error(entry, f"{entry.value} is not a subclass of {self._base}")
        if getattr(found, self._key, None) != entry.name:
            raise _plugin_error(entry, f'{entry.value} should set {self._key} = "{entry.name}"')
        if inspect.isabstract(found):
            missing = ", ".join(sorted(vars(found)["__abstractmethods__"]))
            raise _plugin_error(entry, f"{entry.value} should define {missing}")
        return cast("type[Base]", found)


def _package_of(entry: metadata.EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _plugin_error(entry: metadata.EntryPoint, cause: str) -> PluginError:
    return PluginError(
        f"The package {_package_of(entry)} adds “{entry.name}” to {entry.group}, but {cause}. "
        "Correct the package or uninstall it."
    )
