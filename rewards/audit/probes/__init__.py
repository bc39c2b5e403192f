"""The catalogue. A subclass of `Probe` that sets `name` is found without being listed."""

from functools import cache

from environments.common.plugins import Registry
from rewards.audit.probes.base import FAMILIES, Probe


@cache
def probe_types() -> Registry[Probe]:
    return Registry("probes", f"{__name__}.base:Probe", __name__)


@cache
def all_probes() -> dict[str, Probe]:
    found = probe_types().values()
    return {kind.name: kind() for kind in sorted(found, key=lambda k: FAMILIES.index(k.family))}
