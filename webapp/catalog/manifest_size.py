"""Refusing settings so large that the environment's export could not be imported again."""

from copy import deepcopy

from environments.common import jsondata, limits
from environments.common.errors import InputError
from environments.formats import yaml
from environments.harness import Harness
from rewards.audit.report import AcceptedFinding
from rewards.folder import take_out_code
from rewards.spec import Reward
from webapp.catalog.models import Environment

RESERVED = 1000  # for the name, and the lines that name the other files


def check(
    environment: Environment,
    *,
    harness: Harness | None = None,
    reward: Reward | None = None,
    description: str | None = None,
    accepted: list[AcceptedFinding] | None = None,
) -> None:
    """What is left out stays as the environment has it.

    One that was stored before there was this limit can still be edited.
    """
    present = _present(environment)
    given: dict[str, object] = {
        "harness": harness and harness.plain(),
        "reward": reward and reward.plain(),
        "description": description,
        "accepted_findings": None if accepted is None else [each.plain() for each in accepted],
    }
    wanted = present | {name: value for name, value in given.items() if value is not None}
    if wanted == present or _fits(wanted) or not _fits(present):
        return
    largest = max(wanted, key=lambda name: len(jsondata.dump(wanted[name])))
    limit = limits.format_size(limits.YAML_BYTES)
    raise InputError(
        f"This environment’s settings would take more than {limit} as "
        f"YAML, the limit. The largest share is in its {largest.replace('_', ' ')}. Keep large "
        "data in the tasks’ files or state, the code’s other files, a git repository or an image."
    )


def _present(environment: Environment) -> dict[str, object]:
    if not environment.pk:
        return {}
    return {
        "harness": environment.head.harness_data,
        "reward": environment.head.reward.data,
        "description": environment.description,
        "accepted_findings": list(environment.acceptances.values_list("data", flat=True)),
    }


def _fits(settings: dict[str, object]) -> bool:
    """JSON is quick to write, which spares the slow YAML unless settings are near the limit."""
    settings = deepcopy(settings)
    take_out_code(settings)
    room = limits.YAML_BYTES - RESERVED
    size = len(jsondata.dump(settings))
    if size * 4 * limits.NESTING <= room:  # even if each character got a line, indented in full
        return True
    return size <= 6 * room and len(yaml.dump(settings)) <= room
