"""The catalogue. A subclass of `Probe` that sets `name` is found without being listed."""

from functools import cache

from environments.common.plugins import classes_in
from rewards.audit.probes.base import FAMILIES, Probe


@cache
def all_probes() -> dict[str, Probe]:
    found = classes_in(__name__, Probe, "name").values()
    return {kind.name: kind() for kind in sorted(found, key=lambda k: FAMILIES.index(k.family))}
