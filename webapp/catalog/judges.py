"""A reward's judges in a project: their connections, and what they would cost."""

from collections.abc import Mapping
from contextlib import suppress

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import pluralize, quoted
from environments.episodes.loop import initial_trajectory
from environments.policies.base import PolicyUnusable
from environments.policies.model import Endpoint
from environments.trajectory import Step
from rewards.grader_spec import GraderSpec
from rewards.graders.judges.base import JudgeGrader, ModelGrader
from rewards.graders.judges.reward_model import RewardModelGrader
from rewards.grading.judges import CONCURRENCY, Address, JudgeClient, address_of, max_calls
from rewards.measurement import GraderError, PolicyFault
from rewards.spec import Part, Reward
from webapp.accounts import connections
from webapp.accounts.models import Connection, Project
from webapp.catalog.models import Version
from webapp.work.runtime import get_runtime

TRIED = 5  # tasks, to guess a request's size


def connection_for(project: Project, part: Part) -> Connection:
    name, _ = address_of(part.grader)
    listed = list(connections.list_connections(project))
    found = [each for each in listed if each.name == name] if name else listed
    if not found:  # a saved reward never changes, so it goes on naming a connection as it did
        found = [each for each in listed if name in each.former_names]
    if len(found) == 1:
        return found[0]
    if name:
        cause = f"{len(found) or 'no'} model connections are called {quoted(name)}"
    else:
        cause = "choose the judge’s connection" if listed else "no model is connected under Models"
    raise InputError(f"{part.name}: {cause}.")


def pin_connections(project: Project, reward: Reward) -> dict[str, int]:
    """The id of each connection that its judges name now, for work that outlasts their names."""
    return {
        address_of(part.grader)[0]: connection_for(project, part).pk for part in reward.judged_parts
    }


def connection_problems(project: Project, reward: Reward) -> list[str]:
    found = []
    for part in reward.judged_parts:
        try:
            connection_for(project, part)
        except InputError as error:
            found.append(str(error))
    return found


def make_judge_client(
    project: Project,
    parts: list[Part],
    instead: Connection | None = None,
    at_once: int = CONCURRENCY,
    pinned: Mapping[str, int] | None = None,
) -> JudgeClient:
    """`pinned` comes from `pin_connections`. A connection that is gone is looked up by name."""
    endpoints: dict[Address, Endpoint] = {}
    for part in parts:
        address = address_of(part.grader)
        kept = connections.list_connections(project).filter(pk=(pinned or {}).get(address[0], 0))
        connection = instead or kept.first() or connection_for(project, part)
        try:
            endpoints[address] = connections.make_endpoint(connection, address[1])
        except PolicyUnusable as error:
            raise InputError(f"{part.name}: {error}") from error
    return JudgeClient(get_runtime(), endpoints, connections.retry_config(), at_once)


def round_tokens(tokens: float) -> int:
    """To two digits, since it is a guess."""
    return int(float(f"{tokens:.2g}"))


def _with_own_requests(reward: Reward) -> list[GraderSpec]:
    """One of each set of judges that differ only in how they read the same reply."""
    found = {}
    for spec in (part.grader for part in reward.judged_parts):
        ignored = spec.kind.reading_settings if issubclass(spec.kind, ModelGrader) else ()
        sent = {key: value for key, value in spec.settings.items() if key not in ignored}
        found[jsondata.digest([spec.type, sent]) if ignored else spec.key] = spec
    return list(found.values())


def describe_cost(version: Version, rollouts: int, groups: int) -> str:
    """What a run would ask of its judges, in a sentence, if it has any."""
    if not version.reward.spec.judged_parts:
        return ""
    calls = tokens = 0
    tasks = [entry.stored.task for entry in version.entries.select_related("stored")[:TRIED]]
    for spec in _with_own_requests(version.reward.spec):
        count = max_calls(spec, rollouts, groups if rollouts > groups else 0)
        sizes = []
        for task in tasks:
            with suppress(GraderError, PolicyFault):
                grader = spec.for_task(task)
                empty = initial_trajectory(version.harness, task, [Step(".")])
                if isinstance(grader, JudgeGrader):
                    sizes.append(grader.request(task, empty.system, [()]).tokens)
                elif isinstance(grader, RewardModelGrader):
                    sizes.append(grader.request(empty).tokens)
        calls = calls + count
        tokens = tokens + count * sum(sizes) // max(1, len(sizes))
    size = f"about {round_tokens(tokens):,} tokens before the attempts’ own text"
    return f"Up to {pluralize(calls, 'judge call')}, with {size}." if calls else ""
