"""Checks the installed plugins before a command starts, so that a broken one stops no run."""

from environments.common.plugins import PluginError, installed_entry_points
from environments.formats.trajectories import format_types
from environments.policies import protocols
from environments.sandboxes.backends import backend_types
from environments.tools import tool_types
from rewards.audit.probes import probe_types
from rewards.graders import grader_types


def check_plugins() -> None:
    registries = (
        grader_types(),
        tool_types(),
        protocols(),
        backend_types(),
        format_types(),
        probe_types(),
    )
    groups = [registry.group for registry in registries]
    for entry in installed_entry_points():
        if entry.group not in groups:
            raise PluginError(
                f"The entry point “{entry.name}” ({entry.value}) is in the unknown group "
                f"{entry.group}. Groups: {', '.join(groups)}."
            )
    for registry in registries:
        registry.check_plugins()
