"""One grader a file. A subclass of `Grader` that sets `type` is found without being listed."""

from functools import cache

from environments.common.plugins import Registry
from rewards.graders.base import Grader, GraderFamily


@cache
def grader_types() -> Registry[Grader]:
    return Registry("graders", f"{__name__}.base:Grader", __name__, key="type")


def by_family() -> dict[GraderFamily, list[type[Grader]]]:
    kinds = grader_types().values()
    return {family: [kind for kind in kinds if kind.family == family] for family in GraderFamily}
