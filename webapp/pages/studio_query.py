"""What the pages share that show runs under some reward: the question, and what it waits for."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict
from django.utils.http import urlencode
from pydantic import Field

from rewards.analysis.advantages import METHODS
from rewards.spec import Reward
from webapp.catalog.models import Environment, RewardVersion
from webapp.pages.access import PageRequest
from webapp.pages.display.progress import describe_progress
from webapp.pages.forms.catalog.reward import RewardForm
from webapp.pages.lists import filter_in
from webapp.review.blinding import Visibility
from webapp.runs.models import Run
from webapp.studio import drafts, selection
from webapp.studio.analysis import RewardAnalysis, RunChoice
from webapp.studio.backfill import backfills
from webapp.studio.backfill.gaps import Gap, StoredMeasurements

RUNS_OFFERED = 50


class StudioParams(RunChoice):
    reward: str | None = None  # a version's number, or a draft's slug
    against: str | None = None
    show: str = ""
    page: int = Field(1, ge=1, le=10**9)


def read_params(request: PageRequest) -> StudioParams:
    return filter_in(request.POST or request.GET, StudioParams)


@dataclass(frozen=True)
class StudioQuery:
    environment: Environment
    asked: StudioParams
    reward: RewardVersion
    against: RewardVersion | None
    visibility: Visibility
    is_edited: bool = False  # it comes from the editor, and the reward from its form

    @classmethod
    def of(cls, request: PageRequest, environment: Environment) -> "StudioQuery":
        given = read_params(request)
        saved = environment.head.reward
        if is_edited := "parts@count" in request.POST:
            reward = _drafted(request, environment, request.POST)
            against = saved
            return cls(environment, given, reward, against, request.visibility, is_edited)
        new, old = (
            drafts.reward_named(environment, slug, request.user) if slug else None
            for slug in (given.reward, given.against)
        )
        return cls(environment, given, new or saved, old, request.visibility)

    def study(self, or_training: bool = False) -> RewardAnalysis:
        name_colours(self.environment, self.reward.spec)
        chosen = self.asked.select(self.environment, or_training)
        self.visibility.check(chosen.runs)
        against = self.against.spec if self.against else None
        return RewardAnalysis(chosen, self.reward.spec, against, self.asked.method)

    def query(self, study: RewardAnalysis, *, with_rewards: bool) -> str:
        values: dict[str, Any] = self.asked.model_dump(
            include={"split", "method"}, exclude_defaults=True
        )
        values["runs"] = [run.pk for run in study.selection.runs]
        if with_rewards:
            values["reward"] = self.reward.slug
            values |= {"against": self.against.slug} if self.against and study.readings[1:] else {}
        return urlencode(values, doseq=True)


def _drafted(request: PageRequest, environment: Environment, typed: QueryDict) -> RewardVersion:
    """While the form has a mistake in it, this tab's last draft that had none."""
    form = RewardForm.typed(environment.head, typed)
    with form.checking():
        return drafts.previewed(environment, request.user, form.reward())
    kept = drafts.last_valid(environment, request.user, tab_of(request))
    return drafts.previewed(environment, request.user, kept) if kept else environment.head.reward


def tab_of(request: PageRequest) -> drafts.EditorTab:
    name = request.POST.get("form", "")[:32]
    seen = request.POST.get("seen", "")[:10]
    return drafts.EditorTab(name or secrets.token_hex(8), int(seen) if seen.isdecimal() else None)


def name_colours(environment: Environment, reward: Reward) -> None:
    """New parts get the colours that they will have once they are saved."""
    names = [*environment.part_names, *(part.name for part in reward.parts)]
    environment.part_names = list(dict.fromkeys(names))


def choices_context(environment: Environment, given: StudioParams) -> dict[str, Any]:
    """For the controls that choose the runs, the split and the method."""
    ended = selection.ended_runs(environment)
    chosen = list(ended.filter(pk__in=given.runs[: selection.MAX_RUNS]))
    chosen = chosen or list(filter(None, [selection.default_run(environment)]))
    offered = sorted({*chosen, *ended[:RUNS_OFFERED]}, key=lambda run: -run.pk)
    return {"asked": given, "chosen": chosen, "offered": offered, "methods": METHODS}


def backfill_context(
    request: PageRequest, readings: Sequence[StoredMeasurements], gaps: list[Gap]
) -> dict[str, Any]:
    """For the panel that starts, shows and offers measuring."""
    orders = backfills.recent_backfills(readings) if gaps else []
    going = [order for order in orders if order.is_active]
    free = backfills.free_work(readings, request.access) if gaps else {}
    taken = {*free, *(key for order in going for key in order.graders)}
    left = [gap for gap in gaps if gap.key not in taken]
    totals = {
        which: {
            figure: sum(getattr(getattr(gap, which), figure) for gap in left)
            for figure in ("rollouts", "calls", "tokens")
        }
        for which in ("sample", "all")
    }
    return {
        "going": [(o, describe_progress(o.work, o.done, o.total, o.started)) for o in going],
        "starts": bool(free),
        "has_news": any(each.selection.table(each.reward) is not each.table for each in readings),
        "taken": [gap for gap in gaps if gap.key in taken],
        "left": left,
        "totals": totals,
        "may_measure": request.access.can_edit or all(gap.needs == "text" for gap in left),
        "failure": next((o.message for o in orders[:1] if o.state == "failed" and left), ""),
    }


def reward_versions(environment: Environment) -> list[RewardVersion]:
    return list(environment.rewards.filter(number__gt=0).order_by("-number"))


def with_drafts(request: PageRequest, question: StudioQuery) -> list[RewardVersion]:
    """The versions to choose from, after the drafts that are asked about or else the latest."""
    named = {each.slug: each for each in (question.reward, question.against) if each}
    unsaved = [each for each in named.values() if not each.pk]
    unsaved = unsaved or drafts.of_user(question.environment, request.user)[:1]
    return [*unsaved, *reward_versions(question.environment)]


def under_reward(request: PageRequest, run: Run, under: str) -> Run:
    if not under:
        return run
    seen = run.under(drafts.reward_named(run.environment, under, request.user))
    name_colours(run.environment, seen.reward.spec)
    return seen
