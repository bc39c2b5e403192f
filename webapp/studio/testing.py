"""Running an environment's reward tests under any reward, saved or not."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from django.core.cache import cache

from environments import jsondata
from environments.episode import needs_world
from environments.errors import InputError
from environments.tasks import Task
from environments.text import quoted
from rewards.arena import Arena
from rewards.audit.planning import ProbePolicy
from rewards.breakdown import Breakdown, break_down
from rewards.combine import Matrix, missing
from rewards.expectations import RewardTest, Verdict
from rewards.judging import Bench
from rewards.measurement import Measurement, Status
from rewards.scoring import score_episodes
from rewards.spec import Reward
from webapp.accounts.access import Access
from webapp.catalog import judges, task_store
from webapp.catalog.models import Environment, StoredTest, Version
from webapp.review.blinding import Sight
from webapp.work import errands
from webapp.work.lab import lab

KEPT_SECONDS = 86_400
Reach = Literal["text", "sandbox", "judge"]
"""The most that may be called on for what is not measured yet."""

_Rows = list[dict[str, Measurement]]


@dataclass(frozen=True)
class Tested:
    stored: StoredTest
    verdict: Verdict
    waits_for: str = ""  # a sandbox or a judge, which was out of reach


def reach_of(access: Access, with_judge: bool = False) -> Reach:
    return "text" if not access.can_edit else "judge" if with_judge else "sandbox"


def visible(environment: Environment, sight: Sight) -> list[StoredTest]:
    """A test would tell a blind reviewer its rollout's reward, and another reviewer's verdict."""
    stored = list(environment.reward_tests.select_related("author"))
    hidden = sight.veiled | sight.shared if stored else set()
    return [each for each in stored if each.rollout not in hidden]


def broken(version: Version, reward: Reward, sight: Sight) -> list[Tested]:
    tested = run(version, reward, reach_of(sight.access), sight)
    return [each for each in tested if each.verdict.holds is False]


def warning(version: Version, sight: Sight) -> str:
    """For a version that has just been saved."""
    tested = run(version, version.reward.spec, reach_of(sight.access), sight)
    said = []
    for holds, words in ((False, "not holding"), (None, "not run")):
        if names := [quoted(each.verdict.name) for each in tested if each.verdict.holds is holds]:
            more = f" and {len(names) - 3} more" * (len(names) > 3)
            said.append(f"Reward tests {words}: {', '.join(names[:3])}{more}.")
    return " ".join(said)


def run(version: Version, reward: Reward, reach: Reach, sight: Sight) -> list[Tested]:
    """Measurements are kept by all that they read, so a new weight runs no grader."""
    if not (stored := visible(version.environment, sight)):
        return []
    tasks = task_store.find(version, (each.test.task for each in stored))
    present = [each for each in stored if each.test.task in tasks and reward.parts]
    setting = jsondata.digest([version.environment_id, version.harness.plain()])
    task_ids = dict(version.entries.filter(key__in=tasks).values_list("key", "stored_id"))
    names = {
        each.pk: "test:" + jsondata.digest([setting, task_ids[each.test.task], each.data])
        for each in present
    }
    kept = cache.get_many(names.values())
    rows = {e.pk: kept.get(names[e.pk]) or [{} for _ in e.test.scripts] for e in present}
    due = [each for each in present if missing(reward, Matrix.of(reward, rows[each.pk])).any()]
    needs = _needs(version, reward, [(each.test, tasks[each.test.task]) for each in due])
    why_not = {each.pk: f"There is no task {quoted(each.test.task)}." for each in stored}
    waits_for = needs if due and needs not in ("text", reach) and reach != "judge" else ""
    try:
        measured = [] if waits_for else _measure(version, reward, due, needs)
        for each, found in zip(due, measured, strict=False):
            rows[each.pk] = [old | new for old, new in zip(rows[each.pk], found, strict=True)]
        cache.set_many({names[e.pk]: _sound(rows[e.pk]) for e in due}, KEPT_SECONDS)
        trouble = waits_for and f"It needs a {waits_for}, and has not been run."
    except InputError as error:
        trouble = str(error)
    for each in due if trouble else ():
        why_not[each.pk], rows[each.pk] = trouble, []

    def tested(each: StoredTest) -> Tested:
        if found := rows.get(each.pk):
            return Tested(each, each.test.verdict(break_down(reward, found)))
        why = why_not[each.pk] if reward.parts else "The reward has no parts."
        return Tested(each, each.test.verdict([], why), waits_for if each in due else "")

    return list(map(tested, stored))


def _sound(rows: _Rows) -> _Rows:
    is_sound = (Status.OK, Status.FAILED).__contains__
    return [dict([p for p in row.items() if is_sound(p[1].status)][-100:]) for row in rows]


def _needs(version: Version, reward: Reward, due: Sequence[tuple[RewardTest, Task]]) -> Reach:
    harness = version.harness
    episodes = (script.episode(task, harness) for test, task in due for script in test.scripts)
    has_world = reward.needs_scene or any(needs_world(each, harness) for each in episodes)
    return "judge" if reward.judged_parts else "sandbox" if has_world else "text"


def _measure(version: Version, reward: Reward, due: list[StoredTest], needs: Reach) -> list[_Rows]:
    if not due:
        return []
    if needs == "text":
        return _scored(version, reward, [each.test for each in due], None)
    order = {"version": version.pk, "reward": reward.plain(), "tests": [each.data for each in due]}
    return [
        [{key: Measurement.from_plain(data) for key, data in row.items()} for row in rows]
        for rows in errands.ask("reward_tests", order)
    ]


def in_worker(order: Any) -> list[list[dict[str, Any]]]:
    version, reward = Version.objects.get(pk=order["version"]), Reward(**order["reward"])
    bench = judges.bench(version.environment.project, reward.judged_parts)
    found = _scored(version, reward, [RewardTest(**data) for data in order["tests"]], bench)
    return [[{key: asdict(m) for key, m in row.items()} for row in rows] for rows in found]


def _scored(
    version: Version, reward: Reward, tests: list[RewardTest], bench: Bench | None
) -> list[_Rows]:
    """Each test is a group of its own."""
    tasks, harness = task_store.find(version, (test.task for test in tests)), version.harness
    pairs = [(n, s.episode(tasks[t.task], harness)) for n, t in enumerate(tests) for s in t.scripts]
    arena = Arena(lab(), harness, reward, is_urgent=True)
    groups, episodes = zip(*pairs, strict=True)
    results: list[Breakdown] = asyncio.run(
        score_episodes(arena, episodes, groups, ProbePolicy(), bench)
    )
    found: list[_Rows] = [[] for _ in tests]
    for group, result in zip(groups, results, strict=True):
        found[group].append(result.measurements)
    return found
