"""What a search may cost: how many tries it makes, and which parts grade them."""

import math
from collections.abc import Sequence

from environments.harness import Harness
from environments.tasks import Task
from rewards.audit.task_files import NotApplicable
from rewards.grader_spec import GraderSpec
from rewards.spec import Part, Reward

TEXT_TRIES = 1500  # where only built-in text graders run
FUNCTION_TRIES = 600  # where a try calls a Python grader
EPISODE_TRIES = 300  # where it calls tools or an environment class
SANDBOX_TRIES = 24  # where it needs a sandbox of its own
CALL_SECONDS = 5  # for a Python grader, in one try


def default_budget(harness: Harness, reward: Reward, tasks: Sequence[Task]) -> tuple[int, str]:
    """With the reason, if it is 0: the user decides on what costs money or reaches outside."""
    parts = _searched_parts(reward)
    if any(part.grader.is_judge for part in parts):
        return 0, "A judge decides the outcome, and each try would ask it. Give a search budget."
    if (harness.env and harness.env.network) or any(each.url for each in harness.mcp_servers):
        return 0, "Each try would reach a server outside the sandbox. Give a search budget."
    kinds = [part.grader.innermost.kind for part in parts]
    runs_programs = any(kind.runs_code and not kind.is_user_function for kind in kinds)
    has_containers = any(task.verifier or task.services or task.mcp_servers for task in tasks)
    if runs_programs or has_containers or harness.uses_workspace or harness.mcp_servers:
        return SANDBOX_TRIES, ""
    if harness.env or harness.tool_sets:
        return EPISODE_TRIES, ""
    return FUNCTION_TRIES if any(part.grader.needs_context for part in parts) else TEXT_TRIES, ""


def searched_reward(reward: Reward) -> Reward:
    """Without metrics, and without the judges that the outcome does not need."""
    if not reward.outcome:
        raise NotApplicable("The reward has no outcome, so nothing counts as a success.")
    parts = tuple(map(_with_short_limit, _searched_parts(reward)))
    return Reward(parts=parts, outcome=reward.outcome, floor=reward.floor)


def _with_short_limit(part: Part) -> Part:
    """Odd replies make some functions hang, and the search cannot wait out each of them."""
    spec = part.grader
    seconds = spec.settings.get("seconds", math.inf)
    if not spec.kind.is_user_function or isinstance(seconds, dict) or seconds <= CALL_SECONDS:
        return part
    limited = GraderSpec(type=spec.type, **spec.settings | {"seconds": CALL_SECONDS})
    return part.model_copy(update={"grader": limited})


def _searched_parts(reward: Reward) -> list[Part]:
    needed: set[str] = set()
    for part in reward.parts:
        chain = [part, *reward.conditions_of(part)]
        is_free = not any(each.grader.is_judge for each in chain)
        if part.name == reward.outcome or (is_free and part.role != "metric"):
            needed |= {each.name for each in chain}
    return [part for part in reward.parts if part.name in needed]
