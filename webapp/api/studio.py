"""Endpoints for previewing a reward on stored runs, and for comparing runs."""

from typing import Any

from pydantic import BaseModel, Field

from environments.common.config import Config
from environments.common.errors import InputError
from environments.common.text import quoted
from environments.storage.snapshots import SnapshotMissing
from rewards.grader_spec import GraderSpec
from rewards.grading import judges
from rewards.spec import Reward
from webapp.accounts.models import Role
from webapp.api.catalog.environments import environment_of
from webapp.api.paging import ApiOutput
from webapp.api.routing import ApiRequest, endpoint
from webapp.api.runs.runs import RewardQuery, rollout_of, seen
from webapp.catalog.models import Environment
from webapp.runs.storage import measurement_arrays
from webapp.studio import comparing, drafts, judge_preview, selection, solved
from webapp.studio.analysis import RewardAnalysis, RunChoice
from webapp.studio.backfill import backfills
from webapp.studio.listing import SHOW
from webapp.studio.models import Backfill
from webapp.studio.preview import RewardPreview, build_preview
from webapp.studio.reviewer_agreement import ReviewedRollouts, ReviewerCheck
from webapp.studio.weight_fitting import WeightFit, fit_to_preferences
from webapp.work.runtime import get_runtime


class StudioRequest(RunChoice):
    reward: Reward | None = Field(None, description="A draft, in place of a version.")
    reward_version: int | None = Field(None, description="By default, the latest.")
    against: int | None = Field(None, description="The reward version to compare it with.")

    def study(
        self, call: ApiRequest, environment: Environment, or_training: bool = False
    ) -> RewardAnalysis:
        def numbered(number: int | None) -> Reward | None:
            return None if number is None else drafts.reward_named(environment, number, None).spec

        reward = self.reward or numbered(self.reward_version) or environment.head.reward.spec
        chosen = self.select(environment, or_training)
        call.visibility.check(chosen.runs)
        return RewardAnalysis(chosen, reward, numbered(self.against), self.method)


class PreviewRequest(StudioRequest):
    show: str = Field("", description=SHOW)
    page: int = Field(1, ge=1, le=10**9, description="Of those groups.")


class MeasureRequest(StudioRequest):
    scope: backfills.Scope = Field(
        "all",
        description="Text graders always take all. “free” adds sandboxes on the sample, and "
        "cached verdicts. “sample” asks judges about the sample. “all” takes everything, and tries "
        "errors again.",
    )


class FileRequest(StudioRequest, solved.SolvedTasksAction):
    pass


class CheckRequest(StudioRequest):
    threshold: float | None = Field(
        None, description="The least total that counts as rewarded. By default, the midpoint."
    )


class FitRequest(StudioRequest):
    with_metrics: bool = Field(False, description="Let metrics earn a weight too.")


class RehearsalRequest(RunChoice):
    grader: GraderSpec


class ComparisonQuery(RewardQuery):
    runs: list[selection.RunId] = Field(
        description="The first is the one that the others are compared with."
    )


class ExchangeQuery(RewardQuery):
    part: str


class MeasuringOut(ApiOutput):
    id: int | None = Field(None, description="Null if nothing was lacking.")
    state: Backfill.State = Backfill.State.DONE
    done: int = 0
    total: int = 0
    message: str = ""


class FiledOut(BaseModel):
    version: int
    message: str


class Exchanges(Config):
    exchanges: list[dict[str, Any]] = Field(
        description="Each has model and replies. A judge's also has system, prompt and any images, "
        "and a reward model's has route and request."
    )


@endpoint(Role.VIEWER)
def preview_reward(call: ApiRequest, id: int, body: PreviewRequest) -> RewardPreview:
    """What a reward would teach on stored runs, and its diff against another. No grader runs."""
    study = body.study(call, environment_of(call, id))
    reviewed = ReviewedRollouts(call.visibility, study.readings[0])
    return build_preview(study, reviewed, body.show, body.page)


@endpoint(Role.VIEWER)
def check_reward(call: ApiRequest, id: int, body: CheckRequest) -> ReviewerCheck:
    """The total and each part against reviewers' verdicts, and criteria against their labels."""
    study = body.study(call, environment_of(call, id))
    return ReviewedRollouts(call.visibility, study.readings[0]).check(body.threshold)


@endpoint(Role.VIEWER)
def fit_weights(call: ApiRequest, id: int, body: FitRequest) -> WeightFit:
    """Bradley-Terry weights from reviewers' preferences. Nothing is saved."""
    study = body.study(call, environment_of(call, id))
    return fit_to_preferences(
        ReviewedRollouts(call.visibility, study.readings[0]), body.with_metrics
    )


@endpoint(Role.VIEWER, 202)
def measure_reward(call: ApiRequest, id: int, body: MeasureRequest) -> MeasuringOut:
    """Has a worker fill a preview's gaps. Sandboxes and judges need an editor."""
    environment = environment_of(call, id)
    order = backfills.start(
        environment, body.study(call, environment).readings, body.scope, call.access
    )
    return MeasuringOut.model_validate(order) if order else MeasuringOut()


@endpoint(Role.VIEWER)
def get_measuring(call: ApiRequest, id: int) -> MeasuringOut:
    return MeasuringOut.model_validate(_order(call, id))


@endpoint(Role.VIEWER)
def cancel_measuring(call: ApiRequest, id: int) -> MeasuringOut:
    """Someone else's needs an editor."""
    order = _order(call, id)
    backfills.cancel(order, call.access)
    return MeasuringOut.model_validate(order)


@endpoint(Role.EDITOR)
def file_solved_tasks(call: ApiRequest, id: int, body: FileRequest) -> FiledOut:
    """Tags or sets aside the tasks that are always, or never, solved."""
    environment = environment_of(call, id)
    filed = solved.apply_action(environment, body.study(call, environment), body, call.access.user)
    return FiledOut(version=filed.version.number, message=filed.message)


@endpoint(Role.VIEWER)
def preview_judge_request(
    call: ApiRequest, id: int, body: RehearsalRequest
) -> judge_preview.JudgePreview:
    """What a judge would be sent for a stored rollout or group. Nothing is sent."""
    return judge_preview.preview_request(environment_of(call, id), body.grader, body)


@endpoint(Role.VIEWER)
def compare_runs(call: ApiRequest, id: int, query: ComparisonQuery) -> comparing.RunComparison:
    """By default, under the latest reward that any of them has."""
    environment = environment_of(call, id)
    runs = selection.runs_numbered(environment, query.runs)
    call.visibility.check(runs)
    reward = comparing.common_reward(environment, runs, query.reward_version, None)
    return comparing.compare(comparing.measurements_of(runs, reward), reward.number)


@endpoint(Role.VIEWER)
def get_exchanges(call: ApiRequest, id: int, query: ExchangeQuery) -> Exchanges:
    """What a part's judge was sent, and all that it replied."""
    run = seen(rollout_of(call, id).run, query)
    parts = [part for part in run.reward.spec.parts if part.name == query.part]
    if not parts:
        raise InputError(f"The reward has no part {quoted(query.part)}.")
    found = measurement_arrays.load_measurements([id], run.grader_keys, bool(run.reward_override))[
        0
    ].get(parts[0].grader.key)
    try:
        return Exchanges(
            exchanges=list(judges.load_exchanges(found, get_runtime().store)) if found else []
        )
    except SnapshotMissing as error:
        raise InputError(str(error)) from error


def _order(call: ApiRequest, id: int) -> Backfill:
    return call.load(Backfill.objects.filter(environment__project=call.access.project), pk=id)
