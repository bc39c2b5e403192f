"""Running an environment's reward tests under any reward, saved or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from django.core.cache import cache

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.tasks import Task
from rewards.breakdown import break_down
from rewards.combine import ValueMatrix, missing_cells
from rewards.grading.pipeline import GradingItem, needs_runtime
from rewards.measurement import Measurement, Status
from rewards.reward_tests import RewardTest, RewardTestResult
from rewards.spec import Part, Reward
from webapp.accounts.access import Access
from webapp.catalog import scoring, task_store
from webapp.catalog.models import Environment, StoredRewardTest, Upload, Version
from webapp.review.blinding import Visibility

KEPT_SECONDS = 86_400
Reach = Literal["text", "sandbox", "judge"]
"""The most that may be called on for what is not measured yet."""

_REACHES = get_args(Reach)
_Rows = list[dict[str, Measurement]]


@dataclass(frozen=True)
class TestedRewardTest:
    stored: StoredRewardTest
    verdict: RewardTestResult
    waits_for: str = ""  # a sandbox or a judge, which was out of reach


def reach_of(access: Access, with_judge: bool = False) -> Reach:
    if not access.can_edit:
        return "text"
    return "judge" if with_judge else "sandbox"


def visible_tests(environment: Environment, visibility: Visibility) -> list[StoredRewardTest]:
    """A test would tell a blind reviewer its rollout's reward, and another reviewer's verdict."""
    stored = list(environment.reward_tests.select_related("author"))
    hidden = visibility.hidden | visibility.shared if stored else set()
    return [each for each in stored if not hidden & {each.rollout, each.rival}]


def worsened(version: Version, draft: Reward, visibility: Visibility) -> list[TestedRewardTest]:
    """The tests that fare worse under `draft` than under the saved reward, the worst first."""
    reach = reach_of(visibility.access)
    doubtful = [each for each in run(version, draft, reach, visibility) if not each.verdict.holds]
    if not doubtful:
        return []
    saved = run(version, version.reward.spec, reach, visibility)
    before = {each.stored: _severity(each) for each in saved}
    worse = [each for each in doubtful if _severity(each) > before.get(each.stored, 0)]
    return sorted(worse, key=_severity, reverse=True)


def _severity(tested: TestedRewardTest) -> int:
    """From 0 to 3: it holds, waits for a judge or a sandbox, is unscored, or fails."""
    if tested.verdict.holds is None:
        return 1 if tested.waits_for else 2
    return 0 if tested.verdict.holds else 3


def warning_for_version(version: Version, visibility: Visibility) -> str:
    """For a version that has just been saved. It waits for no sandbox."""
    tested = run(version, version.reward.spec, "text", visibility)
    said = []
    for holds, words in ((False, "not holding"), (None, "not run")):
        if names := [quoted(each.verdict.name) for each in tested if each.verdict.holds is holds]:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            said.append(f"Reward tests {words}: {', '.join(names[:3])}{more}.")
    return " ".join(said)


def warning_for_upload(upload: Upload, visibility: Visibility) -> str:
    """For an upload that has saved tasks or a whole environment."""
    saves = (Upload.Purpose.TASKS, Upload.Purpose.GENERATED, Upload.Purpose.ENVIRONMENT)
    if upload.state == Upload.State.DONE and upload.purpose in saves and upload.environment:
        return warning_for_version(upload.environment.head, visibility)
    return ""


def run(
    version: Version, reward: Reward, reach: Reach, visibility: Visibility
) -> list[TestedRewardTest]:
    """Measurements are kept by all that they read, so a new weight runs no grader."""
    if not (stored := visible_tests(version.environment, visibility)):
        return []
    tasks = task_store.find(version, (each.test.task for each in stored))
    present = [each for each in stored if each.test.task in tasks and reward.parts]
    names = _cache_names(version, present)
    kept = cache.get_many(names.values())
    rows = {e: kept.get(names[e]) or [{} for _ in e.test.scripts] for e in present}
    needs = _needs(version, reward, [(each.test, tasks[each.test.task]) for each in present])
    can_reach = _REACHES.index(needs) <= _REACHES.index(reach)

    def lacking(under: Reward) -> list[StoredRewardTest]:
        return [
            each
            for each in present
            if missing_cells(under, ValueMatrix.of(under, rows[each])).any()
        ]

    refusal, unmeasured = "", list[StoredRewardTest]()
    within = reward if can_reach else None
    if not can_reach and reach == "sandbox":
        within = _unjudged(reward)
    try:
        if within:
            unmeasured = lacking(within) if lacking(reward) else []
            measured = _measure(version, within, unmeasured, tasks)
            for each, found in zip(unmeasured, measured, strict=True):
                rows[each] = [old | new for old, new in zip(rows[each], found, strict=True)]
            cache.set_many({names[e]: _sound(rows[e]) for e in unmeasured}, KEPT_SECONDS)
    except InputError as error:
        refusal = str(error)
    unrun = lacking(reward) if refusal or not can_reach else []

    def tested(each: StoredRewardTest) -> TestedRewardTest:
        if each in unrun:
            why = refusal or f"It needs a {needs}, and has not been run."
            return TestedRewardTest(each, each.test.verdict([], why), "" if refusal else needs)
        if each in rows:
            return TestedRewardTest(each, each.test.verdict(break_down(reward, rows[each])))
        why = f"There is no task {quoted(each.test.task)}."
        return TestedRewardTest(
            each, each.test.verdict([], why if reward.parts else "There is no reward.")
        )

    return list(map(tested, stored))


def _cache_names(version: Version, tests: list[StoredRewardTest]) -> dict[StoredRewardTest, str]:
    servers = version.environment.project.connections.filter(listed=True).order_by("pk")
    addresses = list(servers.values_list("name", "base_url", "model"))
    setting = jsondata.digest([version.environment_id, version.harness.plain(), addresses])
    entries = version.entries.filter(key__in=[each.test.task for each in tests])
    ids = dict(entries.values_list("key", "stored_id"))
    return {e: f"test:{jsondata.digest([setting, ids[e.test.task], e.data])}" for e in tests}


def _unjudged(reward: Reward) -> Reward | None:
    """One that only measures the other parts, for tests whose verdicts are known already."""
    others = [part for part in reward.parts if not part.grader.is_judge]
    metrics = tuple(Part(name=part.name, role="metric", grader=part.grader) for part in others)
    return Reward(parts=metrics) if metrics else None


def _sound(rows: _Rows) -> _Rows:
    is_sound = (Status.OK, Status.FAILED).__contains__
    return [dict([p for p in row.items() if is_sound(p[1].status)][-100:]) for row in rows]


def _needs(version: Version, reward: Reward, due: Sequence[tuple[RewardTest, Task]]) -> Reach:
    if reward.judged_parts:
        return "judge"
    items = (item for test, task in due for item in _items(version, test, task))
    return "sandbox" if needs_runtime(version.harness, reward, items) else "text"


def _measure(
    version: Version, reward: Reward, due: list[StoredRewardTest], tasks: dict[str, Task]
) -> list[_Rows]:
    """Each test is a group of its own."""
    if not due:
        return []
    groups = [_items(version, each.test, tasks[each.test.task], n) for n, each in enumerate(due)]
    scoring.grade(version, reward, [item for group in groups for item in group], is_limited=False)
    return [[item.result(reward).measurements for item in group] for group in groups]


def _items(version: Version, test: RewardTest, task: Task, group: int = 0) -> list[GradingItem]:
    return [GradingItem(script.episode(task, version.harness), group) for script in test.scripts]
