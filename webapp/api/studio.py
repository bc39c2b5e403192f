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
from webapp.api.paging import Shown
from webapp.api.routing import Call, endpoint, one
from webapp.api.runs.runs import Under, rollout_of, seen
from webapp.catalog.models import Environment
from webapp.runs.storage import measurement_arrays
from webapp.studio import comparing, drafts, judge_preview, selection, solved
from webapp.studio.analysis import Choice, Study
from webapp.studio.backfill import backfills
from webapp.studio.listing import SHOW
from webapp.studio.models import Measuring
from webapp.studio.preview import Preview, preview
from webapp.studio.reviewer_agreement import Check, Reviewed
from webapp.studio.weight_fitting import Weighing, weigh
from webapp.work.runtime import lab


class Question(Choice):
    reward: Reward | None = Field(None, description="A draft, in place of a version.")
    reward_version: int | None = Field(None, description="By default, the latest.")
    against: int | None = Field(None, description="The reward version to compare it with.")

    def study(self, call: Call, environment: Environment) -> Study:
        def numbered(number: int | None) -> Reward | None:
            return None if number is None else drafts.reward_named(environment, number, None).spec

        reward = self.reward or numbered(self.reward_version) or environment.head.reward.spec
        call.sight.check((chosen := self.select(environment)).runs)
        return Study(chosen, reward, numbered(self.against), self.method)


class PreviewRequest(Question):
    show: str = Field("", description=SHOW)
    page: int = Field(1, ge=1, le=10**9, description="Of those groups.")


class MeasureRequest(Question):
    scope: backfills.Scope = Field(
        "all",
        description="Text graders always take all. “free” adds sandboxes on the sample, and "
        "cached verdicts. “sample” asks judges about the sample. “all” takes everything, and tries "
        "errors again.",
    )


class FileRequest(Question, solved.Filing):
    pass


class CheckRequest(Question):
    threshold: float | None = Field(
        None, description="The least total that counts as rewarded. By default, the midpoint."
    )


class FitRequest(Question):
    with_metrics: bool = Field(False, description="Let metrics earn a weight too.")


class RehearsalRequest(Choice):
    grader: GraderSpec


class ComparisonQuery(Under):
    runs: list[selection.RunId] = Field(
        description="The first is the one that the others are compared with."
    )


class ExchangeQuery(Under):
    part: str


class MeasuringOut(Shown):
    id: int | None = Field(None, description="Null if nothing was lacking.")
    state: Measuring.State = Measuring.State.DONE
    done: int = 0
    total: int = 0
    message: str = ""


class FiledOut(BaseModel):
    version: int
    message: str


class Exchanges(Config):
    exchanges: list[dict[str, Any]] = Field(description="Each has model, system, prompt, replies.")


@endpoint(Role.VIEWER)
def preview_reward(call: Call, id: int, body: PreviewRequest) -> Preview:
    """What a reward would teach on stored runs, and its diff against another. No grader runs."""
    return preview(body.study(call, environment_of(call, id)), body.show, body.page)


@endpoint(Role.VIEWER)
def check_reward(call: Call, id: int, body: CheckRequest) -> Check:
    """The total and each part against reviewers' verdicts, and criteria against their labels."""
    study = body.study(call, environment_of(call, id))
    return Reviewed(call.sight, study.readings[0]).check(body.threshold)


@endpoint(Role.VIEWER)
def fit_weights(call: Call, id: int, body: FitRequest) -> Weighing:
    """Bradley-Terry weights from reviewers' preferences. Nothing is saved."""
    study = body.study(call, environment_of(call, id))
    return weigh(Reviewed(call.sight, study.readings[0]), body.with_metrics)


@endpoint(Role.VIEWER, 202)
def measure_reward(call: Call, id: int, body: MeasureRequest) -> MeasuringOut:
    """Has a worker fill a preview's gaps. Sandboxes and judges need an editor."""
    environment = environment_of(call, id)
    order = backfills.start(
        environment, body.study(call, environment).readings, body.scope, call.access
    )
    return MeasuringOut.model_validate(order) if order else MeasuringOut()


@endpoint(Role.VIEWER)
def get_measuring(call: Call, id: int) -> MeasuringOut:
    return MeasuringOut.model_validate(_order(call, id))


@endpoint(Role.VIEWER)
def cancel_measuring(call: Call, id: int) -> MeasuringOut:
    """Someone else's needs an editor."""
    backfills.cancel(order := _order(call, id), call.access)
    return MeasuringOut.model_validate(order)


@endpoint(Role.EDITOR)
def file_solved_tasks(call: Call, id: int, body: FileRequest) -> FiledOut:
    """Tags or sets aside the tasks that are always, or never, solved."""
    environment = environment_of(call, id)
    filed = solved.file(environment, body.study(call, environment), body, call.access.user)
    return FiledOut(version=filed.version.number, message=filed.message)


@endpoint(Role.VIEWER)
def preview_judge_request(call: Call, id: int, body: RehearsalRequest) -> judge_preview.Rehearsal:
    """What a judge would be sent for a stored rollout or group. Nothing is sent."""
    return judge_preview.rehearse(environment_of(call, id), body.grader, body)


@endpoint(Role.VIEWER)
def compare_runs(call: Call, id: int, query: ComparisonQuery) -> comparing.Comparison:
    """By default, under the latest reward that any of them has."""
    environment = environment_of(call, id)
    runs = selection.runs_numbered(environment, query.runs)
    call.sight.check(runs)
    reward = comparing.common_reward(environment, runs, query.reward_version, None)
    return comparing.compare(comparing.reading_of(runs, reward), reward.number)


@endpoint(Role.VIEWER)
def get_exchanges(call: Call, id: int, query: ExchangeQuery) -> Exchanges:
    """What a part's judge was sent, and all that it replied."""
    run = seen(rollout_of(call, id).run, query)
    call.sight.check([run])
    parts = [part for part in run.reward.spec.parts if part.name == query.part]
    if not parts:
        raise InputError(f"The reward has no part {quoted(query.part)}.")
    found = measurement_arrays.whole([id], run.grader_keys, bool(run.view))[0].get(
        parts[0].grader.key
    )
    try:
        return Exchanges(exchanges=list(judges.exchanges(found, lab().store)) if found else [])
    except SnapshotMissing as error:
        raise InputError(str(error)) from error


def _order(call: Call, id: int) -> Measuring:
    return one(Measuring.objects.filter(environment__project=call.access.project), pk=id)
